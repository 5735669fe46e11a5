//! The settings for what the model is shown.

#[derive(Clone, Default)]
pub struct ContextSettings {
    /// Text for the middle layer of every system prompt.
    pub system: Option<String>,
}
