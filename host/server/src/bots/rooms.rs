//! Lists the rooms, shows one with its posts and its members' questions, and posts in it.

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use toolcell_bots::RoomView;

use super::{check_may_give_work, may_list_all};
use crate::App;
use crate::body::json_object;
use crate::conversations::key_of;
use crate::credentials::Credentials;
use crate::problem::Problem;

const DEFAULT_LIMIT: u32 = 200;
const MAX_LIMIT: u32 = 1000;

#[derive(Deserialize)]
pub struct PostsQuery {
    #[serde(default)]
    after: i64,
    limit: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PostRequest {
    text: String,
}

/// Finds a room whose posts the request may read.
pub async fn visible(
    app: &App,
    credentials: &Credentials,
    name: &str,
) -> Result<RoomView, Problem> {
    let mut rooms = app.bots.roster().rooms().await?.into_iter();
    let room = rooms.find(|room| room.name.eq_ignore_ascii_case(name));
    let room = room.ok_or_else(|| Problem::not_found("room"))?;
    for member in room.members.iter().filter(|_| !credentials.may_approve()) {
        super::visible(app, credentials, member).await?;
    }
    Ok(room)
}

pub async fn list(
    State(app): State<App>,
    Extension(credentials): Extension<Credentials>,
) -> Result<Json<Value>, Problem> {
    let mut rooms = app.bots.roster().rooms().await?;
    if !may_list_all(&app, &credentials) {
        let bots = app.bots.roster().list().await?;
        let is_open = |member: &String| bots.iter().any(|bot| bot.is_open && bot.name == *member);
        rooms.retain(|room| room.members.iter().all(is_open));
    }
    Ok(Json(json!({"rooms": rooms})))
}

pub async fn show(
    State(app): State<App>,
    Extension(credentials): Extension<Credentials>,
    Path(name): Path<String>,
    query: Result<Query<PostsQuery>, QueryRejection>,
) -> Result<Json<Value>, Problem> {
    let query = query.map_err(|error| Problem::bad_request(error.body_text()))?;
    let limit = query.limit.unwrap_or(DEFAULT_LIMIT);
    if limit > MAX_LIMIT {
        return Err(Problem::bad_request(format!("limit may be at most {MAX_LIMIT}")));
    }
    let room = visible(&app, &credentials, &name).await?;
    let mut approvals = Map::new();
    for member in &room.members {
        // A member whose archive cannot be read must not hide the room.
        if let Some(bot) = app.bots.bot(member).await?
            && let Ok(Some(question)) = bot.question(Some(&room.name)).await
        {
            approvals.insert(member.clone(), json!(question));
        }
    }
    let mut shown = json!(app.bots.roster().transcript(&room.name, query.after, limit).await?);
    shown["approvals"] = approvals.into();
    Ok(Json(shown))
}

pub async fn post(
    State(app): State<App>,
    Extension(credentials): Extension<Credentials>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Value>), Problem> {
    let fields = json_object(&app.read_body(body).await?)?;
    check_may_give_work(&app, &credentials)?;
    let room = visible(&app, &credentials, &name).await?;
    let PostRequest { text } = serde_json::from_value(fields.into()).map_err(Problem::bad_body)?;
    let (text, _) = app.dispatcher.executor.settings.secrets.mask(&text);
    let key = key_of(&headers)?.map(String::from);
    let id = app.bots.roster().post(&room.name, &text, key).await?;
    Ok((StatusCode::ACCEPTED, Json(json!({"id": id}))))
}
