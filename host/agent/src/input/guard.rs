//! Checks and cleans an input before it is stored, and so before any model sees it.

use toolcell_runtime::Tool;

use super::{Accepted, Input};
use crate::late::Late;
use crate::{Agent, AgentError, Message};

const MAX_TEXT_BYTES: usize = 4 << 20;

/// This function may block.
pub fn guard(agent: &Agent, input: Input) -> Result<Accepted, AgentError> {
    let Input { text, images, source, hops, metadata, .. } = input;
    if text.trim().is_empty() || text.len() > MAX_TEXT_BYTES {
        return Err(AgentError::Invalid(format!("a prompt must have 1 to {MAX_TEXT_BYTES} bytes")));
    }
    let text = agent.executor.settings.secrets.mask(&text).0;
    let message = Message::User { text, images, source };
    Ok(Accepted { message, hops, metadata, language: None, notices: Vec::new() })
}

pub fn tools(_agent: &Late<Agent>) -> Vec<Tool> {
    Vec::new()
}
