//! One line of a batch.

use serde_json::{Map, Value};

use crate::{Script, parse_bounded, script_of};

/// Room for the largest script and an input beside it.
pub const MAX_JOB_BYTES: usize = 16 << 20;
const MAX_ID_BYTES: usize = 1024;

pub struct JobRequest {
    pub script: Script,
    /// The script's code is still to be read from here.
    pub file: Option<String>,
}

/// Its id, and what it asks for. The outer error is for a line with no usable id.
pub fn parse_job(line: &[u8]) -> Result<(Value, Result<JobRequest, String>), String> {
    if line.strip_suffix(b"\n").unwrap_or(line).len() > MAX_JOB_BYTES {
        return Err(format!("it is longer than the limit of {MAX_JOB_BYTES} bytes"));
    }
    let text = str::from_utf8(line).map_err(|_| "it is not UTF-8 text; save the file as UTF-8")?;
    // Files that were joined have a byte order mark in the middle.
    let mut fields = match parse_bounded(text.trim_start_matches('\u{feff}').trim()) {
        Ok(Value::Object(fields)) => fields,
        other => {
            let cause = other
                .err()
                .map(|why| format!(" ({})", why.replace("at line 1 ", "at ")))
                .unwrap_or_default();
            let remedy = if text.trim_start().starts_with('[') {
                "; `jq -c '.[]'` converts an array"
            } else {
                ""
            };
            return Err(format!("each line must be one JSON object{cause}{remedy}"));
        }
    };
    match fields.remove("id") {
        Some(Value::String(id)) if (1..=MAX_ID_BYTES).contains(&id.len()) => {
            Ok((id.into(), request(fields)))
        }
        Some(Value::Number(id)) if !id.is_f64() => Ok((id.into(), request(fields))),
        _ => {
            Err(format!("it needs an \"id\": a whole number, or text of 1 to {MAX_ID_BYTES} bytes"))
        }
    }
}

fn request(mut fields: Map<String, Value>) -> Result<JobRequest, String> {
    // Exported tables have every column in every row.
    fields.retain(|_, value| !value.is_null());
    if fields.contains_key("session") {
        return Err("a job has a sandbox of its own, and no \"session\"".into());
    }
    let file = match (fields.remove("file"), fields.contains_key("code")) {
        (Some(Value::String(file)), false) => Some(file),
        (None, true) => None,
        _ => return Err("it needs either \"code\" or \"file\", as text".into()),
    };
    if let Some(input) = fields.get_mut("input").filter(|it| !it.is_string()) {
        *input = input.to_string().into();
    }
    // They also write a column with gaps as fractions.
    for value in fields.values_mut() {
        if let Some(whole) =
            value.as_f64().filter(|it| it.fract() == 0.0 && (0.0..1e15).contains(it))
        {
            *value = (whole as u64).into();
        }
    }
    Ok(JobRequest { script: script_of(fields).map_err(|error| error.to_string())?, file })
}
