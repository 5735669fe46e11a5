//! toolcell's state, in SQLite or PostgreSQL: the journal of runs ([`Store`]), the agent's
//! [`archive`], the [`queue`] of batches, tokens and the audit log ([`access`]), and the temporary
//! index of a batch's jobs ([`BatchIndex`]). A [`Storage`] says where they are.
//!
//! The one thing that this crate must never allow is a gap in a run's record, because resuming the
//! run could then repeat a write. Entries are stored in order, and once a run's entries have failed
//! to be stored, `JournalThread::store` stores none of its later ones. On PostgreSQL a run's
//! entries are also refused once the lease that it began with is over (`holds.rs`).

pub mod access;
pub mod archive;
mod batch_index;
mod batches;
mod columns;
mod commit;
mod database;
mod holds;
#[cfg(feature = "postgres")]
mod import;
mod questions;
pub mod queue;
mod read;
mod retention;
mod run_trees;
mod sessions;
mod short_runs;
mod sql;
mod sweeper;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod worker;
mod write;

use std::path::PathBuf;
use std::sync::Arc;

use toolcell_runtime::journal::{
    Batch, Descendant, Durability, FileChange, Journal, JournalError, Pending, Record, Summary,
    Time,
};
use toolcell_runtime::{Answer, Question};

use crate::access::Audit;
pub use crate::batch_index::{BatchIndex, Entered};
pub use crate::holds::Reservation;
use crate::holds::Reservations;
#[cfg(feature = "postgres")]
pub use crate::import::{ImportedHome, check_formats, import};
pub use crate::retention::Retention;
pub use crate::sessions::SharedSessions;
#[cfg(feature = "postgres")]
pub use crate::sql::postgres::{DatabaseReport, DatabaseUrl, InvalidUrl};
pub use crate::sql::{Error as StorageError, Host, Storage};
use crate::worker::Worker;

/// The journal. Requests take effect in the order in which they were made. Dropping the
/// store waits for what is still to be written.
pub struct Store {
    storage: Storage,
    reservations: Reservations,
    retention: Retention,
    worker: Worker,
    audit: Option<Audit>,
}

impl Store {
    /// Creates the state folder. The database is opened at first use.
    pub fn new(storage: impl Into<Storage>, retention: Retention) -> Self {
        let (storage, reservations) = (storage.into(), Reservations::default());
        // The folder must exist now, so that a sandbox whose workspace contains it can mask it. If
        // this fails, the store's first use reports the cause.
        sql::make_folder(storage.folder()).ok();
        let worker = Worker::new(storage.clone(), reservations.clone(), retention);
        Self { storage, reservations, retention, worker, audit: None }
    }

    /// Has each answer to a question logged first, and refused if that fails.
    pub fn audited(self, audit: Audit) -> Self {
        Self { audit: Some(audit), ..self }
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    /// Binds the runs whose ids start with `prefix` to the lease of `host`, for as long as the result
    /// is kept. A node that has claimed a job under one lease must not run it under the next.
    pub fn reserve(&self, prefix: impl Into<String>, host: Arc<Host>) -> Arc<Reservation> {
        self.reservations.add(prefix.into(), &host)
    }

    /// Completes when everything that was appended has been stored, or has failed.
    pub fn flush(&self) -> Pending<()> {
        self.worker.flush()
    }

    /// Returns the id of the newest run in a workspace, which is given as a canonical path.
    pub fn last_in(&self, workspace: String) -> Pending<String> {
        self.worker.ask(move |database| database.last_in(&workspace))
    }

    /// Lists the approvals that hold for every run, each with who gave it.
    pub fn approvals(&self) -> Pending<Vec<(Question, String)>> {
        self.worker.ask(|database| database.approvals())
    }

    /// Withdraws an approval that holds for every run. Returns whether there was one with this
    /// digest.
    pub fn revoke(&self, digest: &str) -> Pending<bool> {
        let digest = digest.to_owned();
        self.worker.ask(move |database| database.revoke(&digest))
    }

    fn ask_about_run<T: Send + 'static>(
        &self,
        run_id: &str,
        work: impl FnOnce(&database::Database, i64) -> database::Result<T> + Send + 'static,
    ) -> Pending<T> {
        let run_id = run_id.to_owned();
        self.worker.ask(move |database| work(database, database.row_of(&run_id)?))
    }
}

impl Journal for Store {
    fn append(&self, batch: Batch, durability: Durability) -> Pending<()> {
        self.worker.append(batch, durability)
    }

    fn append_and_wait(&self, batch: Batch, durability: Durability) -> Result<(), JournalError> {
        self.worker.append_and_wait(batch, durability)
    }

    fn find(&self, id: &str) -> Pending<String> {
        let id = id.trim().to_ascii_lowercase();
        self.worker.ask(move |database| database.find(&id))
    }

    fn list(&self, limit: usize) -> Pending<Vec<Summary>> {
        self.worker.ask(move |database| database.list(limit))
    }

    fn load(&self, run_id: &str) -> Pending<Record> {
        self.ask_about_run(run_id, |database, run| database.load(run))
    }

    fn descendants(&self, run_id: &str) -> Pending<Vec<Descendant>> {
        self.ask_about_run(run_id, |database, run| database.descendants(run))
    }

    fn has_forgotten_since(&self, time: Time) -> Pending<bool> {
        self.worker.ask(move |database| database.has_forgotten_since(time))
    }

    fn changes(&self, run_id: &str) -> Pending<Vec<FileChange>> {
        self.ask_about_run(run_id, |database, run| database.changes(run))
    }

    fn proposed(&self, run_id: &str) -> Pending<Vec<FileChange>> {
        self.ask_about_run(run_id, |database, run| database.proposed(run))
    }

    fn replay(&self, run_id: &str) -> Pending<(Vec<u8>, Vec<Vec<u8>>)> {
        self.ask_about_run(run_id, |database, run| database.replay(run))
    }

    fn content(&self, run_id: &str, hash: &str) -> Result<Option<Vec<u8>>, JournalError> {
        let run_id = run_id.to_owned();
        let hash = hash.to_owned();
        self.worker.ask_and_wait(move |database| database.content(database.row_of(&run_id)?, &hash))
    }

    fn claim(&self, run_id: &str) -> Pending<()> {
        let run_id = run_id.to_owned();
        self.worker.ask(move |database| database.claim(&run_id))
    }

    fn answer(&self, run_id: &str, digest: &str, answer: Answer, by: &str) -> Pending<bool> {
        let digest = digest.to_owned();
        let by = by.to_owned();
        let audit = self.audit.clone();
        self.ask_about_run(run_id, move |database, run| {
            if let Some(audit) = &audit {
                database.log_answer(audit, run, &digest, answer, &by)?;
            }
            database.answer(run, &digest, answer, &by)
        })
    }

    fn answer_to(&self, run_id: &str, digest: &str) -> Pending<Option<(Answer, String)>> {
        let digest = digest.to_owned();
        self.ask_about_run(run_id, move |database, run| database.answer_to(run, &digest))
    }

    fn heartbeat_file(&self, run_id: &str) -> PathBuf {
        database::heartbeat_file(self.storage.folder(), run_id)
    }

    fn max_undo_bytes(&self) -> u64 {
        self.retention.max_bytes / 2
    }
}
