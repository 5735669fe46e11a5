//! Reads the settings for where events go.

use crate::agent::AgentBuilder;
use crate::config::Config;
use crate::with::With;

pub fn apply(config: &Config, builder: AgentBuilder) -> Result<AgentBuilder, String> {
    #[cfg(feature = "otel")]
    let builder = builder.opentelemetry(true);
    Ok(builder.with(&config.options.events, AgentBuilder::events_file))
}
