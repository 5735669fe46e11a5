//! Tests plans and the loop breaker.
