//! The tools through which the model reaches its memory and skills.

use std::sync::Arc;

use toolcell_runtime::Tool;

use crate::Agent;
use crate::history::History;
use crate::home::Home;
use crate::late::Late;

pub(crate) fn tools(home: &Arc<Home>, _agent: &Late<Agent>) -> Vec<Tool> {
    home.steering_tools().into_iter().chain([home.skill_view()]).collect()
}

/// Whether one of this module's tools has no use in the conversation now, and need not be listed.
pub(crate) fn is_useless_tool(_agent: &Agent, _history: &History, _tool: &str) -> bool {
    false
}
