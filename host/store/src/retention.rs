//! Forgetting old runs. A run that another has started is forgotten only with its root.

use std::time::Duration;

use toolcell_runtime::journal::{Time, now};

use crate::database::{Database, Result, heartbeat_file};
use crate::run_trees::WITH_TREE;
use crate::sql::{Params, remove_stale_lock_files};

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
        WHERE has_effects AND ended_at IS NOT NULL AND parent IS NULL
    UNION SELECT coalesce(max(id), 0) FROM runs
        WHERE ended_at IS NOT NULL AND undone = 'no' AND parent IS NULL
            AND EXISTS (SELECT 1 FROM files WHERE run = id)
    UNION SELECT coalesce(max(run), 0) FROM proposed_files JOIN runs ON id = run WHERE is_dry_run)";
const IS_UNCHANGED: &str = "id = ? AND host IS NOT DISTINCT FROM ? AND has_effects = ?";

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

/// A run that has no parent, no open question and no live host.
struct Forgettable {
    run: i64,
    host: Option<String>,
    has_effects: bool,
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
            self.forgettable(which, [limit])?.try_for_each(|run| self.forget_run(&run))?;
            self.forget_abandoned_batches(limit)?;
        }
        if is_sweep_due {
            // A dry run that can still be applied is spared, since a fork's changes are in such runs.
            let which = format!(
                "NOT has_effects AND id NOT IN (SELECT run FROM proposed_files)
                 ORDER BY id DESC LIMIT {} OFFSET ?",
                self.dialect("-1", "ALL")
            );
            let mut surplus = self.forgettable(&which, [RUNS_WITHOUT_EFFECTS])?;
            surplus.try_for_each(|run| self.forget_run(&run))?;
            remove_stale_lock_files(self.storage.folder(), &self.host());
        }
        self.shrink_to(retention.max_bytes.try_into().unwrap_or(i64::MAX))
    }

    fn shrink_to(&self, max_bytes: i64) -> Result<()> {
        let mut bytes = self.bytes_on_disk()?;
        if self.is_postgres() && bytes > max_bytes {
            bytes = self.number("SELECT sum(bytes)::bigint FROM row_sizes", ())?;
        }
        if bytes <= max_bytes {
            return Ok(());
        }
        let which = format!(
            "NOT ({IS_UNFINISHED}) AND NOT {IS_LATEST}
             ORDER BY has_effects, has_effects AND why_final IS NULL, id"
        );
        let size_of_tree = format!(
            "{WITH_TREE} SELECT sum(bytes)::bigint FROM row_sizes
             WHERE run = ANY (ARRAY(SELECT member FROM tree))"
        );
        for old in self.forgettable(&which, ())? {
            if self.is_postgres() {
                bytes -= self.number(&size_of_tree, [old.run])?;
                self.forget_run(&old)?;
            } else {
                self.forget_run(&old)?;
                bytes = self.bytes_on_disk()?;
            }
            if bytes <= max_bytes {
                break;
            }
        }
        Ok(())
    }

    /// Returns the size of the journal's pages. On PostgreSQL it includes those that are free.
    fn bytes_on_disk(&self) -> Result<i64> {
        if self.is_postgres() {
            let sql = "SELECT sum(pg_total_relation_size(name))::bigint FROM unnest(
                       '{runs,scripts,calls,replay,contents,files,proposed_files}'::regclass[]) name";
            return self.number(sql, ());
        }
        let pragma = |sql| self.number(sql, ());
        let pages = pragma("PRAGMA page_count")? - pragma("PRAGMA freelist_count")?;
        Ok(pages * pragma("PRAGMA page_size")?)
    }

    fn number(&self, sql: &str, parameters: impl Params) -> Result<i64> {
        Ok(self.first(sql, parameters, |row| row.get::<_, Option<i64>>(0))?.flatten().unwrap_or(0))
    }

    /// Lists the runs that may be deleted. `which` is the SQL condition on the runs, followed by the
    /// order in which they go.
    fn forgettable(
        &self,
        which: &str,
        parameters: impl Params,
    ) -> Result<impl Iterator<Item = Forgettable>> {
        let sql = format!(
            "SELECT id, host, has_effects FROM runs
             WHERE parent IS NULL AND NOT {HAS_OPEN_QUESTION} AND {which}"
        );
        let runs = self.all(&sql, parameters, |row| {
            let (run, host, has_effects) = row.try_into()?;
            Ok(Forgettable { run, host, has_effects })
        })?;
        let host = self.host();
        Ok(runs.into_iter().filter(move |old| !host.is_alive(old.host.as_deref())))
    }

    /// Deletes a run, unless another node has taken it up since it was listed.
    fn forget_run(&self, old: &Forgettable) -> Result<()> {
        let row = (old.run, &old.host, old.has_effects);
        // A run that has children has asked a model, and so has effects.
        if old.has_effects {
            let lock = self.dialect("", "FOR UPDATE SKIP LOCKED");
            let sql = format!("SELECT 1 FROM runs WHERE {IS_UNCHANGED} {lock}");
            if self.first(&sql, row, |_| Ok(()))?.is_none() {
                return Ok(());
            }
            self.note_forgotten_tree(old.run)?;
        }
        self.send(&format!("DELETE FROM runs WHERE {IS_UNCHANGED}"), row)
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
            self.send("DELETE FROM newest_forgotten WHERE started_at < ?", [started_at])?;
            let sql = "INSERT INTO newest_forgotten
                       SELECT ? WHERE NOT EXISTS (SELECT 1 FROM newest_forgotten)";
            self.send(sql, [started_at])?;
            std::fs::remove_file(heartbeat_file(self.storage.folder(), &run_id)).ok();
        }
        Ok(())
    }

    pub fn has_forgotten_since(&self, time: Time) -> Result<bool> {
        let sql = "SELECT 1 FROM newest_forgotten WHERE started_at >= ?";
        Ok(self.first(sql, [time], |_| Ok(()))?.is_some())
    }
}
