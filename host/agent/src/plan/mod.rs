//! The tool `todo`, in which the model keeps its plan for a conversation.

mod tree;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use toolcell_runtime::{Call, CallInternals, Effects, Tool, ToolError};

use self::tree::StepChange;
pub use self::tree::{Plan, Status, Step};
use crate::error::blocking;
use crate::events::Event;
use crate::home::Home;
use crate::late::Late;
use crate::run_scope::RunScope;
use crate::{Agent, AgentError};

pub(crate) const TOOL: &str = "todo";

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    todos: Option<Vec<StepChange>>,
    #[serde(default)]
    merge: bool,
}

pub async fn load(home: &Arc<Home>, conversation: &str) -> Result<Plan, AgentError> {
    let (home, id) = (home.clone(), conversation.to_owned());
    blocking(move || home.archive.plan(&id)).await
}

pub(crate) fn tool(agent: &Late<Agent>) -> Tool {
    let agent = agent.clone();
    let description = "Plan a long task, coarsely first. merge updates steps by id.";
    Tool::with_call(TOOL, description, move |arguments, call| {
        let agent = agent.get();
        async move { update(&agent?, arguments, &call).await }
    })
    // The plan is the conversation's own, so a change to it is no side effect to preview or undo.
    .effects(Effects::default().read_only(true).steers_agent(true))
}

async fn update(agent: &Arc<Agent>, arguments: Arguments, call: &Call) -> Result<Value, ToolError> {
    let id = call.conversation().ok_or_else(|| ToolError::new("only a conversation has a plan"))?;
    let scope = RunScope::of(agent, call).await?;
    let _one_at_a_time = scope.plan.lock().await;
    let before = load(&agent.home, id).await?;
    let Some(changes) = arguments.todos else { return Ok(json!({"todos": before})) };

    let granted = agent.executor.grant_within(&call.restrictions())?.tools.for_model().now();
    let has_tool = |name: &str| {
        let name = name.trim_start_matches("host_tools.");
        let is_granted = |name: &str| granted.describe(name).is_ok();
        name == "execute_code" || is_granted(name) || is_granted(&name.replace("__", "."))
    };
    let changed = before.changed(changes, arguments.merge, has_tool);
    let plan = changed.map_err(|why| ToolError::new(format!("the plan is unchanged: {why}")))?;
    let (home, id, stored) = (agent.home.clone(), id.to_owned(), plan.clone());
    blocking(move || home.archive.set_plan(&id, &stored)).await?;

    let trace = scope.trace(call);
    for step in plan.0.iter().filter(|step| before.step(&step.id) != Some(step)) {
        let Step { id, content, status, reason, .. } = step.clone();
        trace.step().emit(Event::StepPlanned { id, content, status: status.name(), reason });
    }
    Ok(progress(&plan))
}

/// Returns what the model must know after a change. It has just written the steps themselves.
fn progress(plan: &Plan) -> Value {
    let ready = Vec::from_iter(plan.ready().map(|step| &step.id));
    let mut progress = json!({"open": plan.open().count(), "ready": ready});
    let unreachable = plan.0.iter().filter(|step| step.status == Status::Unreachable);
    let unreachable = Vec::from_iter(unreachable.map(Step::line));
    if !unreachable.is_empty() {
        progress["unreachable"] = unreachable.into();
        progress["advice"] =
            "Find another way, redo an earlier step, or tell the user what is left out.".into();
    }
    progress
}
