//! Turns a refusal into an HTTP status and a JSON body.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use toolcell_agent::AgentError;
use toolcell_runtime::exit_codes::{BAD_USAGE, FAILED};
use toolcell_runtime::journal::JournalError;
use toolcell_runtime::{ResultInternals, RunError, RunResult};

/// A refusal, with its status and the reason. It is sent as a run's result whose `error` is that
/// reason, so that a client reads the same shape whether or not a script ran.
pub struct Problem(pub StatusCode, pub String);

impl Problem {
    pub fn bad_request(why: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, why.into())
    }

    pub fn bad_body(why: impl std::fmt::Display) -> Self {
        Self::bad_request(format!("bad body: {why}"))
    }

    pub fn not_found(what: &str) -> Self {
        Self(StatusCode::NOT_FOUND, format!("there is no such {what}"))
    }
}

pub fn status_of(error: &RunError) -> StatusCode {
    match error {
        RunError::Invalid(_) | RunError::Unenforceable { .. } => StatusCode::BAD_REQUEST,
        RunError::Widened(_) => StatusCode::FORBIDDEN,
        RunError::NoSession(_) => StatusCode::NOT_FOUND,
        RunError::Unsafe(_)
        | RunError::SessionExists(_)
        | RunError::SessionElsewhere(_)
        | RunError::EditedSince(_)
        | RunError::WriteInDoubt { .. }
        | RunError::Journal(JournalError::Claimed) => StatusCode::CONFLICT,
        RunError::Journal(JournalError::NotFound(_)) => StatusCode::NOT_FOUND,
        RunError::Journal(JournalError::Failed(_)) => StatusCode::INTERNAL_SERVER_ERROR,
        RunError::Busy(_) => StatusCode::TOO_MANY_REQUESTS,
        RunError::Draining => StatusCode::SERVICE_UNAVAILABLE,
        RunError::Backend(_) => StatusCode::BAD_GATEWAY,
    }
}

impl From<RunError> for Problem {
    fn from(error: RunError) -> Self {
        let status = status_of(&error);
        // The runtime's own advice names flags, which an HTTP client does not have.
        let message = match error {
            RunError::EditedSince(problem) => format!(
                "{problem}\nUndo a later run first, or send {{\"keep_edits\": true}} to undo the rest"
            ),
            RunError::WriteInDoubt { problem, call } => format!(
                "{problem}\nFind out, then resume with the approval token: send \
                 {{\"done\": {{\"{call}\": RESULT}}}} if it took effect, or \
                 {{\"not_done\": [{call}]}} if it did not"
            ),
            other => other.to_string(),
        };
        Self(status, message)
    }
}

impl From<AgentError> for Problem {
    fn from(error: AgentError) -> Self {
        let status = match error {
            AgentError::Storage(_) => StatusCode::INTERNAL_SERVER_ERROR,
            AgentError::Conflict(_) => StatusCode::CONFLICT,
            AgentError::Busy(_) => StatusCode::TOO_MANY_REQUESTS,
            AgentError::Closed(_) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Self(status, error.to_string())
    }
}

/// Gives the refusals of axum's own extractors, which are plain text, the form of all others.
pub async fn of_rejection(response: Response) -> Response {
    let (status, kind) = (response.status(), response.headers().get(header::CONTENT_TYPE));
    if !status.is_client_error()
        || !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/plain"))
    {
        return response;
    }
    let text = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
    Problem(status, String::from_utf8_lossy(&text).into()).into_response()
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self(status, message) = self;
        let is_servers_fault = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        let exit_code = if is_servers_fault { FAILED } else { BAD_USAGE };
        let headers = match status {
            StatusCode::TOO_MANY_REQUESTS => Some([(header::RETRY_AFTER, "1")]),
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            _ => None,
        };
        (status, headers, Json(RunResult::not_run(message, exit_code))).into_response()
    }
}
