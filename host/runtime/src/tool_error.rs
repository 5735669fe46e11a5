use std::fmt;

use serde_json::Value;
use toolcell_core::Limit;
use toolcell_protocol::{CallError, CallErrorKind};

/// Why a call failed. The script gets it as an exception. `?` makes one from any error.
#[derive(Debug)]
pub struct ToolError {
    pub(crate) error: Box<CallError>,
    /// Set when the failure must end the whole run.
    pub(crate) limit: Option<Limit>,
}

impl ToolError {
    pub fn new(message: impl fmt::Display) -> Self {
        Self::of_kind(CallErrorKind::Failed, message)
    }

    /// The arguments fit the schema, but make no sense together.
    pub fn invalid_arguments(message: impl fmt::Display) -> Self {
        Self::of_kind(CallErrorKind::InvalidArguments, message)
    }

    pub fn not_found(message: impl fmt::Display) -> Self {
        Self::of_kind(CallErrorKind::NotFound, message)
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
