//! A [`Script`] as JSON, which is how models, HTTP clients and other languages ask for a run.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::types::{Restrictions, RunError, Script};
use crate::util::clip;

#[derive(Deserialize)]
struct Request {
    #[serde(default)]
    code: String,
    input: Option<String>,
    args: Option<Vec<String>>,
    session: Option<String>,
    reset: Option<bool>,
}

fn parse<T: for<'a> Deserialize<'a>>(
    request: &Value,
    unused: &mut Vec<String>,
) -> Result<T, RunError> {
    let mut note = |path: serde_ignored::Path<'_>| unused.push(path.to_string());
    serde_path_to_error::deserialize(serde_ignored::Deserializer::new(request, &mut note))
        .map_err(|error| RunError::Invalid(clip(&error.to_string(), 300).into_owned()))
}

/// Reads a script and its restrictions from a JSON request. An unknown field is an error.
pub fn script_of(request: Map<String, Value>) -> Result<Script, RunError> {
    let request = Value::Object(request);
    let mut unused_by_script = Vec::new();
    let mut unused_by_restrictions = Vec::new();
    let Request { code, input, args, session, reset } = parse(&request, &mut unused_by_script)?;
    let restrictions: Restrictions = parse(&request, &mut unused_by_restrictions)?;
    // A misspelt limit must not leave the run without it.
    let is_unknown = |field: &&String| unused_by_restrictions.contains(field);
    if let Some(field) = unused_by_script.iter().find(is_unknown) {
        let advice = if code.is_empty() { "; the script goes in \"code\"" } else { "" };
        return Err(RunError::Invalid(format!("there is no field {:?}{advice}", clip(field, 100))));
    }
    // Models often send an empty string for what they mean to leave out.
    let session = session.filter(|name| !name.is_empty());
    let script =
        Script { session, reset: reset.unwrap_or_default(), restrictions, ..Script::new(code) };
    Ok(script.args(args.unwrap_or_default()).input(input.unwrap_or_default()))
}
