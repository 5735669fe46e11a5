use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use toolcell_runtime::{Secrets, optional_duration};

/// How to reach an MCP server. It starts when a script first needs it, and again if it dies.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
#[must_use]
pub struct McpServer {
    pub(crate) command: Option<String>,
    pub(crate) args: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) cwd: Option<PathBuf>,
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    pub(crate) url: Option<String>,
    pub(crate) headers: BTreeMap<String, String>,
    #[serde(deserialize_with = "optional_duration")]
    pub(crate) startup_timeout: Option<Duration>,
    #[serde(deserialize_with = "optional_duration")]
    pub(crate) call_timeout: Option<Duration>,
    pub(crate) read_only: Vec<String>,
    pub(crate) trust: bool,
    #[serde(skip)]
    pub(crate) problem: Option<String>,
}

impl McpServer {
    /// A program that speaks MCP on stdio. Of the host's environment it gets `PATH` and `HOME`.
    pub fn command(
        program: impl Into<String>,
        args: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self {
            command: Some(program.into()),
            args: args.into_iter().map(Into::into).collect(),
            ..Self::default()
        }
    }

    /// A server that speaks streamable HTTP.
    pub fn url(url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), ..Self::default() }
    }

    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Declares that one of its tools changes nothing; `*` stands for all. The rest are writes.
    pub fn read_only(mut self, tool: impl Into<String>) -> Self {
        self.read_only.push(tool.into());
        self
    }

    /// Believes the server's own hints about its tools.
    pub fn trust(self, trust: bool) -> Self {
        Self { trust, ..self }
    }

    pub(crate) fn add_secrets(&self, secrets: &mut Secrets) {
        self.env
            .iter()
            .chain(&self.headers)
            .for_each(|(name, value)| secrets.add_setting(name, value));
        // As in `--api-key VALUE` and `--token=VALUE`.
        let pairs =
            self.args.iter().zip(self.args.iter().skip(1)).map(|(name, value)| (&**name, &**value));
        for (name, value) in pairs.chain(self.args.iter().filter_map(|it| it.split_once('='))) {
            if name.starts_with('-') && !name.contains('=') {
                secrets.add_setting(name.trim_start_matches('-'), value);
            }
        }
        for url in self
            .args
            .iter()
            .chain(self.env.values())
            .chain(&self.url)
            .filter_map(|it| reqwest::Url::parse(it).ok())
        {
            url.password().iter().for_each(|password| secrets.add_setting("password", password));
            url.query_pairs().for_each(|(name, value)| secrets.add_setting(&name, &value));
        }
    }
}

/// One whose settings cannot be used. Scripts that need it are told why.
pub fn broken_server(problem: String) -> McpServer {
    McpServer { problem: Some(problem), ..McpServer::default() }
}

impl fmt::Debug for McpServer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("McpServer").field("command", &self.command).finish_non_exhaustive()
    }
}
