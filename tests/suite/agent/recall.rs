//! Tests searching earlier conversations.
