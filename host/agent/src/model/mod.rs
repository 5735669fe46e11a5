//! What the loop needs of a model.

mod chain;
mod provider;
pub mod tokens;
mod wire;

use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

pub(crate) use self::chain::FallbackChain;
pub use self::provider::{Protocol, Provider, connect, key_of};
use crate::{Message, Usage};

#[derive(Clone)]
pub struct ToolDefinition {
    pub name: String,
    pub description: String,
    pub schema: Value,
}

pub struct Request<'a> {
    /// The layers of the system prompt, from the most stable to the least.
    pub system: &'a [String],
    pub tools: &'a [ToolDefinition],
    pub messages: &'a [Message],
}

pub struct Reply {
    /// The message is always a [`Message::Assistant`].
    pub message: Message,
    pub usage: Usage,
    pub is_cut_off: bool,
}

/// What may help after a failure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remedy {
    /// The same request may work later. The duration is the pause that the provider asks for.
    Retry(Option<Duration>),
    AnotherProvider,
    ShorterRequest,
    None,
}

pub struct ModelError {
    pub remedy: Remedy,
    /// A [`Model`] does not mask this message, so it may contain secrets.
    pub message: String,
}

#[async_trait]
pub trait Model: Send + Sync {
    fn name(&self) -> &str;
    /// Sends the request once. `on_text` is called with each piece of the reply's text as it
    /// arrives.
    async fn reply(
        &self,
        request: &Request<'_>,
        on_text: &(dyn for<'t> Fn(&'t str) + Sync),
    ) -> Result<Reply, ModelError>;
}
