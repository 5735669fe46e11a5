//! The tools through which the model reaches its memory and skills.

mod caller;
mod memory;
mod skill_manage;

use std::sync::Arc;

use toolcell_runtime::{Tool, ToolInfo};

use crate::history::History;
use crate::home::{Home, INDEX_HEADING, VIEW_DESCRIPTION};
use crate::late::Late;
use crate::{Agent, AgentError, Ending, Message};

pub(crate) use self::caller::{REVIEWED_TASK, is_from_owner, messages_of};

/// Whether a tool is one of this module's. The name does not tell, since a user's tool can take it.
pub(crate) fn is_own_tool(tool: &ToolInfo) -> bool {
    [memory::DESCRIPTION, skill_manage::DESCRIPTION, VIEW_DESCRIPTION].contains(&&*tool.description)
        && ["memory", "skill_manage", "skill_view"].contains(&&*tool.name)
}

pub(crate) fn tools(home: &Arc<Home>, agent: &Late<Agent>) -> Vec<Tool> {
    let late = agent.clone();
    home.use_executor(move || match late.get() {
        Ok(agent) => Ok(agent.executor.clone()),
        Err(error) => Err(AgentError::Invalid(error.to_string())),
    });
    vec![memory::tool(agent), skill_manage::tool(agent), home.skill_view()]
}

/// Whether one of this module's tools has no use in the conversation now, and need not be listed.
/// The prompt decides, so that the tools change only when it does, and a provider's cache holds.
pub(crate) fn is_useless_tool(history: &History, tool: &str) -> bool {
    tool == "skill_view" && !history.header.system.iter().any(|layer| layer.contains(INDEX_HEADING))
}

/// Returns the runs among `messages` that gave the model a failure.
pub(crate) fn failed_runs(messages: &[Message]) -> Vec<String> {
    let failed = caller::answered_calls(messages).filter(|answered| answered.has_failed);
    let scripts = failed.filter(|answered| answered.call.tool == "execute_code");
    scripts.filter_map(|answered| answered.call.run_id.clone()).collect()
}

/// Records for each skill that a task has used whether it led to success: the task was answered, and
/// the last script that imported the skill did not fail. This function blocks.
pub(crate) fn judge_skills(
    home: &Home,
    task: i64,
    ending: Ending,
    failed_runs: &[String],
) -> Result<(), AgentError> {
    // A stop by the user or a provider that is down says nothing about a skill.
    if matches!(ending, Ending::Interrupted | Ending::Failed | Ending::PendingApproval) {
        return Ok(());
    }
    for (skill, run) in home.archive.skills_used_by(task)? {
        let has_succeeded = ending == Ending::Answered && !failed_runs.contains(&run);
        home.archive.judge_use(task, &skill, has_succeeded)?;
    }
    Ok(())
}
