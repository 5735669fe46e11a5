//! The config file. Its keys are the options' names, and its values pass the options' own parsers.

pub mod bounded;

use std::io::ErrorKind;
use std::path::Path;

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, ValueHint};
use serde_json::{Map, Value};

use crate::cli::failure::Failure;
use crate::cli::options::Options;
use crate::cli::source::read_settings;
use crate::cli::tables::{self, Tables};

const FORMAT_VERSION: i64 = 1;
const MAX_SEPARATORS: usize = 4 * bounded::MAX_VALUES;

/// Fills in from the config file whatever flags and variables leave open.
pub fn beneath(given: Options, matches: &ArgMatches) -> Result<Options, Failure> {
    let Some(path) =
        given.config.clone().or_else(|| Some(given.home().ok()?.join(crate::folders::CONFIG)))
    else {
        return Ok(given);
    };
    let problem =
        |problem: &dyn std::fmt::Display| Failure::usage(format!("{}: {problem}", path.display()));
    let text = match read_settings(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound && given.config.is_none() => {
            return Ok(given);
        }
        read => read.map_err(|error| problem(&error))?,
    };

    let config =
        parse(&text, path.parent().unwrap_or(Path::new(""))).map_err(|error| problem(&error))?;

    let mut options = config.clone();
    options.update_from_arg_matches(matches).map_err(Failure::usage)?;
    options.tables = config.tables.clone();
    options.keep_restrictions_of(config);
    Ok(options)
}

fn parse(text: &str, folder: &Path) -> Result<Options, String> {
    // The parser holds the whole file as a tree before it hands over the first value.
    if text.matches([',', '=', '[', '{', '.', '\n']).count() > MAX_SEPARATORS {
        return Err(format!("it has more than {MAX_SEPARATORS} lines and values"));
    }
    let table =
        toml::Deserializer::parse(text).and_then(|file| bounded::read_fields(file, |_| true));
    // Not the parser's own display, which quotes the line and so perhaps a credential.
    let table = table.map_err(|error: toml::de::Error| {
        let before = &text[..error.span().map_or(0, |span| span.start)];
        format!("line {}: {}", before.matches('\n').count() + 1, error.message())
    })?;
    from_table(table, folder)
}

pub fn from_table(mut table: Map<String, Value>, folder: &Path) -> Result<Options, String> {
    if let Some(version) = table.remove("version").filter(|it| it.as_i64() != Some(FORMAT_VERSION))
    {
        return Err(format!(
            "it has version {version}, and this toolcell reads version {FORMAT_VERSION}"
        ));
    }
    let command = Options::augment_args(Command::new("config").no_binary_name(true));
    let mut command = command.mut_args(|option| option.env(None));
    let all = tables::NAMES.iter().filter_map(|name| table.remove_entry(*name)).collect();
    let tables = Tables { all, folder: folder.to_owned() };
    let mut flags = Vec::new();
    for (key, value) in &table {
        let name = key.replace('_', "-");
        let option = command.get_arguments().find(|option| {
            option.get_long() == Some(&name) && !["config", "profile"].contains(&&*name)
        });
        let option = option.ok_or_else(|| {
            format!("there is no setting {key:?}; `toolcell run --help` lists them")
        })?;
        let words = words(option, value, folder).map_err(|problem| format!("{key} {problem}"))?;
        flags.extend(words.iter().map(|word| format!("--{name}={word}")));
    }
    let matches = command
        .try_get_matches_from_mut(flags)
        .and_then(|matches| Options::from_arg_matches(&matches));
    let options = matches.map_err(|error| {
        let message = error.to_string();
        message.lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned()
    });
    options.map(|mut options| {
        options.tables = tables;
        options
    })
}

/// A path that may start with `~/`, or else from `folder`.
pub fn resolve(path: &str, folder: &Path) -> String {
    let in_home = path.strip_prefix("~/").and_then(|rest| Some(dirs::home_dir()?.join(rest)));
    in_home.unwrap_or_else(|| folder.join(path)).display().to_string()
}

fn words(option: &Arg, value: &Value, folder: &Path) -> Result<Vec<String>, &'static str> {
    let is_path = matches!(option.get_value_hint(), ValueHint::DirPath | ValueHint::FilePath);
    let word = |value: &Value| match value {
        Value::String(path) if is_path => Ok(resolve(path, folder)),
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err("must be a string, a number, a boolean or a list of those"),
    };
    match value {
        // No flag would mean every tool.
        Value::Array(items) if items.is_empty() && option.get_id() == "tools" => {
            Ok(vec![String::new()])
        }
        Value::Array(items) if option.get_long() == Some("command") => {
            let argv = items.iter().map(word).collect::<Result<Vec<_>, _>>()?;
            Ok(vec![
                shlex::try_join(argv.iter().map(String::as_str)).map_err(|_| "must have no NUL")?,
            ])
        }
        Value::Array(items) => items.iter().map(word).collect(),
        Value::Object(variables) if option.get_id() == "env" => {
            variables.iter().map(|(name, value)| Ok(format!("{name}={}", word(value)?))).collect()
        }
        single => Ok(vec![word(single)?]),
    }
}
