//! Reads the settings for what the model is shown.

use crate::agent::AgentBuilder;
use crate::config::Config;

pub fn apply(_config: &Config, builder: AgentBuilder) -> Result<AgentBuilder, String> {
    Ok(builder)
}
