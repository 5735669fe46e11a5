//! Forgetting old runs.

use std::time::Duration;

use rusqlite::Params;
use toolcell_runtime::journal::now;

use crate::database::{Database, Result};
use crate::hosts::pulse_file;

const RUNS_WITHOUT_EFFECTS: i64 = 1000;

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub max_age: Duration,
    /// Past it the oldest runs go, first those that changed nothing.
    pub max_bytes: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { max_age: Duration::from_secs(30 * 24 * 3600), max_bytes: 2 << 30 }
    }
}

impl Database {
    /// Call within a transaction. Unless it `is_due`, it does little where there is little to do.
    pub fn forget(&self, retention: Retention, is_due: bool) -> Result<()> {
        let limit =
            now().saturating_sub(retention.max_age.as_micros().try_into().unwrap_or(i64::MAX));
        let oldest = self.first("SELECT started_at FROM runs ORDER BY id LIMIT 1", (), |row| {
            row.get::<_, i64>(0)
        })?;
        if oldest.is_some_and(|oldest| oldest < limit) {
            self.forget_while(
                "WHERE started_at < ?1 AND coalesce(ended_at, 0) < ?1",
                [limit],
                || Ok(true),
            )?;
        }
        if is_due {
            let which = "WHERE NOT has_effects ORDER BY id DESC LIMIT -1 OFFSET ?";
            self.forget_while(which, [RUNS_WITHOUT_EFFECTS], || Ok(true))?;
            self.host.forget_the_dead();
        }
        let is_too_large = || Ok(self.bytes_used()? > retention.max_bytes);
        if is_too_large()? {
            self.forget_while(
                "WHERE id < (SELECT max(id) FROM runs) ORDER BY has_effects, has_effects AND why_final IS NULL, id",
                (),
                is_too_large,
            )?;
        }
        Ok(())
    }

    fn forget_while(
        &self,
        which: &str,
        parameters: impl Params,
        goes_on: impl Fn() -> Result<bool>,
    ) -> Result<()> {
        let sql = format!("SELECT id, run_id, host, has_effects FROM runs {which}");
        let runs: Vec<(i64, String, Option<String>, bool)> =
            self.all(&sql, parameters, |row| row.try_into())?;
        for (run, run_id, host, has_effects) in runs {
            if !goes_on()? {
                break;
            }
            if !self.host.is_alive(host.as_deref()) {
                self.run("DELETE FROM runs WHERE id = ?", [run])?;
                has_effects.then(|| std::fs::remove_file(pulse_file(&self.folder, &run_id)));
            }
        }
        Ok(())
    }
}
