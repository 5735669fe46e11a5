//! The builder's settings for searching earlier conversations.

pub use toolcell_agent::settings::recall::Embeddings;
use toolcell_agent::settings::recall::key_of;

use super::AgentBuilder;

impl AgentBuilder {
    /// Makes `session_search` find messages by their meaning too. What the user has said and what
    /// the model has answered, in all stored conversations, is masked and sent to this model in the
    /// background. By default only keywords are used.
    ///
    /// ```
    /// use toolcell::agent::{Agent, Embeddings, Provider};
    ///
    /// let ollama = "http://localhost:11434/v1";
    /// let builder = Agent::builder(Provider::openai("qwen3").base_url(ollama))
    ///     .embeddings(Embeddings::new("all-minilm", ollama));
    /// ```
    pub fn embeddings(mut self, embeddings: Embeddings) -> Self {
        self.other_keys.push(key_of(&embeddings).into());
        self.settings.recall.embeddings = Some(embeddings);
        self
    }
}
