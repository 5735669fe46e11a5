//! What the loop needs of a model.

mod chain;
mod provider;
mod wire;

use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

pub(crate) use self::chain::Chain;
pub use self::provider::{Protocol, Provider, connect, key_of};
use crate::{Message, Usage};

#[derive(Clone)]
pub struct ToolDefinition {
    pub name: String,
    pub description: String,
    pub schema: Value,
}

pub struct Request<'a> {
    /// From the most stable layer to the least.
    pub system: &'a [String],
    pub tools: &'a [ToolDefinition],
    pub messages: &'a [Message],
}

pub struct Reply {
    /// The assistant's.
    pub message: Message,
    pub usage: Usage,
    pub is_cut_off: bool,
}

/// What may help after a failure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remedy {
    /// After this long, if the provider says.
    Retry(Option<Duration>),
    AnotherProvider,
    ShorterRequest,
    None,
}

pub struct ModelError {
    pub remedy: Remedy,
    /// It is not masked yet.
    pub message: String,
}

#[async_trait]
pub trait Model: Send + Sync {
    fn name(&self) -> &str;
    /// `on_text` hears the reply as it comes.
    async fn reply(
        &self,
        request: &Request<'_>,
        on_text: &(dyn for<'t> Fn(&'t str) + Sync),
    ) -> Result<Reply, ModelError>;
}
