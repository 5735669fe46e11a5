//! The error of the public library.

use std::io;
use std::path::PathBuf;

use toolcell_core::BackendError;
use toolcell_runtime::RunError;
use toolcell_runtime::journal::JournalError;

/// Something kept a script from running. A script that fails is a [`crate::RunResult`] instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The settings or the script cannot be used as given.
    #[error("{0}")]
    Invalid(String),
    /// A folder or file that the settings name cannot be used.
    #[error("cannot use {} as the {role}: {cause}", .path.display())]
    #[non_exhaustive]
    Folder { role: &'static str, path: PathBuf, cause: io::Error },
    /// An earlier run cannot safely be approved, resumed or undone.
    #[error("{0}")]
    Unsafe(String),
    /// The journal, or what the agent keeps, cannot be read or written.
    #[error("{0}")]
    Journal(String),
    /// Something else that toolcell had to do has failed, such as writing the results of a batch.
    #[error("{0}")]
    Failed(String),
    /// A sandbox could not be started, or cannot hold a run to what was asked.
    #[error(transparent)]
    Backend(#[from] BackendError),
}

impl Error {
    pub(crate) fn invalid(reason: impl ToString) -> Self {
        Self::Invalid(reason.to_string())
    }

    pub(crate) fn failed(reason: impl ToString) -> Self {
        Self::Failed(reason.to_string())
    }

    pub(crate) fn missing_feature(what: &str, feature: &str) -> Self {
        Self::Invalid(format!(
            "this build of toolcell has no {what}; build it with the feature {feature:?}"
        ))
    }
}

impl From<RunError> for Error {
    fn from(error: RunError) -> Self {
        match error {
            RunError::Backend(error) => Self::Backend(error),
            RunError::Unenforceable { .. } | RunError::Busy(_) => {
                BackendError::Refused(error.to_string()).into()
            }
            RunError::Unsafe(_) | RunError::EditedSince(_) | RunError::WriteInDoubt { .. } => {
                Self::Unsafe(error.to_string())
            }
            RunError::Journal(JournalError::Failed(why)) => Self::Journal(why),
            other => Self::invalid(other),
        }
    }
}

#[doc(hidden)]
impl From<JournalError> for Error {
    fn from(error: JournalError) -> Self {
        RunError::from(error).into()
    }
}

#[doc(hidden)]
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::failed(error)
    }
}

#[cfg(feature = "agent")]
#[doc(hidden)]
impl From<toolcell_agent::AgentError> for Error {
    fn from(error: toolcell_agent::AgentError) -> Self {
        match error {
            toolcell_agent::AgentError::Invalid(why) => Self::Invalid(why),
            toolcell_agent::AgentError::Storage(why) => Self::Journal(why),
            toolcell_agent::AgentError::Conflict(why) => Self::Unsafe(why),
            other => Self::failed(other),
        }
    }
}
