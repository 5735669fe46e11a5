//! Sums over many tasks, from the totals that the archive's triggers keep for each.

use std::ops::Range;

use serde::de::DeserializeOwned;
use toolcell_runtime::journal::Time;

use super::{Archive, ArchiveError, Result};
use crate::columns::VariantName;
use crate::sql::{self};

const MIN_ID_CHARS: usize = 4;

/// Which tasks are summed. A task belongs to the time at which its message came in.
pub struct Selection {
    pub period: Range<Time>,
    /// Without a conversation's full id, runs outside any conversation are summed too.
    pub conversation: Option<String>,
}

/// The tasks that have ended in one way, or that have no ending yet.
pub struct EndingSum<E> {
    pub ending: Option<E>,
    pub tasks: u64,
    pub seconds: f64,
    pub first_at: Time,
}

/// The requests to one model at one stage, or the calls at one stage.
pub struct StageSum<S> {
    pub stage: S,
    /// A sum of calls has none.
    pub model: Option<String>,
    /// Whether the work belongs to tasks that are done.
    pub is_done: bool,
    pub count: u64,
    pub failed: u64,
    pub seconds: f64,
    pub input_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    pub output_tokens: u64,
    pub is_estimate: bool,
    pub cost: f64,
    /// Whether tokens were used that `cost` leaves out.
    pub lacks_price: bool,
}

pub struct Sums<E, S> {
    pub endings: Vec<EndingSum<E>>,
    pub stages: Vec<StageSum<S>>,
}

impl Archive {
    /// The agent decides what an ending and a stage are.
    pub fn sums<E: DeserializeOwned, S: DeserializeOwned>(
        &self,
        selection: &Selection,
    ) -> Result<Sums<E, S>> {
        self.flush_events()?;
        let endings = "SELECT ending, count(*), sum(CAST(micros AS FLOAT)) / 1e6, min(at)
                       FROM task_totals
                       WHERE at >= ?1 AND at < ?2 AND (?3 IS NULL OR conversation = ?3)
                       GROUP BY ending ORDER BY ending NULLS FIRST";
        let stages = "SELECT stage, nullif(model, ''), ending IS NOT NULL,
                          sum(CAST(count AS FLOAT)), sum(CAST(failed AS FLOAT)), sum(seconds),
                          sum(input), sum(cache_read), sum(cache_write), sum(output),
                          max(CAST(is_estimate AS INT)), sum(cost), max(CAST(lacks_price AS INT))
                      FROM stage_totals s LEFT JOIN task_totals t ON node = root
                      WHERE coalesce(t.at, s.at) BETWEEN ?1 AND ?2 - 1
                          AND (?3 IS NULL OR conversation = ?3)
                      GROUP BY 1, 2, 3 ORDER BY 1, 2 NULLS FIRST, 3";
        let bounds = (selection.period.start, selection.period.end, &selection.conversation);
        let ending = |row: &sql::Row<'_>| {
            Ok(EndingSum {
                ending: row.get::<_, Option<VariantName<E>>>(0)?.map(|ending| ending.0),
                tasks: row.get::<_, f64>(1)? as u64,
                seconds: row.get(2)?,
                first_at: row.get(3)?,
            })
        };
        let stage = |row: &sql::Row<'_>| {
            let whole = |column: usize| row.get::<_, f64>(column).map(|sum| sum as u64);
            Ok(StageSum {
                stage: row.get::<_, VariantName<S>>(0)?.0,
                model: row.get(1)?,
                is_done: row.get(2)?,
                count: whole(3)?,
                failed: whole(4)?,
                seconds: row.get(5)?,
                input_tokens: whole(6)?,
                cache_read_tokens: whole(7)?,
                cache_write_tokens: whole(8)?,
                output_tokens: whole(9)?,
                is_estimate: row.get(10)?,
                cost: row.get(11)?,
                lacks_price: row.get(12)?,
            })
        };
        self.with(|database| {
            database.read(|| {
                let endings = database.all(endings, bounds, ending)?;
                Ok(Sums { endings, stages: database.all(stages, bounds, stage)? })
            })
        })
    }

    /// Finds a run that has asked a model or started children outside any conversation. `id` is its
    /// id, or the start or end of that.
    pub fn traced_run(&self, id: &str) -> Result<Option<String>> {
        self.flush_events()?;
        let id = id.trim();
        if id.len() < MIN_ID_CHARS {
            return Ok(None);
        }
        // The ids of runs have hyphens, and those of tasks have none.
        let sql = "SELECT run FROM (
                       SELECT root AS run FROM stage_totals WHERE root LIKE '%-%'
                       UNION SELECT parent_run FROM conversations
                           WHERE parent_run IS NOT NULL AND parent IS NULL
                   ) AS runs
                   WHERE ?1 IN (substr(run, 1, length(?1)), substr(run, length(run) - length(?1) + 1))
                   LIMIT 2";
        let mut found = self.with(|database| database.all(sql, [id], |row| row.get(0)))?;
        if found.len() > 1 {
            return Err(ArchiveError::Refused(format!("several runs match {id}")));
        }
        Ok(found.pop())
    }
}
