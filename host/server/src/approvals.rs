//! Approves or denies a run's open question, and then continues the run, undo or conversation that
//! asked it.

use axum::body::Body;
use axum::extract::{Path, State};
use axum::{Extension, Json};
use serde_json::{Value, json};
use toolcell_agent::Outcome;
use toolcell_runtime::history::{self, NextStep};
use toolcell_runtime::journal::Record;
use toolcell_runtime::{Answer, RunError};

use crate::answer::AnswerRequest;
use crate::audit::Object;
use crate::credentials::Credentials;
use crate::problem::Problem;
use crate::recovery::check_same_options;
use crate::{App, batches, conversations};

type Answered = Result<(Extension<Object>, Json<Value>), Problem>;

pub async fn approve(
    State(app): State<App>,
    Extension(credentials): Extension<Credentials>,
    Path(id): Path<String>,
    body: Body,
) -> Answered {
    let request = AnswerRequest::parse(&app.read_body(body).await?)?;
    let scope = request.approval()?;
    answer(app, id, request.digest, (scope, credentials.approver_name())).await
}

pub async fn deny(
    State(app): State<App>,
    Extension(credentials): Extension<Credentials>,
    Path(id): Path<String>,
    body: Body,
) -> Answered {
    let AnswerRequest { digest, .. } = AnswerRequest::parse(&app.read_body(body).await?)?;
    answer(app, id, digest, (Answer::Deny, credentials.approver_name())).await
}

async fn answer(app: App, id: String, digest: Option<String>, given: (Answer, String)) -> Answered {
    let reply = app.run_detached(answer_and_continue(app.clone(), id, digest, given)).await?;
    Ok((Extension(Object(reply["run_id"].as_str().unwrap_or_default().into())), reply))
}

/// Records the answer, and continues the run or undo if it had stopped to ask. The answer stands
/// even if this server cannot continue, so that failure is a `note` in the reply, and no refusal.
async fn answer_and_continue(
    app: App,
    id: String,
    digest: Option<String>,
    (answer, by): (Answer, String),
) -> Result<Json<Value>, Problem> {
    let journal = app.dispatcher.executor.journal()?;
    let given = (answer, by.as_str());
    let (run_id, next_step) =
        history::answer(journal, &id, digest.as_deref(), given, Record::check_resumable).await?;
    let mut reply = json!({"run_id": run_id, "answer": answer});
    if next_step != NextStep::Undo {
        if batches::wake_job(&app, &run_id).await {
            reply["note"] = json!("The run is a job of a batch, which will have its result.");
            return Ok(Json(reply));
        }
        match continue_conversation(&app, &run_id).await {
            Ok(None) => {}
            Ok(Some(outcome)) => {
                reply["outcome"] = json!(outcome);
                if next_step == NextStep::Resume {
                    let run = app.dispatcher.executor.show(&run_id, 0).await?;
                    reply["result"] = json!(run.details.and_then(|details| details.result));
                }
                return Ok(Json(reply));
            }
            Err(Problem(_, why)) => {
                reply["note"] =
                    json!(format!("It is answered, and its conversation has not gone on: {why}."));
                return Ok(Json(reply));
            }
        }
    }
    let (field, command) = match next_step {
        NextStep::Nothing => return Ok(Json(reply)),
        NextStep::Resume => ("result", "resume"),
        NextStep::Undo => ("undo", "undo"),
    };
    match take_next_step(&app, &run_id, next_step).await {
        Ok(outcome) => reply[field] = outcome,
        Err(why) => {
            reply["note"] = json!(format!(
                "It is approved, and has not gone on: {why}. \
                 Try `toolcell runs {command} {run_id}`."
            ));
        }
    }
    Ok(Json(reply))
}

/// Returns the next outcome of the conversation that waits for this run, if one does.
async fn continue_conversation(app: &App, run_id: &str) -> Result<Option<Outcome>, Problem> {
    match conversations::waiting_for_run(app, run_id).await? {
        Some(conversation) => conversations::go_on_after_answer(app, &conversation).await,
        None => Ok(None),
    }
}

async fn take_next_step(app: &App, run_id: &str, next_step: NextStep) -> Result<Value, RunError> {
    let executor = &app.dispatcher.executor;
    check_same_options(executor, &executor.journal()?.load(run_id).await?)?;
    if next_step == NextStep::Undo {
        return Ok(json!(executor.undo(run_id, false, None).await?));
    }
    let place = app.reserve_place()?;
    let script = executor.resumption(run_id, Vec::new()).await?;
    Ok(json!(place.submit(script)?.result().await?))
}
