//! Turns file contents and times into the text that a model or a user reads.

use std::time::{Duration, UNIX_EPOCH};

use toolcell_runtime::journal::Time;

/// Decodes a text file, and gives it Unix line endings.
pub fn decode(bytes: &[u8]) -> Result<String, &'static str> {
    Ok(toolcell_runtime::text::decode(bytes)?.replace("\r\n", "\n"))
}

/// Formats a time in UTC to the minute, such as `2026-01-31 09:30`.
pub fn timestamp(time: Time) -> String {
    let time = UNIX_EPOCH + Duration::from_micros(time.max(0) as u64);
    humantime::format_rfc3339_seconds(time).to_string()[..16].replace('T', " ")
}
