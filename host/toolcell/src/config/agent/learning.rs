//! Reads the settings for memory, skills and the review.

use std::num::NonZeroU64;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::agent::AgentBuilder;
use crate::config::Config;
use crate::with::With;

pub fn apply(config: &Config, builder: AgentBuilder) -> Result<AgentBuilder, String> {
    let max_tokens = only_key::<NonZeroU64>(config, "reviewer", "max_tokens")?;
    Ok(builder
        .with(only_key(config, "memory", "write_approval")?, AgentBuilder::memory_write_approval)
        .with(only_key(config, "skills", "write_approval")?, AgentBuilder::skills_write_approval)
        .with(config.options.review, AgentBuilder::review)
        .with(max_tokens.map(u64::from), AgentBuilder::review_max_tokens))
}

/// Reads the one key that a table may have.
fn only_key<T: DeserializeOwned>(
    config: &Config,
    table: &str,
    key: &str,
) -> Result<Option<T>, String> {
    let mut entries = config.table::<Value>(table)?;
    let value = entries.remove(key);
    if let Some(other) = entries.keys().next() {
        return Err(format!("[{table}] has no key {other:?}; it has {key}"));
    }
    value.map(T::deserialize).transpose().map_err(|why| format!("[{table}] {key}: {why}"))
}
