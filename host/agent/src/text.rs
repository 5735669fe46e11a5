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

/// Returns the line of a failed call's result that names the cause. That is the last line of the
/// error, since a traceback ends in its exception, and notes on side effects may follow.
pub fn cause_of_failure(result: &str) -> &str {
    const NOTES: [&str; 4] = ["warning: ", "hint: ", "The journal has ", "The run had started "];
    let from_error = result.rfind("\nerror: ").map_or(result, |at| &result[at + 1..]);
    let is_note = |line: &&str| NOTES.iter().any(|start| line.starts_with(start));
    from_error.lines().take_while(|line| !is_note(line)).last().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_is_neither_output_nor_a_note() {
        let result =
            "warning: printed\nerror: Traceback\nKeyError: 1\nwarning: It changed:\n  s.txt\n";
        assert_eq!(cause_of_failure(result), "KeyError: 1");
    }
}
