//! The config's tables, which have no flags: tools, APIs, effects, rules, credentials and search.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use toolcell_runtime::{CommandTool, SearchProvider};

use super::Config;
use super::entry_reader::{EntryReader, NamedSecrets};
use crate::with::With;
use crate::{CellBuilder, Error, Rule};

pub const NAMES: [&str; 24] = [
    "fallback",
    "request",
    "effects",
    "rule",
    "mcp",
    "openapi",
    "tool",
    "http",
    "search",
    "toolsets",
    "entrances",
    "prices",
    "auxiliary",
    "input",
    "embeddings",
    "skills",
    "reviewer",
    "a2a_server",
    "a2a_agents",
    "scheduler",
    "bot",
    "rooms",
    "gateway",
    "tenants",
];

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

impl Config {
    /// Reads a table from the strongest source that has it, with its variables filled in. Also
    /// returns the name and the value of each variable that looks like a credential.
    pub(crate) fn read_table<T: DeserializeOwned>(
        &self,
        name: &str,
    ) -> Result<(Option<T>, NamedSecrets), Error> {
        let mut sources = self.tables.iter().rev();
        let Some((tables, entry)) =
            sources.find_map(|tables| Some((tables, tables.all.get(name)?)))
        else {
            return Ok((None, Vec::new()));
        };
        let mut reader = self.reader(tables);
        let table = reader.read(entry.clone());
        let table = table.map_err(|problem| Error::Invalid(format!("[{name}]: {problem}")))?;
        Ok((Some(table), reader.secrets))
    }

    #[cfg(feature = "server")]
    pub(crate) fn has_table(&self, name: &str) -> bool {
        self.tables.iter().any(|tables| tables.all.contains_key(name))
    }

    pub(super) fn reader<'a>(&'a self, tables: &'a Tables) -> EntryReader<'a> {
        EntryReader { folder: &tables.folder, variables: &self.variables, secrets: Vec::new() }
    }

    /// Adds what the tables declare to a builder, and the servers of the clients' MCP configs.
    pub(super) fn apply_tables(&self, mut builder: CellBuilder) -> Result<CellBuilder, Error> {
        builder = self.mount_servers(self.keep_tenants_apart(builder))?;
        #[cfg(feature = "gateway")]
        {
            builder = self.protect_adapters(builder)?;
        }
        #[cfg(feature = "a2a")]
        {
            builder = self.add_a2a_tools(builder)?;
        }
        for tables in &self.tables {
            builder = tables.mount_apis(builder, self.reader(tables))?;
            builder = tables.apply(builder, self.reader(tables)).map_err(Error::Invalid)?;
        }
        if self.variables.own.is_some() {
            // A bot must not read another's variables or history, even in a workspace that has them.
            builder = builder.reserve(self.main_home()?.join(super::PROFILES));
        }
        for (name, value) in self.server_secrets() {
            builder = builder.mask(&name, &value);
        }
        Ok(self
            .variables
            .secrets()
            .fold(builder, |builder, (name, value)| builder.mask(name, value)))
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

    pub fn rules(&self, reader: &mut EntryReader) -> Result<Vec<Rule>, String> {
        let read = |(entry, number): (&Value, usize)| {
            reader.read(entry.clone()).map_err(|problem| format!("[[rule]] {number}: {problem}"))
        };
        self.list("rule")?.iter().zip(1..).map(read).collect()
    }

    pub fn entries(&self, table: &str) -> Result<Map<String, Value>, String> {
        let entries =
            self.all.get(table).map_or(Some(Map::new()), |value| value.as_object().cloned());
        entries.ok_or_else(|| format!("{table} must hold tables, as in [{table}.NAME]"))
    }

    #[cfg(not(feature = "openapi"))]
    fn mount_apis(&self, builder: CellBuilder, _: EntryReader) -> Result<CellBuilder, Error> {
        if self.all.contains_key("openapi") {
            return Err(Error::missing_feature("OpenAPI client", "openapi"));
        }
        Ok(builder)
    }

    fn apply(
        &self,
        mut builder: CellBuilder,
        mut reader: EntryReader,
    ) -> Result<CellBuilder, String> {
        let within = |table: &str, name: &str| {
            let place = format!("{table}.{name}");
            move |problem: String| format!("[{}]: {problem}", place.trim_end_matches('.'))
        };
        for (name, entry) in self.entries("tool")? {
            let tool: CommandTool = reader.read(entry).map_err(within("tool", &name))?;
            for (name, value) in &tool.env {
                builder.secrets.add_setting(name, value);
            }
            builder.rules.trusted.extend(tool.files());
            builder = builder.tool(tool.into_tool(&name).map_err(within("tool", &name))?);
        }
        for (name, entry) in self.entries("effects")? {
            builder = builder.effects(&name, reader.read(entry).map_err(within("effects", &name))?);
        }
        builder = builder.with(self.rules(&mut reader)?, CellBuilder::rule);
        for (host, entry) in self.entries("http")? {
            let Credential { headers } = reader.read(entry).map_err(within("http", &host))?;
            for (name, value) in &headers {
                builder = builder.credential(&host, name, value);
            }
        }
        if let Some(entry) = self.all.get("search") {
            let provider = reader.read(entry.clone()).map_err(within("search", ""))?;
            if let SearchProvider::Brave { api_key, .. } = &provider {
                builder = builder.mask("api_key", api_key);
            }
            builder.web.search = Some(provider);
        }
        Ok(reader.mask(builder))
    }
}
