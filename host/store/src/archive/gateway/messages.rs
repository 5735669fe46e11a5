//! The messages that the gateway has accepted, and how far it has read each platform.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use toolcell_runtime::journal::now;

use crate::archive::deliveries::Destination;
use crate::archive::{Archive, Result};
use crate::columns::Json;
use crate::sql::{self, Connection};

pub struct NewChatMessage<E> {
    pub message_id: String,
    pub sender: String,
    pub reply_to: Destination,
    /// A message without an event needs no handling, and is only remembered.
    pub event: Option<E>,
}

pub struct UnhandledMessage<E> {
    pub id: i64,
    pub reply_to: Destination,
    pub event: E,
}

pub(super) fn insert<E: Serialize>(
    database: &Connection,
    new: &NewChatMessage<E>,
) -> sql::Result<()> {
    let NewChatMessage { message_id, sender, reply_to, event } = new;
    let sql = "INSERT INTO gateway_messages
               (platform, chat, message_id, at, is_refused, sender, reply_to, event)
               VALUES (?, ?, ?, ?, FALSE, ?, ?, ?) ON CONFLICT DO NOTHING";
    let event = event.as_ref().map(Json);
    let row =
        (&reply_to.platform, &reply_to.chat, message_id, now(), sender, Json(reply_to), event);
    database.run(sql, row).map(drop)
}

impl Archive {
    /// Returns whether a message was refused, or `None` if it has not come before.
    pub fn was_refused(
        &self,
        platform: &str,
        chat: &str,
        message_id: &str,
    ) -> Result<Option<bool>> {
        let sql = "SELECT is_refused FROM gateway_messages
                   WHERE platform = ? AND chat = ? AND message_id = ?";
        self.with(|database| database.first(sql, (platform, chat, message_id), |row| row.get(0)))
    }

    pub fn note_refusal(&self, platform: &str, chat: &str, message_id: &str) -> Result<()> {
        let sql = "INSERT INTO gateway_messages (platform, chat, message_id, at, is_refused)
                   VALUES (?, ?, ?, ?, TRUE) ON CONFLICT DO NOTHING";
        self.write(false, |database| {
            database.run(sql, (platform, chat, message_id, now())).map(drop)
        })
    }

    /// Stores a message so that it survives a power cut, unless it is there already.
    pub fn add_chat_message<E: Serialize>(&self, new: &NewChatMessage<E>) -> Result<()> {
        self.write(true, |database| insert(database, new))
    }

    /// Lists the platform and the id of each chat that has an unhandled message.
    pub fn chats_with_messages(&self) -> Result<Vec<(String, String)>> {
        let sql = "SELECT DISTINCT platform, chat FROM gateway_messages WHERE event IS NOT NULL";
        self.with(|database| database.all(sql, (), |row| row.try_into()))
    }

    /// Returns a chat's oldest unhandled message.
    pub fn next_chat_message<E: DeserializeOwned>(
        &self,
        platform: &str,
        chat: &str,
    ) -> Result<Option<UnhandledMessage<E>>> {
        self.with(|database| {
            let sql = format!(
                "SELECT id, reply_to, event FROM gateway_messages {}
                 WHERE event IS NOT NULL AND platform = ? AND chat = ? ORDER BY id LIMIT 1",
                database.dialect("INDEXED BY gateway_unhandled", "")
            );
            database.first(&sql, (platform, chat), |row| {
                let (id, Json(reply_to), Json(event)) = row.try_into()?;
                Ok(UnhandledMessage { id, reply_to, event })
            })
        })
    }

    pub fn mark_handled(&self, message: i64) -> Result<()> {
        let sql = "UPDATE gateway_messages SET event = NULL WHERE id = ?";
        self.write(false, |database| database.run(sql, [message]).map(drop))
    }

    /// Returns who has sent an accepted message, and where the replies to it go.
    pub fn chat_message(&self, message: i64) -> Result<Option<(String, Destination)>> {
        let sql = "SELECT sender, reply_to FROM gateway_messages WHERE id = ? AND NOT is_refused";
        self.with(|database| {
            database.first(sql, [message], |row| {
                let (sender, Json(reply_to)) = row.try_into()?;
                Ok((sender, reply_to))
            })
        })
    }

    /// Ties a message to a run, unless it is tied to one already. Returns the run that it has now.
    pub fn choose_run(&self, message: i64, run_id: Option<&str>) -> Result<Option<String>> {
        let sql = "UPDATE gateway_messages SET run_id = coalesce(run_id, ?) WHERE id = ?
                   RETURNING run_id";
        let chosen =
            self.write(true, |database| database.first(sql, (run_id, message), |row| row.get(0)));
        Ok(chosen?.flatten())
    }

    pub fn platform_position(&self, platform: &str) -> Result<Option<Value>> {
        let sql = "SELECT position FROM gateway_platforms WHERE name = ? AND position IS NOT NULL";
        self.with(|database| database.first(sql, [platform], |row| Ok(row.get::<_, Json<_>>(0)?.0)))
    }

    pub fn set_platform_position(&self, platform: &str, position: &Value) -> Result<()> {
        let sql = "INSERT INTO gateway_platforms (name, position) VALUES (?1, ?2)
                   ON CONFLICT (name) DO UPDATE SET position = ?2";
        self.write(false, |database| database.run(sql, (platform, Json(position))).map(drop))
    }

    pub fn platform_status(&self, platform: &str) -> Result<Option<String>> {
        let sql = "SELECT status FROM gateway_platforms WHERE name = ? AND status IS NOT NULL";
        self.with(|database| database.first(sql, [platform], |row| row.get(0)))
    }

    pub fn set_platform_status(&self, platform: &str, status: &str) -> Result<()> {
        let sql = "INSERT INTO gateway_platforms (name, status) VALUES (?1, ?2)
                   ON CONFLICT (name) DO UPDATE SET status = ?2";
        self.write(false, |database| database.run(sql, (platform, status)).map(drop))
    }
}
