//! The inbox of tasks, and the outbox of their outcomes.
//!
//! A task belongs to the process that accepted it for as long as that process lives, or until it
//! has stopped work on it. Any other process can then take the task over.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolcell_runtime::journal::{Time, now};

use super::conversations::{self, ConversationHeader, NewMessages};
use super::{Archive, LeaseHold, Result};
use crate::columns::{Json, VariantName};
use crate::sql::{self, Connection, Host, Row};

/// A conversation refuses further input while this many of its tasks are unfinished.
pub const MAX_UNFINISHED_TASKS: u32 = 100;
const TASKS: &str =
    "SELECT id, conversation, at, entrance, node, state, host, first_message, input,
    (SELECT outcome FROM outbox WHERE task = inbox.id ORDER BY id DESC LIMIT 1), setup, key,
    is_cancelled FROM inbox";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    Queued,
    Running,
    PendingApproval,
    /// Work stopped before the task's end, and can go on. A task whose process has died is read as
    /// this too, though its row still says that it is running.
    Suspended,
    Done,
}

pub struct NewTask {
    pub at: Time,
    pub entrance: String,
    pub setup: Value,
    pub key: Option<String>,
    pub node: String,
    pub input: Value,
}

#[derive(Clone)]
pub struct Task {
    pub id: i64,
    pub conversation: String,
    pub at: Time,
    pub entrance: String,
    pub setup: Value,
    pub key: Option<String>,
    pub node: String,
    pub state: TaskState,
    /// Whether a live process has the task.
    pub is_claimed: bool,
    /// Whether the process that had the task has died without giving it up.
    pub has_dead_host: bool,
    /// Whether any node has been asked to cancel the task.
    pub is_cancelled: bool,
    /// This is set if the caller has just claimed the task. Work on it must keep this.
    pub hold: Option<LeaseHold>,
    pub first_message: Option<u32>,
    pub input: Value,
    /// How work on the task ended last.
    pub outcome: Option<Value>,
}

/// A task, and whether the caller has just got it and must now work on it.
pub struct Claim {
    pub task: Task,
    pub is_granted: bool,
}

/// An outcome that its entrance has not acknowledged.
pub struct Undelivered {
    /// The outcome's own number. A task has several outcomes if it has waited for approval.
    pub id: i64,
    pub task: Task,
}

fn read_task(host: &Host, row: &Row<'_>) -> sql::Result<Task> {
    let holder: Option<String> = row.get(6)?;
    let is_claimed = host.is_alive(holder.as_deref());
    let state = match row.get::<_, VariantName<_>>(5)?.0 {
        TaskState::Running if !is_claimed => TaskState::Suspended,
        state => state,
    };
    Ok(Task {
        id: row.get(0)?,
        conversation: row.get(1)?,
        at: row.get(2)?,
        entrance: row.get(3)?,
        setup: row.get::<_, Json<_>>(10)?.0,
        key: row.get(11)?,
        node: row.get(4)?,
        state,
        is_claimed,
        has_dead_host: holder.is_some() && !is_claimed,
        is_cancelled: row.get(12)?,
        hold: None,
        first_message: row.get(7)?,
        input: row.get::<_, Json<_>>(8)?.0,
        outcome: row.get::<_, Option<Json<_>>>(9)?.map(|outcome| outcome.0),
    })
}

/// Returns the tasks for which the SQL `condition` holds.
fn select(
    database: &Connection,
    host: &Host,
    condition: &str,
    parameters: impl sql::Params,
) -> sql::Result<Vec<Task>> {
    database.all(&format!("{TASKS} WHERE {condition}"), parameters, |row| read_task(host, row))
}

/// Takes an unfinished task for this process, unless a live one has it.
fn claim(database: &Connection, hold: &LeaseHold, mut task: Task) -> sql::Result<Claim> {
    let is_granted = !task.is_claimed && task.state != TaskState::Done;
    if is_granted {
        let sql = "UPDATE inbox SET host = ?, state = CASE state WHEN 'queued' THEN state
                   ELSE 'running' END WHERE id = ?";
        database.run(sql, (&hold.host().name, task.id))?;
        task.hold = Some(hold.clone());
    }
    Ok(Claim { task, is_granted })
}

impl Archive {
    /// Stores a task, and its conversation if that is new, so that both survive a power cut. If the
    /// conversation already has a task with the same key, that one is returned instead. The result
    /// is `None` if the conversation has too many unfinished tasks.
    pub fn accept(
        &self,
        conversation: &ConversationHeader,
        new: &NewTask,
    ) -> Result<Option<Claim>> {
        let hold = self.hold_lease()?;
        let host = hold.host().clone();
        let id = &conversation.id;
        self.write(true, |database| {
            conversations::insert(database, conversation)?;
            let same = select(database, &host, "conversation = ? AND key = ?", (id, &new.key))?;
            if let Some(task) = same.into_iter().next() {
                return claim(database, &hold, task).map(Some);
            }
            let sql = "SELECT count(*) FROM inbox WHERE conversation = ? AND state != 'done'";
            if database.first(sql, [id], |row| row.get(0))? >= Some(MAX_UNFINISHED_TASKS) {
                return Ok(None);
            }
            let NewTask { at, entrance, setup, key, node, input } = new;
            let sql = "INSERT INTO inbox (conversation, at, entrance, setup, key, node, state, host, input)
                       VALUES (?, ?, ?, ?, ?, ?, 'queued', ?, ?)";
            let row = database
                .insert(sql, (id, at, entrance, Json(setup), key, node, &host.name, Json(input)))?;
            let task = select(database, &host, "id = ?", [row])?.remove(0);
            Ok(Some(Claim { task: Task { hold: Some(hold.clone()), ..task }, is_granted: true }))
        })
    }

    /// Claims the first unfinished task of a conversation that is older than the task `before`.
    pub fn claim_first(&self, conversation: &str, before: i64) -> Result<Option<Claim>> {
        self.claim_first_if(conversation, before, |_| true)
    }

    /// Works like [`claim_first`](Self::claim_first), but only returns a task that `is_wanted`
    /// refuses, and leaves it as it is.
    pub fn claim_first_if(
        &self,
        conversation: &str,
        before: i64,
        is_wanted: impl FnOnce(&Task) -> bool,
    ) -> Result<Option<Claim>> {
        let hold = self.hold_lease()?;
        let host = hold.host().clone();
        let condition = "conversation = ? AND state != 'done' AND id < ? ORDER BY id LIMIT 1";
        self.write(false, |database| {
            let first = select(database, &host, condition, (conversation, before))?.pop();
            match first {
                Some(task) if is_wanted(&task) => claim(database, &hold, task).map(Some),
                first => Ok(first.map(|task| Claim { task, is_granted: false })),
            }
        })
    }

    /// Claims the tasks that came in by this entrance, that a crash or a shutdown has left unfinished,
    /// and that `is_wanted` accepts.
    pub fn claim_abandoned(
        &self,
        entrance: &str,
        is_wanted: impl Fn(&Task) -> bool,
    ) -> Result<Vec<Task>> {
        let hold = self.hold_lease()?;
        let host = hold.host();
        let abandoned = |database: &Connection| {
            // Each node looks once a second, so it must not load the tasks of all the others.
            let has_no_lease = "NOT EXISTS (SELECT 1 FROM node_leases WHERE name = host)";
            let condition = format!(
                "state != 'done' AND state != 'pending_approval'
                 AND entrance = ? AND host IS DISTINCT FROM ? AND {} ORDER BY +id",
                database.dialect("TRUE", has_no_lease)
            );
            let mut tasks = select(database, host, &condition, (entrance, &host.name))?;
            tasks.retain(|task| !task.is_claimed && is_wanted(task));
            Ok(tasks)
        };
        if self.with(abandoned)?.is_empty() {
            return Ok(Vec::new());
        }
        self.write(false, |database| {
            let take = |task| Ok(claim(database, &hold, task)?.task);
            abandoned(database)?.into_iter().map(take).collect()
        })
    }

    /// Marks unfinished tasks as cancelled, which the nodes that have them look for.
    pub fn ask_other_nodes_to_cancel(&self, tasks: &[i64]) -> Result<()> {
        if !self.is_shared() || tasks.is_empty() {
            return Ok(());
        }
        let sql = "UPDATE inbox SET is_cancelled = TRUE WHERE id = ? AND state != 'done'";
        self.write(false, |database| tasks.iter().try_for_each(|task| database.send(sql, [task])))
    }

    pub fn is_cancelled(&self, task: i64) -> Result<bool> {
        let sql = "SELECT is_cancelled FROM inbox WHERE id = ?";
        Ok(self.with(|database| database.first(sql, [task], |row| row.get(0)))? == Some(true))
    }

    /// Records that work on a task has begun, and adds its input to the conversation.
    pub fn begin<M: Serialize>(&self, task: i64, input: &NewMessages<M>) -> Result<()> {
        self.write(false, |database| {
            let sql = "UPDATE inbox SET state = 'running', first_message = ? WHERE id = ?";
            database.run(sql, (input.known as u32, task))?;
            conversations::append(database, input)
        })
    }

    /// Gives a task up in a new state, and stores its last message and its outcome with that, so
    /// that no crash can part them.
    pub fn finish<M: Serialize>(
        &self,
        task: i64,
        state: TaskState,
        last: Option<&NewMessages<M>>,
        outcome: &Value,
    ) -> Result<()> {
        self.write(false, |database| {
            last.map_or(Ok(()), |last| conversations::append(database, last))?;
            let sql = "UPDATE inbox SET state = ?, host = NULL WHERE id = ?";
            database.run(sql, (VariantName(state), task))?;
            // An earlier outcome that nobody has received is outdated by this one.
            database.send("UPDATE outbox SET is_delivered = TRUE WHERE task = ?", [task])?;
            let sql = "INSERT INTO outbox (task, entrance, at, is_delivered, outcome)
                       SELECT id, entrance, ?, FALSE, ? FROM inbox WHERE id = ?";
            database.run(sql, (now(), Json(outcome), task)).map(drop)
        })
    }

    pub fn task(&self, id: i64) -> Result<Option<Task>> {
        let host = self.host()?;
        Ok(self.with(|database| select(database, &host, "id = ?", [id]))?.pop())
    }

    /// Lists a conversation's tasks, oldest first.
    pub fn tasks(&self, conversation: &str) -> Result<Vec<Task>> {
        let host = self.host()?;
        self.with(|database| {
            select(database, &host, "conversation = ? ORDER BY id", [conversation])
        })
    }

    /// Lists a conversation's unfinished tasks, oldest first.
    pub fn unfinished_tasks(&self, conversation: &str) -> Result<Vec<Task>> {
        let host = self.host()?;
        let condition = "conversation = ? AND state != 'done' ORDER BY id";
        self.with(|database| select(database, &host, condition, [conversation]))
    }

    /// Returns a conversation's first unfinished task or, if it has none, its last task.
    pub fn current_task(&self, conversation: &str) -> Result<Option<Task>> {
        let host = self.host()?;
        let condition = "id = (SELECT coalesce(min(id) FILTER (WHERE state != 'done'), max(id))
                               FROM inbox WHERE conversation = ?)";
        Ok(self.with(|database| select(database, &host, condition, [conversation]))?.pop())
    }

    /// Lists an entrance's unfinished tasks, oldest first.
    pub fn unfinished_of_entrance(&self, entrance: &str) -> Result<Vec<Task>> {
        self.unfinished_where("TRUE", entrance)
    }

    /// Lists an entrance's tasks that wait for approval.
    pub fn pending_tasks(&self, entrance: &str) -> Result<Vec<Task>> {
        self.unfinished_where("state = 'pending_approval'", entrance)
    }

    fn unfinished_where(&self, condition: &str, entrance: &str) -> Result<Vec<Task>> {
        let host = self.host()?;
        // The first test and the `+` make SQLite read only its index of unfinished tasks.
        let condition = format!("state != 'done' AND {condition} AND entrance = ? ORDER BY +id");
        self.with(|database| select(database, &host, &condition, [entrance]))
    }

    /// Lists the oldest outcomes that an entrance has not acknowledged. A task that was only
    /// suspended has none yet.
    pub fn undelivered(&self, entrance: &str, limit: u32) -> Result<Vec<Undelivered>> {
        let host = self.host()?;
        let sql = "SELECT outbox.id, task FROM outbox JOIN inbox ON inbox.id = task
                   WHERE NOT is_delivered AND outbox.entrance = ?
                   AND state IN ('done', 'pending_approval') ORDER BY outbox.id LIMIT ?";
        self.with(|database| {
            database.read(|| {
                let rows = database.all(sql, (entrance, limit), |row| row.try_into())?;
                let with_task = |(id, task): (i64, i64)| {
                    Ok(Undelivered {
                        id,
                        task: select(database, &host, "id = ?", [task])?.remove(0),
                    })
                };
                rows.into_iter().map(with_task).collect()
            })
        })
    }

    /// Records that one outcome, by its own number, has been handed on.
    pub fn acknowledge_outcome(&self, id: i64) -> Result<()> {
        let sql = "UPDATE outbox SET is_delivered = TRUE WHERE id = ?";
        self.write(false, |database| database.run(sql, [id]).map(drop))
    }

    /// Returns the messages that a task has added to its conversation.
    pub fn messages_of_task<M: DeserializeOwned>(&self, task: &Task) -> Result<Vec<M>> {
        let sql = "SELECT message FROM messages WHERE conversation = ?1 AND number >= ?2
                   AND number < coalesce((SELECT min(first_message) FROM inbox
                       WHERE conversation = ?1 AND id > ?3), 4294967296) ORDER BY number";
        let parameters = (&task.conversation, task.first_message, task.id);
        self.with(|database| database.all(sql, parameters, |row| Ok(row.get::<_, Json<M>>(0)?.0)))
    }

    /// Records that a task's outcomes so far have reached whoever waited for them.
    pub fn acknowledge(&self, task: i64) -> Result<()> {
        let sql = "UPDATE outbox SET is_delivered = TRUE WHERE task = ?";
        self.write(false, |database| database.run(sql, [task]).map(drop))
    }
}
