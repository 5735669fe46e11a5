//! `/v1/runs`: the journal, and the runs that this server has not recorded there.

use std::collections::HashSet;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use toolcell_runtime::history::{self, NextStep};
use toolcell_runtime::journal::{JournalError, Record, RunView};
use toolcell_runtime::{Answer, ApplyReport, Run, RunError};

use crate::App;
use crate::problem::Problem;

const DEFAULT_LIMIT: usize = 200;
/// Of each argument and result. `runs show --json` has them whole.
const MAX_VALUE_BYTES: usize = 4 << 10;
const MAX_DIFF_BYTES: usize = 4 << 20;

#[derive(Deserialize)]
pub struct Listing {
    limit: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Decision {
    digest: Option<String>,
    #[serde(rename = "for")]
    scope: Option<Answer>,
}

pub async fn list(
    State(app): State<App>,
    Query(listing): Query<Listing>,
) -> Result<Json<Value>, Problem> {
    let (limit, mut own) = (listing.limit.unwrap_or(DEFAULT_LIMIT), app.dispatcher.runs());
    let recorded = match app.dispatcher.executor.journal() {
        Ok(journal) => {
            own.retain(|run| run.result.is_none());
            journal.list(limit).await.map_err(RunError::from)?
        }
        Err(_) => Vec::new(),
    };
    let known = HashSet::<_>::from_iter(recorded.iter().map(|run| run.run_id.clone()));
    own.retain(|run| !known.contains(&run.run_id));
    own.iter_mut().for_each(|run| run.result = None);
    let runs = own
        .iter()
        .map(|run| json!(run))
        .chain(recorded.into_iter().map(|run| json!(RunView::from(run))));
    Ok(Json(json!({"runs": Vec::from_iter(runs.take(limit))})))
}

fn own(app: &App, id: &str) -> Option<Run> {
    app.dispatcher.runs().into_iter().find(|run| run.run_id == id)
}

pub async fn show(State(app): State<App>, Path(id): Path<String>) -> Result<Json<Value>, Problem> {
    match (app.dispatcher.executor.show(&id, MAX_VALUE_BYTES).await, own(&app, &id)) {
        (Ok(view), _) => Ok(Json(json!(view))),
        (Err(_), Some(run)) => Ok(Json(json!(run))),
        (Err(error @ RunError::Journal(JournalError::Failed(_))), None) => Err(error.into()),
        (Err(_), None) => Err(Problem::not_found("run")),
    }
}

pub async fn cancel(
    State(app): State<App>,
    Path(id): Path<String>,
) -> Result<(StatusCode, Json<Run>), Problem> {
    let run = own(&app, &id).ok_or_else(|| Problem::not_found("run on this server"))?;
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

fn decision(body: &[u8]) -> Result<Decision, Problem> {
    let parsed =
        if body.is_empty() { Ok(Decision::default()) } else { serde_json::from_slice(body) };
    parsed.map_err(|error| Problem(StatusCode::BAD_REQUEST, format!("bad body: {error}")))
}

pub async fn approve(
    State(app): State<App>,
    Path(id): Path<String>,
    body: Body,
) -> Result<Json<Value>, Problem> {
    let Decision { digest, scope } = decision(&app.read_body(body).await?)?;
    match (digest, scope.unwrap_or(Answer::Once)) {
        (Some(digest), scope @ (Answer::Once | Answer::Run | Answer::Always)) => {
            app.decide(id, Some(digest), scope).await
        }
        _ => {
            let wanted =
                r#"send the digest of the question that you saw, and "for" as once, run or always"#;
            Err(Problem(StatusCode::BAD_REQUEST, wanted.into()))
        }
    }
}

pub async fn deny(
    State(app): State<App>,
    Path(id): Path<String>,
    body: Body,
) -> Result<Json<Value>, Problem> {
    let Decision { digest, .. } = decision(&app.read_body(body).await?)?;
    app.decide(id, digest, Answer::Deny).await
}

/// It works in a task of its own, so that a client that leaves cannot part the changes from their
/// record in the journal.
pub async fn apply(
    State(app): State<App>,
    Path(id): Path<String>,
) -> Result<Json<ApplyReport>, Problem> {
    let work = tokio::spawn(async move { Ok(Json(app.dispatcher.executor.apply(&id).await?)) });
    work.await.map_err(|error| Problem(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
}

impl App {
    /// In a task of its own: once approved, a run goes on whether or not the approver waits.
    async fn decide(
        self,
        id: String,
        digest: Option<String>,
        answer: Answer,
    ) -> Result<Json<Value>, Problem> {
        let work = tokio::spawn(async move {
            let (journal, given) =
                (self.dispatcher.executor.journal()?, (answer, "the approval token's holder"));
            let (run_id, next_step) =
                history::answer(journal, &id, digest.as_deref(), given, Record::check_resumable)
                    .await?;
            let mut reply = json!({"run_id": run_id, "answer": answer});
            let (field, command) = match next_step {
                NextStep::Nothing => return Ok(Json(reply)),
                NextStep::Resume => ("result", "resume"),
                NextStep::Undo => ("undo", "undo"),
            };
            match self.take_next_step(&run_id, next_step).await {
                Ok(outcome) => reply[field] = outcome,
                Err(why) => reply["note"] = format!("It is approved, and has not gone on: {why}. Try `toolcell runs {command} {run_id}`.").into(),
            }
            Ok(Json(reply))
        });
        work.await.map_err(|error| Problem(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
    }

    async fn take_next_step(&self, run_id: &str, next_step: NextStep) -> Result<Value, RunError> {
        let executor = &self.dispatcher.executor;
        // Its own flags may hold rules and limits that this server lacks.
        if executor.journal()?.load(run_id).await?.start.options != executor.settings.options {
            return Err(RunError::Unsafe(
                "it was started with other options than this server".into(),
            ));
        }
        Ok(match next_step {
            NextStep::Undo => json!(executor.undo(run_id, false, None).await?),
            _ => {
                let place = self.reserve()?;
                json!(place.submit(executor.resumption(run_id, Vec::new()).await?)?.result().await?)
            }
        })
    }
}
