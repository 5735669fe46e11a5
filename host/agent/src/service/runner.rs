//! Takes one claimed task from the inbox to the outbox: it waits for the task's turn, has it worked
//! on, and records how that ended.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::Notify;
use toolcell_runtime::{Answer, Call};
use toolcell_store::archive::{Claim, ConversationKind, LeaseHold, NewMessages, Task, TaskState};

use super::{ClaimedTask, Receipt, Shared, review, view};
use crate::error::blocking;
use crate::events::{Event, EventSender, TaskNode, Trace, channel, stored_usage};
use crate::history::History;
use crate::input::{Accepted, is_unattended};
use crate::work::stop::{EarlyEnd, StopCause, StopSignal};
use crate::work::{Work, end_sessions};
use crate::{AgentError, ConversationOptions, Ending, Message, Outcome};

/// How often the inbox is read while another process has the task that is waited for.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How often the inbox is read while the task that is waited for is this process's own, or waits
/// for approval. Its end is usually announced.
const SLOW_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// How often an outcome that could not be stored is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// The call that has started a child.
#[derive(Clone)]
pub struct Parent {
    pub call: Call,
    pub trace: Trace,
}

/// A task that this process has claimed, and what is to be done with it.
pub struct Assignment {
    pub task: Task,
    /// This is set if the task is not to go on, but only to be ended for this reason.
    pub closes_since: Option<&'static str>,
    pub parent: Option<Parent>,
}

impl Assignment {
    pub fn answer(task: Task) -> Self {
        Self { task, closes_since: None, parent: None }
    }

    pub fn close(task: Task, reason: &'static str) -> Self {
        Self { task, closes_since: Some(reason), parent: None }
    }
}

/// Closes a task's stream of events however its work ends.
struct CloseOnDrop(EventSender);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

struct Runner {
    shared: Arc<Shared>,
    assignment: Assignment,
    stop: StopSignal,
    turn: Arc<Notify>,
    listener: CloseOnDrop,
    began: Option<Instant>,
    trace: Option<Trace>,
    work: Option<Work>,
}

impl Shared {
    /// Works on a claimed task in the background.
    pub(super) fn spawn(self: &Arc<Self>, mut assignment: Assignment) -> Receipt {
        let id = assignment.task.id;
        let conversation = assignment.task.conversation.clone();
        let stop = StopSignal::default();
        let is_unattended = is_unattended(&assignment.task);
        let turn = Arc::new(Notify::new());
        let claimed = ClaimedTask {
            conversation: conversation.clone(),
            stop: stop.clone(),
            turn: turn.clone(),
        };
        self.claimed.lock().insert(id, claimed);
        if assignment.task.is_cancelled {
            assignment.closes_since.get_or_insert("it was cancelled");
        }
        if let Some(hold) = assignment.task.hold.clone().filter(LeaseHold::can_be_lost) {
            self.watch(id, hold, assignment.closes_since.is_none());
        }
        if self.tasks.is_closed() && assignment.parent.is_none() {
            stop.stop(StopCause::Suspended);
        }
        let (listener, events) = channel();
        let listener = CloseOnDrop(listener);
        let runner = Runner {
            shared: self.clone(),
            assignment,
            stop: stop.clone(),
            turn,
            listener,
            began: None,
            trace: None,
            work: None,
        };
        let work = self.tasks.spawn(runner.run());
        let home = self.agent.home.clone();
        Receipt { task_id: id, conversation, is_unattended, home, events, stop, work }
    }

    /// Works on a task if its claim was granted. Otherwise the receipt waits for whoever has it.
    pub(super) fn take_up(self: &Arc<Self>, claim: Claim, parent: Option<Parent>) -> Receipt {
        let Claim { task, is_granted } = claim;
        if is_granted {
            return self.spawn(Assignment { parent, ..Assignment::answer(task) });
        }
        let (listener, events) = channel();
        let stop = StopSignal::default();
        let id = task.id;
        let conversation = task.conversation.clone();
        let is_unattended = is_unattended(&task);
        let (shared, waiting) = (self.clone(), stop.clone());
        let work = tokio::spawn(async move {
            let _listener = CloseOnDrop(listener);
            let conversation = task.conversation.clone();
            let followed = waiting.unless_stopped(shared.outcome_of(task)).await;
            followed
                .flatten()
                .unwrap_or_else(|end| Outcome::ended(conversation, end.ending, end.reason))
        });
        let home = self.agent.home.clone();
        Receipt { task_id: id, conversation, is_unattended, home, events, stop, work }
    }

    /// Waits until nobody has the task, and returns its stored outcome.
    pub(super) async fn outcome_of(&self, mut task: Task) -> Result<Outcome, EarlyEnd> {
        while task.is_claimed {
            tokio::time::timeout(POLL_INTERVAL, self.released.notified()).await.ok();
            let home = self.agent.home.clone();
            task = blocking(move || home.archive.task(task.id)).await?.unwrap_or(task);
        }
        let stored = task.outcome.ok_or(StopCause::Suspended)?;
        Ok(serde_json::from_value(stored).map_err(AgentError::from)?)
    }
}

impl Runner {
    /// The future is boxed, since waiting for a task's turn can start the runner of an earlier one.
    fn run(mut self) -> BoxFuture<'static, Outcome> {
        async move {
            let ended = AssertUnwindSafe(self.take_steps()).catch_unwind().await;
            let ended =
                ended.unwrap_or_else(|_| Err(EarlyEnd::new(Ending::Failed, "the agent panicked")));
            let mut outcome = self
                .work
                .as_mut()
                .map(|work| std::mem::take(&mut work.outcome))
                .unwrap_or_default();
            outcome.conversation_id.clone_from(&self.assignment.task.conversation);
            outcome.usage = self.trace.as_ref().map(Trace::usage).unwrap_or_default();
            outcome.duration_seconds =
                self.began.map(|at| at.elapsed()).unwrap_or_default().as_micros() as f64 / 1e6;
            let mut state = TaskState::Done;
            if let Err(end) = ended {
                outcome.ending = end.ending;
                outcome.error = Some(end.reason);
                state = end.state;
            }
            self.finish(outcome, state).await
        }
        .boxed()
    }

    async fn take_steps(&mut self) -> Result<(), EarlyEnd> {
        self.wait_for_turn().await?;
        self.began = Some(Instant::now());
        let Assignment { task, closes_since, parent } = &self.assignment;
        // A child has its settings from its parent's run, which the runtime has checked.
        if closes_since.is_none() && parent.is_none() {
            let suspend = |error| EarlyEnd { state: TaskState::Suspended, ..EarlyEnd::from(error) };
            self.shared.setup.check(task).map_err(suspend)?;
        }
        let agent = self.shared.agent.clone();
        if let (Some(reason), true) = (closes_since, is_unattended(task))
            && let Some(question) = view::outcome_of(task).and_then(|outcome| outcome.approval)
        {
            // The sender is told that the task has stopped, so nobody may approve its call later. The
            // question may have been answered already, which is no failure here.
            let by = format!("toolcell, since {reason}");
            agent
                .executor
                .answer(&question.run_id, Some(&question.digest), Answer::Deny, &by)
                .await
                .ok();
        }
        // Whatever is not embedded yet is then embedded while the model thinks.
        agent.recall.note_new_messages();
        let input: Accepted =
            serde_json::from_value(task.input.clone()).map_err(AgentError::from)?;
        let history = History::load(&agent.home, &task.conversation).await?;
        let options: ConversationOptions =
            serde_json::from_value(history.header.options.clone()).map_err(AgentError::from)?;
        // A task that is only closed runs nothing, and must end even if its tools are gone.
        let grant = match closes_since {
            None => options.grant(&agent, &task.entrance)?,
            Some(_) => ConversationOptions::default().grant(&agent, "")?,
        };
        let is_resumed = task.first_message.is_some();
        let node = TaskNode {
            id: task.node.clone(),
            conversation: Some(task.conversation.clone()),
            parent: parent.as_ref().map(|parent| parent.trace.clone()),
            listener: self.listener.0.clone(),
            max_tokens: grant.max_tokens_total,
            model: options.model.clone(),
            usage: if is_resumed {
                stored_usage(&agent.home, &task.node).await?
            } else {
                Default::default()
            },
        };
        let trace = self.trace.insert(Trace::of_task(&agent.events, node)).clone();
        if closes_since.is_none() {
            trace.emit(Event::TaskStarted {
                text: input.message.text().into(),
                entrance: task.entrance.clone(),
                language: input.language.clone(),
                is_resumed,
                input: input.metadata.clone(),
            });
            for notice in input.notices.iter().filter(|_| !is_resumed) {
                trace.notice(notice);
            }
        }
        let work = self.work.insert(Work {
            agent,
            task: task.clone(),
            history,
            options,
            grant,
            tools: Default::default(),
            trace,
            stop: self.stop.clone(),
            approver: self.shared.approvers.lock().get(&task.conversation).cloned(),
            parent_call: parent.as_ref().map(|parent| parent.call.clone()),
            outcome: Outcome::default(),
            answer: None,
            turns_since_change: 0,
        });
        match closes_since {
            None => work.answer(input).await,
            Some(reason) => work.close().await.and(Err(EarlyEnd::new(Ending::Interrupted, reason))),
        }
    }

    /// Waits until the conversation's earlier tasks have ended. One that nobody has any more is
    /// answered first if it had not begun or is unattended, and otherwise closed, since the user has
    /// moved on.
    async fn wait_for_turn(&self) -> Result<(), EarlyEnd> {
        let Task { id, conversation, .. } = &self.assignment.task;
        loop {
            self.stop.check()?;
            let turn = self.turn.notified();
            let (shared, conversation, id) = (self.shared.clone(), conversation.clone(), *id);
            let claim = move || {
                let may_take = |task: &Task| {
                    let keeps_question =
                        task.state == TaskState::PendingApproval && is_unattended(task);
                    !keeps_question || shared.setup.check(task).is_err()
                };
                shared.agent.home.archive.claim_first_if(&conversation, id, may_take)
            };
            let Some(Claim { task, is_granted }) = blocking(claim).await? else { return Ok(()) };
            let is_pending = task.state == TaskState::PendingApproval;
            let mut pause = SLOW_POLL_INTERVAL;
            if is_granted {
                self.shared.spawn(match self.shared.setup.check(&task) {
                    Err(_) => Assignment::close(task, "it was sent under other settings"),
                    Ok(()) if task.first_message.is_none() || is_unattended(&task) => {
                        Assignment::answer(task)
                    }
                    Ok(()) if self.shared.takes_over_from_node(&task) => Assignment::answer(task),
                    Ok(()) => Assignment::close(task, "it had stopped, and a new message came"),
                });
            } else if is_pending && self.shared.tasks.is_closed() {
                // A shutdown must not wait for a person's answer.
                return Err(StopCause::Suspended.into());
            } else if !is_pending && !self.shared.claimed.lock().contains_key(&task.id) {
                pause = POLL_INTERVAL;
            }
            self.stop.unless_stopped(tokio::time::timeout(pause, turn)).await?.ok();
        }
    }

    /// Gives the task up, and stores its answer and its outcome. Returns what its sender is told.
    async fn finish(mut self, mut outcome: Outcome, state: TaskState) -> Outcome {
        let task = self.assignment.task.id;
        let agent = self.shared.agent.clone();
        let answer = Arc::new(self.work.as_mut().and_then(|work| work.answer.take()));
        if let Some(trace) = &self.trace {
            trace.emit(Event::TaskCompleted(Box::new(outcome.clone())));
        }
        if let Err(error) = self.shared.store_end(task, state, &answer, &outcome).await {
            let task = self.assignment.task.clone();
            tokio::spawn(self.shared.clone().retry_end(task, state, answer, outcome.clone()));
            if outcome.ending != Ending::Failed {
                outcome.ending = Ending::Failed;
                outcome.error = Some(format!("the end of the work was not stored: {error}"));
            }
            return outcome;
        }
        agent.recall.note_new_messages();
        if let Some(Work { history, task, .. }) =
            self.work.as_ref().filter(|_| state == TaskState::Done)
        {
            if history.header.kind != ConversationKind::User {
                end_sessions(&agent, history).await;
            }
            review::after_task(&self.shared, task, history, &outcome).await;
        }
        outcome
    }
}

impl Shared {
    /// Tries to store a task's end until that works. The task stays claimed meanwhile, so the
    /// conversation's next one cannot pass it. Once the node's lease is over, the task is another's.
    async fn retry_end(
        self: Arc<Self>,
        Task { id: task, hold, .. }: Task,
        state: TaskState,
        answer: Arc<Option<NewMessages<Message>>>,
        outcome: Outcome,
    ) {
        while !self.tasks.is_closed() {
            if hold.as_ref().is_some_and(LeaseHold::is_lost) {
                return self.forget(task);
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
            let stored = match self.store_end(task, state, &answer, &outcome).await {
                stored @ (Ok(()) | Err(AgentError::Storage(_))) => stored,
                // The conversation has gone on elsewhere, so only the outcome can be stored.
                Err(_) => self.store_end(task, state, &Arc::default(), &outcome).await,
            };
            if stored.is_ok() {
                return;
            }
        }
    }

    async fn store_end(
        &self,
        task: i64,
        state: TaskState,
        answer: &Arc<Option<NewMessages<Message>>>,
        outcome: &Outcome,
    ) -> Result<(), AgentError> {
        let (home, answer) = (self.agent.home.clone(), answer.clone());
        let outcome = serde_json::to_value(outcome)?;
        blocking(move || home.archive.finish(task, state, (*answer).as_ref(), &outcome)).await?;
        self.forget(task);
        Ok(())
    }

    /// Wakes those who wait for a task that this process has no more.
    fn forget(&self, task: i64) {
        let mut claimed = self.claimed.lock();
        if let Some(ended) = claimed.remove(&task) {
            for waiting in claimed.values().filter(|other| other.conversation == ended.conversation)
            {
                waiting.turn.notify_waiters();
            }
        }
        self.released.notify_waiters();
    }
}
