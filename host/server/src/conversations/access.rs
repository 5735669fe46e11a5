//! Decides who may see conversations, and finds the one that a request names.
//!
//! The approval token is the owner's, and can always read them. The agent's token gets to them only
//! once the owner has opened the agent to HTTP.

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use serde::Deserialize;
use toolcell_agent::AgentError;

use crate::App;
use crate::credentials::Credentials;
use crate::problem::Problem;

/// The id in a request's path. That conversation exists, and the request's token may see it.
pub struct Visible(pub String);

#[derive(Deserialize)]
struct ConversationPath {
    id: String,
}

pub fn check_may_read(app: &App, credentials: &Credentials) -> Result<(), Problem> {
    if credentials.may_approve() { Ok(()) } else { app.conversations.service().map(drop) }
}

impl FromRequestParts<App> for Visible {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Problem> {
        let unknown = || Problem::not_found("conversation");
        let path = Path::<ConversationPath>::from_request_parts(parts, app).await;
        let Path(ConversationPath { id }) = path.map_err(|_| unknown())?;
        // The archive also takes `last` and parts of ids, which on a server could name the
        // conversation of another client. Only a whole id counts here.
        let found = app.conversations.read(move |home| {
            match home.archive.header(&id).map_err(AgentError::from) {
                Ok(header) => Ok((header.id == id).then_some(Self(id))),
                Err(AgentError::Invalid(_)) => Ok(None),
                Err(error) => Err(error),
            }
        });
        let visible = found.await?.ok_or_else(unknown)?;
        check_may_read(app, parts.extensions.get().expect("the guard stands before every route"))?;
        Ok(visible)
    }
}
