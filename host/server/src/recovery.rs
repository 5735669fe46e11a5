//! Applies, undoes and resumes a recorded run, as the `toolcell runs` commands of those names do.
//!
//! The command line rebuilds a run's settings from the journal. A server has only its own, so it
//! refuses work that depends on the settings of a run that was started with others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, RawQuery, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use toolcell_runtime::journal::{CallRecord, CallState, JournalError, Record};
use toolcell_runtime::{
    ApplyReport, CallScope, Executor, Finding, RunError, RunResult, UndoReport,
};

use crate::App;
use crate::audit::{Audited, Object};
use crate::body::optional_json_object;
use crate::connections::Connection;
use crate::credentials::Credentials;
use crate::problem::Problem;

/// These flags say where and for how long runs are stored, and so may differ between two nodes.
const FLAGS_OF_STORAGE: [&str; 7] =
    ["audit-entries", "database", "journal-size", "keep-runs", "lease", "profile", "tenant"];

/// A report about a run, with that run's full id for the audit log.
type Reported<T> = Result<(Extension<Object>, Json<T>), Problem>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct UndoRequest {
    /// Files that were edited after the run are left alone, instead of stopping the undo.
    keep_edits: bool,
    /// The undo is only reported, and nothing changes.
    dry_run: bool,
}

/// What a person has found out about the writes whose outcome is unknown, by call number.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ResumeRequest {
    /// These writes took effect, and the script gets each value as that call's result.
    done: BTreeMap<u64, Value>,
    /// These writes did not take effect, so they are made again.
    not_done: BTreeSet<u64>,
}

impl ResumeRequest {
    fn into_findings(self) -> Result<Vec<(u64, Finding)>, Problem> {
        if let Some(call) = self.not_done.iter().find(|call| self.done.contains_key(call)) {
            return Err(Problem::bad_body(format!("call {call} is in both done and not_done")));
        }
        let done = self.done.into_iter().map(|(call, result)| (call, Finding::Done(result)));
        let not_done = self.not_done.into_iter().map(|call| (call, Finding::NotDone));
        Ok(done.chain(not_done).collect())
    }
}

pub async fn apply(State(app): State<App>, Path(id): Path<String>) -> Reported<ApplyReport> {
    let executor = app.dispatcher.executor.clone();
    let report = app.run_detached(async move { Ok(executor.apply(&id).await?) }).await?;
    Ok((Extension(Object(report.run_id.clone())), Json(report)))
}

pub async fn undo(
    State(app): State<App>,
    Path(id): Path<String>,
    query: RawQuery,
    Extension(entry): Audited,
    body: Body,
) -> Reported<UndoReport> {
    let request: UndoRequest = parse_request(query, &app.read_body(body).await?)?;
    if request.dry_run {
        entry.mark_preview();
    }
    if app.dispatcher.is_draining() {
        return Err(RunError::Draining.into());
    }
    let report = app.run_detached(undo_run(app.dispatcher.executor.clone(), id, request)).await?;
    Ok((Extension(Object(report.run_id.clone())), Json(report)))
}

async fn undo_run(
    executor: Arc<Executor>,
    id: String,
    request: UndoRequest,
) -> Result<UndoReport, Problem> {
    let record = load_stopped_run(&executor, &id).await?;
    let run_id = &record.summary.run_id;
    let refuse = |why| use_the_command("nothing was undone", why, "undo", run_id);
    check_same_workspace(&executor, &record).map_err(refuse)?;
    // Files come back from the journal alone, but compensations need the run's tools and rules.
    if record.has_descendant_write || record.calls.iter().any(may_need_compensation) {
        check_same_options(&executor, &record).map_err(refuse)?;
    }
    let report = if request.dry_run {
        executor.preview_undo(run_id, request.keep_edits).await
    } else {
        executor.undo(run_id, request.keep_edits, None).await
    };
    Ok(report?)
}

pub async fn resume(
    State(app): State<App>,
    Extension(connection): Extension<Arc<Connection>>,
    Extension(credentials): Extension<Credentials>,
    Path(id): Path<String>,
    query: RawQuery,
    body: Body,
) -> Reported<RunResult> {
    let request: ResumeRequest = parse_request(query, &app.read_body(body).await?)?;
    let findings = request.into_findings()?;
    if !findings.is_empty() && !credentials.may_approve() {
        let why = "only the approval token can send done or not_done, since they decide whether \
                   a write is made again";
        return Err(Problem(StatusCode::FORBIDDEN, why.into()));
    }
    let _run_guard = connection.hold_for_run()?;
    let result = app.run_detached(resume_run(app.clone(), id, findings)).await?;
    Ok((Extension(Object(result.run_id.clone())), Json(result)))
}

async fn resume_run(
    app: App,
    id: String,
    findings: Vec<(u64, Finding)>,
) -> Result<RunResult, Problem> {
    let executor = &app.dispatcher.executor;
    let record = load_stopped_run(executor, &id).await?;
    let run_id = &record.summary.run_id;
    // This comes first, so that nobody is sent to a command that would refuse as well.
    record.check_resumable()?;
    check_same_options(executor, &record).map_err(|why| {
        use_the_command("this server cannot resume the run", why, "resume", run_id)
    })?;
    // The place is taken before the findings are recorded, so that a client can send the same
    // request again after a 429.
    let place = app.reserve_place()?;
    let script = executor.resumption(run_id, findings).await?;
    Ok(place.submit(script)?.result().await?)
}

/// Reads the options of an undo or a resume from a body, which may be empty. A query is refused,
/// since ignoring `?dry_run=true` would make a real undo of what was meant as a preview.
fn parse_request<T: DeserializeOwned>(
    RawQuery(query): RawQuery,
    body: &[u8],
) -> Result<T, Problem> {
    if query.is_some_and(|query| !query.is_empty()) {
        return Err(Problem::bad_request("this route takes its options in the body, as JSON"));
    }
    serde_json::from_value(Value::Object(optional_json_object(body)?)).map_err(Problem::bad_body)
}

/// Loads a run that nobody is working on. The record of any other could change after it is checked.
async fn load_stopped_run(executor: &Executor, id: &str) -> Result<Record, RunError> {
    let journal = executor.journal()?;
    let record = journal.load(&journal.find(id).await?).await?;
    if record.summary.is_claimed {
        return Err(JournalError::Claimed.into());
    }
    Ok(record)
}

fn may_need_compensation(call: &CallRecord) -> bool {
    let never_reached_tool =
        matches!(call.state, CallState::Waiting | CallState::Refused | CallState::Skipped);
    call.scope == CallScope::Write && !never_reached_tool
}

/// Refuses a run that was started with other flags or in another folder than this server. Its own
/// flags may hold rules and limits that this server lacks.
pub fn check_same_options(executor: &Executor, record: &Record) -> Result<(), RunError> {
    let about_runs = |options: &Value| {
        let mut options = options.clone();
        if let Some(flags) = options.get_mut("flags").and_then(Value::as_object_mut) {
            flags.retain(|flag, _| !FLAGS_OF_STORAGE.contains(&flag.as_str()));
        }
        options
    };
    if about_runs(&record.start.options) != about_runs(&executor.settings.options) {
        return Err(RunError::Unsafe("it was started with other options than this server".into()));
    }
    Ok(())
}

/// Keeps a server that has a workspace from changing files in any other folder.
fn check_same_workspace(executor: &Executor, record: &Record) -> Result<(), RunError> {
    if let Some(own) = &executor.settings.grant.workspace.folder
        && let Some(changed) = record.start.changed_folder()
        && own != std::path::Path::new(changed)
    {
        let why = format!("that run had the workspace {changed}, and not {}", own.display());
        return Err(RunError::Unsafe(why));
    }
    Ok(())
}

/// The refusal of work that this server cannot do, and that `toolcell runs COMMAND` can.
fn use_the_command(outcome: &str, why: RunError, command: &str, run_id: &str) -> Problem {
    let message = format!("{outcome}: {why}. Use `toolcell runs {command} {run_id}` instead");
    Problem(StatusCode::CONFLICT, message)
}
