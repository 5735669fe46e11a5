//! Lists, shows and cancels runs under `/v1/runs`.
//!
//! Runs are read from the journal. The dispatcher adds those that the journal does not have: runs
//! that still wait in the queue, and every run if the journal is off.

use std::collections::HashSet;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use toolcell_runtime::journal::{JournalError, RunView};
use toolcell_runtime::{Run, RunError, RunState, history};

use crate::App;
use crate::problem::Problem;

const DEFAULT_LIMIT: usize = 200;
/// Each call's arguments and result are cut to this size. `runs show --json` has them whole.
const MAX_VALUE_BYTES: usize = 4 << 10;
const MAX_DIFF_BYTES: usize = 4 << 20;

#[derive(Deserialize)]
pub struct ListQuery {
    limit: Option<usize>,
}

pub async fn list(
    State(app): State<App>,
    Query(query): Query<ListQuery>,
) -> Result<Json<Value>, Problem> {
    let limit = query.limit.unwrap_or(DEFAULT_LIMIT);
    let mut admitted = app.dispatcher.runs();
    let mut recorded = Vec::new();
    if let Ok(journal) = app.dispatcher.executor.journal() {
        admitted.retain(|run| run.result.is_none());
        let summaries = journal.list(limit).await.map_err(RunError::from)?;
        // A run may have left the queue while the journal was read.
        let admitted_now = app.dispatcher.runs();
        recorded
            .extend(summaries.into_iter().map(|run| with_queue_state(run.into(), &admitted_now)));
    }
    let recorded_ids = HashSet::<_>::from_iter(recorded.iter().map(|run| &run.run_id));
    admitted.retain(|run| !recorded_ids.contains(&run.run_id));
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

pub async fn show(State(app): State<App>, Path(id): Path<String>) -> Result<Json<Value>, Problem> {
    let error = match app.dispatcher.executor.show(&id, MAX_VALUE_BYTES).await {
        Ok(view) => return Ok(Json(json!(with_queue_state(view, &app.dispatcher.runs())))),
        Err(error) => error,
    };
    match (find_admitted(&app, &id), error) {
        (Some(run), _) => Ok(Json(json!(run))),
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
