//! Lists, shows and cancels runs under `/v1/runs`.
//!
//! Runs are read from the journal. The dispatcher adds those that the journal does not have: runs
//! that still wait in the queue, and every run if the journal is off.

use std::collections::HashSet;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use toolcell_runtime::journal::{JournalError, RunView};
use toolcell_runtime::{Run, RunError, RunState, history, word};

use crate::App;
use crate::problem::Problem;

const DEFAULT_LIMIT: usize = 200;
/// A filter looks at this many of the latest runs.
const MAX_SEARCHED: usize = 5000;
/// Each call's arguments and result are cut to this size. `runs show --json` has them whole.
const MAX_VALUE_BYTES: usize = 4 << 10;
const MAX_DIFF_BYTES: usize = 4 << 20;

#[derive(Deserialize)]
pub struct ListQuery {
    limit: Option<usize>,
    /// Only runs whose title, status or id has this text are listed.
    #[serde(default)]
    query: String,
    /// With `false`, the jobs of batches are left out.
    jobs: Option<bool>,
}

impl ListQuery {
    fn accepts(&self, run: &RunView) -> bool {
        // A job's run id is a UUID of version 8, and that of any other run has version 7.
        let is_job = run.run_id.as_bytes().get(14) == Some(&b'8');
        let text = format!("{} {} {}", run.title, word(run.status), run.run_id).to_lowercase();
        !(is_job && self.jobs == Some(false))
            && text.contains(self.query.trim().to_lowercase().as_str())
    }
}

pub async fn list(
    State(app): State<App>,
    Query(query): Query<ListQuery>,
) -> Result<Json<Value>, Problem> {
    let limit = query.limit.unwrap_or(DEFAULT_LIMIT);
    let mut admitted = app.dispatcher.runs();
    let mut recorded = Vec::new();
    if let Ok(journal) = app.dispatcher.executor.journal() {
        let is_filtered = !query.query.is_empty() || query.jobs == Some(false);
        let searched = if is_filtered { limit.max(MAX_SEARCHED) } else { limit };
        let summaries = journal.list(searched).await.map_err(RunError::from)?;
        // A run may have started or ended while the journal was read, so its state is taken anew.
        let unfinished = admitted.into_iter().filter(|run| run.result.is_none());
        let unfinished = HashSet::<_>::from_iter(unfinished.map(|run| run.run_id));
        admitted = app.dispatcher.runs();
        let mut seen = HashSet::new();
        admitted.retain(|run| {
            seen.insert(run.run_id.clone())
                && (run.result.is_none() || unfinished.contains(&run.run_id))
        });
        recorded.extend(summaries.into_iter().map(|run| {
            let mut view = with_queue_state(run.into(), &admitted);
            let own = admitted.iter().find(|run| run.run_id == view.run_id);
            if let Some(result) = own.and_then(|run| run.result.as_ref()) {
                (view.state, view.status) =
                    (RunState::Finished, view.status.or(Some(result.status)));
            }
            view
        }));
    }
    let recorded_ids = HashSet::<_>::from_iter(recorded.iter().map(|run| &run.run_id));
    admitted.retain(|run| !recorded_ids.contains(&run.run_id));
    recorded.retain(|run| query.accepts(run));
    for run in &mut admitted {
        run.result = None;
    }
    let runs = admitted.iter().map(|run| json!(run)).chain(recorded.iter().map(|run| json!(run)));
    Ok(Json(json!({"runs": Vec::from_iter(runs.take(limit))})))
}

/// Marks a resumed run that waits for its turn as queued. The journal learns of a resumption only
/// when the script starts again.
fn with_queue_state(mut view: RunView, admitted: &[Run]) -> RunView {
    let newest_entry = admitted.iter().find(|run| run.run_id == view.run_id);
    if newest_entry.is_some_and(|run| run.state == RunState::Queued) {
        view.state = RunState::Queued;
    }
    view
}

/// Finds a run that this server has admitted. A resumed run has an entry for each time that it was
/// admitted, and the newest is found.
fn find_admitted(app: &App, id: &str) -> Option<Run> {
    app.dispatcher.runs().into_iter().find(|run| run.run_id == id)
}

pub async fn show(State(app): State<App>, Path(id): Path<String>) -> Result<Response, Problem> {
    let error = match app.dispatcher.executor.show(&id, MAX_VALUE_BYTES).await {
        Ok(view) => return Ok(Json(with_queue_state(view, &app.dispatcher.runs())).into_response()),
        Err(error) => error,
    };
    match (find_admitted(&app, &id), error) {
        (Some(run), _) => Ok(Json(run).into_response()),
        (None, error @ RunError::Journal(JournalError::Failed(_))) => Err(error.into()),
        (None, _) => Err(Problem::not_found("run")),
    }
}

pub async fn cancel(
    State(app): State<App>,
    Path(id): Path<String>,
) -> Result<(StatusCode, Json<Run>), Problem> {
    let run = find_admitted(&app, &id).ok_or_else(|| Problem::not_found("run on this server"))?;
    run.cancel();
    Ok((StatusCode::ACCEPTED, Json(run)))
}

pub async fn diff(State(app): State<App>, Path(id): Path<String>) -> Result<Json<Value>, Problem> {
    let executor = &app.dispatcher.executor;
    let diff =
        history::diff(executor.journal()?.clone(), &id, &executor.settings.secrets, MAX_DIFF_BYTES)
            .await?;
    Ok(Json(json!({"diff": diff.text, "truncated": diff.is_cut})))
}

/// Sends a file that a run has made, byte for byte.
pub async fn file(
    State(app): State<App>,
    Path((id, path)): Path<(String, String)>,
) -> Result<Response, Problem> {
    let found = app.dispatcher.read_file(&id, &path).await?;
    let (bytes, mime) = found.ok_or_else(|| Problem::not_found("file in that run's result"))?;
    Ok(download(&path, mime, bytes))
}

/// A script wrote the file, so the headers keep a browser from showing or running it under this
/// server's origin, where the page's token is.
pub fn download(path: &str, mime: String, bytes: Vec<u8>) -> Response {
    let name = path.rsplit('/').next().unwrap_or_default();
    let name = String::from_iter(url::form_urlencoded::byte_serialize(name.as_bytes()));
    let name = name.replace('+', "%20").replace('*', "%2A");
    let can_run = ["html", "xml", "script"].iter().any(|kind| mime.contains(kind))
        && !mime.starts_with("application/vnd.");
    let headers = [
        (header::CONTENT_TYPE, if can_run { "application/octet-stream".into() } else { mime }),
        (header::CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{name}")),
        (header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'".into()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
    ];
    (headers, bytes).into_response()
}
