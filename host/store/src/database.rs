//! The journal's tables, as this process has them open.

use std::cell::RefCell;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toolcell_runtime::journal::JournalError;

use crate::holds::{Holds, Reservations};
use crate::sql::{Component, Connection, Host, Storage, make_folder};
pub use crate::sql::{Error, Result};

pub const JOURNAL: Component = Component {
    name: "journal",
    title: "the journal",
    sqlite: &[
        include_str!("../migrations/journal-1.sql"),
        include_str!("../migrations/journal-2.sql"),
    ],
    postgres: &[include_str!("../migrations/journal-postgres-1.sql")],
};
const HEARTBEAT_FOLDER: &str = "pulses";

pub struct Database {
    connection: Connection,
    pub storage: Storage,
    host: RefCell<Arc<Host>>,
    pub holds: RefCell<Holds>,
}

pub fn heartbeat_file(folder: &Path, run_id: &str) -> PathBuf {
    folder.join(HEARTBEAT_FOLDER).join(run_id)
}

impl Database {
    pub fn open(storage: &Storage, reservations: Reservations) -> Result<Self> {
        let host = RefCell::new(storage.host()?);
        make_folder(&storage.folder().join(HEARTBEAT_FOLDER))?;
        Ok(Self {
            connection: storage.open(&JOURNAL)?,
            storage: storage.clone(),
            host,
            holds: RefCell::new(Holds::new(reservations)),
        })
    }

    pub fn host(&self) -> Arc<Host> {
        self.host.borrow().clone()
    }

    /// Runs `work` under this process's lease, and once more under a new one if that turns out to be
    /// over. `work` must refuse whatever was begun under an earlier lease.
    pub fn under_lease<T>(&self, mut work: impl FnMut(&Arc<Host>) -> Result<T>) -> Result<T> {
        let mut attempt = || {
            if self.host().is_lost() {
                self.host.replace(self.storage.host()?);
            }
            work(&self.host())
        };
        match attempt() {
            Err(Error::LeaseLost) if self.host().is_lost() => attempt(),
            outcome => outcome,
        }
    }

    /// Makes this process the run's host. The request is refused while any live host has the run.
    pub fn claim(&self, run_id: &str) -> Result<()> {
        let run = self.row_of(run_id)?;
        // A run that has lost its lease may still be winding down in this process.
        if self.holds.borrow().row_of(run_id).is_some() {
            return Err(Error::Claimed);
        }
        let lock = self.dialect("", "FOR NO KEY UPDATE");
        let sql = format!("SELECT host FROM runs WHERE id = ? {lock}");
        self.under_lease(|host| {
            self.holds.borrow().check(run_id, host)?;
            self.write_concurrently(host, false, || {
                let holder = self.first(&sql, [run], |row| row.get::<_, Option<String>>(0))?;
                if host.is_alive(holder.flatten().as_deref()) {
                    return Err(Error::Claimed);
                }
                self.send("UPDATE runs SET host = ? WHERE id = ?", (&host.name, run))
            })?;
            self.holds.borrow_mut().add(run_id, run, host);
            Ok(())
        })
    }

    pub fn row_of(&self, run_id: &str) -> Result<i64> {
        if let Some(run) = self.holds.borrow().row_of(run_id) {
            return Ok(run);
        }
        self.first("SELECT id FROM runs WHERE run_id = ?", [run_id], |row| row.get(0))?
            .ok_or_else(no_such_run)
    }
}

pub fn no_such_run() -> Error {
    Error::Refused("there is no such run; `toolcell runs list` shows those that are kept".into())
}

impl Deref for Database {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl Error {
    pub(crate) fn for_journal(&self, storage: &Storage) -> JournalError {
        match self {
            Self::Refused(why) => JournalError::NotFound(why.clone()),
            Self::Claimed => JournalError::Claimed,
            _ => JournalError::Failed(self.explain(storage, &JOURNAL)),
        }
    }
}
