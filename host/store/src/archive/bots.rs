//! The roster of bots, the messages to them, and their rooms. These are in the owner's archive, and
//! each bot's conversations are in its own.

mod messages;
mod rooms;

pub use self::messages::{BotMessage, MessageKind, NewBotMessage};
pub use self::rooms::{Post, PostKind, StoredRoom};
use super::{Archive, ArchiveError, Result};
use crate::columns::Json;
use crate::sql::{self, Connection, Params, Row};

/// The tables of bots and rooms, within one transaction.
pub struct BotTables<'a> {
    archive: &'a Archive,
    database: &'a Connection,
}

impl BotTables<'_> {
    fn run(&self, sql: &str, parameters: impl Params) -> Result<usize> {
        self.database.run(sql, parameters).map_err(|error| self.archive.explain(error))
    }

    fn all<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read_row: impl FnMut(&Row<'_>) -> sql::Result<T>,
    ) -> Result<Vec<T>> {
        self.database.all(sql, parameters, read_row).map_err(|error| self.archive.explain(error))
    }

    fn number(&self, sql: &str, parameters: impl Params) -> Result<i64> {
        let rows = self.all(sql, parameters, |row| row.get::<_, Option<i64>>(0))?;
        Ok(rows.into_iter().flatten().next().unwrap_or(0))
    }

    pub fn bots(&self) -> Result<Vec<String>> {
        self.all("SELECT name FROM bots ORDER BY lower(name)", (), |row| row.get(0))
    }

    pub fn add_bot(&self, name: &str) -> Result<()> {
        self.run("INSERT INTO bots VALUES (?)", [name]).map(drop)
    }

    pub fn remove_bot(&self, name: &str) -> Result<()> {
        self.run("DELETE FROM bots WHERE lower(name) = lower(?)", [name]).map(drop)
    }
}

impl Archive {
    /// Runs `work` on one snapshot of the tables.
    pub fn read_bots<T, E: From<ArchiveError>>(
        &self,
        work: impl FnOnce(&BotTables) -> Result<T, E>,
    ) -> Result<T, E> {
        self.with(|database| database.read(|| Ok(work(&BotTables { archive: self, database }))))?
    }

    /// Runs `work` in a transaction that survives a power cut, and is rolled back if `work` fails.
    pub fn write_bots<T, E: From<ArchiveError>>(
        &self,
        work: impl FnOnce(&BotTables) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut failure = None;
        let written = self.write(true, |database| {
            work(&BotTables { archive: self, database }).map_err(|error| {
                failure = Some(error);
                sql::Error::Refused(String::new())
            })
        });
        written.map_err(|error| failure.unwrap_or_else(|| error.into()))
    }

    /// Replaces the system prompt of a conversation that outlives the settings that it began with.
    pub fn set_system_prompt(&self, conversation: &str, layers: &[String]) -> Result<()> {
        let sql = "UPDATE conversations SET system = ?1 WHERE id = ?2 AND system != ?1";
        self.write(false, |database| database.run(sql, (Json(layers), conversation)).map(drop))
    }

    /// Whether an entrance has an unfinished task that no live process is at work on.
    pub fn has_unclaimed_task(&self, entrance: &str) -> Result<bool> {
        let host = self.host()?;
        let sql = "SELECT DISTINCT host FROM inbox WHERE state != 'done' AND entrance = ?";
        let hosts = self.with(|database| {
            database.all(sql, [entrance], |row| row.get::<_, Option<String>>(0))
        })?;
        Ok(hosts.iter().any(|name| !host.is_alive(name.as_deref())))
    }
}
