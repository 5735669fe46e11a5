//! The settings for what the model is shown.

use std::sync::Arc;

use async_trait::async_trait;

use crate::view::{ContextEngine, PluginError};

#[derive(Clone)]
pub struct ContextSettings {
    /// Text for the middle layer of every system prompt.
    pub system: Option<String>,
    /// Whether what only looks like a credential is masked in a message, as known secrets are.
    pub masks_by_shape: bool,
    /// Without an engine, the built-in one is used.
    pub engine: Option<Arc<dyn ContextEngine>>,
    pub memory: Option<Arc<dyn MemoryProvider>>,
}

impl Default for ContextSettings {
    fn default() -> Self {
        Self { system: None, masks_by_shape: true, engine: None, memory: None }
    }
}

/// A source of memory beside `MEMORY.md` and `USER.md`, such as a database of your own.
#[async_trait]
pub trait MemoryProvider: Send + Sync {
    /// Returns the entries for the system prompt's last layer, of which 32,000 bytes are used.
    ///
    /// This is called when a user's conversation starts, and after each of its compressions. If it
    /// fails or takes over 10 seconds, the user gets a notice and the conversation goes on.
    async fn recall(&self, query: &MemoryQuery<'_>) -> Result<Vec<String>, PluginError>;
}

/// What a [`MemoryProvider`] is asked for.
#[derive(Debug)]
#[non_exhaustive]
pub struct MemoryQuery<'a> {
    /// The conversation whose prompt is being built.
    pub conversation_id: &'a str,
    /// The text of the latest request. A conversation that is starting has none.
    pub request: Option<&'a str>,
}
