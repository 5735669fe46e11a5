//! Writes, reads and trims the rows of the audit log.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use toolcell_runtime::journal::{Time, now, timestamp};
use toolcell_runtime::word;

use super::{Event, EventKind};
use crate::columns::{Json, VariantName};
use crate::sql::{self, Connection, Row, Value};

const DEFAULT_LIMIT: u32 = 100;
const COLUMNS: &str = "at, tenant, kind, who, token, via, action, object, outcome, detail";

/// An event with its tenant and its time.
pub(super) struct Stamped {
    pub tenant: Arc<str>,
    at: Time,
    pub event: Event,
}

/// One stored entry.
#[derive(Debug, Serialize)]
pub struct AuditEntry {
    /// A later entry has a greater id, whichever node has written it.
    pub id: i64,
    pub time: String,
    pub tenant: String,
    #[serde(flatten)]
    pub event: Event,
}

/// Which entries to read: the latest, or with `after` those that follow that id.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AuditQuery {
    pub after: Option<i64>,
    pub kind: Option<EventKind>,
    pub limit: Option<u32>,
}

/// Keeps the log within its bound.
pub(super) struct Trimmer {
    max_entries: u32,
    /// How many entries this process has added since it last removed old ones.
    added: HashMap<(Arc<str>, EventKind), u32>,
}

impl Stamped {
    pub fn now(tenant: Arc<str>, event: Event) -> Self {
        Self { tenant, at: now(), event }
    }
}

fn values(Stamped { tenant, at, event }: &Stamped) -> impl sql::Params {
    let Event { kind, who, token, via, action, object, outcome, detail } = event;
    (*at, &**tenant, VariantName(*kind), who, token, via, action, object, outcome, Json(detail))
}

fn insertion() -> String {
    format!("INSERT INTO audit_entries ({COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")
}

pub(super) fn insert(connection: &Connection, stamped: &Stamped) -> sql::Result<i64> {
    connection.insert(&insertion(), values(stamped))
}

pub(super) fn conclude(connection: &Connection, id: i64, event: &Event) -> sql::Result<()> {
    let sql = "UPDATE audit_entries SET kind = ?, object = ?, outcome = ?, detail = ? WHERE id = ?";
    let Event { kind, object, outcome, detail, .. } = event;
    connection.send(sql, (VariantName(*kind), object, outcome, Json(detail), id))
}

impl Trimmer {
    pub fn new(max_entries: u32) -> Self {
        Self { max_entries, added: HashMap::new() }
    }

    /// Adds a decision. It is counted when it is concluded, since it may turn out to be a refusal,
    /// which must not push a real decision out.
    pub fn insert(&mut self, connection: &Connection, stamped: &Stamped) -> sql::Result<i64> {
        let id = insert(connection, stamped)?;
        if stamped.event.outcome.is_some() {
            self.count(connection, &stamped.tenant, stamped.event.kind)?;
        }
        Ok(id)
    }

    pub fn insert_all(&mut self, connection: &Connection, all: &[Stamped]) -> sql::Result<()> {
        let sql = insertion();
        all.iter().try_for_each(|stamped| {
            connection.send(&sql, values(stamped))?;
            self.count(connection, &stamped.tenant, stamped.event.kind)
        })
    }

    /// Counts a new entry. The oldest are removed at the first, and whenever the log may have grown
    /// by a tenth of its bound.
    pub fn count(
        &mut self,
        connection: &Connection,
        tenant: &Arc<str>,
        kind: EventKind,
    ) -> sql::Result<()> {
        let added = self.added.entry((tenant.clone(), kind)).or_default();
        let is_due = *added == 0;
        *added = (*added + 1) % self.max_entries.div_ceil(10);
        if !is_due {
            return Ok(());
        }
        let sql = "DELETE FROM audit_entries WHERE tenant = ?1 AND kind = ?2 AND id <= (
                       SELECT id FROM audit_entries WHERE tenant = ?1 AND kind = ?2
                       ORDER BY id DESC LIMIT 1 OFFSET ?3)";
        connection.send(sql, (&**tenant, VariantName(kind), i64::from(self.max_entries)))
    }
}

fn read_entry(row: &Row<'_>) -> sql::Result<AuditEntry> {
    let event = Event {
        kind: row.get::<_, VariantName<EventKind>>("kind")?.0,
        who: row.get("who")?,
        token: row.get("token")?,
        via: row.get("via")?,
        action: row.get("action")?,
        object: row.get("object")?,
        outcome: row.get("outcome")?,
        detail: row.get::<_, Json<_>>("detail")?.0,
    };
    let time = timestamp(row.get("at")?);
    Ok(AuditEntry { id: row.get("id")?, time, tenant: row.get("tenant")?, event })
}

impl AuditQuery {
    pub(super) fn run(
        &self,
        connection: &Connection,
        tenant: Option<&str>,
    ) -> sql::Result<Vec<AuditEntry>> {
        let mut sql = format!("SELECT id, {COLUMNS} FROM audit_entries WHERE id > ?");
        let mut parameters = vec![Value::from(self.after.unwrap_or(0))];
        for (column, wanted) in
            [("tenant", tenant.map(String::from)), ("kind", self.kind.map(word))]
        {
            if let Some(wanted) = wanted {
                sql += &format!(" AND {column} = ?");
                parameters.push(wanted.into());
            }
        }
        sql +=
            if self.after.is_some() { " ORDER BY id LIMIT ?" } else { " ORDER BY id DESC LIMIT ?" };
        parameters.push(i64::from(self.limit.unwrap_or(DEFAULT_LIMIT)).into());
        let mut entries = connection.all(&sql, parameters, read_entry)?;
        entries.sort_by_key(|entry| entry.id);
        Ok(entries)
    }
}
