//! The settings for searching earlier conversations.

#[derive(Clone, Default)]
pub struct RecallSettings {}
