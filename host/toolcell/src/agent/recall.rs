//! The builder's settings for searching earlier conversations.
