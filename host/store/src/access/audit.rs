//! The audit log, which says who did and approved what.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use toolcell_runtime::{clip, plain_text};

use super::audit_rows::{self, AuditEntry, AuditQuery, Stamped};
use super::audit_thread::AuditThread;
use super::{AccessError, DEFAULT_TENANT};
use crate::Storage;

const MAX_FIELD_BYTES: usize = 1000;

/// The log keeps the latest entries of each kind, so that a flood of one cannot push out another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    /// An approval, a denial, an apply, an undo, or a change of a token.
    Decision,
    /// Any other work, such as a run or a message.
    Activity,
    /// A request that was turned down.
    Refusal,
}

/// Something that has happened. Its texts are cut and made plain here, and the caller masks them.
#[derive(Clone, Debug, Serialize)]
#[must_use]
pub struct Event {
    pub kind: EventKind,
    pub who: Option<String>,
    /// The id of the stored token that was shown.
    pub token: Option<String>,
    /// The way by which the request came, such as `http`.
    pub via: Option<String>,
    pub action: String,
    /// The id or name of what was acted on.
    pub object: Option<String>,
    pub outcome: Option<String>,
    pub detail: BTreeMap<String, String>,
}

fn field(text: &str) -> String {
    plain_text(&clip(text, MAX_FIELD_BYTES))
}

impl Event {
    pub fn new(kind: EventKind, action: &str) -> Self {
        let (action, detail) = (field(action), BTreeMap::new());
        Self {
            kind,
            who: None,
            token: None,
            via: None,
            action,
            object: None,
            outcome: None,
            detail,
        }
    }

    pub fn by(self, who: &str) -> Self {
        Self { who: Some(field(who)), ..self }
    }

    pub fn via(self, way: &str) -> Self {
        Self { via: Some(way.into()), ..self }
    }

    pub fn on(self, object: &str) -> Self {
        Self { object: Some(field(object)), ..self }
    }

    pub fn outcome(self, outcome: &str) -> Self {
        Self { outcome: Some(field(outcome)), ..self }
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.detail.insert(name.into(), field(value));
        self
    }
}

/// One tenant's handle on the audit log. Dropping the last handle waits for what is unwritten.
#[derive(Clone)]
pub struct Audit {
    tenant: Arc<str>,
    thread: Arc<AuditThread>,
}

impl Audit {
    /// Returns the default tenant's handle on a log that keeps `max_entries` of each kind for each
    /// tenant. Nothing is opened before its first use.
    pub fn new(storage: Storage, max_entries: u32) -> Self {
        let thread = Arc::new(AuditThread::new(storage, max_entries));
        Self { tenant: DEFAULT_TENANT.into(), thread }
    }

    pub fn of_tenant(&self, name: &str) -> Self {
        Self { tenant: name.into(), thread: self.thread.clone() }
    }

    /// Has an event stored within a moment, and does not wait for that.
    pub fn note(&self, event: Event) {
        self.thread.note(Stamped::now(self.tenant.clone(), event));
    }

    /// Stores a decision, and returns its entry's id once that would survive a power cut. The
    /// caller acts only after that, so that no decision goes unrecorded.
    pub async fn record(&self, event: Event) -> Result<i64, AccessError> {
        let stamped = Stamped::now(self.tenant.clone(), event);
        let inserted = self.thread.ask(move |connection, trimmer| {
            connection.write(true, || trimmer.insert(connection, &stamped))
        });
        inserted.await
    }

    /// Gives a recorded entry the kind, object, outcome and detail that it has turned out to have.
    pub async fn conclude(&self, id: i64, event: Event) {
        let tenant = self.tenant.clone();
        let updated = self.thread.ask(move |connection, trimmer| {
            connection.write(false, || {
                audit_rows::conclude(connection, id, &event)?;
                trimmer.count(connection, &tenant, event.kind)
            })
        });
        if let Err(error) = updated.await {
            tracing::warn!("the outcome of a decision is not in the audit log: {error}");
        }
    }

    /// Returns this tenant's entries, with the oldest first.
    pub async fn entries(&self, query: AuditQuery) -> Result<Vec<AuditEntry>, AccessError> {
        let tenant = self.tenant.clone();
        self.thread.ask(move |connection, _| query.run(connection, Some(&tenant))).await
    }

    /// Works like [`entries`](Self::entries), for all tenants. It is for the owner alone.
    pub async fn entries_of_all(&self, query: AuditQuery) -> Result<Vec<AuditEntry>, AccessError> {
        self.thread.ask(move |connection, _| query.run(connection, None)).await
    }

    /// Completes when every event so far has been stored, or has failed to be.
    pub async fn flush(&self) {
        if self.thread.is_started() {
            self.thread.ask(|_, _| Ok(())).await.ok();
        }
    }
}
