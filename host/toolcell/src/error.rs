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
    #[error("cannot use {} as the {role}: {cause}", .path.display())]
    #[non_exhaustive]
    Folder { role: &'static str, path: PathBuf, cause: io::Error },
    /// An earlier run cannot safely be approved, resumed or undone.
    #[error("{0}")]
    Unsafe(String),
    /// The journal cannot be read or written.
    #[error("{0}")]
    Journal(String),
    #[error(transparent)]
    Backend(#[from] BackendError),
}

impl Error {
    pub(crate) fn invalid(reason: impl ToString) -> Self {
        Self::Invalid(reason.to_string())
    }
}

impl From<RunError> for Error {
    fn from(error: RunError) -> Self {
        match error {
            RunError::Backend(error) => Self::Backend(error),
            RunError::Unenforceable { .. } | RunError::Busy(_) => {
                BackendError::Refused(error.to_string()).into()
            }
            RunError::Unsafe(why) => Self::Unsafe(why),
            RunError::Journal(JournalError::Failed(why)) => Self::Journal(why),
            other => Self::invalid(other),
        }
    }
}
