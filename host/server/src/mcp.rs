//! Serves `/mcp` with rmcp's streamable HTTP service, behind limits on bodies, JSON and sessions.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, any};
use axum::{Extension, Json};
use parking_lot::Mutex;
use rmcp::model::Extensions;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::session::{SessionId, SessionManager};
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use toolcell_mcp::{CLIENTS_USER, Clients, Executions, Server, check_message, is_tool_call};
use toolcell_runtime::RunError;

use crate::App;
use crate::audit::RequestEntry;
use crate::body::{MAX_BODY_BYTES, hold_until_sent};
use crate::connections::Connection;
use crate::credentials::Credentials;
use crate::problem::Problem;

const SESSION_HEADER: &str = "mcp-session-id";
/// A session of the older protocol is idle while its client has no request or stream open.
const IDLE_SESSION_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// Only idle sessions need a cap. Each busy one holds a connection, and connections have their own.
const MAX_IDLE_SESSIONS: usize = 256;

struct Endpoint {
    app: App,
    service: StreamableHttpService<Server, LocalSessionManager>,
    manager: Arc<LocalSessionManager>,
    /// How each session is being used. This may still list sessions that rmcp has let expire, and
    /// those are the first to be evicted.
    sessions: Mutex<HashMap<SessionId, SessionUse>>,
}

struct SessionUse {
    last_used: Instant,
    open_responses: usize,
    /// A session serves only the stored tokens that started it, since its questions go to whoever
    /// may use it.
    credentials: Credentials,
    /// This task ends the session when one of them is revoked.
    _revocation: Option<AbortOnDropHandle<()>>,
}

/// Finds out who has sent a message from what the guard has added to its request.
struct HttpClients(App);

impl Clients for HttpClients {
    fn approver_name(&self, message: &Extensions) -> Option<String> {
        let credentials = message.get::<Parts>()?.extensions.get::<Credentials>()?;
        let holder = credentials.approver.as_ref()?;
        Some(if holder.token_id.is_some() { holder.name.clone() } else { CLIENTS_USER.into() })
    }

    fn note_run(&self, message: &Extensions, started: Result<&str, &RunError>) {
        let entry =
            message.get::<Parts>().and_then(|parts| parts.extensions.get::<Arc<RequestEntry>>());
        if let Some(entry) = entry {
            entry.note_run(&self.0, started.map_err(crate::problem::status_of));
        }
    }
}

/// Keeps a session from counting as idle while a response in it is being sent.
struct OpenResponse {
    endpoint: Arc<Endpoint>,
    session: SessionId,
}

pub fn route(app: App, end_streams: CancellationToken) -> MethodRouter<App> {
    // rmcp's own check of the host is off, since the guard checks Host and Origin for every route.
    let settings = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_max_request_body_bytes(MAX_BODY_BYTES)
        .with_cancellation_token(end_streams);
    let executions = Executions::new(app.dispatcher.clone(), HttpClients(app.clone()));
    let mut manager = LocalSessionManager::default();
    manager.session_config.keep_alive = Some(IDLE_SESSION_TIMEOUT);
    let manager = Arc::new(manager);
    let server = move || Ok(Server::new(executions.clone()));
    let service = StreamableHttpService::new(server, manager.clone(), settings);
    any(handle).with_state(Arc::new(Endpoint { app, service, manager, sessions: Mutex::default() }))
}

/// Passes one MCP request to rmcp. Its message takes no place in the queue while it is read, since
/// it may be one that cancels a run or answers a run's question.
async fn handle(
    State(endpoint): State<Arc<Endpoint>>,
    Extension(connection): Extension<Arc<Connection>>,
    Extension(credentials): Extension<Credentials>,
    request: Request,
) -> Result<Response, Problem> {
    let (parts, body) = request.into_parts();
    let message = endpoint.app.read_body(body).await?;
    if let Err(refusal) = check_message(&message) {
        connection.note_refusal("its JSON is too deep or has too many values");
        return Ok((StatusCode::BAD_REQUEST, Json(refusal)).into_response());
    }
    let run_guard = if is_tool_call(&message) { Some(connection.hold_for_run()?) } else { None };
    let session = session_id(&parts.headers);
    let is_anothers = |session: &SessionId| {
        let sessions = endpoint.sessions.lock();
        sessions
            .get(session)
            .is_some_and(|usage| !usage.credentials.has_same_stored_tokens(&credentials))
    };
    if session.as_ref().is_some_and(is_anothers) {
        return Err(Problem::not_found("MCP session"));
    }
    let ends_session = parts.method == Method::DELETE;
    let mut open_response = session.clone().and_then(|session| endpoint.use_session(session));

    let response = endpoint.service.handle(Request::from_parts(parts, Body::from(message))).await;
    match (session, session_id(response.headers())) {
        (Some(ended), _) if ends_session && response.status().is_success() => {
            endpoint.sessions.lock().remove(&ended);
        }
        (None, Some(new)) => {
            if let Some(evicted) = endpoint.add_session(new.clone(), credentials) {
                connection.note_refusal("too many MCP sessions are idle, so the oldest was ended");
                let manager = endpoint.manager.clone();
                tokio::spawn(async move { manager.close_session(&evicted).await.ok() });
            }
            open_response = endpoint.use_session(new);
        }
        _ => {}
    }
    Ok(hold_until_sent(response.map(Body::new), (run_guard, open_response)))
}

fn session_id(headers: &HeaderMap) -> Option<SessionId> {
    Some(headers.get(SESSION_HEADER)?.to_str().ok()?.into())
}

impl Endpoint {
    /// Notes a new session, and returns the idle one that must end to make room, if any. That
    /// session's client then gets 404, which in MCP tells it to start a new session.
    fn add_session(&self, session: SessionId, credentials: Credentials) -> Option<SessionId> {
        let watch = || {
            let (revoked, manager, id) =
                (credentials.clone().revoked(), self.manager.clone(), session.clone());
            AbortOnDropHandle::new(tokio::spawn(async move {
                revoked.await;
                manager.close_session(&id).await.ok();
            }))
        };
        let _revocation = credentials.has_stored_token().then(watch);
        let usage =
            SessionUse { last_used: Instant::now(), open_responses: 0, credentials, _revocation };
        let mut sessions = self.sessions.lock();
        let idle = sessions.iter().filter(|(_, usage)| usage.open_responses == 0);
        let is_full = idle.clone().count() >= MAX_IDLE_SESSIONS;
        let oldest = idle.min_by_key(|(_, usage)| usage.last_used).map(|(id, _)| id.clone());
        sessions.insert(session, usage);
        let evicted = oldest.filter(|_| is_full)?;
        sessions.remove(&evicted);
        Some(evicted)
    }

    fn use_session(self: &Arc<Self>, session: SessionId) -> Option<OpenResponse> {
        self.sessions.lock().get_mut(&session)?.open_responses += 1;
        Some(OpenResponse { endpoint: self.clone(), session })
    }
}

impl Drop for OpenResponse {
    fn drop(&mut self) {
        if let Some(usage) = self.endpoint.sessions.lock().get_mut(&self.session) {
            usage.open_responses -= 1;
            usage.last_used = Instant::now();
        }
    }
}
