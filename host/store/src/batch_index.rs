//! Which jobs of a batch have been seen or finished. It is a temporary file, so memory stays flat.

use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Result};

/// A row of `runs` without a `run_id` stands for a job that has its result already.
const SCHEMA: &str = "PRAGMA journal_mode = OFF; PRAGMA cache_size = -1000; BEGIN;
    CREATE TABLE jobs (
        id TEXT PRIMARY KEY, line INTEGER,
        is_finished INTEGER NOT NULL DEFAULT 0, is_dry_run INTEGER NOT NULL DEFAULT 0
    ) WITHOUT ROWID;
    CREATE TABLE runs (key TEXT PRIMARY KEY, run_id TEXT, has_effects INTEGER NOT NULL) WITHOUT ROWID";

pub struct BatchIndex(Mutex<Connection>);

pub enum Entered {
    New,
    /// The job has a result from an earlier start of the batch.
    Finished {
        is_dry_run: bool,
    },
    /// With the line that had the id first.
    Duplicate(i64),
}

impl BatchIndex {
    pub fn new() -> Result<Self> {
        let connection = Connection::open("")?;
        connection.execute_batch(SCHEMA)?;
        Ok(Self(Mutex::new(connection)))
    }

    /// Notes that a job has a result. `key` is what the job's runs are added under.
    pub fn finish(&self, id: &str, key: &str, is_dry_run: bool) -> Result<()> {
        let connection = self.0.lock();
        connection
            .prepare_cached("REPLACE INTO jobs VALUES (?, NULL, 1, ?)")?
            .execute((id, is_dry_run))?;
        connection.prepare_cached("REPLACE INTO runs VALUES (?, NULL, 0)")?.execute([key]).map(drop)
    }

    pub fn enter(&self, id: &str, line: i64) -> Result<Entered> {
        let sql = "INSERT INTO jobs (id, line) VALUES (?1, ?2)
                   ON CONFLICT DO UPDATE SET line = coalesce(line, ?2)
                   RETURNING line, is_finished, is_dry_run";
        Ok(
            match self.0.lock().prepare_cached(sql)?.query_row((id, line), |row| row.try_into())? {
                (first, _, _) if first != line => Entered::Duplicate(first),
                (_, true, is_dry_run) => Entered::Finished { is_dry_run },
                (_, false, _) => Entered::New,
            },
        )
    }

    /// Notes a job's latest run, unless the job has a result.
    pub fn add_run(&self, key: &str, run_id: &str, has_effects: bool) -> Result<()> {
        let sql = "INSERT INTO runs VALUES (?1, ?2, ?3)
                   ON CONFLICT DO UPDATE SET run_id = ?2, has_effects = ?3 WHERE run_id NOT NULL";
        self.0.lock().prepare_cached(sql)?.execute((key, run_id, has_effects)).map(drop)
    }

    /// Removes a job's latest run from the roster, and returns its id and whether it had effects.
    pub fn take_run(&self, key: &str) -> Result<Option<(String, bool)>> {
        self.0
            .lock()
            .prepare_cached(
                "DELETE FROM runs WHERE key = ? AND run_id NOT NULL RETURNING run_id, has_effects",
            )?
            .query_row([key], |row| row.try_into())
            .optional()
    }

    /// Counts the runs that had effects, whose jobs have no result and have not been taken up.
    pub fn count_runs_with_effects(&self) -> Result<i64> {
        self.0.lock().query_row("SELECT count(*) FROM runs WHERE has_effects", (), |row| row.get(0))
    }
}
