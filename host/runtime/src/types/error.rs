//! The errors of a run that could not take place, and of the journal.

use toolcell_core::{BackendError, Limit};

use crate::types::{ResultInternals, RunResult};
use crate::util::exit_codes::{BAD_USAGE, FAILED};

/// The run could not take place. A script that fails is a [`RunResult`] instead.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("{0}")]
    Invalid(String),
    /// The request asked for more than the host grants.
    #[error("{0}")]
    Widened(String),
    /// The host has no room for the run now, and the same request may work later.
    #[error("{0}")]
    Busy(String),
    /// An earlier run cannot safely be resumed, approved or undone.
    #[error("{0}")]
    Unsafe(String),
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error("the server is shutting down")]
    Draining,
    #[error("the {backend} backend cannot enforce {} here ({how}); leave it out or use another backend", .limit.option())]
    Unenforceable { backend: String, limit: Limit, how: String },
    #[error(transparent)]
    Backend(#[from] BackendError),
}

impl RunError {
    /// Returns the error for a bug in toolcell or in a backend, which ends its own run and no
    /// other.
    pub(crate) fn panicked() -> Self {
        BackendError::while_trying("run the script")("the run panicked").into()
    }

    pub fn to_result(&self) -> RunResult {
        let is_bad_usage = matches!(
            self,
            Self::Invalid(_) | Self::Widened(_) | Self::Journal(JournalError::Refused(_))
        );
        RunResult::not_run(self.to_string(), if is_bad_usage { BAD_USAGE } else { FAILED })
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum JournalError {
    /// There is no such run, or somebody else has claimed it.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Failed(String),
}
