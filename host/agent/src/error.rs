//! The error of an agent's setup and of its home folder.

use tokio::sync::Semaphore;
use toolcell_runtime::RunError;
use toolcell_store::archive::ArchiveError;

/// Says whether the request or the storage is at fault. Each message names the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AgentError {
    /// An id or a name is unknown, a setting or a file's content is bad, or an edit does not apply.
    #[error("{0}")]
    Invalid(String),
    /// The archive or the home folder is locked or damaged, or cannot be read or written.
    #[error("{0}")]
    Storage(String),
    /// The conversation is in the wrong state for the request, such as an answer to no question.
    #[error("{0}")]
    Conflict(String),
    /// The conversation's inbox is full.
    #[error("{0}")]
    Busy(String),
    /// The agent is shutting down.
    #[error("{0}")]
    Closed(String),
}

impl AgentError {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::Invalid(message.into())
    }
}

impl From<ArchiveError> for AgentError {
    fn from(error: ArchiveError) -> Self {
        match error {
            ArchiveError::Refused(message) => Self::Invalid(message),
            ArchiveError::Failed(message) => Self::Storage(message),
        }
    }
}

impl From<RunError> for AgentError {
    fn from(error: RunError) -> Self {
        match error {
            RunError::Journal(toolcell_runtime::JournalError::Failed(why)) => Self::Storage(why),
            RunError::Unsafe(why) => Self::Conflict(why),
            other => Self::Invalid(other.to_string()),
        }
    }
}

/// The archive's rows are the only JSON that is read or written without a check of its own.
impl From<serde_json::Error> for AgentError {
    fn from(error: serde_json::Error) -> Self {
        Self::Storage(format!("the archive has a row that cannot be read: {error}"))
    }
}

/// Runs `work` on a thread that may block. The archive blocks while another process locks it, so
/// async code uses it only through this. Work that has begun goes on even if the future is dropped.
pub async fn blocking<T: Send + 'static, E: Into<AgentError> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, AgentError> {
    // The archive serves one caller at a time. Hundreds of threads that wait for it would each keep
    // a stack and a cache of freed memory.
    static THREADS: Semaphore = Semaphore::const_new(16);
    let permit = THREADS.acquire().await;
    let joined = tokio::task::spawn_blocking(move || (work(), permit).0).await;
    joined.map_err(|panic| AgentError::Storage(panic.to_string()))?.map_err(Into::into)
}
