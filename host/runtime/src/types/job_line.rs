//! Parses one line of a batch file into a job.

use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use crate::types::{FileText, Script, Stdin, script_of};
use crate::util::{as_text, parse_exact};

/// A line may be this long, which leaves room for the largest script and an input beside it.
pub const MAX_JOB_BYTES: usize = 16 << 20;
const MAX_ID_BYTES: usize = 1024;
const NO_SESSION: &str = "a job has a sandbox of its own, and no \"session\"";

pub struct JobRequest {
    pub script: Script,
    /// The file from which the script's code is still to be read, if the job names one.
    pub file: Option<String>,
    pub is_dry_run: bool,
}

/// What a job's result repeats of its line, even if the rest of the line is wrong.
#[derive(Default)]
pub struct JobLabels {
    pub meta: Option<Value>,
    /// Whether the line has tests or cases.
    pub is_graded: bool,
}

impl JobRequest {
    pub fn is_graded(&self) -> bool {
        self.script.grading.is_some()
    }

    /// Returns a text that is equal for jobs with the same tests or cases, if this one has any.
    pub fn grading_digest(&self) -> Option<String> {
        self.script.grading.as_ref().map(|grading| grading.digest())
    }

    /// Makes a job of a script that a program has put together. A job may have to be started more
    /// than once, so it cannot be connected to anything that works only once.
    pub fn of(script: Script) -> Result<Self, String> {
        if script.session.is_some() {
            return Err(NO_SESSION.into());
        }
        let has_stream = !matches!(script.stdin, Stdin::Whole(_)) || script.writers.is_some();
        if has_stream || script.resume_state.is_some() {
            return Err("a job must be a new script, with no stream for its input or output".into());
        }
        Ok(Self { is_dry_run: script.restrictions.dry_run == Some(true), script, file: None })
    }
}

/// Returns a line's id, and the job that it asks for. The outer error is for a line with no usable
/// id.
pub fn parse_job(line: &[u8]) -> Result<(Value, JobLabels, Result<JobRequest, String>), String> {
    if line.strip_suffix(b"\n").unwrap_or(line).len() > MAX_JOB_BYTES {
        return Err(format!("it is longer than the limit of {MAX_JOB_BYTES} bytes"));
    }
    if line.contains(&0) {
        return Err(
            "it has NUL bytes, as UTF-16 without a byte order mark does; save the file as UTF-8"
                .into(),
        );
    }
    let text = str::from_utf8(line).map_err(|_| "it is not UTF-8 text; save the file as UTF-8")?;
    // Files that were joined have a byte order mark in the middle.
    let text = text.trim_start_matches('\u{feff}').trim();
    let mut fields = match parse_exact(text) {
        Ok(Value::Object(fields)) => fields,
        parsed => {
            let cause = match (common_mistake(text), parsed) {
                (Some(mistake), _) => format!(", but {mistake}"),
                (None, Err(why)) => format!(" ({})", why.replace("at line 1 ", "at ")),
                (None, Ok(_)) => String::new(),
            };
            return Err(format!("each line must be one JSON object{cause}"));
        }
    };
    // Exported tables have every column in every row.
    fields.retain(|_, value| !value.is_null());
    let is_graded = fields.contains_key("tests") || fields.contains_key("cases");
    let labels = JobLabels { meta: fields.remove("meta"), is_graded };
    match fields.remove("id") {
        Some(Value::String(id)) if (1..=MAX_ID_BYTES).contains(&id.len()) => {
            Ok((id.into(), labels, request(fields)))
        }
        Some(Value::Number(id)) if !id.is_f64() => Ok((id.into(), labels, request(fields))),
        _ => {
            Err(format!("it needs an \"id\": a whole number, or text of 1 to {MAX_ID_BYTES} bytes"))
        }
    }
}

/// Names the cause and its remedy, if a line that is no JSON object is in a well-known other form.
fn common_mistake(text: &str) -> Option<&'static str> {
    let error = serde_json::from_str::<IgnoredAny>(text).err();
    let is_cut_short = error.as_ref().is_some_and(serde_json::Error::is_eof);
    let column = error.map_or(0, |error| error.column().saturating_sub(1));
    let (before, culprit) = text.split_at_checked(column)?;
    let is_at = |words: &[&str]| words.iter().any(|word| culprit.starts_with(word));
    Some(if text.starts_with('[') {
        "this is a JSON array; `jq -c '.[]'` converts one"
    } else if text.starts_with('#') || text.starts_with("//") {
        "this is a comment, which JSON does not allow"
    } else if text.starts_with("```") {
        "this is a Markdown code fence"
    } else if text.starts_with(['}', ']'])
        || text.starts_with('"') && culprit.starts_with(':')
        || text.starts_with('{') && is_cut_short
    {
        "this is part of one; if objects span lines, `jq -c .` joins each"
    } else if !text.starts_with('{') {
        text.contains([',', ';', '\t']).then_some("this looks like a row of a CSV or TSV table")?
    } else if before.ends_with('\r') && is_at(&["{"]) {
        "the lines end in a carriage return alone; save the file with LF or CRLF line ends"
    } else if before.ends_with('}') && culprit == "," {
        "this one has a comma after it"
    } else if is_at(&["NaN", "Infinity"]) {
        "JSON has no NaN or Infinity; write null instead"
    } else if is_at(&["'", "None", "True", "False"]) {
        "this is Python's syntax; write it with json.dumps"
    } else {
        return None;
    })
}

fn request(mut fields: Map<String, Value>) -> Result<JobRequest, String> {
    if fields.contains_key("session") {
        return Err(NO_SESSION.into());
    }
    let file = match (fields.remove("file"), fields.contains_key("code")) {
        (Some(Value::String(file)), false) => Some(file),
        (None, true) => None,
        _ => {
            // A misspelt "code" is the usual cause, and reading the other fields names it.
            fields.remove("name");
            let mistake = script_of(fields, FileText::Literal).err().map(|error| error.to_string());
            let unknown = mistake.filter(|why| why.starts_with("there is no field"));
            let unknown = unknown.map(|why| format!(", and {why}")).unwrap_or_default();
            return Err(format!("it needs either \"code\" or \"file\", as text{unknown}"));
        }
    };
    let name = match fields.remove("name") {
        Some(Value::String(name)) => Some(name),
        None => None,
        Some(_) => return Err("its \"name\" must be text".into()),
    };
    if let Some(input) = fields.get_mut("input").filter(|input| !input.is_string()) {
        *input = as_text(input).into();
    }
    // Exported tables also write the whole numbers of a column with gaps as floats.
    for value in fields.values_mut() {
        if let Some(whole) =
            value.as_f64().filter(|number| number.fract() == 0.0 && (0.0..1e15).contains(number))
        {
            *value = (whole as u64).into();
        }
    }
    let script = script_of(fields, FileText::Literal).map_err(|error| error.to_string())?;
    let script = Script { name, ..script };
    Ok(JobRequest { is_dry_run: script.restrictions.dry_run == Some(true), script, file })
}
