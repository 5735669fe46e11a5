//! Which jobs of a batch have been seen or finished. It is a temporary file, so memory stays flat.

use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Result};

const SCHEMA: &str = "PRAGMA journal_mode = OFF; PRAGMA cache_size = -1000; BEGIN;
    CREATE TABLE jobs (id TEXT PRIMARY KEY, line INTEGER, is_finished INTEGER NOT NULL DEFAULT 0) WITHOUT ROWID;
    CREATE TABLE runs (key TEXT PRIMARY KEY, run_id TEXT NOT NULL) WITHOUT ROWID";

pub struct Roster(Mutex<Connection>);

pub enum Entered {
    New,
    Finished,
    /// With the line that had the id first.
    Duplicate(i64),
}

impl Roster {
    pub fn new() -> Result<Self> {
        let connection = Connection::open("")?;
        connection.execute_batch(SCHEMA)?;
        Ok(Self(Mutex::new(connection)))
    }

    pub fn finish(&self, id: &str) -> Result<()> {
        self.0
            .lock()
            .prepare_cached("REPLACE INTO jobs VALUES (?, NULL, 1)")?
            .execute([id])
            .map(drop)
    }

    pub fn enter(&self, id: &str, line: i64) -> Result<Entered> {
        let sql = "INSERT INTO jobs (id, line) VALUES (?1, ?2)
                   ON CONFLICT DO UPDATE SET line = coalesce(line, ?2) RETURNING line, is_finished";
        Ok(
            match self.0.lock().prepare_cached(sql)?.query_row((id, line), |row| row.try_into())? {
                (first, _) if first != line => Entered::Duplicate(first),
                (_, true) => Entered::Finished,
                (_, false) => Entered::New,
            },
        )
    }

    /// It replaces any earlier run with that key.
    pub fn add_run(&self, key: &str, run_id: &str) -> Result<()> {
        self.0
            .lock()
            .prepare_cached("REPLACE INTO runs VALUES (?, ?)")?
            .execute([key, run_id])
            .map(drop)
    }

    pub fn run(&self, key: &str) -> Result<Option<String>> {
        self.0
            .lock()
            .prepare_cached("SELECT run_id FROM runs WHERE key = ?")?
            .query_row([key], |row| row.get(0))
            .optional()
    }
}
