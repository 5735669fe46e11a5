//! Writes events to a file of JSON lines.
