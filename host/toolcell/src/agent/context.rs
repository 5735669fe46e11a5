//! The builder's settings for what the model is shown.

use super::AgentBuilder;

impl AgentBuilder {
    /// Adds text to the system prompt of every conversation, after the project's instructions.
    pub fn system(mut self, text: impl Into<String>) -> Self {
        self.settings.context.system = Some(text.into());
        self
    }
}
