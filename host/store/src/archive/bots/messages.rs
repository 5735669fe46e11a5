//! The inputs that bots get from each other and from their rooms.

use serde::{Deserialize, Serialize};
use toolcell_runtime::journal::{Time, now};

use super::{BotTables, Result};
use crate::columns::VariantName;
use crate::sql::Params;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessageKind {
    /// One bot has written to another, and gets a notice back.
    Request,
    /// What has become of a request. Nothing answers it.
    Notice,
    /// It is a member's turn in the room that is the sender.
    Turn,
}

#[derive(Clone)]
pub struct NewBotMessage {
    pub key: String,
    pub kind: MessageKind,
    pub sender: String,
    pub target: String,
    pub text: String,
    pub hops: u32,
    /// All messages that one message of the owner has led to share this.
    pub chain: String,
}

#[derive(Clone)]
pub struct BotMessage {
    pub id: i64,
    pub content: NewBotMessage,
    /// The task that it has become in the target's archive.
    pub task: Option<i64>,
    pub handed_at: Option<Time>,
    /// What holds it up, as the sender was last told.
    pub delay: Option<String>,
}

impl BotTables<'_> {
    fn messages(&self, condition: &str, parameters: impl Params) -> Result<Vec<BotMessage>> {
        let sql = format!(
            "SELECT id, key, kind, sender, target, text, hops, chain, task, handed_at, delay
             FROM bot_messages WHERE {condition} ORDER BY id"
        );
        self.all(&sql, parameters, |row| {
            let (
                id,
                key,
                VariantName(kind),
                sender,
                target,
                text,
                hops,
                chain,
                task,
                handed_at,
                delay,
            ) = row.try_into()?;
            let content = NewBotMessage { key, kind, sender, target, text, hops, chain };
            Ok(BotMessage { id, content, task, handed_at, delay })
        })
    }

    /// Stores a message and returns its number. A second one with the same key is an error.
    pub fn add_message(&self, new: &NewBotMessage) -> Result<i64> {
        let NewBotMessage { key, kind, sender, target, text, hops, chain } = new;
        let sql = "INSERT INTO bot_messages (key, kind, sender, target, text, hops, chain)
                   VALUES (?, ?, ?, ?, ?, ?, ?)";
        let row = (key, VariantName(kind), sender, target, text, hops, chain);
        self.database.insert(sql, row).map_err(|error| self.archive.explain(error))
    }

    pub fn message(&self, key: &str) -> Result<Option<BotMessage>> {
        Ok(self.messages("key = ?", [key])?.pop())
    }

    /// Returns a message unless it has ended.
    pub fn open_message(&self, key: &str) -> Result<Option<BotMessage>> {
        Ok(self.messages("key = ? AND NOT is_done", [key])?.pop())
    }

    /// Lists the messages to a bot that have not ended, oldest first.
    pub fn open_messages(&self, target: &str) -> Result<Vec<BotMessage>> {
        self.messages("target = ? AND NOT is_done", [target])
    }

    /// Returns the number of the newest message, or 0.
    pub fn last_message(&self) -> Result<i64> {
        self.number("SELECT max(id) FROM bot_messages", ())
    }

    pub fn requests_in_chain(&self, chain: &str) -> Result<i64> {
        self.number(
            "SELECT count(*) FROM bot_messages WHERE chain = ? AND kind = 'request'",
            [chain],
        )
    }

    /// Counts the messages that are under way and not held up, of the chains in which `sender` has
    /// made a request later than the message `after`.
    pub fn messages_under_way(&self, sender: &str, after: i64) -> Result<i64> {
        let sql = "SELECT count(*) FROM bot_messages WHERE NOT is_done AND delay IS NULL AND chain IN
                   (SELECT chain FROM bot_messages WHERE id > ? AND sender = ? AND kind = 'request')";
        self.number(sql, (after, sender))
    }

    pub fn set_task(&self, message: i64, task: i64) -> Result<()> {
        let sql = "UPDATE bot_messages SET task = ?, handed_at = ? WHERE id = ? AND task IS NULL";
        self.run(sql, (task, now(), message)).map(drop)
    }

    pub fn set_delay(&self, message: i64, delay: &str) -> Result<()> {
        self.run("UPDATE bot_messages SET delay = ? WHERE id = ?", (delay, message)).map(drop)
    }

    pub fn end_message(&self, message: i64) -> Result<()> {
        self.run("UPDATE bot_messages SET is_done = TRUE, text = '' WHERE id = ?", [message])
            .map(drop)
    }
}
