//! Opening a file, bringing its format up to date, and transactions.

use std::cell::Cell;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OptionalExtension, Params, Row, Transaction, TransactionBehavior};

const LOCK_PATIENCE: Duration = Duration::from_secs(10);
/// A checkpoint syncs, which takes longer than a short run. A shorter log is left for the next process.
const LONG_LOG_BYTES: u64 = 1 << 20;

pub enum Error {
    Refused(String),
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
        matches!(self, Self::Sql(error) if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy))
    }

    /// `what` names the file for the user.
    pub fn explain(&self, what: &str, file: &Path) -> String {
        let cause = match self {
            Self::Refused(why) => return why.clone(),
            _ if self.is_locked() => {
                format!("another program has kept it locked for {LOCK_PATIENCE:?}")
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

pub fn make_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

impl Sqlite {
    /// The format's version is the number of `migrations` applied. A released one never changes.
    pub fn open(file: PathBuf, migrations: &[&str]) -> Result<Self> {
        let connection = Connection::open(&file)?;
        connection.busy_timeout(LOCK_PATIENCE)?;
        connection.set_prepared_statement_cache_capacity(64);
        // The limit gives back the space of a log that one large run has blown up.
        connection.execute_batch(
            "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 8388608",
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
        // SQLite does not wait for its turn to switch to WAL.
        let turn = File::open(self.file.with_file_name("."))?;
        turn.lock()?;
        // By path: closing a descriptor of the file would drop this process's locks on it.
        fs::set_permissions(&self.file, Permissions::from_mode(0o600))?;
        self.connection.pragma_update_and_check(None, "journal_mode", "WAL", |_| Ok(()))?;
        self.write(false, || {
            for migration in &migrations[self.version(migrations.len())?..] {
                self.connection.execute_batch(migration)?;
            }
            Ok(self.connection.pragma_update(None, "user_version", migrations.len() as u32)?)
        })
    }

    /// All or nothing. With `syncs` it survives a power cut.
    pub fn write<T>(&self, syncs: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.syncs.get() != syncs {
            self.connection.pragma_update(
                None,
                "synchronous",
                if syncs { "FULL" } else { "NORMAL" },
            )?;
            self.syncs.set(syncs);
        }
        self.within(TransactionBehavior::Immediate, work)
    }

    /// Sees one moment, whatever other processes write.
    pub fn read<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.within(TransactionBehavior::Deferred, work)
    }

    fn within<T>(
        &self,
        behavior: TransactionBehavior,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let transaction = Transaction::new_unchecked(&self.connection, behavior)?;
        let outcome = work()?;
        transaction.commit()?;
        Ok(outcome)
    }

    /// Returns the number of rows that changed.
    pub fn run(&self, sql: &str, parameters: impl Params) -> Result<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(parameters)?)
    }

    pub fn first<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        of: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.connection.prepare_cached(sql)?.query_row(parameters, of).optional()?)
    }

    pub fn all<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        of: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self
            .connection
            .prepare_cached(sql)?
            .query_map(parameters, of)?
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
        let is_short = log.is_ok_and(|log| log.len() < LONG_LOG_BYTES);
        self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, is_short).ok();
    }
}
