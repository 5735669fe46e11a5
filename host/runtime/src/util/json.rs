//! Between JSON and text.

use serde::Serialize;
use serde_json::Value;
use toolcell_protocol::Json;

use crate::util::clip;

/// Parsed JSON can take 70 times the room of its text, and that memory is the host's.
const MAX_VALUES: usize = 1_000_000;
/// serde_json goes no deeper.
const MAX_DEPTH: usize = 127;

/// For JSON from outside.
pub fn parse_bounded(json: &str) -> Result<Value, String> {
    scan(json, check_exact)?;
    serde_json::from_str(json).map_err(|error| error.to_string())
}

/// Holds JSON from outside to the limits on depth and values, before a library parses it.
pub fn check_bounds(json: &str) -> Result<(), String> {
    scan(json, |_| Ok(()))
}

/// Checks the limits without allocating, and shows each long number to `check_long_number`.
fn scan(json: &str, check_long_number: fn(&str) -> Result<(), String>) -> Result<(), String> {
    let (mut values, mut digits, mut in_string, mut escaped) = (0, 0, false, false);
    let mut number_start = 0;
    let mut depth = 0_usize;
    for (at, byte) in json.bytes().enumerate() {
        if in_string {
            in_string = escaped || byte != b'"';
            escaped = !escaped && byte == b'\\';
        } else if matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E') {
            number_start = if digits == 0 { at } else { number_start };
            digits += 1;
        } else {
            if digits > 18 {
                check_long_number(&json[number_start..at])?;
            }
            digits = 0;
            in_string = byte == b'"';
            values += usize::from(matches!(byte, b',' | b'[' | b'{'));
            match byte {
                b'[' | b'{' => depth += 1,
                b']' | b'}' => depth = depth.saturating_sub(1),
                _ => {}
            }
            if depth > MAX_DEPTH {
                return Err(format!("it nests deeper than the recursion limit of {MAX_DEPTH}"));
            }
            if values > MAX_VALUES {
                return Err(format!("there are more than {MAX_VALUES} values"));
            }
        }
    }
    Ok(())
}

/// The parser would round such an integer to a float without a word.
fn check_exact(number: &str) -> Result<(), String> {
    let is_float = number.contains(['.', 'e', 'E']);
    if is_float || number.parse::<u64>().is_ok() || number.parse::<i64>().is_ok() {
        return Ok(());
    }
    Err(format!("{} does not fit in 64 bits; pass it as a string", clip(number, 60)))
}

/// Text as a result. Only an object or array is parsed: "1.10" and "007" may be no numbers.
pub fn parsed_if_json(text: &str) -> Json {
    let parsed = text.trim_start().starts_with(['{', '[']).then(|| serde_json::from_str(text).ok());
    parsed.flatten().unwrap_or_else(|| serde_json::value::to_raw_value(text).expect("text is JSON"))
}

/// A string without its quotes, and anything else as JSON.
pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The name of an enum's variant, as JSON has it.
pub fn word(value: impl Serialize) -> String {
    as_text(&serde_json::to_value(value).unwrap_or_default())
}
