//! The tasks that A2A peers have given to this agent. What is the protocol's own, such as a message
//! or an artifact, is stored as the JSON that the server hands in.

mod messages;
mod pushes;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolcell_runtime::journal::{Time, now};

pub use self::messages::{NewMessage, Progress, Refusal};
pub use self::pushes::Push;
use super::{Archive, Result};
use crate::columns::{Json, VariantName};
use crate::sql::{self, Connection, Row};

const COLUMNS: &str = "served_tasks.id, peer, context, served_tasks.conversation,
    served_tasks.state, note, changed_at";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Submitted,
    Working,
    InputRequired,
    Completed,
    Failed,
    Canceled,
    Rejected,
}

impl State {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Submitted | Self::Working | Self::InputRequired)
    }
}

#[derive(Clone)]
pub struct ServedTask {
    pub id: String,
    pub peer: String,
    pub context: String,
    pub conversation: String,
    pub state: State,
    pub note: Option<String>,
    pub changed_at: Time,
}

/// What happens to a task in one transaction.
pub struct Change {
    pub state: State,
    pub note: Option<String>,
    /// The key of a message and its answer. A task completes only once all of its messages have
    /// one.
    pub answer: Option<(String, Value)>,
    pub artifacts: Vec<Value>,
}

/// Which of a peer's tasks are listed.
pub struct Filter {
    pub peer: String,
    pub context: Option<String>,
    pub state: Option<State>,
    pub changed_since: Time,
}

/// The part of the archive that the A2A server uses.
pub struct ServedTasks<'a>(pub &'a Archive);

fn read_task(row: &Row<'_>) -> sql::Result<ServedTask> {
    Ok(ServedTask {
        id: row.get(0)?,
        peer: row.get(1)?,
        context: row.get(2)?,
        conversation: row.get(3)?,
        state: row.get::<_, VariantName<_>>(4)?.0,
        note: row.get(5)?,
        changed_at: row.get(6)?,
    })
}

fn read_json<T: DeserializeOwned>(row: &Row<'_>) -> sql::Result<T> {
    Ok(row.get::<_, Json<T>>(0)?.0)
}

fn find(database: &Connection, id: &str) -> sql::Result<Option<ServedTask>> {
    database.first(&format!("SELECT {COLUMNS} FROM served_tasks WHERE id = ?"), [id], read_task)
}

impl ServedTasks<'_> {
    pub fn task(&self, id: &str) -> Result<Option<ServedTask>> {
        self.0.with(|database| find(database, id))
    }

    /// Returns a task's artifacts in order, without the first `skipped`.
    pub fn artifacts<T: DeserializeOwned>(&self, task: &str, skipped: u32) -> Result<Vec<T>> {
        let sql = "SELECT artifact FROM served_artifacts WHERE task = ?
                   ORDER BY rowid LIMIT 4294967296 OFFSET ?";
        self.0.with(|database| database.all(sql, (task, skipped), read_json))
    }

    /// Returns up to `limit` tasks, latest first, and the number of all that match. `before` is the
    /// time and the id of the last task of the page before.
    pub fn list(
        &self,
        filter: &Filter,
        before: Option<(Time, String)>,
        limit: u32,
    ) -> Result<(Vec<ServedTask>, u32)> {
        let Filter { peer, context, state, changed_since } = filter;
        let state = state.map(VariantName);
        let (time, id) = before.unwrap_or((Time::MAX, String::new()));
        let matching = "FROM served_tasks WHERE peer = ?1 AND context = coalesce(?2, context)
                        AND state = coalesce(?3, state) AND changed_at >= ?4";
        let page = format!(
            "SELECT {COLUMNS} {matching} AND (changed_at, id) < (?5, ?6)
             ORDER BY changed_at DESC, id DESC LIMIT ?7"
        );
        self.0.with(|database| {
            let given = (peer, context, &state, changed_since, time, id, limit);
            let tasks = database.all(&page, given, read_task)?;
            let (count, given) =
                (format!("SELECT count(*) {matching}"), (peer, context, &state, changed_since));
            Ok((tasks, database.first(&count, given, |row| row.get(0))?.unwrap_or_default()))
        })
    }

    /// Changes an unfinished task, and queues the notifications that `updates` makes of the changed
    /// task. Returns that task, or `None` if it was final or the message had its answer already.
    pub fn change(
        &self,
        id: &str,
        change: &Change,
        updates: impl FnOnce(&ServedTask) -> Vec<String>,
    ) -> Result<Option<ServedTask>> {
        self.0.write(false, |database| {
            let Some(mut task) = find(database, id)?.filter(|task| !task.state.is_final()) else {
                return Ok(None);
            };
            if let Some((key, answer)) = &change.answer
                && !messages::answer(database, key, answer)?
            {
                return Ok(None);
            }
            for artifact in &change.artifacts {
                database.run("INSERT INTO served_artifacts VALUES (?, ?)", (id, Json(artifact)))?;
            }
            task.state = match change.state {
                State::Completed if messages::has_unanswered(database, id)? => State::Working,
                state => state,
            };
            task.note.clone_from(&change.note);
            task.changed_at = now().max(task.changed_at + 1);
            let sql = "UPDATE served_tasks SET state = ?, note = ?, changed_at = ? WHERE id = ?";
            database.run(sql, (VariantName(task.state), &task.note, task.changed_at, id))?;
            pushes::queue(database, id, || updates(&task))?;
            Ok(Some(task))
        })
    }

    /// Deletes the tasks that have ended before this time. Their conversations stay.
    pub fn forget_ended_before(&self, time: Time) -> Result<()> {
        let sql = "DELETE FROM served_tasks WHERE is_final = TRUE AND changed_at < ?";
        self.0.write(false, |database| database.run(sql, [time]).map(drop))
    }
}
