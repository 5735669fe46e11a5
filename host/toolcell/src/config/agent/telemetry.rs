//! Reads the settings for where events go.

use crate::agent::AgentBuilder;
use crate::config::Config;

pub fn apply(_config: &Config, builder: AgentBuilder) -> Result<AgentBuilder, String> {
    Ok(builder)
}
