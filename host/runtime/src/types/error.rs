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
    #[error("there is no session {0:?}")]
    NoSession(String),
    #[error("there is a session {0:?} already; end it, or choose another name")]
    SessionExists(String),
    #[error(
        "the session {0:?} is in the memory of another node, since only Python on wasi can move \
         between nodes; send the call to that node, or call it here with reset"
    )]
    SessionElsewhere(String),
    /// An earlier run cannot safely be resumed, approved or undone.
    #[error("{0}")]
    Unsafe(String),
    /// Nothing was undone, because files have been edited since the run. The text lists them.
    #[error("{0}\nUndo a later run first, or pass --keep-edits to undo the rest")]
    EditedSince(String),
    /// The run was not resumed, because somebody must first say whether a write took effect.
    #[error(
        "{problem}\nFind out, then pass --done {call} (or --done {call}=RESULT, in JSON) or --not-done {call}"
    )]
    WriteInDoubt { problem: String, call: i64 },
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
            Self::Invalid(_)
                | Self::Widened(_)
                | Self::NoSession(_)
                | Self::SessionExists(_)
                | Self::SessionElsewhere(_)
                | Self::Journal(JournalError::NotFound(_) | JournalError::Claimed)
        );
        let mut result =
            RunResult::not_run(self.to_string(), if is_bad_usage { BAD_USAGE } else { FAILED });
        // A script can lack only the session that it is to copy, since its own is made on demand.
        if matches!(self, Self::NoSession(_)) {
            result.hint = Some("Leave out fork_from, unless it names a session in use.".into());
        }
        result
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum JournalError {
    /// No run, or more than one, fits the id.
    #[error("{0}")]
    NotFound(String),
    /// Somebody else is at work on the run.
    #[error("the run is still going on, or is being resumed or undone")]
    Claimed,
    /// The journal cannot be read or written.
    #[error("{0}")]
    Failed(String),
}
