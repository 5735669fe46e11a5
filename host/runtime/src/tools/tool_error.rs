//! The error that a tool returns, which also says whether a failed write took effect.

use std::fmt;

use serde_json::Value;
use toolcell_core::Limit;
use toolcell_protocol::{CallError, CallErrorKind, WriteOutcome};

/// A tool returns this error when a call fails, and the script gets it as an exception. `?` makes
/// one from any error.
///
/// A write that fails may have taken effect all the same, so its outcome counts as unknown: it is
/// not repeated unless it is idempotent, and undo reports it. A tool that knows better says so with
/// [`not_made`](Self::not_made) or [`made`](Self::made).
#[derive(Debug)]
pub struct ToolError {
    pub(crate) error: Box<CallError>,
    /// The limit that the call has reached, if the failure must end the whole run.
    pub(crate) limit: Option<Limit>,
}

impl ToolError {
    /// Makes an error with this message. By default the outcome of a write counts as unknown.
    pub fn new(message: impl fmt::Display) -> Self {
        Self::of_kind(CallErrorKind::Failed, message)
    }

    /// Makes the error for arguments that fit the schema but make no sense. The call counts as not
    /// made.
    pub fn invalid_arguments(message: impl fmt::Display) -> Self {
        Self::of_kind(CallErrorKind::InvalidArguments, message).not_made()
    }

    /// Makes the error for a call about something that does not exist. The call counts as not made.
    pub fn not_found(message: impl fmt::Display) -> Self {
        Self::of_kind(CallErrorKind::NotFound, message).not_made()
    }

    /// Says that the call had no effect, so it may be retried and there is nothing to undo.
    pub fn not_made(self) -> Self {
        self.with_outcome(WriteOutcome::NotMade)
    }

    /// Says that the call took effect although it has no result, so undo compensates it.
    pub fn made(self) -> Self {
        self.with_outcome(WriteOutcome::Made)
    }

    pub(crate) fn with_outcome(mut self, outcome: WriteOutcome) -> Self {
        self.error.outcome = Some(outcome);
        self
    }

    /// Adds a fact to the exception's `details`.
    pub fn detail(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.error.details.insert(name.to_owned(), value.into());
        self
    }

    pub(crate) fn of_kind(kind: CallErrorKind, message: impl fmt::Display) -> Self {
        Self { error: Box::new(CallError::new(kind, message.to_string())), limit: None }
    }
}

/// The kinds of error that only toolcell's own tools make. `toolcell` does not export this trait.
pub trait ToolErrorInternals {
    /// Makes the error for something that the user has not allowed.
    fn denied(reason: impl fmt::Display) -> Self;

    fn is_denied(&self) -> bool;
}

impl ToolErrorInternals for ToolError {
    fn denied(reason: impl fmt::Display) -> Self {
        Self::of_kind(CallErrorKind::Denied, reason)
    }

    fn is_denied(&self) -> bool {
        self.error.kind == CallErrorKind::Denied
    }
}

impl fmt::Display for ToolError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.error.message)
    }
}

impl<E: std::error::Error> From<E> for ToolError {
    fn from(error: E) -> Self {
        Self::new(error)
    }
}
