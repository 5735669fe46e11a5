//! Reads the settings for what the model is shown.

use crate::agent::AgentBuilder;
use crate::config::Config;
use crate::with::With;

pub fn apply(config: &Config, builder: AgentBuilder) -> Result<AgentBuilder, String> {
    Ok(builder.with(config.options.system.clone(), AgentBuilder::system))
}
