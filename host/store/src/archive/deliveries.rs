//! The queue of messages to chats. Anything may add to it, and the gateway sends what is in it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolcell_runtime::journal::{Time, now};
use toolcell_runtime::{Attachment, Question};

use super::{Archive, Result};
use crate::columns::{Json, VariantName};
use crate::sql::{self, Connection, Row};

const DELIVERIES: &str =
    "SELECT id, key, at, platform, chat, thread, context, hops, text, question, parts_sent, state, error
     FROM deliveries";

/// Where a message goes. It is written as `PLATFORM:CHAT`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    /// The platform's name in the config.
    pub platform: String,
    pub chat: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thread: Option<String>,
    /// What the platform needs to send a reply, such as a mail's subject. It is null for a message
    /// that answers nothing.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub context: Value,
    /// How many agents the message that is answered had passed through.
    #[serde(default)]
    pub hops: u32,
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_word = |part: &str| !part.is_empty() && !part.contains(char::is_control);
        match text.split_once(':').map(|(platform, chat)| (platform.trim(), chat.trim())) {
            Some((platform, chat)) if is_word(platform) && is_word(chat) => {
                Ok(Self { platform: platform.into(), chat: chat.into(), ..Self::default() })
            }
            _ => Err(format!("{text:?} is not PLATFORM:CHAT, such as telegram:12345")),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.platform, self.chat)
    }
}

#[derive(Clone, Debug)]
pub struct NewDelivery {
    /// A second message with the same key is dropped. A platform may remember keys for longer than
    /// the archive does, so a key needs a random part, such as the id of a run.
    pub key: String,
    pub to: Destination,
    /// Secrets in the text must be masked already.
    pub text: String,
    pub files: Vec<Attachment>,
    /// What a job's run waits for. The chat is asked about it after the message.
    pub question: Option<Question>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryState {
    Waiting,
    Sent,
    Failed,
}

pub struct Delivery {
    pub id: i64,
    pub key: String,
    pub at: Time,
    pub to: Destination,
    pub text: String,
    pub question: Option<Question>,
    pub parts_sent: u32,
    pub state: DeliveryState,
    /// Why the message has failed, or why it still waits.
    pub error: Option<String>,
}

fn read_delivery(row: &Row<'_>) -> sql::Result<Delivery> {
    let (
        id,
        key,
        at,
        platform,
        chat,
        thread,
        Json(context),
        hops,
        text,
        Json(question),
        parts_sent,
        state,
        error,
    ) = row.try_into()?;
    let VariantName(state) = state;
    let to = Destination { platform, chat, thread, context, hops };
    Ok(Delivery { id, key, at, to, text, question, parts_sent, state, error })
}

/// Adds a post within a transaction, so that it is stored together with what it tells of.
pub(super) fn insert(database: &Connection, new: &NewDelivery) -> sql::Result<()> {
    insert_row(database, new, true)
}

/// Works like [`insert`], for a message of the gateway's own.
pub(super) fn insert_reply(database: &Connection, new: &NewDelivery) -> sql::Result<()> {
    insert_row(database, new, false)
}

fn insert_row(database: &Connection, new: &NewDelivery, is_post: bool) -> sql::Result<()> {
    let Destination { platform, chat, thread, context, hops } = &new.to;
    let sql = "INSERT INTO deliveries
               (key, at, platform, chat, thread, context, hops, text, question, is_post)
               VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING id";
    let row = (
        &new.key,
        now(),
        platform,
        chat,
        thread,
        Json(context),
        hops,
        &new.text,
        Json(&new.question),
        is_post,
    );
    if let Some(id) = database.first(sql, row, |row| row.get::<_, i64>(0))? {
        for Attachment { name, mime, content } in &new.files {
            database
                .run("INSERT INTO delivery_files VALUES (?, ?, ?, ?)", (id, name, mime, content))?;
        }
    }
    Ok(())
}

impl Archive {
    /// Adds a message of the gateway's own.
    pub fn add_reply(&self, new: &NewDelivery) -> Result<()> {
        self.write(false, |database| insert_reply(database, new))
    }

    /// Returns the texts of the last posts that were made for a chat after `since`, oldest first.
    pub fn posts_since(&self, to: &Destination, since: Time, limit: u32) -> Result<Vec<String>> {
        let sql = "SELECT text FROM (SELECT id, at, text FROM deliveries
                       WHERE is_post AND platform = ? AND chat = ? AND (thread IS NULL OR thread = ?)
                       AND state != 'failed' ORDER BY id DESC LIMIT ?) AS posts
                   WHERE at > ? ORDER BY id";
        let parameters = (&to.platform, &to.chat, &to.thread, limit, since);
        self.with(|database| database.all(sql, parameters, |row| row.get(0)))
    }

    pub fn delivery(&self, key: &str) -> Result<Option<Delivery>> {
        let sql = format!("{DELIVERIES} WHERE key = ?");
        self.with(|database| database.first(&sql, [key], read_delivery))
    }

    /// Lists each chat that has a message waiting with an id above `after`, as its platform, its
    /// own id, and the highest such id.
    pub fn chats_with_deliveries(&self, after: i64) -> Result<Vec<(String, String, i64)>> {
        let sql = "SELECT platform, chat, max(id) FROM deliveries
                   WHERE state = 'waiting' AND id > ? GROUP BY platform, chat";
        self.with(|database| database.all(sql, [after], |row| row.try_into()))
    }

    /// Returns the message that a chat is to get next, with its files.
    pub fn next_delivery(
        &self,
        platform: &str,
        chat: &str,
    ) -> Result<Option<(Delivery, Vec<Attachment>)>> {
        let sql = format!(
            "{DELIVERIES} WHERE state = 'waiting' AND platform = ? AND chat = ? ORDER BY id LIMIT 1"
        );
        self.with(|database| {
            let Some(delivery) = database.first(&sql, (platform, chat), read_delivery)? else {
                return Ok(None);
            };
            let sql =
                "SELECT name, mime, content FROM delivery_files WHERE delivery = ? ORDER BY rowid";
            let files = database.all(sql, [delivery.id], |row| {
                let (name, mime, content) = row.try_into()?;
                Ok(Attachment { name, mime, content })
            })?;
            Ok(Some((delivery, files)))
        })
    }

    /// Records how far a message has come, and why it has stopped there, if it has.
    pub fn note_delivery(&self, id: i64, parts_sent: u32, error: Option<&str>) -> Result<()> {
        let sql = "UPDATE deliveries SET parts_sent = ?, error = ? WHERE id = ?";
        self.write(false, |database| database.run(sql, (parts_sent, error, id)).map(drop))
    }

    /// Records that a message is sent or, with an `error`, that it is given up. `reports` are the
    /// messages that tell somebody of that.
    pub fn end_delivery(
        &self,
        id: i64,
        error: Option<&str>,
        reports: &[NewDelivery],
    ) -> Result<()> {
        let sql =
            "UPDATE deliveries SET state = CASE WHEN ?1 IS NULL THEN 'sent' ELSE 'failed' END,
                   error = ?1, text = CASE WHEN ?1 IS NULL AND NOT is_post THEN '' ELSE text END
                   WHERE id = ?2";
        self.write(false, |database| {
            database.run(sql, (error, id))?;
            database.run("DELETE FROM delivery_files WHERE delivery = ?", [id])?;
            reports.iter().try_for_each(|report| insert_reply(database, report))
        })
    }

    /// Lists the latest messages that wait, or that have failed.
    pub fn unsent_deliveries(&self, limit: u32) -> Result<Vec<Delivery>> {
        let sql = format!(
            "{DELIVERIES} WHERE state = 'waiting' UNION ALL {DELIVERIES} WHERE state = 'failed'
             ORDER BY id DESC LIMIT ?"
        );
        self.with(|database| database.all(&sql, [limit], read_delivery))
    }
}
