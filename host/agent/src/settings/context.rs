//! The settings for what the model is shown.

#[derive(Clone, Default)]
pub struct ContextSettings {}
