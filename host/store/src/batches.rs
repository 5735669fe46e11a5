//! What the journal knows of a batch that has not finished.
//!
//! A resumed batch runs a job again if the job has no run. That is safe only while the journal has
//! the batch's row, because retention then notes each run with effects that it forgets.

use std::sync::Arc;

use toolcell_runtime::journal::{Pending, Time, now};

use crate::database::{Database, Result};
use crate::{BatchIndex, Store};

/// This text sorts after every character of a run's id, so it ends the range of ids that have a
/// given prefix.
const AFTER_ANY_ID: &str = "~";

impl Store {
    /// Notes that a batch is under way, whose runs have ids that start with `prefix`.
    pub fn begin_batch(&self, prefix: String) -> Pending<()> {
        let sql = "INSERT INTO batches VALUES (?1, ?2)
                   ON CONFLICT (prefix) DO UPDATE SET started_at = ?2";
        self.worker.ask(move |database| {
            database.write(true, || database.run(sql, (prefix, now())).map(drop))
        })
    }

    pub fn end_batch(&self, prefix: String) -> Pending<()> {
        let sql = "DELETE FROM batches WHERE prefix = ?";
        self.worker
            .ask(move |database| database.write(false, || database.run(sql, [prefix]).map(drop)))
    }

    /// Adds the batch's runs to `batch_index`, each under the key that `key_of` finds in its id.
    /// Returns whether the journal has the batch's row, without which runs may be missing.
    pub fn recall_batch(
        &self,
        prefix: String,
        batch_index: Arc<BatchIndex>,
        key_of: fn(&str) -> &str,
    ) -> Pending<bool> {
        // Forgotten runs come last, so that no harmless attempt at the same job replaces one.
        let queries = [
            "SELECT run_id, has_effects FROM runs WHERE run_id BETWEEN ?1 AND ?1 || ?2 ORDER BY id",
            "SELECT run_id, 1 FROM forgotten_runs WHERE prefix = ?1 AND run_id < ?1 || ?2",
        ];
        self.worker.ask(move |database| {
            database.read(|| {
                for sql in queries {
                    database.all(sql, (&prefix, AFTER_ANY_ID), |row| {
                        let (run_id, has_effects): (String, bool) = row.try_into()?;
                        Ok(batch_index.add_run(key_of(&run_id), &run_id, has_effects)?)
                    })?;
                }
                let sql = "SELECT 1 FROM batches WHERE prefix = ?";
                Ok(database.first(sql, [&prefix], |_| Ok(()))?.is_some())
            })
        })
    }

    /// Returns the last id that starts with `job_prefix` among the runs of a batch, forgotten or not,
    /// and whether that run had effects.
    pub fn latest_run(
        &self,
        prefix: String,
        job_prefix: String,
    ) -> Pending<Option<(String, bool)>> {
        let sql = "SELECT run_id, has_effects FROM runs WHERE run_id BETWEEN ?2 AND ?2 || ?3
                   UNION ALL
                   SELECT run_id, TRUE FROM forgotten_runs
                   WHERE prefix = ?1 AND run_id BETWEEN ?2 AND ?2 || ?3
                   ORDER BY run_id DESC LIMIT 1";
        self.worker.ask(move |database| {
            database.first(sql, (prefix, job_prefix, AFTER_ANY_ID), |row| row.try_into())
        })
    }

    /// Returns whether a run of the batch, which the journal no longer has, surely had no effects.
    pub fn was_forgotten_without_effects(&self, prefix: String, run_id: String) -> Pending<bool> {
        let sql = "SELECT 1 FROM batches WHERE prefix = ?1
                   AND NOT EXISTS (SELECT 1 FROM forgotten_runs WHERE prefix = ?1 AND run_id = ?2)";
        self.worker
            .ask(move |database| Ok(database.first(sql, (prefix, run_id), |_| Ok(()))?.is_some()))
    }

    /// Returns whether a run from that time is old enough for the journal to have forgotten it.
    pub fn may_have_forgotten(&self, time: Time) -> bool {
        (now() - time) as f64 / 1e6 > self.retention.max_age.as_secs_f64()
    }
}

impl Database {
    /// Keeps the id of a run with effects that is about to be forgotten, if a batch may ask for it.
    pub fn note_forgotten_run(&self, run_id: &str) -> Result<()> {
        let sql = "INSERT INTO forgotten_runs
                   SELECT prefix, ?1 FROM batches WHERE ?1 BETWEEN prefix AND prefix || ?2
                   ON CONFLICT DO NOTHING";
        self.send(sql, (run_id, AFTER_ANY_ID))
    }

    /// Forgets the batches that were last started before `limit` and have no run left.
    pub fn forget_abandoned_batches(&self, limit: Time) -> Result<()> {
        let sql = "DELETE FROM batches WHERE started_at < ?1
                   AND NOT EXISTS (SELECT 1 FROM runs
                                   WHERE run_id BETWEEN prefix AND prefix || ?2)";
        self.send(sql, (limit, AFTER_ANY_ID))
    }
}
