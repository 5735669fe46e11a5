//! toolcell's state, in SQLite: the journal of runs, and the agent's archive.

pub mod archive;
mod batch_index;
mod batches;
mod columns;
mod database;
mod hosts;
mod questions;
mod read;
mod retention;
mod sqlite;
mod worker;
mod write;

use std::path::PathBuf;

use toolcell_runtime::journal::{
    Batch, Durability, FileChange, Journal, JournalError, Pending, Record, Summary,
};
use toolcell_runtime::{Answer, Question};

pub use crate::batch_index::{BatchIndex, Entered};
pub use crate::retention::Retention;
use crate::worker::Worker;

/// The journal. It works in the order asked. Dropping it waits for what is still to be written.
pub struct Store {
    folder: PathBuf,
    retention: Retention,
    worker: Worker,
}

impl Store {
    /// It is opened at first use.
    pub fn new(folder: PathBuf, retention: Retention) -> Self {
        // Now, so that a sandbox whose workspace holds it can mask it. Its first use says what is wrong.
        database::make_folder(&folder).ok();
        Self { worker: Worker::new(folder.clone(), retention), folder, retention }
    }

    /// Completes when everything that was appended has been stored, or has failed.
    pub fn flush(&self) -> Pending<()> {
        self.worker.flush()
    }

    /// The id of the newest run in a workspace, which is given as a canonical path.
    pub fn last_in(&self, workspace: String) -> Pending<String> {
        self.worker.ask(move |database| database.last_in(&workspace))
    }

    /// Those that hold for every run, with who gave them.
    pub fn approvals(&self) -> Pending<Vec<(Question, String)>> {
        self.worker.ask(|database| database.approvals())
    }

    /// Returns whether there was one.
    pub fn revoke(&self, digest: &str) -> Pending<bool> {
        let digest = digest.to_owned();
        self.worker.ask(move |database| database.revoke(&digest))
    }

    fn about<T: Send + 'static>(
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
        self.about(run_id, |database, run| database.load(run))
    }

    fn changes(&self, run_id: &str) -> Pending<Vec<FileChange>> {
        self.about(run_id, |database, run| database.changes(run))
    }

    fn proposed(&self, run_id: &str) -> Pending<Vec<FileChange>> {
        self.about(run_id, |database, run| database.proposed(run))
    }

    fn replay(&self, run_id: &str) -> Pending<(Vec<u8>, Vec<Vec<u8>>)> {
        self.about(run_id, |database, run| database.replay(run))
    }

    fn content(&self, run_id: &str, hash: &str) -> Result<Option<Vec<u8>>, JournalError> {
        let (run_id, hash) = (run_id.to_owned(), hash.to_owned());
        self.worker.ask_and_wait(move |database| database.content(database.row_of(&run_id)?, &hash))
    }

    fn claim(&self, run_id: &str) -> Pending<()> {
        self.about(run_id, |database, run| database.claim(run))
    }

    fn answer(&self, run_id: &str, digest: &str, answer: Answer, by: &str) -> Pending<bool> {
        let (digest, by) = (digest.to_owned(), by.to_owned());
        self.about(run_id, move |database, run| database.answer(run, &digest, answer, &by))
    }

    fn answer_to(&self, run_id: &str, digest: &str) -> Pending<Option<(Answer, String)>> {
        let digest = digest.to_owned();
        self.about(run_id, move |database, run| database.answer_to(run, &digest))
    }

    fn heartbeat_file(&self, run_id: &str) -> PathBuf {
        hosts::heartbeat_file(&self.folder, run_id)
    }

    fn max_undo_bytes(&self) -> u64 {
        self.retention.max_bytes / 2
    }
}
