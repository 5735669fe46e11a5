//! The config's tables, which have no flags, and the MCP clients' JSON that says the same.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};
use toolcell_mcp::broken_server;
use toolcell_runtime::{CommandTool, SearchProvider, looks_secret};

use crate::CellBuilder;

pub const NAMES: [&str; 8] =
    ["fallback", "request", "effects", "rule", "mcp", "tool", "http", "search"];

#[derive(Clone, Debug, Default)]
pub struct Tables {
    pub all: Map<String, Value>,
    /// What relative paths start from.
    pub folder: std::path::PathBuf,
}

#[derive(Deserialize)]
struct Credential {
    headers: BTreeMap<String, String>,
}

/// Parses one entry, with `${NAME}` and `${NAME:-default}` filled in from the host's environment.
struct Reader<'a> {
    folder: &'a Path,
    /// The variables that were used, and look like credentials.
    secrets: Vec<(String, String)>,
}

impl Reader<'_> {
    fn expand(&mut self, value: &mut Value) -> Result<(), String> {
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
                    let value =
                        std::env::var(&found[1]).ok().or(found.get(2).map(|it| it.as_str().into()));
                    let value = value.unwrap_or_else(|| {
                        outcome = Err(format!("the variable {} is not set", &found[1]));
                        String::new()
                    });
                    self.secrets.extend(
                        looks_secret(&found[1], &value).then(|| (found[1].into(), value.clone())),
                    );
                    value
                });
                *text = expanded.into_owned();
                outcome
            }
            _ => Ok(()),
        }
    }

    fn read<T: for<'a> Deserialize<'a>>(
        &mut self,
        mut entry: Value,
        is_ours: bool,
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
                *path = super::config::resolve(path, self.folder);
            }
        }
        let mut unknown = None;
        let mut note = |path: serde_ignored::Path<'_>| unknown = Some(path.to_string());
        // Not the parser's own words for a wrong type, which quote the value and so perhaps a credential.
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
        // Clients keep settings of their own in their file.
        unknown
            .filter(|_| is_ours)
            .map_or(Ok(parsed), |key| Err(format!("there is no setting {key:?}")))
    }

    fn mask(self, builder: CellBuilder) -> CellBuilder {
        self.secrets.iter().fold(builder, |builder, (name, value)| builder.mask(name, value))
    }
}

impl Tables {
    pub fn list(&self, table: &str) -> Result<&[Value], String> {
        let entries =
            self.all.get(table).map_or(Some(&[][..]), |it| it.as_array().map(Vec::as_slice));
        entries.ok_or_else(|| format!("each {table} must be a [[{table}]] table"))
    }

    pub fn entries(&self, table: &str) -> Result<Map<String, Value>, String> {
        let entries = self.all.get(table).map_or(Some(Map::new()), |it| it.as_object().cloned());
        entries.ok_or_else(|| format!("{table} must hold tables, as in [{table}.NAME]"))
    }

    pub fn apply(&self, mut builder: CellBuilder) -> Result<CellBuilder, String> {
        let mut reader = Reader { folder: &self.folder, secrets: Vec::new() };
        let within = |table: &str, name: &str| {
            let place = format!("{table}.{name}");
            move |problem: String| format!("[{}]: {problem}", place.trim_end_matches('.'))
        };
        for (name, entry) in self.entries("mcp")? {
            let server = match reader.expand(&mut entry.clone()) {
                Ok(()) => reader.read(entry, true).map_err(within("mcp", &name))?,
                Err(unset) => broken_server(unset),
            };
            builder = builder.mount(name, server);
        }
        for (name, entry) in self.entries("tool")? {
            let tool: CommandTool = reader.read(entry, true).map_err(within("tool", &name))?;
            tool.env.iter().for_each(|(name, value)| builder.secrets.add_setting(name, value));
            builder.rules.trusted.extend(tool.files());
            builder = builder.tool(tool.into_tool(&name).map_err(within("tool", &name))?);
        }
        for (name, entry) in self.entries("effects")? {
            builder =
                builder.effects(&name, reader.read(entry, true).map_err(within("effects", &name))?);
        }
        for (index, entry) in self.list("rule")?.iter().enumerate() {
            let rule = reader.read(entry.clone(), true);
            builder =
                builder.rule(rule.map_err(|problem| format!("[[rule]] {}: {problem}", index + 1))?);
        }
        for (host, entry) in self.entries("http")? {
            let Credential { headers } = reader.read(entry, true).map_err(within("http", &host))?;
            builder = headers
                .iter()
                .fold(builder, |builder, (name, value)| builder.credential(&host, name, value));
        }
        if let Some(entry) = self.all.get("search") {
            let provider = reader.read(entry.clone(), true).map_err(within("search", ""))?;
            if let SearchProvider::Brave { api_key, .. } = &provider {
                builder = builder.mask("api_key", api_key);
            }
            builder.web.search = Some(provider);
        }
        Ok(reader.mask(builder))
    }
}

/// The keys under which clients list their servers.
const SERVER_KEYS: [&str; 2] = ["mcpServers", "servers"];

/// The fields of a client's config that list servers. The rest can be a long history of its own.
struct ServerLists(Map<String, Value>);

impl<'de> Deserialize<'de> for ServerLists {
    fn deserialize<D: serde::Deserializer<'de>>(file: D) -> Result<Self, D::Error> {
        super::config::bounded::read_fields(file, |key| SERVER_KEYS.contains(&key)).map(Self)
    }
}

/// Mounts the servers of a client's config. A bad entry is one broken server, and stops no other.
pub fn mount_from_json(
    mut builder: CellBuilder,
    path: &Path,
    taken: &Tables,
) -> Result<CellBuilder, String> {
    let text = super::source::read_settings(path).map_err(|error| error.to_string())?;
    // Editors that keep this file allow comments and trailing commas.
    let ServerLists(file) = json5::from_str(&text).map_err(|error| match error.code() {
        Some(_) => format!("it is not JSON: {error}"),
        None => error.to_string(),
    })?;
    let servers = SERVER_KEYS.iter().find_map(|key| file.get(*key)?.as_object());
    let servers = servers.ok_or("it has no \"mcpServers\" object")?;
    let mut reader = Reader { folder: path.parent().unwrap_or("".as_ref()), secrets: Vec::new() };
    for (name, entry) in servers {
        // The client's file also holds the entry that started us.
        let is_us = entry["args"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .any(|it| it.starts_with("--mcp-config"))
            || !entry["env"]["TOOLCELL_MCP_CONFIG"].is_null();
        let is_overridden = taken.all.get("mcp").is_some_and(|own| own.get(name).is_some());
        if is_us || is_overridden || entry["disabled"] == true {
            continue;
        }
        let server = match entry["type"].as_str() {
            Some("sse") => {
                Err("it uses the old SSE transport; give its streamable HTTP address".into())
            }
            _ => reader.read(entry.clone(), false),
        };
        builder = builder.mount(name, server.unwrap_or_else(broken_server));
    }
    Ok(reader.mask(builder).reserve(path))
}
