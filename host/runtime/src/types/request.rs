//! A [`Script`] as JSON, which is how models, HTTP clients and other languages ask for a run.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::types::{Case, FileText, Grading, InputFiles, Restrictions, RunError, Script};
use crate::util::clip;

#[derive(Deserialize)]
struct Request {
    #[serde(default)]
    code: String,
    input: Option<String>,
    args: Option<Vec<String>>,
    session: Option<String>,
    reset: Option<bool>,
    fork_from: Option<String>,
    inputs: Option<Map<String, Value>>,
    tests: Option<Tests>,
    entry_point: Option<String>,
    cases: Option<Vec<Case>>,
    tolerance: Option<f64>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "tests must be Python code, or a list of its lines")]
enum Tests {
    Code(String),
    /// MBPP has its assertions in this form.
    Lines(Vec<String>),
}

impl Request {
    fn take_grading(&mut self) -> Result<Option<Grading>, &'static str> {
        let (entry_point, tolerance) = (self.entry_point.take(), self.tolerance);
        match (self.tests.take(), self.cases.take()) {
            (Some(_), Some(_)) => Err("give either tests or cases"),
            (None, _) if entry_point.is_some() => Err("entry_point needs tests"),
            (_, None) if tolerance.is_some() => Err("tolerance needs cases"),
            (Some(Tests::Code(code)), None) => Ok(Some(Grading::Tests { code, entry_point })),
            (Some(Tests::Lines(lines)), None) => {
                Ok(Some(Grading::Tests { code: lines.join("\n"), entry_point }))
            }
            (None, Some(mut cases)) => {
                for case in &mut cases {
                    case.tolerance = case.tolerance.or(tolerance);
                }
                Ok(Some(Grading::Cases(cases)))
            }
            (None, None) => Ok(None),
        }
    }
}

pub(super) fn parse<T: for<'a> Deserialize<'a>>(
    request: &Value,
    unused: &mut Vec<String>,
) -> Result<T, RunError> {
    let mut note = |path: serde_ignored::Path<'_>| unused.push(path.to_string());
    serde_path_to_error::deserialize(serde_ignored::Deserializer::new(request, &mut note))
        .map_err(|error| RunError::Invalid(clip(&error.to_string(), 300).into_owned()))
}

/// Reads a script and its restrictions from a JSON request. An unknown field is an error.
pub fn script_of(mut request: Map<String, Value>, strings: FileText) -> Result<Script, RunError> {
    let files = request.remove("files").filter(|files| !files.is_null());
    let files = files.map(|files| InputFiles::from_json(files, strings)).transpose();
    let files = files.map_err(RunError::Invalid)?.unwrap_or_default();
    let request = Value::Object(request);
    let mut unused_by_script = Vec::new();
    let mut unused_by_restrictions = Vec::new();
    let mut parsed: Request = parse(&request, &mut unused_by_script)?;
    let grading = parsed.take_grading().map_err(|why| RunError::Invalid(why.into()))?;
    let Request { code, input, args, session, reset, fork_from, inputs, .. } = parsed;
    let restrictions: Restrictions = parse(&request, &mut unused_by_restrictions)?;
    // A misspelt limit must not leave the run without it.
    let is_unknown = |field: &&String| unused_by_restrictions.contains(field);
    if let Some(field) = unused_by_script.iter().find(is_unknown) {
        let advice = if code.is_empty() { "; the script goes in \"code\"" } else { "" };
        return Err(RunError::Invalid(format!("there is no field {:?}{advice}", clip(field, 100))));
    }
    // Models often send an empty string for what they mean to leave out.
    let [session, fork_from] =
        [session, fork_from].map(|name| name.filter(|name| !name.is_empty()));
    let script = Script {
        session,
        reset: reset.unwrap_or_default(),
        fork_from,
        restrictions,
        files,
        inputs: inputs.unwrap_or_default(),
        grading,
        ..Script::new(code)
    };
    Ok(script.args(args.unwrap_or_default()).input(input.unwrap_or_default()))
}
