//! The messages of a peer's tasks, and how far the inbox has come with them.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{COLUMNS, ServedTask, ServedTasks, find, read_task};
use crate::archive::Result;
use crate::columns::{Json, VariantName};
use crate::sql::{self, Connection};

pub struct NewMessage {
    /// The task is stored with its first message.
    pub task: ServedTask,
    pub key: String,
    pub digest: String,
    pub message: Value,
    pub max_in_context: u32,
    pub max_unfinished_of_peer: u32,
}

/// Why a message was not stored.
pub enum Refusal {
    TaskHasEnded,
    ContextIsFull,
    TooManyUnfinished,
}

/// An unfinished task, and what its conversation is doing.
pub struct Progress {
    pub task: ServedTask,
    /// Whether the conversation's oldest unanswered message is this task's.
    pub has_turn: bool,
    /// Whether a call of the conversation waits for approval.
    pub is_pending: bool,
    pub has_unanswered: bool,
}

/// Stores an answer, and returns whether the message had none.
pub(super) fn answer(database: &Connection, key: &str, answer: &Value) -> sql::Result<bool> {
    let sql = "UPDATE served_messages SET answer = ? WHERE key = ? AND answer IS NULL";
    Ok(database.run(sql, (Json(answer), key))? == 1)
}

pub(super) fn has_unanswered(database: &Connection, task: &str) -> sql::Result<bool> {
    let sql = "SELECT 1 FROM served_messages WHERE task = ? AND answer IS NULL";
    Ok(database.first(sql, [task], |_| Ok(()))?.is_some())
}

impl ServedTasks<'_> {
    /// Returns the task of a message that the peer has sent before, in `context` if one is given.
    /// The message's key comes with it if a crash has kept the message from reaching the inbox.
    pub fn earlier_message(
        &self,
        peer: &str,
        context: Option<&str>,
        digest: &str,
    ) -> Result<Option<(ServedTask, Option<String>)>> {
        let sql = format!(
            "SELECT {COLUMNS}, CASE WHEN is_final OR EXISTS (
                 SELECT 1 FROM inbox WHERE inbox.conversation = served_tasks.conversation
                 AND inbox.key = served_messages.key
             ) THEN NULL ELSE key END FROM served_messages CROSS JOIN served_tasks
             WHERE id = task AND digest = ? AND peer = ? AND context = coalesce(?, context)"
        );
        self.0.with(|database| {
            database.first(&sql, (digest, peer, context), |row| Ok((read_task(row)?, row.get(7)?)))
        })
    }

    /// Stores a message. The inbox's write, which follows, makes it survive a power cut.
    pub fn add_message(&self, new: &NewMessage) -> Result<Result<(), Refusal>> {
        let ServedTask { id, peer, context, conversation, state, note, changed_at } = &new.task;
        self.0.write(false, |database| {
            let count = |sql: &str, of: &str| database.first(sql, [of], |row| row.get::<_, u32>(0));
            let stored = find(database, id)?;
            if stored.as_ref().is_some_and(|task| task.state.is_final()) {
                return Ok(Err(Refusal::TaskHasEnded));
            }
            let sql = "SELECT count(*) FROM inbox WHERE conversation = ?";
            if count(sql, conversation)? >= Some(new.max_in_context) {
                return Ok(Err(Refusal::ContextIsFull));
            }
            if stored.is_none() {
                // The `||` keeps SQLite from reading all of the peer's tasks by their index.
                let sql =
                    "SELECT count(*) FROM served_tasks WHERE is_final = FALSE AND peer || '' = ?";
                if count(sql, peer)? >= Some(new.max_unfinished_of_peer) {
                    return Ok(Err(Refusal::TooManyUnfinished));
                }
                let row = (id, peer, context, conversation, VariantName(state), note, changed_at);
                database.run("INSERT INTO served_tasks VALUES (?, ?, ?, ?, ?, ?, ?)", row)?;
            }
            let sql = "INSERT INTO served_messages VALUES (?, ?, ?, ?, NULL)";
            database.run(sql, (&new.key, id, &new.digest, Json(&new.message)))?;
            Ok(Ok(()))
        })
    }

    /// Takes back a message that the inbox has refused, and its task if that has no other.
    pub fn remove_message(&self, task: &str, key: &str) -> Result<()> {
        self.0.write(false, |database| {
            database.run("DELETE FROM served_messages WHERE key = ?", [key])?;
            let sql = "DELETE FROM served_tasks WHERE id = ?1
                       AND NOT EXISTS (SELECT 1 FROM served_messages WHERE task = ?1)";
            database.run(sql, [task]).map(drop)
        })
    }

    /// Returns a task's messages in order, each followed by its answer if it has one.
    pub fn history<T: DeserializeOwned>(&self, task: &str) -> Result<Vec<T>> {
        let sql = "SELECT message, answer FROM served_messages WHERE task = ? ORDER BY rowid";
        let pairs: Vec<[Option<Json<T>>; 2]> = self
            .0
            .with(|database| database.all(sql, [task], |row| Ok([row.get(0)?, row.get(1)?])))?;
        Ok(pairs.into_iter().flatten().flatten().map(|message| message.0).collect())
    }

    /// Lists the unfinished tasks of one conversation, or of all.
    pub fn progress(&self, conversation: Option<&str>) -> Result<Vec<Progress>> {
        let sql = format!(
            "SELECT {COLUMNS}, served_tasks.id IS NOT DISTINCT FROM (
                 SELECT task FROM served_tasks AS other CROSS JOIN served_messages
                 WHERE task = other.id AND other.is_final = FALSE
                 AND other.conversation = served_tasks.conversation
                 AND answer IS NULL ORDER BY served_messages.rowid LIMIT 1
             ), EXISTS (
                 SELECT 1 FROM inbox WHERE inbox.conversation = served_tasks.conversation
                 AND inbox.state != 'done' AND inbox.state = 'pending_approval'
             ), EXISTS (SELECT 1 FROM served_messages WHERE task = served_tasks.id AND answer IS NULL)
             FROM served_tasks WHERE is_final = FALSE AND conversation = coalesce(?, conversation)"
        );
        self.0.with(|database| {
            database.all(&sql, [conversation], |row| {
                Ok(Progress {
                    task: read_task(row)?,
                    has_turn: row.get(7)?,
                    is_pending: row.get(8)?,
                    has_unanswered: row.get(9)?,
                })
            })
        })
    }

    /// Lists the inbox's unfinished tasks whose peer's task has ended, oldest first, each as its
    /// conversation and its number.
    pub fn unwanted_work(&self) -> Result<Vec<(String, i64)>> {
        let sql = "SELECT inbox.conversation, inbox.id FROM inbox
                   CROSS JOIN served_messages CROSS JOIN served_tasks
                   WHERE served_messages.key = inbox.key AND served_tasks.id = task
                   AND served_tasks.conversation = inbox.conversation
                   AND inbox.state != 'done' AND is_final ORDER BY +inbox.id";
        self.0.with(|database| database.all(sql, (), |row| row.try_into()))
    }
}
