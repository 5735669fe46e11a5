//! Opens an SQLite file, brings its format up to date, and runs transactions on it.

use std::cell::Cell;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{CachedStatement, Connection, ToSql, params_from_iter};
use toolcell_core::is_shared_file_system;

use super::connection::{EachRow, Engine, Transaction};
use super::row::Columns;
use super::storage::newer_format;
use super::{Error, Result, Row, Value};

const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
/// Closing the database checkpoints its write-ahead log only if the log has this size. A checkpoint
/// syncs, which takes longer than a short run, so a smaller log is left for the next process.
const CHECKPOINT_LOG_BYTES: u64 = 1 << 20;

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy) {
            return Self::Locked(format!(
                "another program has kept it locked for {LOCK_TIMEOUT:?}"
            ));
        }
        Self::Sql(error.to_string())
    }
}

pub struct Sqlite {
    connection: Connection,
    file: PathBuf,
    /// Whether the database has a write-ahead log, and not a rollback journal.
    has_log: bool,
    /// Whether commits are synced at present, which is SQLite's default.
    syncs: Cell<bool>,
}

/// The kind of file system that holds a database.
#[derive(Clone, Copy, PartialEq)]
enum FileSystem {
    Local,
    Network,
}

struct RollbackUnlessCommitted<'a>(&'a Connection);

impl Drop for RollbackUnlessCommitted<'_> {
    fn drop(&mut self) {
        if !self.0.is_autocommit() {
            self.0.execute_batch("ROLLBACK").ok();
        }
    }
}

pub fn make_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Locks the database's folder. SQLite does not wait for other processes when it changes the
/// journal mode, so they take turns by this lock. Some network file systems cannot lock a folder.
fn take_turn(file: &Path) -> io::Result<File> {
    let folder = File::open(file.with_file_name("."))?;
    if let Err(error) = folder.lock() {
        tracing::debug!("the folder of {} cannot be locked: {error}", file.display());
    }
    Ok(folder)
}

/// Gives the database a rollback journal, and first folds in the write-ahead log if it has one.
///
/// A log's index is shared memory, which the processes of two machines do not share, so each would
/// overwrite the other's commits. A rollback journal needs only locks.
fn use_rollback_journal(connection: &Connection, file: &Path) -> Result<()> {
    let _turn = take_turn(file)?;
    // With an exclusive lock SQLite reads a log without mapping memory, which not every network
    // file system can do. The next read gives the lock up.
    let has_log = file.with_extension("db-wal").exists();
    let locking_mode = if has_log { "EXCLUSIVE" } else { "NORMAL" };
    // The journal is truncated and not deleted, since clients cache which files exist.
    Ok(connection.execute_batch(&format!(
        "PRAGMA locking_mode = {locking_mode}; PRAGMA journal_mode = TRUNCATE;
         PRAGMA locking_mode = NORMAL"
    ))?)
}

impl Sqlite {
    /// Opens the file, and applies the `migrations` that it lacks.
    pub fn open(file: PathBuf, migrations: &[&str]) -> Result<Self> {
        let is_shared = is_shared_file_system(&file.with_file_name("."));
        Self::open_on(
            file,
            migrations,
            if is_shared { FileSystem::Network } else { FileSystem::Local },
        )
    }

    fn open_on(file: PathBuf, migrations: &[&str], file_system: FileSystem) -> Result<Self> {
        let connection = Connection::open(&file)?;
        connection.busy_timeout(LOCK_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(64);
        if file_system == FileSystem::Network {
            use_rollback_journal(&connection, &file)?;
        }
        // The limit gives back the space of a log that one large run has blown up. Without
        // `fullfsync`, a sync on macOS leaves the data in the drive's cache.
        connection.execute_batch(
            "PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 8388608; PRAGMA fullfsync = ON",
        )?;
        let mut database = Self { connection, file, has_log: false, syncs: Cell::new(true) };
        if database.version(migrations.len())? < migrations.len() {
            database.migrate(migrations, file_system)?;
        }
        database.has_log = database.journal_mode()? == "wal";
        Ok(database)
    }

    fn journal_mode(&self) -> Result<String> {
        Ok(self.connection.pragma_query_value(None, "journal_mode", |row| row.get(0))?)
    }

    fn version(&self, known: usize) -> Result<usize> {
        let found: u32 =
            self.connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if found as usize > known {
            return Err(newer_format(found, known));
        }
        Ok(found as usize)
    }

    fn migrate(&mut self, migrations: &[&str], file_system: FileSystem) -> Result<()> {
        let _turn = take_turn(&self.file)?;
        // The mode is set by path, because closing a descriptor of the file would drop this
        // process's locks on it. A share of Windows has no modes, and may refuse.
        let made_private = fs::set_permissions(&self.file, Permissions::from_mode(0o600));
        if file_system == FileSystem::Local {
            made_private?;
            // Only a new file gets a log. An older one without it is in use over a network, and
            // this may be the file server, to which it looks local.
            if self.version(migrations.len())? == 0 {
                self.connection.pragma_update_and_check(None, "journal_mode", "WAL", |_| Ok(()))?;
            }
        }
        self.has_log = self.journal_mode()? == "wal";
        self.write(false, || {
            for migration in &migrations[self.version(migrations.len())?..] {
                self.connection.execute_batch(migration)?;
            }
            Ok(self.connection.pragma_update(None, "user_version", migrations.len() as u32)?)
        })
    }

    fn write<T>(&self, syncs: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // With a rollback journal, a power cut after an unsynced commit could damage the file.
        let syncs = syncs || !self.has_log;
        if self.syncs.get() != syncs {
            self.connection.pragma_update(
                None,
                "synchronous",
                if syncs { "FULL" } else { "NORMAL" },
            )?;
            self.syncs.set(syncs);
        }
        self.in_transaction("BEGIN IMMEDIATE", work)
    }

    /// SQLite indexes a text of any length, so there a text is its own key.
    fn prepare(&self, sql: &str) -> rusqlite::Result<CachedStatement<'_>> {
        if sql.contains("key_of(") {
            return self.connection.prepare_cached(&sql.replace("key_of(", "("));
        }
        self.connection.prepare_cached(sql)
    }

    /// rusqlite's own transactions would compile their statements anew for each commit.
    fn in_transaction<T>(&self, begin: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.run(begin, &[])?;
        let _rollback = RollbackUnlessCommitted(&self.connection);
        let outcome = work()?;
        self.run("COMMIT", &[])?;
        Ok(outcome)
    }
}

impl Engine for Sqlite {
    fn is_postgres(&self) -> bool {
        false
    }

    fn run(&self, sql: &str, values: &[Value<'_>]) -> Result<usize> {
        Ok(self.prepare(sql)?.execute(params_from_iter(values))?)
    }

    fn send(&self, sql: &str, values: &[Value<'_>]) -> Result<()> {
        self.run(sql, values).map(drop)
    }

    fn insert(&self, sql: &str, values: &[Value<'_>]) -> Result<i64> {
        match self.run(sql, values)? {
            0 => Err(Error::Sql("no row was inserted".into())),
            _ => Ok(self.connection.last_insert_rowid()),
        }
    }

    fn query(&self, sql: &str, values: &[Value<'_>], each_row: EachRow<'_>) -> Result<()> {
        let mut statement = self.prepare(sql)?;
        let mut rows = statement.query(params_from_iter(values))?;
        while let Some(row) = rows.next()? {
            if each_row(&Row(row))?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn transact(&self, kind: Transaction<'_>, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        match kind {
            Transaction::Read => self.in_transaction("BEGIN", work),
            Transaction::Exclusive { syncs, .. } | Transaction::Concurrent { syncs, .. } => {
                self.write(syncs, work)
            }
        }
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Null(_) => parameter.assign_null(),
            Self::Flag(flag) => flag.to_sql(parameter),
            Self::Integer(number) => number.to_sql(parameter),
            Self::Real(number) => number.to_sql(parameter),
            Self::Text(text) => text.to_sql(parameter),
            Self::Blob(bytes) => bytes.to_sql(parameter),
        }
    }
}

impl Columns for rusqlite::Row<'_> {
    fn value(&self, index: usize) -> Option<ValueRef<'_>> {
        self.get_ref(index).ok()
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.as_ref().column_index(name).ok()
    }
}

impl Drop for Sqlite {
    fn drop(&mut self) {
        let log = fs::metadata(self.file.with_extension("db-wal"));
        let is_short = log.is_ok_and(|log| log.len() < CHECKPOINT_LOG_BYTES);
        self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, is_short).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIGRATIONS: [&str; 2] = ["CREATE TABLE notes (text)", "CREATE TABLE more (text)"];

    fn open(folder: &Path, version: usize, file_system: FileSystem) -> Sqlite {
        Sqlite::open_on(folder.join("test.db"), &MIGRATIONS[..version], file_system).unwrap()
    }

    fn number(database: &Sqlite, sql: &str) -> i64 {
        database.connection.query_row(sql, (), |row| row.get(0)).unwrap()
    }

    fn add_note(database: &Sqlite) {
        assert!(
            database.write(false, || database.run("INSERT INTO notes VALUES (1)", &[])).is_ok()
        );
    }

    #[test]
    fn a_log_is_folded_in_once_its_database_is_used_over_a_network() {
        let folder = tempfile::tempdir().unwrap();
        let has = |name| folder.path().join(name).exists();
        add_note(&open(folder.path(), 1, FileSystem::Local));
        assert!(has("test.db-wal"));

        let [first, second] = [(); 2].map(|()| open(folder.path(), 1, FileSystem::Network));
        add_note(&first);
        add_note(&second);
        assert_eq!(number(&first, "SELECT count(*) FROM notes"), 3);
        assert_eq!(number(&first, "PRAGMA synchronous"), 2);
        assert!(!has("test.db-wal"));
    }

    #[test]
    fn the_file_server_does_not_bring_the_log_back() {
        let folder = tempfile::tempdir().unwrap();
        add_note(&open(folder.path(), 1, FileSystem::Network));
        let migrated = open(folder.path(), 2, FileSystem::Local);
        add_note(&migrated);
        assert!(!migrated.has_log);
        assert_eq!(number(&migrated, "PRAGMA synchronous"), 2);
    }

    #[test]
    fn a_local_database_syncs_only_when_asked_and_then_fully() {
        let folder = tempfile::tempdir().unwrap();
        let database = open(folder.path(), 1, FileSystem::Local);
        add_note(&database);
        assert_eq!(number(&database, "PRAGMA synchronous"), 1);
        assert!(database.write(true, || Ok(())).is_ok());
        assert_eq!(number(&database, "PRAGMA synchronous"), 2);
        assert_eq!(number(&database, "PRAGMA fullfsync"), 1);
    }
}
