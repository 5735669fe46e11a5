//! Forgetting old runs. A run that another has started is forgotten only with its root.

use std::time::Duration;

use rusqlite::Params;
use toolcell_runtime::journal::{Time, now};

use crate::database::{Database, Result};
use crate::hosts::heartbeat_file;
use crate::run_trees::WITH_TREE;

const RUNS_WITHOUT_EFFECTS: i64 = 1000;

/// A run that waits for a person is never forgotten.
const HAS_OPEN_QUESTION: &str = "id IN (SELECT run FROM questions WHERE answer IS NULL)";
/// The record of a run that was cut off is all that says which of its writes were made.
const IS_UNFINISHED: &str = "has_effects AND undone = 'no'
    AND coalesce(status, 'interrupted') IN ('interrupted', 'pending_approval')";
/// These are the runs that the user is likeliest to undo or apply next, and the one that is
/// starting.
const IS_LATEST: &str = "id IN (
    SELECT max(id) FROM runs
    UNION SELECT coalesce(max(id), 0) FROM runs
        WHERE has_effects AND ended_at NOT NULL AND parent IS NULL
    UNION SELECT coalesce(max(id), 0) FROM runs
        WHERE ended_at NOT NULL AND undone = 'no' AND parent IS NULL
            AND EXISTS (SELECT 1 FROM files WHERE run = id)
    UNION SELECT coalesce(max(run), 0) FROM proposed_files JOIN runs ON id = run WHERE is_dry_run)";

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub max_age: Duration,
    /// When the journal is larger than this, the oldest runs are deleted, starting with those that
    /// changed nothing. The latest runs and the unfinished ones are kept.
    pub max_bytes: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { max_age: Duration::from_secs(30 * 24 * 3600), max_bytes: 2 << 30 }
    }
}

impl Database {
    /// Deletes the runs that are too old, and more if the journal is too large. If `is_sweep_due`,
    /// it also deletes the surplus of runs without effects and the stale lock files, which takes
    /// longer. It must be called within a transaction.
    pub fn forget(&self, retention: Retention, is_sweep_due: bool) -> Result<()> {
        let limit =
            now().saturating_sub(retention.max_age.as_micros().try_into().unwrap_or(i64::MAX));
        let sql = format!(
            "SELECT started_at FROM runs WHERE parent IS NULL AND NOT {HAS_OPEN_QUESTION}
             ORDER BY id LIMIT 1"
        );
        let oldest = self.first(&sql, (), |row| row.get::<_, i64>(0))?;
        if oldest.is_some_and(|oldest| oldest < limit) {
            let which = "started_at < ?1 AND coalesce(ended_at, 0) < ?1";
            self.forget_while(which, [limit], || Ok(true))?;
            self.forget_abandoned_batches(limit)?;
        }
        if is_sweep_due {
            // A dry run that can still be applied is spared, since a fork's changes are in such runs.
            let which = "NOT has_effects AND id NOT IN (SELECT run FROM proposed_files)
                         ORDER BY id DESC LIMIT -1 OFFSET ?";
            self.forget_while(which, [RUNS_WITHOUT_EFFECTS], || Ok(true))?;
            self.host.remove_stale_lock_files();
        }
        let is_too_large = || Ok(self.bytes_used()? > retention.max_bytes);
        if is_too_large()? {
            let which = format!(
                "NOT ({IS_UNFINISHED}) AND NOT {IS_LATEST}
                 ORDER BY has_effects, has_effects AND why_final IS NULL, id"
            );
            self.forget_while(&which, (), is_too_large)?;
        }
        Ok(())
    }

    /// Deletes runs for as long as `should_continue` says so, except those with an open question or
    /// a live host. `which` is the SQL condition on the runs, followed by the order in which they
    /// go.
    fn forget_while(
        &self,
        which: &str,
        parameters: impl Params,
        should_continue: impl Fn() -> Result<bool>,
    ) -> Result<()> {
        let sql = format!(
            "SELECT id, host, has_effects FROM runs
             WHERE parent IS NULL AND NOT {HAS_OPEN_QUESTION} AND {which}"
        );
        let runs: Vec<(i64, Option<String>, bool)> =
            self.all(&sql, parameters, |row| row.try_into())?;
        for (run, host, has_effects) in runs {
            if !should_continue()? {
                break;
            }
            if !self.host.is_alive(host.as_deref()) {
                // A run that has children has asked a model, and so has effects.
                if has_effects {
                    self.note_forgotten_tree(run)?;
                }
                self.run("DELETE FROM runs WHERE id = ?", [run])?;
            }
        }
        Ok(())
    }

    /// Keeps what must be known of a run with effects and of its descendants once they are gone,
    /// and removes their files.
    fn note_forgotten_tree(&self, root: i64) -> Result<()> {
        let sql = format!(
            "{WITH_TREE} SELECT run_id, started_at FROM tree CROSS JOIN runs
             WHERE id = member AND has_effects"
        );
        let runs: Vec<(String, Time)> = self.all(&sql, [root], |row| row.try_into())?;
        for (run_id, started_at) in runs {
            self.note_forgotten_run(&run_id)?;
            self.run("UPDATE newest_forgotten SET started_at = max(started_at, ?)", [started_at])?;
            std::fs::remove_file(heartbeat_file(&self.folder, &run_id)).ok();
        }
        Ok(())
    }

    pub fn has_forgotten_since(&self, time: Time) -> Result<bool> {
        let sql = "SELECT 1 FROM newest_forgotten WHERE started_at >= ?";
        Ok(self.first(sql, [time], |_| Ok(()))?.is_some())
    }
}
