//! Reads the settings for searching earlier conversations.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::endpoint::named_key;
use crate::agent::{AgentBuilder, Embeddings};
use crate::config::Config;
use crate::config::variables::Variables;
use crate::with::With;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EmbeddingsTable {
    model: String,
    /// There is no default address, so that no conversation goes where the user did not send it.
    base_url: String,
    /// There is no default key either, since the one in the environment may be another server's.
    api_key_env: Option<String>,
}

impl EmbeddingsTable {
    fn embeddings(self, variables: &Variables) -> Result<Embeddings, String> {
        let key = self.api_key_env.map(|name| named_key(&name, variables)).transpose()?;
        Ok(Embeddings::new(self.model, self.base_url).with(key, Embeddings::api_key))
    }
}

/// Reads the table of the strongest source that has one. Entries of several sources are not mixed,
/// since the key of one would then go to the address of another.
fn embeddings(config: &Config) -> Result<Option<Embeddings>, String> {
    let mut strongest = Map::new();
    for tables in &config.tables {
        let entries = tables.entries("embeddings")?;
        strongest = if entries.is_empty() { strongest } else { entries };
    }
    if strongest.is_empty() {
        return Ok(None);
    }
    let table = EmbeddingsTable::deserialize(Value::Object(strongest));
    let table = table.map_err(|why| why.to_string());
    let embeddings = table.and_then(|table| table.embeddings(&config.variables));
    embeddings.map(Some).map_err(|why| format!("[embeddings]: {why}"))
}

pub fn apply(config: &Config, builder: AgentBuilder) -> Result<AgentBuilder, String> {
    Ok(builder.with(embeddings(config)?, AgentBuilder::embeddings))
}

#[cfg(feature = "cli")]
impl Config {
    /// Returns an agent that masks and embeds as the configured one does, if there is an embedding
    /// model. Its own model is never asked, so that needs no key.
    pub(crate) fn agent_that_embeds(&self) -> Result<Option<crate::agent::Agent>, crate::Error> {
        let Some(embeddings) = embeddings(self).map_err(crate::Error::Invalid)? else {
            return Ok(None);
        };
        let builder = self.with_models().unwrap_or_else(|_| Self::agent_builder_without_model());
        builder.embeddings(embeddings).build(self.builder()?).map(Some)
    }
}
