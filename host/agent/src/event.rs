//! The progress that a conversation reports to its caller.

use serde_json::Value;

/// Something that happens on the way to an answer. Any text in it may come from a script or a tool.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The model has written this next piece of its message.
    Text(&'a str),
    /// The model has asked for a call.
    #[non_exhaustive]
    Call { tool: &'a str, arguments: &'a Value },
    /// A call has ended, and `text` is what the model is told.
    #[non_exhaustive]
    Result { tool: &'a str, text: &'a str, has_failed: bool },
    /// The user should know of this, such as a retry. After a retry, the model's message starts
    /// again from its beginning.
    Notice(&'a str),
}
