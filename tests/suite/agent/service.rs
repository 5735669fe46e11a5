//! Tests the service.
