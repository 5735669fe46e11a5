//! Exports the agent's events as OpenTelemetry traces.
