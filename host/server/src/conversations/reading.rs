//! Lists conversations, and shows one with its tasks, events and trace. None of this needs a model.

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};
use toolcell_agent::events::report::TraceReport;
use toolcell_agent::service::view::{self, ConversationView, TaskView};
use toolcell_agent::{Message, TraceEvent};

use super::access::{Visible, check_may_read};
use crate::App;
use crate::credentials::Credentials;
use crate::problem::Problem;

const DEFAULT_LIMIT: u32 = 200;

#[derive(Deserialize)]
pub struct ListQuery {
    limit: Option<u32>,
}

pub async fn list(
    State(app): State<App>,
    Extension(credentials): Extension<Credentials>,
    query: Result<Query<ListQuery>, QueryRejection>,
) -> Result<Json<Value>, Problem> {
    check_may_read(&app, &credentials)?;
    let query = query.map_err(|error| Problem::bad_request(error.body_text()))?;
    let limit = query.limit.unwrap_or(DEFAULT_LIMIT);
    if app.conversations.home.is_none() {
        return Ok(Json(json!({"conversations": []})));
    }
    let listed = app.conversations.read(move |home| view::conversations(home, limit));
    Ok(Json(json!({"conversations": listed.await?})))
}

/// Returns what a client is shown of a conversation.
pub fn for_client(mut view: ConversationView) -> Value {
    for message in &mut view.messages {
        // The provider's own form of a reply is of use only to that provider.
        if let Message::Assistant { original, thoughts, .. } = message {
            *original = None;
            thoughts.clear();
        }
    }
    let mut shown = json!(view);
    // The system prompt holds the owner's memory, which a client has no need to store or log.
    shown.as_object_mut().and_then(|fields| fields.shift_remove("system"));
    shown
}

pub async fn show(State(app): State<App>, Visible(id): Visible) -> Result<Json<Value>, Problem> {
    let shown = app.conversations.read(move |home| view::conversation(home, &id).map(for_client));
    shown.await.map(Json)
}

pub async fn task(
    State(app): State<App>,
    Visible(id): Visible,
    Path((_, task)): Path<(String, String)>,
) -> Result<Json<TaskView>, Problem> {
    let view = app.conversations.read(move |home| view::conversation(home, &id)).await?;
    let found = view.tasks.into_iter().find(|candidate| task.parse() == Ok(candidate.id));
    found.map(Json).ok_or_else(|| Problem::not_found("task in that conversation"))
}

pub async fn events(State(app): State<App>, Visible(id): Visible) -> Result<Json<Value>, Problem> {
    let events = app.conversations.read(move |home| Ok(home.archive.events_of::<Value>(&id)?));
    Ok(Json(json!({"events": events.await?})))
}

pub async fn trace(
    State(app): State<App>,
    Visible(id): Visible,
) -> Result<Json<TraceReport>, Problem> {
    let report = app.conversations.read(move |home| {
        Ok(TraceReport::of(&home.archive.events_of::<TraceEvent>(&id)?).folded())
    });
    report.await.map(Json)
}
