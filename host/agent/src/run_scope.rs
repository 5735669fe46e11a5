//! What the agent's own tools know of the run that calls them.

use std::sync::Arc;

use tokio::sync::{Mutex, Semaphore};
use toolcell_runtime::{Call, CallInternals, RunContext, ToolError};

use crate::error::blocking;
use crate::events::{TaskNode, Trace, stored_usage};
use crate::{Agent, AgentError, ConversationOptions};

/// A script may have 128 calls in flight, and that many requests at once would only meet a
/// provider's rate limit. A user who sets `max_concurrency` gets that number instead.
const USUAL_QUESTIONS_AT_ONCE: usize = 16;

pub struct RunScope {
    /// The task whose model started the run. A run outside any conversation is a node of its own.
    trace: Trace,
    pub options: ConversationOptions,
    /// Each run has its own permits, so a parent that waits never holds one that its child needs.
    pub children: Semaphore,
    pub questions: Semaphore,
    /// The run's changes to the plan take turns by this lock.
    pub plan: Mutex<()>,
}

impl RunScope {
    fn new(agent: &Agent, trace: Trace, options: ConversationOptions) -> Self {
        let questions = agent.settings.max_concurrency.unwrap_or(USUAL_QUESTIONS_AT_ONCE);
        let children = Semaphore::new(agent.settings.max_children);
        Self {
            trace,
            options,
            children,
            questions: Semaphore::new(questions),
            plan: Mutex::default(),
        }
    }

    /// Returns the context for a run of this task.
    pub fn context(agent: &Agent, trace: &Trace, options: &ConversationOptions) -> RunContext {
        let scope = Arc::new(Self::new(agent, trace.clone(), options.clone()));
        Arc::new(tokio::sync::OnceCell::new_with(Some(scope as _)))
    }

    pub async fn of(agent: &Arc<Agent>, call: &Call) -> Result<Arc<Self>, ToolError> {
        let load = async || Self::load(agent, call).await.map(|scope| Arc::new(scope) as _);
        let scope = call.context().get_or_try_init(load).await?.clone();
        scope.downcast().map_err(|_| ToolError::new("the run belongs to something else"))
    }

    /// Makes the scope of a run that no task of this process has started. The run is either outside
    /// any conversation, or `toolcell runs` has resumed it.
    async fn load(agent: &Arc<Agent>, call: &Call) -> Result<Self, AgentError> {
        let conversation = call.conversation().map(str::to_owned);
        let mut node = call.run_id.clone();
        let mut options = ConversationOptions::default();
        if let Some(id) = conversation.clone() {
            let home = agent.home.clone();
            let read = move || {
                home.archive
                    .header(&id)
                    .and_then(|header| Ok((header, home.archive.current_task(&id)?)))
            };
            let (header, task) = blocking(read).await?;
            options = serde_json::from_value(header.options)?;
            node = task.map_or(node, |task| task.node);
        }
        let task = TaskNode {
            usage: stored_usage(&agent.home, &node).await?,
            id: node,
            conversation,
            max_tokens: options.token_limit(&agent.settings),
            model: options.model.clone(),
            ..TaskNode::default()
        };
        Ok(Self::new(agent, Trace::of_task(&agent.events, task), options))
    }

    /// Returns the node under which the work of a call is recorded.
    pub fn trace(&self, call: &Call) -> Trace {
        match call.conversation() {
            Some(_) => self.trace.call(&call.run_id, call.is_direct().then(|| call.number())),
            None => self.trace.clone(),
        }
    }
}
