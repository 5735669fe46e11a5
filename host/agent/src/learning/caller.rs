//! Who asks for a change to memory or skills, which decides how far the change gets unasked.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Map;
use toolcell_runtime::{Call, CallInternals, Restrictions, RunGrant};
use toolcell_store::archive::{Author, ConversationKind, Origin, Task};

use crate::error::blocking;
use crate::home::describe_tests;
use crate::{Agent, AgentError, ConversationOptions, Message, Mode, ToolCall, View};

/// The key in the metadata of a review's input that has the id of the task under review.
pub const REVIEWED_TASK: &str = "reviewed_task";

pub struct Caller {
    pub origin: Origin,
    /// The messages of the caller's own conversation.
    pub messages: Vec<Message>,
    bounds: Restrictions,
    /// Whether a change by this caller may be written unasked, if the user has turned the gate off.
    is_trusted: bool,
    /// A skill's tests are code, so only a caller that may run scripts has them run unasked.
    runs_scripts: bool,
}

pub struct AnsweredCall<'a> {
    pub call: &'a ToolCall,
    pub result: &'a str,
    pub has_failed: bool,
}

/// Pairs each call with its result. The results follow their reply, in the order of its calls.
pub fn answered_calls(messages: &[Message]) -> impl Iterator<Item = AnsweredCall<'_>> {
    messages.iter().enumerate().flat_map(|(index, reply)| {
        reply.calls().iter().zip(&messages[index + 1..]).filter_map(|(call, result)| match result {
            Message::Tool { text, has_failed, .. } => {
                Some(AnsweredCall { call, result: text, has_failed: *has_failed })
            }
            _ => None,
        })
    })
}

/// Returns the messages that a task has added to its conversation so far.
pub fn messages_of<'a>(task: &Task, messages: &'a [Message]) -> &'a [Message] {
    let first = task.first_message.map_or(usize::MAX, |number| number as usize);
    messages.get(first..).unwrap_or_default()
}

pub fn is_from_owner(task: &Task) -> bool {
    let message = Message::deserialize(&task.input["message"]);
    matches!(message, Ok(Message::User { source: None, .. }))
}

impl Caller {
    pub async fn of(agent: &Arc<Agent>, call: &Call) -> Result<Self, AgentError> {
        let (agent, call) = (agent.clone(), call.clone());
        blocking(move || Self::load(&agent, &call)).await
    }

    fn load(agent: &Agent, call: &Call) -> Result<Self, AgentError> {
        let RunGrant { workspace, limits, .. } =
            agent.executor.grant_within(&call.restrictions())?;
        // Tests that hang must end in time for the call to say so.
        let timeout = ("timeout".into(), (limits.timeout.as_secs_f64() / 2.0).into());
        let bounds = call.restrictions().and(&Restrictions::from_json(Map::from_iter([timeout]))?);
        let mut origin = Origin {
            run_id: Some(call.run_id.clone()),
            workspace: workspace.folder.as_ref().map(|folder| folder.display().to_string()),
            ..Origin::default()
        };
        let Some(id) = call.conversation() else {
            let messages = Vec::new();
            return Ok(Self { origin, messages, bounds, is_trusted: false, runs_scripts: true });
        };
        let archive = &agent.home.archive;
        let stored = archive.conversation::<Message, View>(id)?;
        let (header, task) = (stored.header, archive.current_task(id)?);
        (origin.conversation_id, origin.task_id) =
            (Some(id.into()), task.as_ref().map(|task| task.id));
        if header.kind == ConversationKind::Review {
            origin.author = Author::Reviewer;
            origin.conversation_id = header.parent;
            origin.task_id = task.and_then(|task| task.input["metadata"][REVIEWED_TASK].as_i64());
        }
        // Another's text stays in the conversation, and can sway the model in any later task.
        let is_trusted = header.kind == ConversationKind::User
            && !workspace.is_dry_run
            && archive.tasks(id)?.iter().all(is_from_owner);
        let options: ConversationOptions = serde_json::from_value(header.options)?;
        let runs_scripts = options.mode.unwrap_or(agent.settings.mode) != Mode::Direct;
        Ok(Self { origin, messages: stored.messages, bounds, is_trusted, runs_scripts })
    }

    /// Takes a staged proposal as far as this caller may, and returns what the model is told.
    pub async fn submit(&self, agent: &Agent, id: u32, needs_approval: bool) -> String {
        let is_direct = self.is_trusted && !needs_approval;
        let tested = match (is_direct, self.runs_scripts) {
            (true, _) => agent.home.approve_within(id, &self.bounds).await,
            (false, true) => agent.home.test_proposal(id, &self.bounds).await,
            (false, false) => Ok(None),
        };
        let report = match tested {
            Ok(report) => report,
            Err(error) => return format!("Staged as proposal {id}, and not applied: {error}"),
        };
        let state = match &report {
            Some(report) if !report.has_passed => {
                format!("Staged as proposal {id}, which cannot be approved until you mend it.")
            }
            _ if is_direct => format!("Saved, as proposal {id}."),
            _ => format!("Staged as proposal {id}. It takes effect if the user approves it."),
        };
        report.map_or(state.clone(), |report| format!("{state} {}", describe_tests(&report)))
    }
}
