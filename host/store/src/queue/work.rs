//! What a node does with the queue: it claims jobs, hands in what became of them, and frees those
//! of nodes that have died.

use std::collections::BTreeMap;
use std::sync::Arc;

use toolcell_runtime::journal::now;

use super::outcomes::{EndedJob, hand_in};
use super::{IS_FREE, IS_FREE_SUSPECT, JobKey, Queue, Result, has_due_job, is_among};
use crate::Host;
use crate::columns::Json;
use crate::sql::{self, Connection};

pub struct RunningBatch {
    pub key: i64,
    pub id: String,
    pub limits: String,
    /// How this node's grants differ from the batch's. If they do, it must claim none of its jobs.
    pub grant_difference: Option<String>,
    pub has_free_jobs: bool,
    pub has_free_suspect: bool,
}

pub struct ClaimedJob {
    pub key: JobKey,
    pub line: String,
    /// Whether the job has been claimed before, and so may have a run in the journal.
    pub may_have_run: bool,
    pub takeovers: i64,
    pub is_suspect: bool,
    /// How often the job was put off because of a problem.
    pub failures: i64,
    /// The digest of the question that the job was waiting for.
    pub question: Option<String>,
}

/// What a node hands in and asks for in one transaction.
#[derive(Default)]
pub struct Exchange {
    pub ended: Vec<EndedJob>,
    /// The key of each batch to claim from, and how many of its jobs.
    pub wanted: Vec<(i64, usize)>,
    /// The key of a batch to claim one suspect job from.
    pub suspect_of: Option<i64>,
}

impl Queue {
    /// Lists the batches whose jobs may run.
    pub fn running(&self) -> Result<Vec<RunningBatch>> {
        let sql = format!(
            "SELECT key, limits, {}, {}, id, grants FROM queue_batches WHERE state = 'running'",
            has_due_job(IS_FREE),
            has_due_job(IS_FREE_SUSPECT),
        );
        self.with(|database| {
            database.all(&sql, [now()], |row| {
                Ok(RunningBatch {
                    key: row.get(0)?,
                    limits: row.get(1)?,
                    has_free_jobs: row.get(2)?,
                    has_free_suspect: row.get(3)?,
                    id: row.get(4)?,
                    grant_difference: self.grant_difference(&row.get::<_, Json<_>>(5)?.0),
                })
            })
        })
    }

    /// Frees the jobs of every lease that is over, and returns how many those were. Such a lease can
    /// commit nothing more, so the journal has all that its jobs will ever have recorded.
    pub fn free_abandoned_jobs(&self, host: &Arc<Host>) -> Result<usize> {
        self.with(|database| {
            let claimed = "SELECT DISTINCT host FROM queue_work WHERE host IS NOT NULL";
            let has_no_lease = " AND NOT EXISTS (SELECT 1 FROM node_leases
                                                 WHERE name = host AND expires_at > now())";
            let sql = format!("{claimed}{}", database.dialect("", has_no_lease));
            let holders: Vec<String> = database.all(&sql, (), |row| row.get(0))?;
            let sql = "UPDATE queue_work SET host = NULL, takeovers = takeovers + 1 WHERE host = ?";
            let dead = holders.iter().filter(|holder| !host.is_alive(Some(holder)));
            dead.map(|dead| database.write_concurrently(host, true, || database.run(sql, [dead])))
                .sum()
        })
    }

    /// Stores what became of some jobs and claims more, unless the lease of `host` is over.
    pub fn exchange(&self, host: &Arc<Host>, exchange: &Exchange) -> Result<Vec<ClaimedJob>> {
        // Every node locks the batches' rows in the same order.
        let mut ended = BTreeMap::<i64, Vec<&EndedJob>>::new();
        for job in &exchange.ended {
            ended.entry(job.key.batch).or_default().push(job);
        }
        self.with(|database| {
            database.write_concurrently(host, true, || {
                let mut claimed = Vec::new();
                for (batch, count) in &exchange.wanted {
                    claimed.extend(claim(database, host, *batch, *count, false)?);
                }
                if let Some(batch) = exchange.suspect_of {
                    claimed.extend(claim(database, host, batch, 1, true)?);
                }
                // This comes last, since it locks a row that every node needs.
                for (batch, jobs) in &ended {
                    hand_in(database, host, *batch, jobs)?;
                }
                Ok(claimed)
            })
        })
    }
}

/// A job that was put off and is due comes before those that have never started.
fn claim(
    database: &Connection,
    host: &Host,
    batch: i64,
    count: usize,
    is_suspect: bool,
) -> sql::Result<Vec<ClaimedJob>> {
    let free = format!(
        "SELECT number FROM queue_work
         WHERE batch = ?1 AND {} AND not_before <= ?3
             AND EXISTS (SELECT 1 FROM queue_batches WHERE key = ?1 AND state = 'running')
         ORDER BY not_before DESC, number LIMIT ?4 {}",
        if is_suspect { IS_FREE_SUSPECT } else { IS_FREE },
        database.dialect("", "FOR UPDATE SKIP LOCKED"),
    );
    let sql = format!(
        "UPDATE queue_work SET host = ?2, claims = claims + 1 WHERE batch = ?1 AND {}
         RETURNING number, claims, takeovers, failures, question,
             (SELECT line FROM queue_jobs
              WHERE queue_jobs.batch = ?1 AND queue_jobs.number = queue_work.number)",
        is_among(database, &free)
    );
    let mut jobs = database.all(&sql, (batch, &host.name, now(), count as i64), |row| {
        Ok(ClaimedJob {
            key: JobKey { batch, number: row.get(0)? },
            may_have_run: row.get::<_, i64>(1)? > 1,
            takeovers: row.get(2)?,
            is_suspect,
            failures: row.get(3)?,
            question: row.get(4)?,
            line: row.get(5)?,
        })
    })?;
    jobs.sort_by_key(|job| job.key.number);
    Ok(jobs)
}
