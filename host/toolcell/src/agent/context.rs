//! The builder's settings for what the model is shown.
