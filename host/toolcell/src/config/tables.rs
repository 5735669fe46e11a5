//! The config's tables, which have no flags: tools, effects, rules, credentials and web search.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};
use toolcell_runtime::{CommandTool, SearchProvider, looks_secret};

use super::Config;
use crate::source::resolve;
use crate::{CellBuilder, Error};

pub const NAMES: [&str; 8] =
    ["fallback", "request", "effects", "rule", "mcp", "tool", "http", "search"];

#[derive(Clone, Default)]
pub struct Tables {
    pub all: Map<String, Value>,
    /// The folder that relative paths in the tables start from.
    pub folder: std::path::PathBuf,
}

#[derive(Deserialize)]
struct Credential {
    headers: BTreeMap<String, String>,
}

/// What becomes of a key that an entry's type does not have.
#[derive(Clone, Copy, PartialEq)]
pub enum UnknownKeys {
    Refuse,
    /// MCP clients keep settings of their own in their files.
    Ignore,
}

/// Parses one entry, with `${NAME}` and `${NAME:-default}` filled in from the host's environment.
pub struct EntryReader<'a> {
    folder: &'a Path,
    /// The names and values of the variables that were filled in and that look like credentials.
    secrets: Vec<(String, String)>,
}

impl<'a> EntryReader<'a> {
    pub fn new(folder: &'a Path) -> Self {
        Self { folder, secrets: Vec::new() }
    }

    pub fn expand(&mut self, value: &mut Value) -> Result<(), String> {
        static VARIABLE: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
            regex::Regex::new(r"\$\{(?:env:)?([A-Z_][A-Z0-9_]*)(?::-([^}]*))?\}")
                .expect("the pattern is valid")
        });
        match value {
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.expand(item)),
            Value::Object(fields) => fields.values_mut().try_for_each(|field| self.expand(field)),
            Value::String(text) => {
                let mut outcome = Ok(());
                let expanded = VARIABLE.replace_all(text, |found: &regex::Captures<'_>| {
                    let value = std::env::var(&found[1])
                        .ok()
                        .or(found.get(2).map(|default| default.as_str().into()));
                    let value = value.unwrap_or_else(|| {
                        outcome = Err(format!("the variable {} is not set", &found[1]));
                        String::new()
                    });
                    if looks_secret(&found[1], &value) {
                        self.secrets.push((found[1].into(), value.clone()));
                    }
                    value
                });
                *text = expanded.into_owned();
                outcome
            }
            _ => Ok(()),
        }
    }

    /// Parses an entry, after filling in its variables and resolving its paths.
    pub fn read<T: serde::de::DeserializeOwned>(
        &mut self,
        mut entry: Value,
        unknown_keys: UnknownKeys,
    ) -> Result<T, String> {
        self.expand(&mut entry)?;
        for value in entry
            .get_mut("env")
            .and_then(Value::as_object_mut)
            .into_iter()
            .flat_map(Map::values_mut)
        {
            if value.is_number() || value.is_boolean() {
                *value = value.to_string().into();
            }
        }
        for place in ["/cwd", "/command", "/command/0"] {
            if let Some(Value::String(path)) = entry.pointer_mut(place)
                && (place == "/cwd" || path.contains('/'))
            {
                *path = resolve(path, self.folder);
            }
        }
        let mut unknown = None;
        let mut note = |path: serde_ignored::Path<'_>| unknown = Some(path.to_string());
        // The parser's own message for a wrong type is replaced, since it quotes the value, which
        // may be a credential.
        let parsed =
            serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&entry, &mut note))
                .map_err(|error| {
                let message = error.inner().to_string();
                match message
                    .rsplit_once(", expected ")
                    .filter(|_| message.starts_with("invalid type"))
                {
                    Some((_, wanted)) => format!("{} must be {wanted}", error.path()),
                    None => message,
                }
            })?;
        match unknown {
            Some(key) if unknown_keys == UnknownKeys::Refuse => {
                Err(format!("there is no setting {key:?}"))
            }
            _ => Ok(parsed),
        }
    }

    pub fn mask(self, builder: CellBuilder) -> CellBuilder {
        self.secrets.iter().fold(builder, |builder, (name, value)| builder.mask(name, value))
    }
}

impl Config {
    /// Adds what the tables declare to a builder, and the servers of the clients' MCP configs.
    pub(super) fn apply_tables(&self, mut builder: CellBuilder) -> Result<CellBuilder, Error> {
        builder = self.mount_servers(builder)?;
        for tables in &self.tables {
            builder = tables.apply(builder).map_err(Error::Invalid)?;
        }
        Ok(builder)
    }

    #[cfg(not(feature = "mcp"))]
    fn mount_servers(&self, builder: CellBuilder) -> Result<CellBuilder, Error> {
        let has_table = self.tables.iter().any(|tables| tables.all.contains_key("mcp"));
        if has_table || !self.options.mcp_config.is_empty() {
            return Err(Error::missing_feature("MCP client", "mcp"));
        }
        Ok(builder)
    }
}

impl Tables {
    pub fn list(&self, table: &str) -> Result<&[Value], String> {
        let entries =
            self.all.get(table).map_or(Some(&[][..]), |value| value.as_array().map(Vec::as_slice));
        entries.ok_or_else(|| format!("each {table} must be a [[{table}]] table"))
    }

    pub fn entries(&self, table: &str) -> Result<Map<String, Value>, String> {
        let entries =
            self.all.get(table).map_or(Some(Map::new()), |value| value.as_object().cloned());
        entries.ok_or_else(|| format!("{table} must hold tables, as in [{table}.NAME]"))
    }

    fn apply(&self, mut builder: CellBuilder) -> Result<CellBuilder, String> {
        let mut reader = EntryReader::new(&self.folder);
        let within = |table: &str, name: &str| {
            let place = format!("{table}.{name}");
            move |problem: String| format!("[{}]: {problem}", place.trim_end_matches('.'))
        };
        for (name, entry) in self.entries("tool")? {
            let tool: CommandTool =
                reader.read(entry, UnknownKeys::Refuse).map_err(within("tool", &name))?;
            for (name, value) in &tool.env {
                builder.secrets.add_setting(name, value);
            }
            builder.rules.trusted.extend(tool.files());
            builder = builder.tool(tool.into_tool(&name).map_err(within("tool", &name))?);
        }
        for (name, entry) in self.entries("effects")? {
            builder = builder.effects(
                &name,
                reader.read(entry, UnknownKeys::Refuse).map_err(within("effects", &name))?,
            );
        }
        for (index, entry) in self.list("rule")?.iter().enumerate() {
            let rule = reader.read(entry.clone(), UnknownKeys::Refuse);
            builder =
                builder.rule(rule.map_err(|problem| format!("[[rule]] {}: {problem}", index + 1))?);
        }
        for (host, entry) in self.entries("http")? {
            let Credential { headers } =
                reader.read(entry, UnknownKeys::Refuse).map_err(within("http", &host))?;
            for (name, value) in &headers {
                builder = builder.credential(&host, name, value);
            }
        }
        if let Some(entry) = self.all.get("search") {
            let provider =
                reader.read(entry.clone(), UnknownKeys::Refuse).map_err(within("search", ""))?;
            if let SearchProvider::Brave { api_key, .. } = &provider {
                builder = builder.mask("api_key", api_key);
            }
            builder.web.search = Some(provider);
        }
        Ok(reader.mask(builder))
    }
}
