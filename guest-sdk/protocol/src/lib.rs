//! The contract between a sandbox and its host.
//!
//! A guest calls the [`Host`] service, through the component imports in `wit/guest.wit` or over a
//! byte stream. Both carry the JSON that serde derives for [`HostRequest`] and [`HostResponse`].

mod catalog;
mod program;

pub use catalog::{Entry, Parameter, Stub, Summary};
pub use program::{Completion, Exception, Language, LastValue, Program, Role};

use serde::{Deserialize, Serialize};

/// The largest request or reply. Without it, a guest could make the host buffer without bound.
pub const MAX_MESSAGE_BYTES: usize = 32 << 20;

/// The most requests that a guest may have started and not yet collected. Guests queue the rest.
pub const MAX_REQUESTS_IN_FLIGHT: usize = 128;

/// JSON that has been checked for syntax only.
pub type Json = Box<serde_json::value::RawValue>;

/// What the host offers to a running script.
#[tarpc::service]
pub trait Host {
    /// Calls a tool by its exact name.
    async fn call(name: String, arguments: Json) -> Result<Json, CallError>;
    /// Resolves a tool's exact name or dotted import path. The empty name is the root group.
    async fn lookup(name: String) -> Result<Entry, CallError>;
    /// Ranks the granted tools against a query.
    async fn search(query: String, limit: usize) -> Result<Vec<Summary>, CallError>;
    /// Adds a warning to the result, replacing any under the same key. No text withdraws it.
    async fn warn(key: String, text: Option<String>) -> Result<(), CallError>;
    /// Adds an image, which is given in base64, to the result.
    async fn show(data: String) -> Result<(), CallError>;
    /// Passes a message between a solution and its tests, and returns the other side's next one.
    /// There is none once the other side has ended.
    async fn relay(message: Option<String>) -> Result<Option<String>, CallError>;
}

/// Why a request failed, in words that a model can act on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CallError {
    pub kind: CallErrorKind,
    pub message: String,
    /// Facts that a program can use, such as the names of similar files.
    #[serde(default, skip_serializing_if = "serde_json::Map::is_empty")]
    pub details: serde_json::Map<String, serde_json::Value>,
    /// Set for a write that reached its tool, unless it can change only the sandbox's files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<WriteOutcome>,
}

/// Whether a write took effect. The variants are ordered, so that the outcome of several attempts
/// of one write is the greatest of theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WriteOutcome {
    /// Nothing happened, so it is safe to make the call again.
    NotMade,
    Unknown,
    /// It took effect, even if its result was lost.
    Made,
}

impl CallError {
    pub fn new(kind: CallErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), details: serde_json::Map::new(), outcome: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallErrorKind {
    UnknownTool,
    /// The tool exists, but this run may not use it or may not do this with it.
    Denied,
    InvalidArguments,
    NotFound,
    Timeout,
    TooLarge,
    Failed,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_have_the_shape_that_guests_write() {
        let wire = r#"{"Call":{"name":"echo","arguments":{"n":1}}}"#;
        let request: HostRequest = serde_json::from_str(wire).unwrap();
        assert_eq!(serde_json::to_string(&request).unwrap(), wire);
    }

    #[test]
    fn replies_have_the_shape_that_guests_read() {
        let reply = HostResponse::Call(Err(CallError::new(CallErrorKind::NotFound, "gone")));
        assert_eq!(
            serde_json::to_string(&reply).unwrap(),
            r#"{"Call":{"Err":{"kind":"not_found","message":"gone"}}}"#
        );
    }
}
