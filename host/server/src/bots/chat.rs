//! Lists the bots, and shows and drives each one's permanent chat.

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};
use toolcell_runtime::Answer;

use super::{check_may_give_work, may_list_all, rooms, visible};
use crate::App;
use crate::answer::AnswerRequest;
use crate::body::discard;
use crate::conversations::{Reply, for_client, input_of, key_of};
use crate::credentials::Credentials;
use crate::problem::Problem;

/// The path of a question: in a bot's permanent chat, or in its conversation in a room.
#[derive(Deserialize)]
pub struct QuestionPath {
    bot: String,
    room: Option<String>,
}

pub async fn list(
    State(app): State<App>,
    Extension(credentials): Extension<Credentials>,
) -> Result<Json<Value>, Problem> {
    let mut bots = app.bots.roster().list().await?;
    bots.retain(|bot| bot.is_open || may_list_all(&app, &credentials));
    for bot in bots.iter_mut().filter(|_| !credentials.may_approve()) {
        // The reason names the owner's files, and may quote a setting.
        bot.problem = bot.problem.take().map(|_| "its settings cannot be used".into());
    }
    Ok(Json(json!({"bots": bots})))
}

pub async fn show(
    State(app): State<App>,
    Extension(credentials): Extension<Credentials>,
    Path(name): Path<String>,
) -> Result<Json<Value>, Problem> {
    let (bot, view) = visible(&app, &credentials, &name).await?;
    let mut shown = json!(view);
    shown["conversation"] = for_client(bot.chat().await?);
    Ok(Json(shown))
}

pub async fn send(
    State(app): State<App>,
    Extension(credentials): Extension<Credentials>,
    Path(name): Path<String>,
    reply: Reply,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let (reply, fields) = reply.read_request(&app, body).await?;
    check_may_give_work(&app, &credentials)?;
    let (bot, _) = visible(&app, &credentials, &name).await?;
    let mut input = input_of(fields)?.unattended();
    if let Some(key) = key_of(&headers)? {
        // The prefix keeps a client's keys apart from those of other bots' messages.
        input = input.key(format!("/{key}"));
    }
    if !credentials.may_approve() {
        input = toolcell_bots::restricted(input);
    }
    let conversation = bot.conversation(None).await?;
    let id = conversation.id().to_owned();
    reply.follow_for_bot(id, async move { Ok(conversation.send(input).await?) }).await
}

pub async fn compress(
    State(app): State<App>,
    Extension(credentials): Extension<Credentials>,
    Path(name): Path<String>,
    body: Body,
) -> Result<Json<Value>, Problem> {
    discard(body);
    check_may_give_work(&app, &credentials)?;
    let (bot, _) = visible(&app, &credentials, &name).await?;
    let (before, after) = bot.conversation(None).await?.compress().await?.unzip();
    Ok(Json(json!({"tokens_before": before, "tokens_after": after})))
}

pub async fn cancel(
    State(app): State<App>,
    Extension(credentials): Extension<Credentials>,
    Path(name): Path<String>,
    body: Body,
) -> Result<Json<Value>, Problem> {
    discard(body);
    let (bot, _) = visible(&app, &credentials, &name).await?;
    Ok(Json(json!({"cancelled": bot.conversation(None).await?.cancel().await?})))
}

pub async fn approve(
    State(app): State<App>,
    Extension(credentials): Extension<Credentials>,
    Path(path): Path<QuestionPath>,
    reply: Reply,
    body: Body,
) -> Result<Response, Problem> {
    answer(app, &credentials, path, reply, body, AnswerRequest::approval).await
}

pub async fn deny(
    State(app): State<App>,
    Extension(credentials): Extension<Credentials>,
    Path(path): Path<QuestionPath>,
    reply: Reply,
    body: Body,
) -> Result<Response, Problem> {
    answer(app, &credentials, path, reply, body, |_| Ok(Answer::Deny)).await
}

async fn answer(
    app: App,
    credentials: &Credentials,
    path: QuestionPath,
    reply: Reply,
    body: Body,
    answer_of: fn(&AnswerRequest) -> Result<Answer, Problem>,
) -> Result<Response, Problem> {
    let (reply, fields) = reply.read_request(&app, body).await?;
    let request: AnswerRequest =
        serde_json::from_value(fields.into()).map_err(Problem::bad_body)?;
    let answer = answer_of(&request)?;
    let (bot, _) = visible(&app, credentials, &path.bot).await?;
    let room = match &path.room {
        Some(room) => Some(rooms::visible(&app, credentials, room).await?.name),
        None => None,
    };
    if bot.question(room.as_deref()).await?.is_none() {
        return Err(Problem(StatusCode::CONFLICT, "no call waits for approval there".into()));
    }
    let conversation = bot.conversation(room.as_deref()).await?;
    let id = conversation.id().to_owned();
    let by = credentials.approver_name();
    let begin =
        async move { Ok(conversation.answer(answer, request.digest.as_deref(), &by).await?) };
    reply.follow_for_bot(id, begin).await
}
