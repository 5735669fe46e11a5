//! The builder's settings for what the model is shown.

use std::sync::Arc;

pub use async_trait::async_trait;
pub use toolcell_agent::context::{
    Compression, ContextEngine, PluginError, Shown, StandardEngine, WindowUse,
};
pub use toolcell_agent::settings::context::{MemoryProvider, MemoryQuery};

use super::AgentBuilder;

impl AgentBuilder {
    /// Adds text to the system prompt of every conversation, after the project's instructions.
    pub fn system(mut self, text: impl Into<String>) -> Self {
        self.settings.context.system = Some(text.into());
        self
    }

    /// Sets whether a message's API keys, JWTs and private keys are masked by their shape. By default
    /// they are. Known secrets are masked in any case.
    pub fn mask_by_shape(mut self, masks: bool) -> Self {
        self.settings.context.masks_by_shape = masks;
        self
    }

    /// Sets what decides how a long conversation is shown to the model. The default is
    /// [`StandardEngine`].
    ///
    /// ```
    /// use toolcell::agent::{Compression, ContextEngine, Message, PluginError, Shown, async_trait};
    ///
    /// /// Sums up everything before the latest request.
    /// struct LatestRequest;
    ///
    /// #[async_trait]
    /// impl ContextEngine for LatestRequest {
    ///     async fn compress(&self, job: &Compression<'_>) -> Result<Vec<Shown>, PluginError> {
    ///         let request = job.messages.iter().rposition(Message::is_request);
    ///         let (old, new): (Vec<_>, Vec<_>) =
    ///             job.view.iter().cloned().partition(|entry| entry.number() < request);
    ///         Ok([vec![Shown::Summary(job.summarise(&old).await?)], new].concat())
    ///     }
    /// }
    /// ```
    pub fn context_engine(mut self, engine: impl ContextEngine + 'static) -> Self {
        self.settings.context.engine = Some(Arc::new(engine));
        self
    }

    /// Sets a source of memory whose text joins the system prompt's last layer. Child agents never
    /// get that text. By default there are only the home folder's memory files.
    pub fn memory_provider(mut self, provider: impl MemoryProvider + 'static) -> Self {
        self.settings.context.memory = Some(Arc::new(provider));
        self
    }
}
