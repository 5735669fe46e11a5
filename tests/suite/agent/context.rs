//! Tests what the model is shown.
