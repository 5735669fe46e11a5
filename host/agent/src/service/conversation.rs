//! A handle to one conversation, through which every entrance drives it.

use std::pin::pin;
use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;
use toolcell_runtime::{Answer, Approver};
use toolcell_store::archive::{
    ConversationHeader, ConversationKind, MAX_UNFINISHED_TASKS, NewTask, Task, TaskState,
};

use super::runner::Parent;
use super::view::{self, ConversationView};
use super::{Receipt, Service};
use crate::context::Context;
use crate::error::blocking;
use crate::events::{Event, TaskNode, Trace, new_node_id};
use crate::history::History;
use crate::input::{Input, guard};
use crate::work::{end_sessions, offered_tools};
use crate::{AgentError, ConversationOptions, Ending, Outcome};

/// Questions and answers that build on each other. Each step is stored as it happens. Messages are
/// answered one at a time, in the order of their arrival, from whichever clone or process.
#[derive(Clone)]
pub struct Conversation {
    pub(super) service: Service,
    pub(super) header: Arc<ConversationHeader>,
    /// Problems that were found at the start. The first message reports them as events.
    notices: Arc<Mutex<Vec<String>>>,
}

/// Cancels a task when the future that waits for it is dropped.
struct CancelOnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for CancelOnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Conversation {
    pub(super) fn new(service: Service, header: ConversationHeader, notices: Vec<String>) -> Self {
        Self { service, header: Arc::new(header), notices: Arc::new(Mutex::new(notices)) }
    }

    pub fn id(&self) -> &str {
        &self.header.id
    }

    /// Sets who is asked about the calls of this conversation and of its children, in place of the
    /// cell's approver, until the conversation is closed.
    pub fn set_approver(&self, approver: Approver) {
        self.service.shared.approvers.lock().insert(self.id().into(), approver);
    }

    /// Stores a conversation that has no message yet, so that it can be found by its id.
    pub async fn store(&self) -> Result<(), AgentError> {
        let (home, header) = (self.service.agent().home.clone(), self.header.clone());
        blocking(move || home.archive.create(&header)).await
    }

    /// Works on `input` until the model answers, or something stops it. Dropping the future stops it.
    pub async fn ask(&self, input: impl Into<Input>) -> Outcome {
        self.ask_with(input, |_| {}, std::future::pending()).await
    }

    /// Works like [`ask`](Self::ask), and reports progress to `on_event`, without that of children.
    /// When `interrupt` completes, the model and any running script are stopped.
    pub async fn ask_with(
        &self,
        input: impl Into<Input>,
        on_event: impl Fn(&Event),
        interrupt: impl Future<Output = ()>,
    ) -> Outcome {
        let mut receipt = match self.send(input).await {
            Ok(receipt) => receipt,
            Err(error) => return Outcome::ended(self.id().into(), Ending::Failed, error),
        };
        let cancel = CancelOnDrop(receipt.canceller());
        let mut interrupt = pin!(interrupt.fuse());
        loop {
            tokio::select! {
                () = &mut interrupt => cancel.0(),
                event = receipt.next_event() => match event {
                    Some(next) if next.conversation_id.as_deref() == Some(self.id()) => {
                        on_event(&next.event)
                    }
                    Some(_) => {}
                    None => return receipt.outcome().await,
                },
            }
        }
    }

    /// Puts a message in the inbox, and returns once it is safely stored. It is answered in the
    /// background, after the earlier ones.
    pub async fn send(&self, input: impl Into<Input>) -> Result<Receipt, AgentError> {
        self.check_is_users()?;
        self.accept(input.into(), None).await
    }

    /// Only its parent may drive a child, since the child has its grants and budgets from there.
    pub(super) fn check_is_users(&self) -> Result<(), AgentError> {
        match self.header.kind {
            ConversationKind::User => Ok(()),
            _ => Err(AgentError::Conflict(
                "this conversation is another agent's, and can only be read".into(),
            )),
        }
    }

    /// Runs `work` to its end even if the caller goes away, so that no task is claimed and forgotten.
    pub(super) async fn to_the_end<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, AgentError>> + Send + 'static,
    ) -> Result<T, AgentError> {
        let joined = self.service.shared.tasks.spawn(work).await;
        joined.map_err(|panic| AgentError::Storage(panic.to_string()))?
    }

    pub(super) async fn accept(
        &self,
        input: Input,
        parent: Option<Parent>,
    ) -> Result<Receipt, AgentError> {
        let node = new_node_id(parent.as_ref().map(|parent| &parent.trace));
        self.accept_as(node, input, parent).await
    }

    /// Accepts the task of a review, whose events then belong to the trace of the reviewed task.
    pub(super) async fn accept_below(
        &self,
        input: Input,
        parent_node: &str,
    ) -> Result<Receipt, AgentError> {
        self.accept_as(format!("{parent_node}.review"), input, None).await
    }

    async fn accept_as(
        &self,
        node: String,
        input: Input,
        parent: Option<Parent>,
    ) -> Result<Receipt, AgentError> {
        let shared = self.service.shared.clone();
        if shared.tasks.is_closed() && parent.is_none() {
            return Err(AgentError::Closed("the agent is shutting down".into()));
        }
        let Self { service, header, notices } = self.clone();
        let store = move || {
            let agent = service.agent();
            // A conversation that this entrance cannot serve is refused before anything is stored.
            let options: ConversationOptions = serde_json::from_value(header.options.clone())?;
            options.grant(agent, &service.entrance)?;
            let (at, key) = (input.time, input.key.clone());
            let mut accepted = guard(agent, input)?;
            accepted.notices.splice(..0, notices.lock().drain(..));
            let task = NewTask {
                at,
                entrance: service.entrance.to_string(),
                setup: serde_json::to_value(&service.shared.setup)?,
                key,
                node,
                input: serde_json::to_value(accepted)?,
            };
            agent.home.archive.accept(&header, &task)?.ok_or_else(|| {
                AgentError::Busy(format!(
                    "{MAX_UNFINISHED_TASKS} messages already wait in this conversation"
                ))
            })
        };
        self.to_the_end(async move { Ok(shared.take_up(blocking(store).await?, parent)) }).await
    }

    /// Goes on with the first message that has no answer yet, after an approval, a crash or a
    /// shutdown. No call is made twice. Returns `None` if every message has its answer.
    ///
    /// Fails with [`AgentError::Conflict`] if the agent has other grants than the one that accepted
    /// the message, or lacks one of its rules that ask or deny.
    pub async fn go_on(&self) -> Result<Option<Receipt>, AgentError> {
        self.task_to_go_on_with().await?;
        let (shared, id) = (self.service.shared.clone(), self.id().to_owned());
        self.to_the_end(async move {
            let home = shared.agent.home.clone();
            let claim = blocking(move || home.archive.claim_first(&id, i64::MAX)).await?;
            Ok(claim.map(|claim| shared.take_up(claim, None)))
        })
        .await
    }

    /// Returns the first unfinished task, and fails if this agent may not go on with it.
    async fn task_to_go_on_with(&self) -> Result<Option<Task>, AgentError> {
        self.check_is_users()?;
        let unfinished = self.current_task().await?.filter(|task| task.state != TaskState::Done);
        if let Some(task) = &unfinished {
            self.service.shared.setup.check(task)?;
        }
        Ok(unfinished)
    }

    async fn current_task(&self) -> Result<Option<Task>, AgentError> {
        let (home, id) = (self.service.agent().home.clone(), self.id().to_owned());
        blocking(move || home.archive.current_task(&id)).await
    }

    /// Answers the question that the conversation waits for, and goes on. With `digest`, it fails
    /// unless the open question has that digest. `by` is recorded as who answered.
    pub async fn answer(
        &self,
        answer: Answer,
        digest: Option<&str>,
        by: &str,
    ) -> Result<Receipt, AgentError> {
        let task = self.task_to_go_on_with().await?;
        let closed =
            || AgentError::Conflict("no call of this conversation waits for approval".into());
        let question = task.as_ref().and_then(view::question_of).ok_or_else(closed)?;
        let digest = digest.unwrap_or(&question.digest);
        self.service.agent().executor.answer(&question.run_id, Some(digest), answer, by).await?;
        self.go_on().await?.ok_or_else(closed)
    }

    /// Compresses the history now. Returns its size in tokens before and after, or `None` if it is
    /// too short to gain from that.
    pub async fn compress(&self) -> Result<Option<(usize, usize)>, AgentError> {
        self.check_is_users()?;
        let task = self.current_task().await?;
        let Some(task) = task.filter(|task| task.state == TaskState::Done) else {
            return Err(AgentError::Conflict(
                "only a conversation with an answer to each message can be compressed".into(),
            ));
        };
        let agent = self.service.agent();
        let mut history = History::load(&agent.home, self.id()).await?;
        let options: ConversationOptions = serde_json::from_value(self.header.options.clone())?;
        let tools =
            offered_tools(agent, &options.grant(agent, &self.service.entrance)?, &history, 0).await;
        let node = TaskNode {
            id: task.node,
            conversation: Some(task.conversation),
            model: options.model,
            ..TaskNode::default()
        };
        let trace = Trace::of_task(&agent.events, node);
        let mut context =
            Context { agent, history: &mut history, tools: &tools.definitions, trace: &trace };
        let is_shorter =
            context.compress_now().await.map_err(|error| AgentError::Invalid(error.message))?;
        let view = history.compressions.last().filter(|_| is_shorter);
        Ok(view.map(|view| (view.tokens_before, view.tokens_after)))
    }

    /// Returns the conversation as it is stored: its messages, tasks, plan and children.
    pub async fn view(&self) -> Result<ConversationView, AgentError> {
        let (home, id) = (self.service.agent().home.clone(), self.id().to_owned());
        blocking(move || view::conversation(&home, &id)).await
    }

    /// Ends the conversation's sandbox sessions, which would otherwise stay until their idle time
    /// is over, and forgets its approver. The conversation itself stays stored.
    pub async fn close(self) {
        let agent = self.service.agent();
        self.service.shared.approvers.lock().remove(self.id());
        if let Ok(history) = History::load(&agent.home, self.id()).await {
            end_sessions(agent, &history).await;
        }
    }
}
