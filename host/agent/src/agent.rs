//! An agent's parts and settings, which all of its conversations share.

use std::sync::Arc;

use toolcell_runtime::Executor;

use crate::home::Home;
use crate::model::Model;

/// How the model reaches tools.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// The model writes scripts for `execute_code`, and the scripts call the tools.
    #[default]
    Code,
    /// The model calls each tool itself, with an ordinary tool call.
    Direct,
    /// The model is offered `execute_code` and the tools, and chooses between them.
    Both,
}

#[derive(Clone)]
pub struct Settings {
    pub mode: Mode,
    /// The most replies that the model may give for one answer.
    pub max_turns: u32,
    /// The size of the model's window. The history is compressed at three quarters of it.
    pub context_tokens: usize,
    /// The most tools that are offered one by one. If there are more, the model gets `search_tools`
    /// and `call_tool` instead.
    pub max_listed_tools: usize,
}

impl Default for Settings {
    fn default() -> Self {
        // OpenAI takes at most 128 tools.
        Self { mode: Mode::Code, max_turns: 30, context_tokens: 128_000, max_listed_tools: 120 }
    }
}

pub struct Agent {
    /// The executor runs the model's scripts and calls. The agent can use the tools of `home` only
    /// if they are among the executor's tools.
    pub executor: Arc<Executor>,
    /// The preferred model comes first, and its fallbacks follow. The list must not be empty.
    pub models: Vec<Arc<dyn Model>>,
    pub home: Arc<Home>,
    pub settings: Settings,
}
