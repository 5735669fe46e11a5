//! Writes each request that changes something, and each refusal, to the audit log, and serves a
//! tenant's part of that log.
//!
//! An entry is made from a request's method and path, so a new route is logged without a line of its
//! own. Nothing of a request's body, query or headers is ever logged.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axum::Json;
use axum::extract::{Query, Request, State};
use axum::http::{Method, StatusCode};
use serde_json::{Value, json};
use toolcell_store::access::{Audit, AuditQuery, Event, EventKind, TOKEN_PREFIX};

use crate::credentials::{Credentials, Holder, is_open, needs_approver};
use crate::problem::Problem;
use crate::{App, run_code};

pub const PATH: &str = "/v1/audit";
/// The action of an entry for a script, by whichever route it came.
const RUN: &str = "run";
const MAX_LIMIT: u32 = 1000;
const MAX_WORD_BYTES: usize = 16;

/// A response's extension with the full id of what its request has made or acted on.
#[derive(Clone)]
pub struct Object(pub String);

/// The entry of one request. Handlers find it among the request's extensions.
pub struct RequestEntry {
    /// A user without a home folder has no log.
    audit: Option<Audit>,
    event: Event,
    /// What the path names. It is logged only once it has been masked.
    named: Option<String>,
    /// Whether the request decides about a side effect, if its token may.
    decides: bool,
    /// Whether the request is logged even if it succeeds.
    is_of_note: bool,
    /// The id of the entry, if that was stored before the request was handled.
    recorded: Option<i64>,
    is_written: AtomicBool,
    is_preview: AtomicBool,
}

/// Returns a request's action, such as `runs.approve`, and the id or name in its path.
fn describe(method: &Method, path: &str) -> (String, Option<String>) {
    let is_word = |text: &str| {
        (1..=MAX_WORD_BYTES).contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_lowercase())
    };
    let (collection, rest) = match Vec::from_iter(path.split('/'))[..] {
        _ if [run_code::PATH, "/v1/execute"].contains(&path) => return (RUN.into(), None),
        ["", "v1", collection, ref rest @ ..] if is_word(collection) => (collection, rest.to_vec()),
        _ => return ("request".into(), None),
    };
    let verb = match (method.as_str(), &rest[..]) {
        ("PUT", [_, "snapshot"]) => "restore",
        ("GET", [_, "snapshot"]) => "snapshot",
        ("GET" | "HEAD", _) => "read",
        ("DELETE", _) => "delete",
        ("POST", []) => "create",
        ("POST", [_, .., "messages" | "posts"]) => "send",
        ("POST", [_, .., verb]) if is_word(verb) => verb,
        _ => "request",
    };
    let decode = |id: &&str| percent_encoding::percent_decode_str(id).decode_utf8_lossy().into();
    (format!("{collection}.{verb}"), rest.first().map(decode))
}

fn signed(event: Event, holder: &Holder) -> Event {
    Event { token: holder.token_id.clone(), ..event.by(&holder.name) }
}

impl RequestEntry {
    pub fn new(request: &Request, audit: Option<Audit>) -> Self {
        let (method, path) = (request.method(), request.uri().path());
        let (action, named) = describe(method, path);
        let only_reads =
            action.ends_with(".read") || ["request", "check.create"].contains(&&*action);
        let is_post = method == Method::POST;
        Self {
            audit: audit.filter(|_| !is_open(path)),
            decides: is_post && (needs_approver(path) || action == "runs.resume"),
            is_of_note: !only_reads,
            event: Event::new(EventKind::Activity, &action).via(if path == "/mcp" {
                "mcp"
            } else {
                "http"
            }),
            named,
            recorded: None,
            // Until it is admitted, a request is logged only as a refusal.
            is_written: AtomicBool::new(true),
            is_preview: AtomicBool::new(false),
        }
    }

    fn set_holder(&mut self, holder: &Holder) {
        self.audit = self.audit.take().map(|audit| audit.of_tenant(&holder.tenant));
        self.event = signed(self.event.clone(), holder);
    }

    pub fn set_revoked(&mut self, holder: &Holder) {
        self.set_holder(holder);
        self.event.detail.insert("revoked".into(), holder.token_id.clone().unwrap_or_default());
    }

    pub fn set_caller(&mut self, credentials: &Credentials) {
        self.decides &= credentials.may_approve();
        let approver = credentials.approver.as_ref().filter(|_| self.decides);
        if let Some(holder) = approver.or(credentials.holders().next()) {
            self.event.detail.clear();
            self.set_holder(holder);
        }
    }

    /// Adds what the path names, masked by the secrets of the request's tenant.
    pub fn set_tenant(&mut self, app: &App) {
        let settings = &app.dispatcher.executor.settings;
        if let Some(named) = self.named.take().filter(|named| !named.contains(TOKEN_PREFIX)) {
            self.event = self.event.clone().on(&settings.secrets.mask(&named).0);
        }
        // An owner who has turned the journal off wants nothing of runs stored.
        self.is_of_note &= settings.journal.is_some();
    }

    /// Notes that the request is about to be handled. A decision is stored now, and is refused if
    /// that fails.
    pub async fn admit(&mut self) -> Result<(), Problem> {
        if let Some(audit) = self.audit.as_ref().filter(|_| self.decides) {
            self.event.kind = EventKind::Decision;
            let recorded = audit.record(self.event.clone()).await.map_err(|error| {
                tracing::warn!("a decision was refused: {error}");
                let why = "nothing was done, since the audit log cannot be written";
                Problem(StatusCode::SERVICE_UNAVAILABLE, why.into())
            })?;
            self.recorded = Some(recorded);
        }
        self.is_written.store(false, Relaxed);
        Ok(())
    }

    /// Says that the request only asks what a decision would do.
    pub fn mark_preview(&self) {
        self.is_preview.store(true, Relaxed);
    }

    /// Logs the request now, since the work that it has started may take long.
    pub fn note_started(&self, run_id: Option<&str>) {
        if self.recorded.is_none() && !self.is_written.swap(true, Relaxed) && self.is_of_note {
            self.note(run_id.into_iter().fold(self.event.clone(), Event::on).outcome("started"));
        }
    }

    /// Logs the run that an MCP message has started, or the refusal of one.
    pub fn note_run(&self, app: &App, started: Result<&str, StatusCode>) {
        let event = Event { action: RUN.into(), ..self.event.clone() };
        match started {
            Ok(_) if app.dispatcher.executor.settings.journal.is_none() => {}
            Ok(run_id) => self.note(event.on(run_id).outcome("started")),
            Err(status) => {
                self.note(Event { kind: EventKind::Refusal, ..event.outcome(status.as_str()) })
            }
        }
    }

    pub fn note_status(&self, status: StatusCode) {
        self.note(self.with_status(status));
    }

    pub async fn end(&self, status: StatusCode, object: Option<Object>) {
        let event =
            object.iter().fold(self.with_status(status), |event, object| event.on(&object.0));
        let was_written = self.is_written.swap(true, Relaxed);
        match self.audit.as_ref().zip(self.recorded) {
            Some((audit, id)) => audit.conclude(id, event).await,
            None if event.kind == EventKind::Refusal || (self.is_of_note && !was_written) => {
                self.note(event);
            }
            None => {}
        }
    }

    /// A decision that failed within the server may have taken effect in part, so it stays one.
    fn with_status(&self, status: StatusCode) -> Event {
        let event = self.event.clone().outcome(status.as_str());
        let is_refused =
            status.is_client_error() || (status.is_server_error() && self.recorded.is_none());
        match self.is_preview.load(Relaxed) {
            _ if is_refused => Event { kind: EventKind::Refusal, ..event },
            true => Event { kind: EventKind::Activity, ..event.with("dry_run", "true") },
            false => event,
        }
    }

    fn note(&self, event: Event) {
        if let Some(audit) = &self.audit {
            audit.note(event);
        }
    }
}

/// A handler is dropped when its client leaves, and its work may go on all the same.
impl Drop for RequestEntry {
    fn drop(&mut self) {
        let may_have_effect = self.is_of_note && self.event.action != RUN;
        if !*self.is_written.get_mut() && self.recorded.is_none() && may_have_effect {
            self.note(self.event.clone().outcome("left"));
        }
    }
}

/// The extension by which a handler gets its request's entry.
pub type Audited = axum::Extension<Arc<RequestEntry>>;

pub async fn list(
    State(app): State<App>,
    Query(query): Query<AuditQuery>,
) -> Result<Json<Value>, Problem> {
    if query.limit.is_some_and(|limit| limit > MAX_LIMIT) {
        return Err(Problem::bad_request(format!("limit may be at most {MAX_LIMIT}")));
    }
    let Some(audit) = &app.audit else { return Ok(Json(json!({"entries": []}))) };
    let failed = |error| {
        tracing::warn!("{error}");
        Problem(StatusCode::SERVICE_UNAVAILABLE, "the audit log cannot be read now".into())
    };
    Ok(Json(json!({"entries": audit.entries(query).await.map_err(failed)?})))
}
