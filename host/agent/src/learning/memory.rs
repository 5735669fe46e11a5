//! The tool `memory`.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use toolcell_runtime::{Call, Effects, Tool, ToolError};

use super::caller::Caller;
use crate::error::blocking;
use crate::home::memory::{NOTES, USER};
use crate::late::Late;
use crate::{Agent, AgentError};

pub const DESCRIPTION: &str = "Propose a lasting fact for later conversations.";

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// Omit to remove old.
    entry: Option<String>,
    /// Text of an entry to replace.
    old: Option<String>,
    #[serde(default)]
    about_user: bool,
}

pub fn tool(agent: &Late<Agent>) -> Tool {
    let agent = agent.clone();
    Tool::with_call("memory", DESCRIPTION, move |arguments, call| {
        let agent = agent.get();
        async move {
            // Only a call that has stored nothing fails.
            let proposed = propose(&agent?, arguments, &call).await;
            proposed.map_err(|error| ToolError::new(error.to_string()).not_made())
        }
    })
    .effects(Effects::default().steers_agent(true))
}

async fn propose(
    agent: &Arc<Agent>,
    Arguments { entry, old, about_user }: Arguments,
    call: &Call,
) -> Result<String, AgentError> {
    let caller = Caller::of(agent, call).await?;
    let (home, origin) = (agent.home.clone(), caller.origin.clone());
    let id = blocking(move || {
        let file = if about_user { USER } else { NOTES };
        home.stage(&origin, vec![home.memory_edit(file, entry.as_deref(), old.as_deref())?], None)
    });
    Ok(caller.submit(agent, id.await?, agent.settings.learning.memory_write_approval).await)
}
