//! The host agent: a model, in a loop with the runtime's tools.

mod calls;
mod compress;
mod conversation;
mod history;
pub mod home;
mod message;
pub mod model;
mod offered_tools;
mod outcome;
mod prompt;
pub mod tokens;

use std::sync::Arc;

use toolcell_runtime::Executor;

pub use crate::compress::View;
pub use crate::conversation::{Conversation, Event};
use crate::home::Home;
pub use crate::message::{Message, ToolCall};
use crate::model::Model;
pub use crate::outcome::{Ending, Outcome, Usage};

/// How the model reaches tools.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Through `execute_code`.
    #[default]
    Code,
    /// As ordinary tool calls.
    Direct,
    Both,
}

#[derive(Clone)]
pub struct Settings {
    pub mode: Mode,
    /// Requests to the model for one answer.
    pub max_turns: u32,
    pub context_tokens: usize,
    /// With more, the model searches for them.
    pub max_listed_tools: usize,
}

impl Default for Settings {
    fn default() -> Self {
        // OpenAI takes at most 128 tools.
        Self { mode: Mode::Code, max_turns: 30, context_tokens: 128_000, max_listed_tools: 120 }
    }
}

pub struct Agent {
    /// It has the tools of `home`, if the agent is to use them.
    pub executor: Arc<Executor>,
    /// The first, and then its fallbacks.
    pub models: Vec<Arc<dyn Model>>,
    pub home: Arc<Home>,
    pub settings: Settings,
}

fn decode(bytes: &[u8]) -> Result<String, &'static str> {
    Ok(toolcell_runtime::text::decode(bytes)?.replace("\r\n", "\n"))
}

/// Such as `2026-01-31 09:30`, in UTC.
pub fn timestamp(time: toolcell_runtime::journal::Time) -> String {
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_micros(time.max(0) as u64);
    humantime::format_rfc3339_seconds(time).to_string()[..16].replace('T', " ")
}
