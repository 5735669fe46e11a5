//! Opens an SQLite file, brings its format up to date, and runs transactions on it.

use std::cell::Cell;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OptionalExtension, Params, Row};

const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
/// Closing the database checkpoints its write-ahead log only if the log has this size. A checkpoint
/// syncs, which takes longer than a short run, so a smaller log is left for the next process.
const CHECKPOINT_LOG_BYTES: u64 = 1 << 20;

pub enum Error {
    /// The database works, but the request cannot be met. The text is the whole message.
    Refused(String),
    /// Another host has claimed the run.
    Claimed,
    Sql(rusqlite::Error),
    Io(io::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sql(error)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl Error {
    pub fn is_locked(&self) -> bool {
        let Self::Sql(error) = self else { return false };
        error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy)
    }

    /// Returns the message for the user, in which `what` names the database, such as "the journal".
    pub fn explain(&self, what: &str, file: &Path) -> String {
        let cause = match self {
            Self::Refused(why) => return why.clone(),
            Self::Claimed => return toolcell_runtime::JournalError::Claimed.to_string(),
            _ if self.is_locked() => {
                format!("another program has kept it locked for {LOCK_TIMEOUT:?}")
            }
            Self::Sql(error) => error.to_string(),
            Self::Io(error) => error.to_string(),
        };
        format!("{what} {} cannot be used: {cause}", file.display())
    }
}

pub struct Sqlite {
    connection: Connection,
    file: PathBuf,
    syncs: Cell<bool>,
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

impl Sqlite {
    /// Opens the file, and applies the `migrations` that it lacks. The format's version is the
    /// number of migrations applied, so a released migration must never change.
    pub fn open(file: PathBuf, migrations: &[&str]) -> Result<Self> {
        let connection = Connection::open(&file)?;
        connection.busy_timeout(LOCK_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(64);
        // The limit gives back the space of a log that one large run has blown up.
        connection.execute_batch(
            "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;
             PRAGMA journal_size_limit = 8388608",
        )?;
        let database = Self { connection, file, syncs: Cell::new(false) };
        if database.version(migrations.len())? < migrations.len() {
            database.migrate(migrations)?;
        }
        Ok(database)
    }

    fn version(&self, known: usize) -> Result<usize> {
        let found: u32 =
            self.connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if found as usize > known {
            let why =
                format!("a newer toolcell wrote it (format {found}; this one reads up to {known})");
            return Err(io::Error::other(why).into());
        }
        Ok(found as usize)
    }

    fn migrate(&self, migrations: &[&str]) -> Result<()> {
        // SQLite does not wait for other processes when it switches to WAL, so they take turns by
        // locking the folder.
        let folder_lock = File::open(self.file.with_file_name("."))?;
        folder_lock.lock()?;
        // The mode is set by path, because closing a descriptor of the file would drop this
        // process's locks on it.
        fs::set_permissions(&self.file, Permissions::from_mode(0o600))?;
        self.connection.pragma_update_and_check(None, "journal_mode", "WAL", |_| Ok(()))?;
        self.write(false, || {
            for migration in &migrations[self.version(migrations.len())?..] {
                self.connection.execute_batch(migration)?;
            }
            Ok(self.connection.pragma_update(None, "user_version", migrations.len() as u32)?)
        })
    }

    /// Runs `work` in a transaction, which is rolled back if it fails. With `syncs`, the commit
    /// survives a power cut.
    pub fn write<T>(&self, syncs: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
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

    /// Runs `work` on one snapshot of the database, whatever other processes write meanwhile.
    pub fn read<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.in_transaction("BEGIN", work)
    }

    /// rusqlite's own transactions would compile their statements anew for each commit.
    fn in_transaction<T>(&self, begin: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.run(begin, ())?;
        let _rollback = RollbackUnlessCommitted(&self.connection);
        let outcome = work()?;
        self.run("COMMIT", ())?;
        Ok(outcome)
    }

    /// Runs a statement, and returns the number of rows that it changed.
    pub fn run(&self, sql: &str, parameters: impl Params) -> Result<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(parameters)?)
    }

    pub fn first<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read_row: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.connection.prepare_cached(sql)?.query_row(parameters, read_row).optional()?)
    }

    pub fn all<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read_row: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self
            .connection
            .prepare_cached(sql)?
            .query_map(parameters, read_row)?
            .collect::<rusqlite::Result<_>>()?)
    }

    pub fn last_row(&self) -> i64 {
        self.connection.last_insert_rowid()
    }

    pub fn bytes_used(&self) -> Result<u64> {
        let pragma =
            |name| self.connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
        Ok(((pragma("page_count")? - pragma("freelist_count")?) * pragma("page_size")?) as u64)
    }
}

impl Drop for Sqlite {
    fn drop(&mut self) {
        let log = fs::metadata(self.file.with_extension("db-wal"));
        let is_short = log.is_ok_and(|log| log.len() < CHECKPOINT_LOG_BYTES);
        self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, is_short).ok();
    }
}
