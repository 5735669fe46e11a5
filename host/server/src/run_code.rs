//! `POST /run_code` as SandboxFusion serves it, which trainers such as verl call.
//!
//! Those clients score every answer but a 200 as a failed test. So a request waits for room however
//! long that takes, gets the server's limits where it asks for more, and its output is not cut.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use toolcell_core::OutputStream;
use toolcell_runtime::{
    Executor, FileText, MAX_RAW_BYTES, QueuePlace, RawOutput, RunResult, Script, ScriptInternals,
    Status, script_of,
};

use crate::App;
use crate::audit::{Audited, RequestEntry};
use crate::body::{hold_until_sent, json_object};
use crate::connections::Connection;
use crate::problem::Problem;

pub const PATH: &str = "/run_code";
const RUN_BASH: &str = include_str!("run_bash.py");
const DEFAULT_TIMEOUT_SECONDS: f64 = 10.0;

#[derive(Deserialize)]
struct Request {
    code: String,
    language: String,
    stdin: Option<String>,
    run_timeout: Option<f64>,
    #[serde(rename = "memory_limit_MB")]
    memory_limit_mb: Option<f64>,
    /// A file that is null is left out.
    files: Option<BTreeMap<String, Option<String>>>,
    fetch_files: Option<Vec<String>>,
}

pub async fn run_code(
    State(app): State<App>,
    Extension(connection): Extension<Arc<Connection>>,
    Extension(entry): Audited,
    body: Body,
) -> Result<Response, Problem> {
    // A connection that finds no room among the protected ones is served all the same.
    let guard = connection.hold_for_run().ok();
    // The body is read only once there is room, so that waiting requests take no memory.
    let place = app.dispatcher.reserve_or_wait().await;
    let request = json_object(&app.read_body(body).await?)?;
    let request: Request = serde_json::from_value(request.into()).map_err(Problem::bad_body)?;
    let answer = run(&app.dispatcher.executor, &entry, place, request).await;
    let answer =
        answer.unwrap_or_else(|why| response("SandboxError", &why, Value::Null, Map::new()));
    Ok(hold_until_sent(Json(answer).into_response(), guard))
}

async fn run(
    executor: &Executor,
    entry: &RequestEntry,
    place: QueuePlace,
    request: Request,
) -> Result<Value, String> {
    let raw = Arc::new(RawOutput::default());
    let script = script(executor, &request)?.isolated().raw_output(raw.clone());
    let mut ticket = place.submit(script).map_err(|error| error.to_string())?;
    entry.note_started(Some(&ticket.run_id));
    let result = ticket.result().await.map_err(|error| error.to_string())?;
    if result.status == Status::Interrupted {
        return Err(result.error.unwrap_or_default());
    }
    // Output is masked only if the sandbox was given a secret, since it cannot otherwise have one.
    let settings = &executor.settings;
    let may_have_secret = !settings.files.0.is_empty()
        || settings.env.values().any(|value| settings.secrets.mask(value).1 > 0);
    let text = |stream| {
        let text = raw.take(stream).ok_or(format!("the output is over {MAX_RAW_BYTES} bytes"))?;
        Ok::<_, String>(if may_have_secret { settings.secrets.mask(&text).0 } else { text })
    };
    let has_timed_out = result.status == Status::Timeout;
    let limit_note = result.error.as_deref().filter(|_| result.limit.is_some() && !has_timed_out);
    let run_result = json!({
        "status": if has_timed_out { "TimeLimitExceeded" } else { "Finished" },
        "execution_time": result.duration_seconds,
        "return_code": (!has_timed_out).then_some(result.exit_code),
        "stdout": text(OutputStream::Stdout)?,
        "stderr": text(OutputStream::Stderr)?,
    });
    let status = if result.status == Status::Success { "Success" } else { "Failed" };
    Ok(response(status, limit_note.unwrap_or_default(), run_result, fetched(&request, &result)))
}

fn response(status: &str, message: &str, run_result: Value, files: Map<String, Value>) -> Value {
    json!({
        "status": status,
        "message": message,
        "compile_result": null,
        "run_result": run_result,
        "executor_pod_name": null,
        "files": files,
    })
}

fn script(executor: &Executor, request: &Request) -> Result<Script, String> {
    let has_shell = executor.backend.capabilities().more_languages.is_empty();
    // An empty program is a valid one here, so it is replaced by one that does nothing.
    let code = if request.code.trim().is_empty() { "0" } else { &request.code };
    let (lang, code, args) = match request.language.as_str() {
        "python" | "typescript" => (request.language.as_str(), code, None),
        "nodejs" => ("javascript", code, None),
        "bash" if has_shell => ("python", RUN_BASH, Some([&request.code])),
        "bash" => return Err("bash needs a native backend, such as --backend local".into()),
        _ => return Err("the language must be python, nodejs, typescript or bash".into()),
    };
    let limits = &executor.settings.grant.limits;
    let timeout = request.run_timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    let memory =
        request.memory_limit_mb.filter(|size| *size > 0.0).map(|size| size * f64::from(1 << 20));
    let files = request.files.iter().flatten().filter(|(_, content)| content.is_some());
    let Value::Object(fields) = json!({
        "code": code,
        "lang": lang,
        "args": args,
        "input": request.stdin,
        "timeout": (timeout < limits.timeout.as_secs_f64()).then_some(timeout),
        "memory": memory.map(|bytes| (bytes as u64).min(limits.memory_bytes)),
        "files": BTreeMap::from_iter(files),
    }) else {
        unreachable!("it is written as an object")
    };
    script_of(fields, FileText::Base64).map_err(|error| error.to_string())
}

/// Returns the files that the request wants back. One that does not exist is left out.
fn fetched(request: &Request, result: &RunResult) -> Map<String, Value> {
    let fetch = |name: &String| {
        let path = name.trim_start_matches("/mnt/data/").trim_start_matches("./");
        let content = match result.files.iter().find(|file| file.path == path) {
            Some(file) => BASE64_STANDARD.encode(file.read()?),
            None => request.files.as_ref()?.get(name)?.clone()?,
        };
        Some((name.clone(), content.into()))
    };
    request.fetch_files.iter().flatten().filter_map(fetch).collect()
}
