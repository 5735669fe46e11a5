//! The settings for searching earlier conversations.

use std::fmt;

#[derive(Clone, Default)]
pub struct RecallSettings {
    pub embeddings: Option<Embeddings>,
}

/// A model that turns text into vectors, behind an endpoint like OpenAI's `/v1/embeddings`.
#[derive(Clone)]
#[must_use]
pub struct Embeddings {
    pub(crate) model: String,
    pub(crate) base_url: String,
    pub(crate) api_key: String,
}

impl Embeddings {
    /// Uses this model at the API that has this address, such as `http://localhost:11434/v1`.
    pub fn new(model: impl Into<String>, base_url: impl Into<String>) -> Self {
        Self { model: model.into(), base_url: base_url.into(), api_key: String::new() }
    }

    /// Sets the API key. The key is masked wherever it turns up, and is never given to a sandbox.
    pub fn api_key(self, key: impl Into<String>) -> Self {
        Self { api_key: key.into().trim().into(), ..self }
    }
}

/// Returns the API key. This is no method, so that `toolcell` can export [`Embeddings`] without it.
pub fn key_of(embeddings: &Embeddings) -> &str {
    &embeddings.api_key
}

impl fmt::Debug for Embeddings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Embeddings").field("model", &self.model).finish_non_exhaustive()
    }
}
