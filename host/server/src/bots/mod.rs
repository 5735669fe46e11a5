//! The routes under `/v1/bots` and `/v1/rooms`.
//!
//! A bot has keys and rights of its own, so the agent's token gets to it only if its config says
//! `open = true`, and to a room only if all of its members are open. The approval token can read
//! everything, and a request with both tokens is the owner's.

mod chat;
mod rooms;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};
use toolcell_bots::{Bot, BotView};
use toolcell_runtime::RunError;

use crate::App;
use crate::credentials::Credentials;
use crate::problem::Problem;

pub fn routes() -> Router<App> {
    Router::new()
        .route("/v1/bots", get(chat::list))
        .route("/v1/bots/{bot}", get(chat::show))
        .route("/v1/bots/{bot}/messages", post(chat::send))
        .route("/v1/bots/{bot}/compress", post(chat::compress))
        .route("/v1/bots/{bot}/cancel", post(chat::cancel))
        .route("/v1/bots/{bot}/approve", post(chat::approve))
        .route("/v1/bots/{bot}/deny", post(chat::deny))
        .route("/v1/rooms", get(rooms::list))
        .route("/v1/rooms/{room}", get(rooms::show))
        .route("/v1/rooms/{room}/posts", post(rooms::post))
        .route("/v1/rooms/{room}/members/{bot}/approve", post(chat::approve))
        .route("/v1/rooms/{room}/members/{bot}/deny", post(chat::deny))
}

/// Whether a request may know of bots and rooms that it cannot use.
fn may_list_all(app: &App, credentials: &Credentials) -> bool {
    credentials.may_approve() || app.conversations.service().is_ok()
}

/// Finds a bot whose chat the request may read.
async fn visible(
    app: &App,
    credentials: &Credentials,
    name: &str,
) -> Result<(Arc<Bot>, BotView), Problem> {
    let bot = app.bots.bot(name).await?.ok_or_else(|| Problem::not_found("bot"))?;
    let view = app.bots.roster().show(&bot.name).await?;
    if !view.is_open && !credentials.may_approve() {
        let why = format!(
            "{} is not open to this token; send the approval token too, or put `open = true` under \
             [bot] in its config",
            bot.name
        );
        return Err(Problem(StatusCode::FORBIDDEN, why));
    }
    Ok((bot, view))
}

/// Work makes a model run scripts, which the approval token alone must not be able to start.
fn check_may_give_work(app: &App, credentials: &Credentials) -> Result<(), Problem> {
    if !credentials.may_execute() {
        let why = "the approval token cannot give a bot work; send the other token too";
        return Err(Problem(StatusCode::FORBIDDEN, why.into()));
    }
    if app.dispatcher.is_draining() {
        return Err(RunError::Draining.into());
    }
    Ok(())
}
