//! Tests child agents and `ask_model`.
