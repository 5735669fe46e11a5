//! The options that choose the agent's model.

use clap::{Args, ValueEnum};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::agent::{Agent, AgentBuilder, Mode, Provider};
use crate::cli::failure::Failure;
use crate::cli::options::With;
use crate::cli::tables::Tables;

#[derive(Args, Clone, Debug, Default)]
pub struct AgentOptions {
    #[command(flatten)]
    endpoint: Endpoint,
    /// How the model reaches tools [default: code]
    #[arg(long, env = "TOOLCELL_MODE", help_heading = "Agent")]
    mode: Option<ModeName>,
    /// Replies of the model for one answer [default: 30]
    #[arg(long, env = "TOOLCELL_MAX_TURNS", value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Agent")]
    pub max_turns: Option<u32>,
    /// The model's window; the history is compressed to fit [default: 128000]
    #[arg(long, env = "TOOLCELL_CONTEXT_TOKENS", value_name = "N", value_parser = clap::value_parser!(u32).range(1000..), help_heading = "Agent")]
    context_tokens: Option<u32>,
}

/// The flags, and each `[[fallback]]` table.
#[derive(Args, Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Endpoint {
    /// [default: claude-sonnet-4-5 with ANTHROPIC_API_KEY, else gpt-5.2]
    #[arg(long, env = "TOOLCELL_MODEL", help_heading = "Agent")]
    model: Option<String>,
    /// The API to speak [default: anthropic for claude models, else openai]
    #[arg(long, env = "TOOLCELL_PROVIDER", help_heading = "Agent")]
    provider: Option<Api>,
    /// Such as http://localhost:11434/v1 [default: the provider's own]
    #[arg(long, env = "TOOLCELL_BASE_URL", value_name = "URL", help_heading = "Agent")]
    base_url: Option<String>,
    /// The variable with the key [default: ANTHROPIC_API_KEY or OPENAI_API_KEY]
    #[arg(long, env = "TOOLCELL_API_KEY_ENV", value_name = "NAME", help_heading = "Agent")]
    api_key_env: Option<String>,
    /// More fields for each request's body.
    #[arg(skip)]
    request: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Api {
    Anthropic,
    Openai,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum ModeName {
    Code,
    Direct,
    Both,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

impl Endpoint {
    fn provider(self, is_fallback: bool) -> Result<Provider, String> {
        let is_claude = match &self.model {
            Some(model) => model.starts_with("claude"),
            None => self.base_url.is_none() && variable("ANTHROPIC_API_KEY").is_some(),
        };
        let (prefix, provider) =
            match self.provider.unwrap_or(if is_claude { Api::Anthropic } else { Api::Openai }) {
                Api::Anthropic => (
                    "ANTHROPIC",
                    Provider::anthropic(self.model.unwrap_or("claude-sonnet-4-5".into())),
                ),
                Api::Openai => ("OPENAI", Provider::openai(self.model.unwrap_or("gpt-5.2".into()))),
            };
        // A fallback somewhere else must not be sent the first provider's key unasked.
        let is_elsewhere = is_fallback && self.base_url.is_some();
        let base_url = self.base_url.or_else(|| variable(&format!("{prefix}_BASE_URL")));
        let key = match self.api_key_env {
            // Not quoted: it may be the key itself, given by mistake.
            Some(name) => {
                Some(variable(&name).ok_or("the variable that api_key_env names is not set")?)
            }
            None => variable(&format!("{prefix}_API_KEY")).filter(|_| !is_elsewhere),
        };
        if key.is_none() && base_url.is_none() {
            return Err(format!(
                "{prefix}_API_KEY is not set; set it or another provider's key, or pass --base-url for a local model"
            ));
        }
        let provider = provider.with(key, Provider::api_key).with(base_url, Provider::base_url);
        Ok(provider.with(self.request, |provider, (name, value)| provider.field(name, value)))
    }
}

impl With for Provider {}
impl With for AgentBuilder {}

impl AgentOptions {
    pub fn builder(&self, tables: &Tables) -> Result<AgentBuilder, Failure> {
        let first = Endpoint {
            request: tables.entries("request").map_err(Failure::usage)?,
            ..self.endpoint.clone()
        };
        let mut builder = Agent::builder(first.provider(false).map_err(Failure::usage)?);
        for (index, entry) in tables.list("fallback").map_err(Failure::usage)?.iter().enumerate() {
            let provider = Endpoint::deserialize(entry)
                .map_err(|error| error.to_string())
                .and_then(|it| it.provider(true));
            builder = builder.fallback(
                provider
                    .map_err(|why| Failure::usage(format!("[[fallback]] {}: {why}", index + 1)))?,
            );
        }
        let mode = self.mode.map(|name| match name {
            ModeName::Code => Mode::Code,
            ModeName::Direct => Mode::Direct,
            ModeName::Both => Mode::Both,
        });
        Ok(builder
            .with(mode, AgentBuilder::mode)
            .with(self.max_turns, AgentBuilder::max_turns)
            .with(self.context_tokens.map(|it| it as usize), AgentBuilder::context_tokens))
    }
}
