//! Tests events, traces and figures.
