//! Cancels some or all of a conversation's unfinished tasks.

use std::collections::BTreeMap;
use std::sync::Arc;

use toolcell_runtime::Answer;
use toolcell_store::archive::{Claim, Task, TaskState};

use super::runner::Assignment;
use super::{Conversation, Service, Shared, view};
use crate::error::blocking;
use crate::work::stop::StopCause;
use crate::{AgentError, Outcome};

impl Service {
    /// Cancels tasks, each named by its conversation and its number in the inbox. Those of one
    /// conversation are stopped together, since the end of one would let the next begin. A task that
    /// another process with SQLite has, or that waits behind one which nobody has resumed, is left as it is.
    pub async fn cancel_tasks(&self, tasks: Vec<(String, i64)>) -> Result<(), AgentError> {
        let mut by_conversation = BTreeMap::<_, Vec<_>>::new();
        for (conversation, number) in tasks {
            by_conversation.entry(conversation).or_default().push(number);
        }
        for (conversation, numbers) in by_conversation {
            match self.conversation(&conversation).await?.cancel_tasks(Some(numbers)).await {
                Ok(_) | Err(AgentError::Conflict(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Conversation {
    /// Stops the answer that is under way, drops the messages that wait, and denies a call that
    /// waits for approval. Nothing is undone. Returns the outcome of each task that it has ended.
    pub async fn cancel(&self) -> Result<Vec<Outcome>, AgentError> {
        self.cancel_tasks(None).await
    }

    /// Works like [`cancel`](Self::cancel) for only the task that has this number in the inbox.
    pub async fn cancel_task(&self, number: i64) -> Result<Option<Outcome>, AgentError> {
        Ok(self.cancel_tasks(Some(vec![number])).await?.pop())
    }

    async fn cancel_tasks(&self, only: Option<Vec<i64>>) -> Result<Vec<Outcome>, AgentError> {
        self.check_is_users()?;
        let is_meant = move |number| only.as_ref().is_none_or(|only| only.contains(&number));
        let (shared, id) = (self.service.shared.clone(), self.id().to_owned());
        self.to_the_end(async move {
            let (home, conversation) = (shared.agent.home.clone(), id.clone());
            let mut tasks = blocking(move || home.archive.unfinished_tasks(&conversation)).await?;
            tasks.retain(|task| is_meant(task.id));
            for (number, task) in shared.claimed.lock().iter() {
                if task.conversation == id && is_meant(*number) {
                    task.stop.stop(StopCause::Cancelled);
                }
            }
            let (home, numbers) =
                (shared.agent.home.clone(), Vec::from_iter(tasks.iter().map(|task| task.id)));
            blocking(move || home.archive.ask_other_nodes_to_cancel(&numbers)).await?;
            let mut outcomes = Vec::new();
            for task in tasks {
                outcomes.extend(shared.end_cancelled(task).await?);
            }
            Ok(outcomes)
        })
        .await
    }
}

impl Shared {
    /// Waits for a task that this process was at work on, or closes one that nobody has. It can
    /// close only the conversation's first unfinished task.
    async fn end_cancelled(self: &Arc<Self>, task: Task) -> Result<Option<Outcome>, AgentError> {
        let id = task.id;
        let conversation = task.conversation.clone();
        // The task may have been resumed since the others were stopped.
        let stop = self.claimed.lock().get(&id).map(|claimed| claimed.stop.clone());
        if let Some(stop) = stop {
            stop.stop(StopCause::Cancelled);
            self.outcome_of(Task { is_claimed: true, ..task }).await.ok();
        } else if self.agent.home.archive.is_shared() {
            // The node that has the task stops it, or loses it with its lease.
            self.outcome_of(Task { is_claimed: true, ..task }).await.ok();
        }
        let home = self.agent.home.clone();
        let read = move || {
            home.archive
                .claim_first_if(&conversation, id + 1, |first| first.id == id)
                .and_then(|claim| Ok((claim, home.archive.task(id)?)))
        };
        match blocking(read).await? {
            (_, Some(ended)) if ended.state == TaskState::Done => Ok(view::outcome_of(&ended)),
            (None, _) => Ok(None),
            (Some(Claim { task, is_granted: true }), _) => {
                if let Some(question) = view::question_of(&task) {
                    // The question may have been answered elsewhere, which is no failure here.
                    let executor = &self.agent.executor;
                    executor.answer(&question.run_id, None, Answer::Deny, "a cancel").await.ok();
                }
                Ok(Some(self.spawn(Assignment::close(task, "it was cancelled")).outcome().await))
            }
            // A third node has taken the task over, and has found it cancelled.
            (Some(Claim { task, .. }), _) if task.id == id && task.is_cancelled => {
                Ok(self.outcome_of(task).await.ok())
            }
            (Some(_), _) => Err(AgentError::Conflict(
                "another process is at work on this conversation; stop it there".into(),
            )),
        }
    }
}
