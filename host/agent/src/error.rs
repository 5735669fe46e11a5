//! The error of an agent's setup and of its home folder.

use toolcell_store::archive::ArchiveError;

/// Says whether the request or the storage is at fault. Each message names the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AgentError {
    /// An id or a name is unknown, a setting or a file's content is bad, or an edit does not apply.
    #[error("{0}")]
    Invalid(String),
    /// The archive or the home folder is locked or damaged, or cannot be read or written.
    #[error("{0}")]
    Storage(String),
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
