//! The config file, and any other table that has its keys.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::Path;

use serde_json::{Map, Value};

use super::tables::{self, Tables};
use super::{Config, Flags, OptionInfo, bounded, invocation};
use crate::Error;
use crate::source::{read_settings, resolve};

const FORMAT_VERSION: i64 = 1;

pub fn read(path: &Path) -> Result<Config, Error> {
    let text = read_settings(path).map_err(|error| error.to_string());
    let table = text.and_then(|text| bounded::read_toml(&text, |_| true));
    let config = table.and_then(|table| from_table(table, path.parent().unwrap_or(Path::new(""))));
    let mut config =
        config.map_err(|problem| Error::Invalid(format!("{}: {problem}", path.display())))?;
    config.file_patterns = [&config.options.hide[..], &config.options.protect[..]].concat();
    Ok(config)
}

/// Returns empty settings if there is no such file. One that is there and unreadable is an error,
/// since it may hold restrictions.
pub fn read_if_present(path: &Path) -> Result<Config, Error> {
    match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Config::default()),
        _ => read(path),
    }
}

/// Reads the keys and tables of a config, whose relative paths start from `folder`.
pub fn from_table(mut table: Map<String, Value>, folder: &Path) -> Result<Config, String> {
    if let Some(version) = table.remove("version")
        && version.as_i64() != Some(FORMAT_VERSION)
    {
        return Err(format!(
            "it has version {version}, and this toolcell reads version {FORMAT_VERSION}"
        ));
    }
    let mut all = Map::from_iter(tables::NAMES.iter().filter_map(|name| table.remove_entry(*name)));
    all.extend(take_memory_table(&mut table)?);
    let mut given = Flags::new();
    for (key, value) in &table {
        if value.is_object() && tables::NAMES.contains(&format!("{key}s").as_str()) {
            return Err(format!("there is no setting {key:?}; the table is called [{key}s]"));
        }
        let option = (OptionInfo::named(key).filter(|option| option.may_be_in_file))
            .ok_or_else(|| format!("there is no setting {key:?}; `toolcell options` lists them"))?;
        let texts = texts(option, value, folder).map_err(|problem| format!("{key} {problem}"))?;
        let words: Vec<OsString> =
            texts.iter().flat_map(|text| option.split(text.as_ref())).collect();
        given.entry(option.flag()).or_default().extend(words);
    }
    Ok(Config {
        options: invocation::parse(&given, |option| option.name.into())?,
        tables: vec![Tables { all, folder: folder.to_owned() }],
        ..Config::default()
    })
}

/// `memory` is both the option for a script's limit and the table for the agent's memory, and TOML
/// cannot have both. This takes the table out, and leaves its `limit` as the option.
fn take_memory_table(table: &mut Map<String, Value>) -> Result<Option<(String, Value)>, String> {
    let Some(Value::Object(mut keys)) = table.get("memory").cloned() else { return Ok(None) };
    table.remove("memory");
    table.extend(keys.remove("limit").map(|limit| ("memory".into(), limit)));
    // Every command checks the keys, since a misspelt limit would otherwise not hold.
    match keys.keys().find(|key| *key != "write_approval") {
        Some(key) => Err(format!("[memory] has no key {key:?}; it has limit and write_approval")),
        None => Ok(Some(("memory".into(), keys.into()))),
    }
}

/// Returns each value of a key as text, which is the form that flags and variables have too.
fn texts(option: &OptionInfo, value: &Value, folder: &Path) -> Result<Vec<String>, &'static str> {
    let text = |value: &Value| match value {
        Value::String(path) if option.is_path => Ok(resolve(path, folder)),
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err("must be a string, a number, a boolean or a list of those"),
    };
    match (option.name, value) {
        ("command", Value::Array(items)) => {
            let words = items.iter().map(text).collect::<Result<Vec<_>, _>>()?;
            let line = shlex::try_join(words.iter().map(String::as_str));
            Ok(vec![line.map_err(|_| "must have no NUL")?])
        }
        ("env", Value::Object(variables)) => {
            variables.iter().map(|(name, value)| Ok(format!("{name}={}", text(value)?))).collect()
        }
        (_, Value::Array(items)) => items.iter().map(text).collect(),
        (_, single) => Ok(vec![text(single)?]),
    }
}
