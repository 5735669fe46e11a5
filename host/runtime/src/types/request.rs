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

pub fn script_of(request: Map<String, Value>) -> Result<Script, RunError> {
    let (request, mut unused) = (Value::Object(request), [Vec::new(), Vec::new()]);
    let Request { code, input, args, session, reset } = parse(&request, &mut unused[0])?;
    let restrictions: Restrictions = parse(&request, &mut unused[1])?;
    // A misspelt limit must not leave the run without it.
    if let Some(field) = unused[0].iter().find(|field| unused[1].contains(field)) {
        let advice = if code.is_empty() { "; the script goes in \"code\"" } else { "" };
        return Err(RunError::Invalid(format!("there is no field {:?}{advice}", clip(field, 100))));
    }
    // Models often send an empty string for what they mean to leave out.
    let session = session.filter(|name| !name.is_empty());
    let script =
        Script { session, reset: reset.unwrap_or_default(), restrictions, ..Script::new(code) };
    Ok(script.args(args.unwrap_or_default()).input(input.unwrap_or_default()))
}
