//! Where peers want to be told of a task's changes, and the notifications that are still to be
//! sent.

use serde::Serialize;
use serde::de::DeserializeOwned;
use toolcell_runtime::journal::{Time, now};

use super::{ServedTask, ServedTasks, find, read_json};
use crate::archive::Result;
use crate::columns::Json;
use crate::sql::{self, Connection};

pub struct Push<C> {
    pub id: i64,
    pub peer: String,
    pub config: C,
    /// The attempts to send it, with the one that it is claimed for.
    pub attempts: u32,
    pub body: String,
}

/// Queues the bodies for each of a task's configs. They are only made if it has one.
pub(super) fn queue(
    database: &Connection,
    task: &str,
    bodies: impl FnOnce() -> Vec<String>,
) -> sql::Result<()> {
    if database.first("SELECT 1 FROM push_configs WHERE task = ?", [task], |_| Ok(()))?.is_some() {
        for body in bodies() {
            let sql = "INSERT INTO pushes (config, body) SELECT number, ? FROM push_configs WHERE task = ?";
            database.run(sql, (body, task))?;
        }
    }
    Ok(())
}

impl ServedTasks<'_> {
    /// Stores a config in place of any with its id, and queues what `first_update` makes of the
    /// task as it is now. Returns false if the task has `limit` other configs.
    pub fn set_push_config(
        &self,
        task: &str,
        id: &str,
        config: &impl Serialize,
        limit: u32,
        first_update: impl FnOnce(ServedTask) -> Option<String>,
    ) -> Result<bool> {
        self.0.write(true, |database| {
            let sql = "SELECT count(*) FROM push_configs WHERE task = ? AND id != ?";
            if database.first(sql, [task, id], |row| row.get(0))? >= Some(limit) {
                return Ok(false);
            }
            let replace = "UPDATE push_configs SET config = ?3, failure = NULL
                           WHERE task = ?1 AND id = ?2";
            let add = "INSERT INTO push_configs (task, id, config) VALUES (?, ?, ?)";
            if database.run(replace, (task, id, Json(config)))? == 0 {
                database.run(add, (task, id, Json(config)))?;
            }
            if let Some(body) = find(database, task)?.and_then(first_update) {
                // A peer that sets its config again and again cannot grow the queue by that.
                let sql = "INSERT INTO pushes (config, body) SELECT number, ? FROM push_configs
                           WHERE task = ? AND id = ? AND number NOT IN (SELECT config FROM pushes)";
                database.run(sql, (body, task, id))?;
            }
            Ok(true)
        })
    }

    pub fn push_configs<C: DeserializeOwned>(&self, task: &str) -> Result<Vec<C>> {
        let sql = "SELECT config FROM push_configs WHERE task = ? ORDER BY number";
        self.0.with(|database| database.all(sql, [task], read_json))
    }

    /// Deletes a config with the notifications that wait for it.
    pub fn delete_push_config(&self, task: &str, id: &str) -> Result<()> {
        let sql = "DELETE FROM push_configs WHERE task = ? AND id = ?";
        self.0.write(false, |database| database.run(sql, [task, id]).map(drop))
    }

    /// Returns the id of each of a task's configs that has lost a notification, with the cause.
    pub fn push_failures(&self, task: &str) -> Result<Vec<(String, String)>> {
        let sql = "SELECT id, failure FROM push_configs WHERE task = ? AND failure IS NOT NULL";
        self.0.with(|database| database.all(sql, [task], |row| row.try_into()))
    }

    /// Takes a notification that is due and is the first of its config. It is due again at `until`,
    /// in case this process dies.
    pub fn claim_push<C: DeserializeOwned>(&self, until: Time) -> Result<Option<Push<C>>> {
        let sql = "SELECT pushes.id, peer, push_configs.config, attempts + 1, body FROM pushes
                   CROSS JOIN push_configs CROSS JOIN served_tasks
                   WHERE number = pushes.config AND served_tasks.id = task
                   AND pushes.id = (SELECT id FROM pushes WHERE due_at <= ? AND id IN (
                       SELECT min(id) FROM pushes GROUP BY config
                   ) ORDER BY due_at LIMIT 1)";
        self.0.write(false, |database| {
            let push = database.first(sql, [now()], |row| {
                let (id, peer, Json(config), attempts, body) = row.try_into()?;
                Ok(Push { id, peer, config, attempts, body })
            })?;
            if let Some(Push { id, attempts, .. }) = &push {
                let sql = "UPDATE pushes SET due_at = ?, attempts = ? WHERE id = ?";
                database.run(sql, (until, attempts, id))?;
            }
            Ok(push)
        })
    }

    pub fn postpone_push(&self, id: i64, until: Time) -> Result<()> {
        let sql = "UPDATE pushes SET due_at = ? WHERE id = ?";
        self.0.write(false, |database| database.run(sql, (until, id)).map(drop))
    }

    /// Removes a notification that was sent or, with a `failure`, given up.
    pub fn end_push(&self, id: i64, failure: Option<&str>) -> Result<()> {
        self.0.write(false, |database| {
            let sql = "UPDATE push_configs SET failure = coalesce(?, failure)
                       WHERE number = (SELECT config FROM pushes WHERE id = ?)";
            database.run(sql, (failure, id))?;
            database.run("DELETE FROM pushes WHERE id = ?", [id]).map(drop)
        })
    }
}
