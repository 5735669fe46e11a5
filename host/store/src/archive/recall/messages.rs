//! Chooses which messages a search may find, and loads the ones that it has found.

use std::ops::{Range, RangeInclusive};

use serde::de::DeserializeOwned;
use toolcell_runtime::journal::Time;

use super::{Archive, Result};
use crate::columns::Json;
use crate::sql::{self, Connection, Row};

const MESSAGES: &str = "SELECT id, conversation, number, at, message FROM messages";

pub struct FoundMessage<M> {
    pub row: i64,
    pub conversation: String,
    pub number: u32,
    pub at: Time,
    pub message: M,
}

/// The default admits every message. Conversations are named by their full ids.
#[derive(Clone, Default)]
pub struct Filter {
    pub conversation: Option<String>,
    pub except_conversation: Option<String>,
    /// An empty list admits every role.
    pub roles: Vec<String>,
}

impl Filter {
    /// Returns a range that has all the rows that may be admitted.
    pub(super) fn rows(&self, database: &Connection) -> sql::Result<RangeInclusive<i64>> {
        let range = |row: &Row<'_>| Ok(row.get(0)?..=row.get(1)?);
        let within = "SELECT coalesce(min(id), 0), coalesce(max(id), 0) FROM messages
                      WHERE conversation = ?";
        let range = match &self.conversation {
            Some(id) => database.first(within, [id], range),
            None => database.first("SELECT 1, coalesce(max(id), 1) FROM messages", (), range),
        };
        Ok(range?.unwrap_or(0..=0))
    }

    pub(super) fn admits(&self, database: &Connection, row: i64) -> sql::Result<bool> {
        let Self { conversation, except_conversation, roles } = self;
        let sql = "SELECT 1 FROM messages
                   WHERE id = ?1 AND conversation = coalesce(?2, conversation)
                       AND conversation IS DISTINCT FROM ?3
                       AND (?4 = '' OR ?4 LIKE '%' || (message ->> 'role') || '%')";
        let parameters = (row, conversation, except_conversation, roles.join(" "));
        Ok(database.first(sql, parameters, |_| Ok(()))?.is_some())
    }
}

pub(super) fn found<M: DeserializeOwned>(row: &Row<'_>) -> sql::Result<FoundMessage<M>> {
    let (row, conversation, number, at, Json(message)) = row.try_into()?;
    Ok(FoundMessage { row, conversation, number, at, message })
}

impl Archive {
    /// Loads the messages in these rows, in the same order.
    pub fn messages_in<M: DeserializeOwned>(&self, rows: &[i64]) -> Result<Vec<FoundMessage<M>>> {
        let sql = format!("{MESSAGES} WHERE id = ?");
        self.read_apart(|database| {
            rows.iter().filter_map(|row| database.first(&sql, [row], found).transpose()).collect()
        })
    }

    /// Loads the messages of a conversation that have these numbers.
    pub fn messages_numbered<M: DeserializeOwned>(
        &self,
        conversation: &str,
        numbers: Range<u32>,
    ) -> Result<Vec<FoundMessage<M>>> {
        let sql = format!(
            "{MESSAGES} WHERE conversation = ? AND number >= ? AND number < ? ORDER BY number"
        );
        let parameters = (conversation, numbers.start, numbers.end);
        self.read_apart(|database| database.all(&sql, parameters, found))
    }

    pub fn message_count(&self, conversation: &str) -> Result<u32> {
        let sql = "SELECT coalesce(max(number) + 1, 0) FROM messages WHERE conversation = ?";
        let count = self.with(|database| database.first(sql, [conversation], |row| row.get(0)));
        Ok(count?.unwrap_or(0))
    }
}
