//! Tracks which jobs of a batch have been seen or finished. The index is a temporary file, so
//! memory does not grow with the batch.

use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Result};

/// A row of `runs` without a `run_id` stands for a job that has its result already.
const SCHEMA: &str = "PRAGMA journal_mode = OFF; PRAGMA cache_size = -1000; BEGIN;
    CREATE TABLE jobs (
        id TEXT PRIMARY KEY, line INTEGER,
        is_finished INTEGER NOT NULL DEFAULT 0, is_dry_run INTEGER NOT NULL DEFAULT 0
    ) WITHOUT ROWID;
    CREATE TABLE runs (
        key TEXT PRIMARY KEY, run_id TEXT, has_effects INTEGER NOT NULL
    ) WITHOUT ROWID";

pub struct BatchIndex(Mutex<Connection>);

/// What the index knew of a job's id when the job was entered.
#[derive(Debug, PartialEq, Eq)]
pub enum Entered {
    New,
    /// The job has a result from an earlier start of the batch.
    Finished {
        is_dry_run: bool,
    },
    /// An earlier line of the input, whose number this is, has the same id.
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

    pub fn has_result(&self, id: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM jobs WHERE id = ? AND is_finished";
        self.0.lock().prepare_cached(sql)?.exists([id])
    }

    /// Notes that the job `id` is on this line of the input.
    pub fn enter(&self, id: &str, line: i64) -> Result<Entered> {
        let connection = self.0.lock();
        // Most jobs are new, and are spared RETURNING, for which SQLite makes a temporary table.
        let sql = "INSERT OR IGNORE INTO jobs (id, line) VALUES (?, ?)";
        if connection.prepare_cached(sql)?.execute((id, line))? > 0 {
            return Ok(Entered::New);
        }
        let sql = "UPDATE jobs SET line = coalesce(line, ?2) WHERE id = ?1
                   RETURNING line, is_finished, is_dry_run";
        Ok(match connection.prepare_cached(sql)?.query_row((id, line), |row| row.try_into())? {
            (first, _, _) if first != line => Entered::Duplicate(first),
            (_, true, is_dry_run) => Entered::Finished { is_dry_run },
            (_, false, _) => Entered::New,
        })
    }

    /// Notes a job's latest run, unless the job has a result.
    pub fn add_run(&self, key: &str, run_id: &str, has_effects: bool) -> Result<()> {
        let sql = "INSERT INTO runs VALUES (?1, ?2, ?3)
                   ON CONFLICT DO UPDATE SET run_id = ?2, has_effects = ?3 WHERE run_id NOT NULL";
        self.0.lock().prepare_cached(sql)?.execute((key, run_id, has_effects)).map(drop)
    }

    /// Removes a job's latest run from the index, and returns its id and whether it had effects.
    pub fn take_run(&self, key: &str) -> Result<Option<(String, bool)>> {
        let connection = self.0.lock();
        let sql = "SELECT run_id, has_effects FROM runs WHERE key = ? AND run_id NOT NULL";
        let run =
            connection.prepare_cached(sql)?.query_row([key], |row| row.try_into()).optional()?;
        if run.is_some() {
            connection.prepare_cached("DELETE FROM runs WHERE key = ?")?.execute([key])?;
        }
        Ok(run)
    }

    /// Counts the runs that had effects, whose jobs have no result and have not been taken up.
    pub fn count_runs_with_effects(&self) -> Result<i64> {
        self.0.lock().query_row("SELECT count(*) FROM runs WHERE has_effects", (), |row| row.get(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_id_names_the_line_that_had_it_first() {
        let index = BatchIndex::new().unwrap();
        assert_eq!(index.enter("a", 1), Ok(Entered::New));
        assert_eq!(index.enter("b", 2), Ok(Entered::New));
        assert_eq!(index.enter("a", 3), Ok(Entered::Duplicate(1)));
        assert_eq!(index.enter("a", 4), Ok(Entered::Duplicate(1)));
    }

    #[test]
    fn a_finished_job_is_recognised_and_can_still_have_duplicates() {
        let index = BatchIndex::new().unwrap();
        index.finish("real", "key-1", false).unwrap();
        index.finish("dry", "key-2", true).unwrap();
        assert_eq!(index.enter("real", 1), Ok(Entered::Finished { is_dry_run: false }));
        assert_eq!(index.enter("dry", 2), Ok(Entered::Finished { is_dry_run: true }));
        assert_eq!(index.enter("real", 3), Ok(Entered::Duplicate(1)));
    }

    #[test]
    fn the_latest_run_of_a_job_is_taken_once() {
        let index = BatchIndex::new().unwrap();
        index.add_run("key", "first", false).unwrap();
        index.add_run("key", "second", true).unwrap();
        index.add_run("other", "harmless", false).unwrap();
        assert_eq!(index.count_runs_with_effects(), Ok(1));
        assert_eq!(index.take_run("key"), Ok(Some(("second".into(), true))));
        assert_eq!(index.take_run("key"), Ok(None));
        assert_eq!(index.count_runs_with_effects(), Ok(0));
    }

    #[test]
    fn the_runs_of_a_finished_job_are_ignored() {
        let index = BatchIndex::new().unwrap();
        index.finish("job", "key", false).unwrap();
        index.add_run("key", "run", true).unwrap();
        assert_eq!(index.count_runs_with_effects(), Ok(0));
        assert_eq!(index.take_run("key"), Ok(None));
    }
}
