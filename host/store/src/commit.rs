//! Stores batches of several runs in one transaction, under the lease that each run began with.

use std::collections::HashMap;
use std::sync::Arc;

use toolcell_runtime::journal::{Batch, Entry};

use crate::Retention;
use crate::database::{Database, Result};
use crate::short_runs::{self, Step};
use crate::sql::Host;

const RUNS_BETWEEN_SWEEPS: i64 = 64;

/// The `id` of each run that a transaction has started.
type NewRuns<'a> = HashMap<&'a str, i64>;

fn only_releases(batch: &Batch) -> bool {
    matches!(batch.entries[..], [Entry::Released])
}

impl Database {
    pub fn store(&self, batches: &[&Batch], syncs: bool, retention: Retention) -> Result<()> {
        let stored = self.under_lease(|host| self.store_as(host, batches, syncs, retention));
        // A failed release is the last that is heard of its run.
        if let Err(error) = &stored
            && (error.is_unavailable() || batches.len() == 1)
        {
            for batch in batches.iter().filter(|batch| only_releases(batch)) {
                self.holds.borrow_mut().remove(&batch.run_id);
                // The run would otherwise stay claimed for as long as this node lives.
                if error.is_unavailable() {
                    self.host().give_up();
                }
            }
        }
        stored
    }

    fn store_as(
        &self,
        host: &Arc<Host>,
        batches: &[&Batch],
        syncs: bool,
        retention: Retention,
    ) -> Result<()> {
        let mut current = Vec::with_capacity(batches.len());
        for batch in batches {
            match self.holds.borrow().check(&batch.run_id, host) {
                Ok(()) => current.push(*batch),
                // The end of the lease has released the run already.
                Err(_) if only_releases(batch) => {}
                Err(error) => return Err(error),
            }
        }
        let steps = short_runs::steps(&current);
        let new_runs = self.write_concurrently(host, syncs, || {
            let new_runs = self.store_steps(&steps)?;
            if !self.is_postgres() && !new_runs.is_empty() {
                let is_sweep_due = new_runs.values().any(|run| run % RUNS_BETWEEN_SWEEPS == 0);
                self.forget(retention, is_sweep_due)?;
            }
            Ok(new_runs)
        })?;
        if self.is_postgres() {
            self.update_holds(host, batches, &new_runs);
        }
        Ok(())
    }

    fn store_steps<'a>(&self, steps: &[Step<'a>]) -> Result<NewRuns<'a>> {
        let starts = |step: &&Step<'_>| matches!(step.batch.entries[0], Entry::Started { .. });
        let mut ids = self.draw_ids(steps.iter().filter(starts).count())?.into_iter();
        let mut new_runs = NewRuns::new();
        for step in steps {
            let row_of = |run_id: &str| {
                new_runs.get(run_id).map_or_else(|| self.row_of(run_id), |id| Ok(*id))
            };
            let run_id = &*step.batch.run_id;
            let run = match &step.batch.entries[0] {
                Entry::Started { at, script, start } => {
                    let parent = start.parent.as_ref().map(|parent| row_of(&parent.run_id));
                    let run =
                        self.insert_run(ids.next(), parent.transpose()?, *at, script, start, step)?;
                    new_runs.insert(run_id, run);
                    run
                }
                _ => row_of(run_id)?,
            };
            self.store_entries(run, step)?;
        }
        Ok(new_runs)
    }

    /// Draws the ids of new runs in one round trip, so that no insert has to be waited for. SQLite
    /// picks them as it inserts.
    fn draw_ids(&self, count: usize) -> Result<Vec<i64>> {
        if count == 0 || !self.is_postgres() {
            return Ok(Vec::new());
        }
        let sql = "SELECT nextval('runs_id_seq') FROM generate_series(1, ?)";
        self.all(sql, [count as i64], |row| row.get(0))
    }

    fn update_holds(&self, host: &Host, batches: &[&Batch], new_runs: &NewRuns<'_>) {
        let holds = &mut *self.holds.borrow_mut();
        for (run_id, run) in new_runs {
            holds.add(run_id, *run, host);
        }
        for batch in batches {
            if batch.entries.iter().any(|entry| matches!(entry, Entry::Released | Entry::Discarded))
            {
                holds.remove(&batch.run_id);
            }
        }
    }
}
