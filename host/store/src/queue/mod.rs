//! The batches that servers have taken, and the queue from which nodes claim their jobs.
//!
//! The one thing that the queue must never allow is two results for one job. A job is claimed under
//! a lease, and `outcomes.rs` takes its result only from the lease that the job's row names.
//!
//! Every method blocks. `batches.rs` has what a client changes, `reading.rs` what it reads, and
//! `work.rs` what a node does.

mod batches;
mod outcomes;
mod reading;
mod run_ids;
#[cfg(test)]
mod tests;
mod work;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::batches::{MAX_JOBS, NewJob, Part};
pub use self::outcomes::{EndedJob, Outcome, ResultLine};
pub use self::reading::{BatchView, Page, State};
pub use self::run_ids::JobKey;
pub use self::work::{ClaimedJob, Exchange, RunningBatch};
use crate::sql::{self, Component, Connection};
use crate::{Host, Storage, Store};

pub(crate) const QUEUE: Component = Component {
    name: "queue",
    title: "the queue of batches",
    sqlite: &[include_str!("../../migrations/queue-1.sql")],
    postgres: &[include_str!("../../migrations/queue-postgres-1.sql")],
};
const MAX_IDLE_CONNECTIONS: usize = 4;
/// A query must have this condition, or the next, to use the index of such jobs.
const IS_FREE: &str = "host IS NULL AND takeovers < 2";
/// A job that has been taken over twice may be what kills its nodes. A node claims one such job at
/// a time, so that the jobs which only happened to run beside it are not taken for guilty too.
const IS_FREE_SUSPECT: &str = "host IS NULL AND takeovers >= 2";

#[derive(Debug, thiserror::Error)]
pub enum QueueError {
    #[error("there is no such batch")]
    NotFound,
    /// The request does not fit what is stored, or would pass a limit.
    #[error("{0}")]
    Refused(String),
    /// The database cannot be used. The same request may work later.
    #[error("{0}")]
    Failed(String),
}

type Result<T> = std::result::Result<T, QueueError>;

pub struct Queue {
    storage: Storage,
    journal: Arc<Store>,
    /// This node's settings that bear on what a job may do, by their names.
    grants: Arc<BTreeMap<String, String>>,
    idle_connections: Mutex<Vec<Connection>>,
    on_change: Box<dyn Fn() + Send + Sync>,
}

impl Queue {
    /// Makes the queue that lies beside a journal, and opens nothing yet. `on_change` is called when
    /// a request to this process has given the nodes something to do.
    pub fn new(journal: Arc<Store>, on_change: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            storage: journal.storage().clone(),
            journal,
            grants: Arc::default(),
            idle_connections: Mutex::default(),
            on_change: Box::new(on_change),
        }
    }

    /// Binds the batches that this node takes to its grants, and keeps it from those with others.
    pub fn with_grants(self, grants: Arc<BTreeMap<String, String>>) -> Self {
        Self { grants, ..self }
    }

    fn grants_as_json(&self) -> String {
        serde_json::json!(*self.grants).to_string()
    }

    /// Says how this node's grants differ from a batch's, if they do. As when a run is resumed, only
    /// the settings that both list are compared, since another version may list others.
    fn grant_difference(&self, of_batch: &BTreeMap<String, String>) -> Option<String> {
        of_batch.iter().find_map(|(name, then)| {
            let now = self.grants.get(name).filter(|now| *now != then)?;
            Some(format!("{name} was {then} and is {now} on this node"))
        })
    }

    /// Whether there may be a batch. A server that was never sent one makes no file for them.
    pub fn is_in_use(&self) -> bool {
        self.storage.is_shared() || self.storage.folder().join("queue.db").exists()
    }

    /// Returns the lease under which this node is to claim jobs, until that is lost.
    pub fn host(&self) -> Result<Arc<Host>> {
        self.storage.host().map_err(|error| self.explain(error))
    }

    fn with<T>(&self, work: impl FnOnce(&Connection) -> sql::Result<T>) -> Result<T> {
        let idle = self.idle_connections.lock().pop();
        let database = idle.map_or_else(|| self.storage.open(&QUEUE), Ok);
        let database = database.map_err(|error| self.explain(error))?;
        let outcome = work(&database);
        let mut idle = self.idle_connections.lock();
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push(database);
        }
        outcome.map_err(|error| self.explain(error))
    }

    fn explain(&self, error: sql::Error) -> QueueError {
        match error {
            sql::Error::Refused(why) => QueueError::Refused(why),
            other => QueueError::Failed(other.explain(&self.storage, &QUEUE)),
        }
    }
}

/// Returns SQL for a table whose column `value` has each element of the JSON array in a parameter.
/// Passing rows that way makes one statement of a whole group of jobs.
fn json_rows(database: &Connection, parameter: &str) -> String {
    match database.is_postgres() {
        true => format!("json_array_elements(CAST({parameter} AS json))"),
        false => format!("json_each({parameter})"),
    }
}

/// Returns the SQL condition that a job's number is among those of a query. PostgreSQL is given an
/// array, which it works out once and always looks up in the index.
fn is_among(database: &Connection, query: &str) -> String {
    match database.is_postgres() {
        true => format!("number = ANY (ARRAY ({query}))"),
        false => format!("number IN ({query})"),
    }
}

/// Returns SQL for whether the batch `key` has a job that meets a condition and is due at `?1`.
fn has_due_job(condition: &str) -> String {
    format!(
        "coalesce((SELECT not_before <= ?1 FROM queue_work WHERE batch = key AND {condition}
                   ORDER BY not_before LIMIT 1), FALSE)"
    )
}

/// Returns a short key for texts that may be too long for an index.
fn hash_of(texts: &[&str]) -> String {
    blake3::hash(serde_json::json!(texts).to_string().as_bytes()).to_hex()[..32].into()
}
