//! Shows which processes do a kind of work, such as scheduling jobs or talking to the chats.
//!
//! With SQLite a process locks a file, which the kernel frees however it ends. With PostgreSQL it
//! has a row, which counts for as long as its lease does.

use std::fs::{File, TryLockError};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::{ARCHIVE, Archive, ArchiveError, Result};
use crate::sql::{self, Connection, Host, Storage, make_folder};

/// How many processes may have a duty at once.
#[derive(Clone, Copy, PartialEq)]
pub enum Holders {
    One,
    Many,
}

/// This process has the duty until it drops this, or loses its lease.
pub struct Duty(Kept);

enum Kept {
    File { _lock: File },
    Row { storage: Storage, host: Arc<Host>, number: i64 },
}

impl Duty {
    pub fn is_lost(&self) -> bool {
        matches!(&self.0, Kept::Row { host, .. } if host.is_lost())
    }
}

impl Drop for Duty {
    fn drop(&mut self) {
        let Kept::Row { storage, host, number } = &self.0 else { return };
        if !host.is_lost() {
            let sql = "DELETE FROM duties WHERE number = ?";
            let delete = |database: Connection| database.run(sql, [number]);
            // If this fails, the row stops counting when the process ends.
            storage.open(&ARCHIVE).and_then(delete).ok();
        }
    }
}

fn has_live_holder(database: &Connection, host: &Host, name: &str) -> sql::Result<bool> {
    let sql = "SELECT host FROM duties WHERE name = ?";
    let holders: Vec<String> = database.all(sql, [name], |row| row.get(0))?;
    Ok(holders.iter().any(|holder| host.is_alive(Some(holder))))
}

impl Archive {
    /// Returns `None` if the duty is for one process, and another has it.
    pub fn take_duty(&self, name: &str, holders: Holders) -> Result<Option<Duty>> {
        if !self.is_shared() {
            let locked = self.lock_file_of(name, holders);
            let failed =
                |why| ArchiveError::Failed(format!("cannot take the {name}'s lock: {why}"));
            return Ok(locked.map_err(failed)?.map(|_lock| Duty(Kept::File { _lock })));
        }
        let host = self.host()?;
        let number = self.write(false, |database| {
            if holders == Holders::One && has_live_holder(database, &host, name)? {
                return Ok(None);
            }
            database
                .run("DELETE FROM duties WHERE host NOT IN (SELECT name FROM node_leases)", ())?;
            let sql = "INSERT INTO duties (name, host) VALUES (?, ?) RETURNING number";
            database.first(sql, (name, &host.name), |row| row.get(0))
        })?;
        Ok(number.map(|number| Duty(Kept::Row { storage: self.storage.clone(), host, number })))
    }

    /// Whether any live process has this duty.
    pub fn is_duty_taken(&self, name: &str) -> Result<bool> {
        if self.is_shared() {
            let host = self.host()?;
            return self.with(|database| has_live_holder(database, &host, name));
        }
        let file = File::open(self.path_of_lock(name));
        Ok(file.is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock))))
    }

    fn path_of_lock(&self, name: &str) -> PathBuf {
        self.storage.folder().join(name).with_extension("lock")
    }

    fn lock_file_of(&self, name: &str, holders: Holders) -> io::Result<Option<File>> {
        make_folder(self.storage.folder())?;
        let path = self.path_of_lock(name);
        let file = File::options().read(true).append(true).create(true).open(path)?;
        if holders == Holders::Many {
            return file.lock_shared().map(|()| Some(file));
        }
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}
