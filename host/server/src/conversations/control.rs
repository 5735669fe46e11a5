//! Cancels a conversation's work, answers its question, and lets it go on after a stop.

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::{Extension, Json};
use serde_json::{Value, json};
use toolcell_agent::service::view::{self, ConversationView, TaskState};
use toolcell_agent::{Conversation, Ending, Message, Outcome};
use toolcell_runtime::{Answer, RunError};

use super::access::Visible;
use super::reply::Reply;
use crate::App;
use crate::agent::ENTRANCE;
use crate::answer::AnswerRequest;
use crate::body::discard;
use crate::credentials::Credentials;
use crate::problem::Problem;
use crate::recovery::check_same_options;

pub async fn cancel(
    State(app): State<App>,
    visible: Result<Visible, Problem>,
    body: Body,
) -> Result<Json<Value>, Problem> {
    discard(body);
    let Visible(id) = visible?;
    let conversation = app.conversations.service()?.conversation(&id).await?;
    Ok(Json(json!({"cancelled": conversation.cancel().await?})))
}

pub async fn approve(
    State(app): State<App>,
    Extension(credentials): Extension<Credentials>,
    visible: Result<Visible, Problem>,
    reply: Reply,
    body: Body,
) -> Result<Response, Problem> {
    answer(app, credentials.approver_name(), visible, reply, body, AnswerRequest::approval).await
}

pub async fn deny(
    State(app): State<App>,
    Extension(credentials): Extension<Credentials>,
    visible: Result<Visible, Problem>,
    reply: Reply,
    body: Body,
) -> Result<Response, Problem> {
    answer(app, credentials.approver_name(), visible, reply, body, |_| Ok(Answer::Deny)).await
}

async fn answer(
    app: App,
    by: String,
    visible: Result<Visible, Problem>,
    reply: Reply,
    body: Body,
    answer_of: fn(&AnswerRequest) -> Result<Answer, Problem>,
) -> Result<Response, Problem> {
    let (reply, fields) = reply.read_request(&app, body).await?;
    let (id, service) = (visible?.0, app.service_for_new_work()?);
    let request: AnswerRequest =
        serde_json::from_value(fields.into()).map_err(Problem::bad_body)?;
    let answer = answer_of(&request)?;
    let conversation = service.conversation(&id).await?;
    let view = conversation.view().await?;
    check_entrance(&view)?;
    let question = view.approval.ok_or_else(|| {
        Problem(StatusCode::CONFLICT, "no call of this conversation waits for approval".into())
    })?;
    let digest = request.digest.unwrap_or(question.digest);
    let begin = async move { Ok(conversation.answer(answer, Some(&digest), &by).await?) };
    reply.follow(service, id, begin).await
}

pub async fn resume(
    State(app): State<App>,
    visible: Result<Visible, Problem>,
    reply: Reply,
    body: Body,
) -> Result<Response, Problem> {
    let (reply, fields) = reply.read_request(&app, body).await?;
    let (id, service) = (visible?.0, app.service_for_new_work()?);
    if let Some(name) = fields.keys().next() {
        return Err(Problem::bad_body(format!("unknown field `{name}`")));
    }
    let conversation = service.conversation(&id).await?;
    check_entrance(&conversation.view().await?)?;
    let begin = async move {
        let why = "every message of this conversation has its answer";
        conversation.go_on().await?.ok_or_else(|| Problem(StatusCode::CONFLICT, why.into()))
    };
    reply.follow(service, id, begin).await
}

/// Refuses to go on with a message from elsewhere. One from the terminal was meant for the workspace
/// and the model that the terminal had.
fn check_entrance(view: &ConversationView) -> Result<(), Problem> {
    match view.tasks.iter().find(|task| task.state != TaskState::Done) {
        Some(task) if task.entrance != ENTRANCE => {
            Err(use_the_terminal("its message did not come in over HTTP", &view.id))
        }
        _ => Ok(()),
    }
}

fn use_the_terminal(why: impl std::fmt::Display, id: &str) -> Problem {
    let message = format!(
        "this server cannot go on with the conversation: {why}. \
         Use `toolcell agent --resume {id}` instead"
    );
    Problem(StatusCode::CONFLICT, message)
}

/// Whether the conversation's unfinished task has stopped at the call that this run makes.
fn has_stopped_at(view: &ConversationView, run_id: &str) -> bool {
    let mut answered = Vec::new();
    for message in view.messages.iter().rev() {
        if let Message::Tool { call_id, .. } = message {
            answered.push(call_id);
            continue;
        }
        let mut open = message.calls().iter().filter(|call| !answered.contains(&&call.id));
        return view.state != TaskState::Done
            && open.any(|call| call.run_id.as_deref() == Some(run_id));
    }
    false
}

/// Finds the conversation that waits for a stopped run, or for the run that is its first ancestor.
/// There is none if the conversation has moved on, or this server could not go on with it.
pub async fn waiting_for_run(app: &App, run_id: &str) -> Result<Option<Conversation>, Problem> {
    let Ok(service) = app.conversations.service() else { return Ok(None) };
    let executor = &app.dispatcher.executor;
    let load = async |id: &str| Ok::<_, RunError>(executor.journal()?.load(id).await?);
    let mut record = load(run_id).await?;
    while let Some(parent) = &record.start.parent {
        record = load(&parent.run_id).await?;
    }
    let can_go_on = !record.summary.is_claimed && check_same_options(executor, &record).is_ok();
    let Some(id) = record.start.conversation.clone().filter(|_| can_go_on) else { return Ok(None) };
    let view = app.conversations.read(move |home| view::conversation(home, &id)).await?;
    if !has_stopped_at(&view, &record.summary.run_id) || check_entrance(&view).is_err() {
        return Ok(None);
    }
    Ok(Some(service.conversation(&view.id).await?))
}

/// Lets a conversation go on once its run's question has an answer. The conversation resumes the
/// run itself, so that the run has its task's budget and trace.
pub async fn go_on_after_answer(
    app: &App,
    conversation: &Conversation,
) -> Result<Option<Outcome>, Problem> {
    app.service_for_new_work()?;
    // The journal shows a question a moment before its task has stopped for it.
    let is_still_stopping = conversation.view().await?.state == TaskState::Running;
    let go_on = async || match conversation.go_on().await? {
        Some(receipt) => Ok::<_, Problem>(Some(receipt.outcome().await)),
        None => Ok(None),
    };
    match go_on().await? {
        Some(outcome) if is_still_stopping && outcome.ending == Ending::PendingApproval => {
            go_on().await
        }
        outcome => Ok(outcome),
    }
}
