//! Cancels all of a conversation's unfinished tasks.

use std::sync::Arc;

use toolcell_runtime::Answer;
use toolcell_store::archive::{Claim, Task, TaskState};

use super::runner::Assignment;
use super::{Conversation, Shared, view};
use crate::error::blocking;
use crate::work::stop::StopCause;
use crate::{AgentError, Outcome};

impl Conversation {
    /// Stops the answer that is under way, drops the messages that wait, and denies a call that
    /// waits for approval. Nothing is undone. Returns the outcome of each task that it has ended.
    pub async fn cancel(&self) -> Result<Vec<Outcome>, AgentError> {
        self.check_is_users()?;
        let (shared, id) = (self.service.shared.clone(), self.id().to_owned());
        self.to_the_end(async move {
            let (home, conversation) = (shared.agent.home.clone(), id.clone());
            let mut tasks = blocking(move || home.archive.tasks(&conversation)).await?;
            tasks.retain(|task| task.state != TaskState::Done);
            for task in shared.claimed.lock().values().filter(|task| task.conversation == id) {
                task.stop.stop(StopCause::Cancelled);
            }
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
    /// Waits for a task that this process was at work on, or closes one that nobody has. The
    /// conversation's earlier tasks must have ended.
    async fn end_cancelled(self: &Arc<Self>, task: Task) -> Result<Option<Outcome>, AgentError> {
        let id = task.id;
        let conversation = task.conversation.clone();
        if self.claimed.lock().contains_key(&id) {
            self.outcome_of(task).await.ok();
        }
        let home = self.agent.home.clone();
        let read = move || {
            home.archive
                .claim_first(&conversation, id + 1)
                .and_then(|claim| Ok((claim, home.archive.task(id)?)))
        };
        match blocking(read).await? {
            (None, ended) => Ok(ended.as_ref().and_then(view::outcome_of)),
            (Some(Claim { task, is_granted: true }), _) => {
                if let Some(question) = view::question_of(&task) {
                    // The question may have been answered elsewhere, which is no failure here.
                    let executor = &self.agent.executor;
                    executor.answer(&question.run_id, None, Answer::Deny, "a cancel").await.ok();
                }
                Ok(Some(self.spawn(Assignment::close(task, "it was cancelled")).outcome().await))
            }
            (Some(_), _) => Err(AgentError::Conflict(
                "another process is at work on this conversation; stop it there".into(),
            )),
        }
    }
}
