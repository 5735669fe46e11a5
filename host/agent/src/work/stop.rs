//! Why work on a task ends before the model has answered.

use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;
use toolcell_store::archive::TaskState;

use crate::model::{ModelError, Remedy};
use crate::{AgentError, Ending};

/// Who or what stops a task from outside.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StopCause {
    /// The user wants no answer any more.
    Cancelled,
    /// A child has used up its time.
    TimedOut,
    /// The host shuts down, or a child's parent has stopped. The task can go on later.
    Suspended,
}

#[derive(Clone, Default)]
pub struct StopSignal {
    pub token: CancellationToken,
    cause: Arc<OnceLock<StopCause>>,
}

impl StopSignal {
    /// If this is called more than once, the first cause is kept.
    pub fn stop(&self, cause: StopCause) {
        self.cause.get_or_init(|| cause);
        self.token.cancel();
    }

    pub fn cause(&self) -> Option<StopCause> {
        self.cause.get().copied()
    }

    pub fn check(&self) -> Result<(), EarlyEnd> {
        self.cause().map_or(Ok(()), |cause| Err(cause.into()))
    }

    /// Runs `work` unless the task is stopped first.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, EarlyEnd> {
        let done = self.token.run_until_cancelled(work).await;
        done.ok_or_else(|| self.cause().unwrap_or(StopCause::Cancelled).into())
    }
}

pub struct EarlyEnd {
    pub ending: Ending,
    pub reason: String,
    /// The state in which the task is left.
    pub state: TaskState,
}

impl EarlyEnd {
    pub fn new(ending: Ending, reason: impl Display) -> Self {
        let is_pending = ending == Ending::PendingApproval;
        let state = if is_pending { TaskState::PendingApproval } else { TaskState::Done };
        Self { ending, reason: reason.to_string(), state }
    }
}

impl From<StopCause> for EarlyEnd {
    fn from(cause: StopCause) -> Self {
        match cause {
            StopCause::Cancelled => Self::new(Ending::Interrupted, "it was interrupted"),
            StopCause::TimedOut => Self::new(Ending::Timeout, "its time ran out"),
            StopCause::Suspended => Self {
                state: TaskState::Suspended,
                ..Self::new(Ending::Interrupted, "it was stopped with its host or its parent")
            },
        }
    }
}

/// A task that could not be stored can go on once the disk has room again.
impl From<AgentError> for EarlyEnd {
    fn from(error: AgentError) -> Self {
        let can_go_on = matches!(error, AgentError::Storage(_));
        let state = if can_go_on { TaskState::Suspended } else { TaskState::Done };
        Self { state, ..Self::new(Ending::Failed, error) }
    }
}

impl From<ModelError> for EarlyEnd {
    fn from(error: ModelError) -> Self {
        let is_at_limit = error.remedy == Remedy::MoreTokens;
        Self::new(if is_at_limit { Ending::TokenLimit } else { Ending::Failed }, error.message)
    }
}
