//! The stored form of a compression.

use serde::{Deserialize, Serialize};

/// One compression of a conversation. It refers to messages by their number, counted from 0. Views
/// are stored in the archive, so any change to this type but a new optional field needs a
/// migration.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct View {
    /// The number of the compression that this one builds on.
    pub parent: Option<usize>,
    /// Long tool output is left out of the messages before this number.
    pub cleared_before: usize,
    /// `summary` replaces the messages after the first one and before this number.
    pub summarised_before: usize,
    pub summary: String,
    /// This is set if the latest turn was too long for the window by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shortened: Option<Shortened>,
    pub tokens_before: usize,
    pub tokens_after: usize,
}

/// Tool output in the messages before the number `before` loses its middle, down to `max_bytes`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Shortened {
    pub before: usize,
    pub max_bytes: usize,
}
