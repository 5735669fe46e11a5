//! What a node does with the queue: it claims jobs, hands in what became of them, and frees those
//! of nodes that have died.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::json;
use toolcell_runtime::journal::now;
use toolcell_runtime::{Status, Verdict};

use super::{JobKey, Queue, Result, hash_of, json_rows};
use crate::Host;
use crate::sql::{self, Connection};

/// A job that has been taken over twice may be what kills its nodes. A node claims one such job at
/// a time, so that the jobs which only happened to run beside it are not taken for guilty too. An
/// index of the schema has the same condition.
const IS_SUSPECT: &str = "takeovers >= 2";
/// The waits of a job that is put off start at a second, and double up to about four minutes.
const NEXT_DELAY: &str = "not_before = ?4 + 1000000 * (1 << CAST(delays AS INTEGER)),
    delays = CASE WHEN delays < 8 THEN delays + 1 ELSE delays END";

pub struct RunningBatch {
    pub key: i64,
    pub limits: String,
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

/// A job's result, as the queue keeps it.
pub struct ResultLine {
    pub job_id: String,
    pub status: Status,
    pub line: String,
    /// The task and the verdict of a graded job.
    pub grade: Option<(String, Option<Verdict>)>,
    pub files: Vec<(String, Vec<u8>)>,
}

pub enum Outcome {
    Final(ResultLine),
    /// The job waits for the answer to a question with this digest, and has that as its result
    /// meanwhile.
    Asked(String, ResultLine),
    /// The job's question is still open.
    StillWaiting,
    /// The job cannot be run for now, for this reason.
    Postponed(String),
    Interrupted,
    NotStarted,
}

pub struct EndedJob {
    pub key: JobKey,
    pub outcome: Outcome,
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
    /// Lists the batches whose jobs may run, with the oldest first.
    pub fn running(&self) -> Result<Vec<RunningBatch>> {
        let free = "SELECT not_before <= ?1 FROM queue_work WHERE host IS NULL AND batch = key";
        let sql = format!(
            "SELECT key, limits,
                 ({free} AND NOT {IS_SUSPECT} ORDER BY not_before LIMIT 1),
                 ({free} AND {IS_SUSPECT} AND not_before <= ?1 ORDER BY number LIMIT 1)
             FROM queue_batches WHERE state = 'running' ORDER BY created_at"
        );
        self.with(|database| {
            database.all(&sql, [now()], |row| {
                let holds = |column: usize| {
                    Ok::<_, sql::Error>(row.get::<_, Option<bool>>(column)?.unwrap_or(false))
                };
                Ok(RunningBatch {
                    key: row.get(0)?,
                    limits: row.get(1)?,
                    has_free_jobs: holds(2)?,
                    has_free_suspect: holds(3)?,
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

/// Returns the SQL condition that a job's number is among those of a query. PostgreSQL is given an
/// array, which it works out once and always looks up in the index.
fn is_among(database: &Connection, query: &str) -> String {
    match database.is_postgres() {
        true => format!("number = ANY (ARRAY ({query}))"),
        false => format!("number IN ({query})"),
    }
}

fn claim(
    database: &Connection,
    host: &Host,
    batch: i64,
    count: usize,
    is_suspect: bool,
) -> sql::Result<Vec<ClaimedJob>> {
    let free = format!(
        "SELECT number FROM queue_work
         WHERE batch = ?1 AND host IS NULL AND not_before <= ?3 AND {} {IS_SUSPECT}
             AND EXISTS (SELECT 1 FROM queue_batches WHERE key = ?1 AND state = 'running')
         ORDER BY not_before, number LIMIT ?4 {}",
        if is_suspect { "" } else { "NOT" },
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

/// Stores the outcomes of one batch's jobs. That of a job which `host` no longer has is dropped.
fn hand_in(database: &Connection, host: &Host, batch: i64, jobs: &[&EndedJob]) -> sql::Result<()> {
    const IS_OWN: &str = "batch = ?1 AND host = ?2";
    // This has each job that gets a result, with the number of the result that it had meanwhile.
    let mut answered = HashMap::<i64, Option<i64>>::new();
    let finished = jobs.iter().filter(|job| matches!(job.outcome, Outcome::Final(_)));
    let finished = Vec::from_iter(finished.map(|job| [job.key.number]));
    if !finished.is_empty() {
        let numbers =
            format!("SELECT CAST(value ->> 0 AS BIGINT) FROM {}", json_rows(database, "?3"));
        let sql = format!(
            "DELETE FROM queue_work WHERE {IS_OWN} AND {} RETURNING number, pending_result",
            is_among(database, &numbers)
        );
        let values = (batch, &host.name, json!(finished).to_string());
        answered.extend(database.all(&sql, values, |row| <(i64, Option<i64>)>::try_from(row))?);
    }
    for EndedJob { key, outcome } in jobs {
        let put_back = |changes: &str, time: i64, text: Option<&String>| {
            let sql = format!(
                "UPDATE queue_work SET host = NULL, {changes}, problem = ?5
                 WHERE {IS_OWN} AND number = ?3 RETURNING pending_result"
            );
            let values = (batch, &host.name, key.number, time, text);
            database.first(&sql, values, |row| row.get::<_, Option<i64>>(0))
        };
        match outcome {
            Outcome::Final(_) => {}
            Outcome::Asked(..) => {
                let earlier = put_back(NEXT_DELAY, now(), None)?;
                answered.extend(earlier.map(|earlier| (key.number, earlier)));
            }
            Outcome::StillWaiting => _ = put_back(NEXT_DELAY, now(), None)?,
            Outcome::Postponed(why) => {
                put_back(&format!("{NEXT_DELAY}, failures = failures + 1"), now(), Some(why))?;
            }
            Outcome::Interrupted => _ = put_back("not_before = ?4", 0, None)?,
            Outcome::NotStarted => _ = put_back("not_before = ?4, claims = claims - 1", 0, None)?,
        }
    }

    let mut results = Vec::new();
    for EndedJob { key, outcome } in jobs {
        let Some(earlier) = answered.get(&key.number) else { continue };
        let (question, result) = match outcome {
            Outcome::Final(result) => (None, result),
            Outcome::Asked(question, result) => (Some((key.number, question)), result),
            _ => continue,
        };
        if let Some(earlier) = earlier {
            let sql = "DELETE FROM queue_results WHERE batch = ? AND number = ?";
            database.send(sql, (batch, *earlier))?;
        }
        for (path, bytes) in &result.files {
            let sql = "INSERT INTO queue_files VALUES (?1, ?2, ?3)
                       ON CONFLICT (batch, name_hash) DO UPDATE SET bytes = ?3";
            database.send(sql, (batch, hash_of(&[&result.job_id, path]), bytes))?;
        }
        results.push((question, result));
    }
    if results.is_empty() {
        return Ok(());
    }
    add_results(database, batch, &results, answered.values().flatten().count() as i64)
}

/// Counts and stores results. One that says that its job waits comes with the job's number and its
/// question. `replaced` is the number of such results that were deleted to make way for these.
fn add_results(
    database: &Connection,
    batch: i64,
    results: &[(Option<(i64, &String)>, &ResultLine)],
    replaced: i64,
) -> sql::Result<()> {
    let count =
        |status| results.iter().filter(|(_, result)| result.status == status).count() as i64;
    let (succeeded, timed_out) = (count(Status::Success), count(Status::Timeout));
    let pending = results.iter().filter(|(question, _)| question.is_some()).count() as i64;
    let failed = results.len() as i64 - succeeded - timed_out - pending;
    let size = |result: &ResultLine| {
        result.line.len() + result.files.iter().map(|(_, bytes)| bytes.len()).sum::<usize>()
    };
    let bytes = results.iter().map(|(_, result)| size(result) as i64).sum::<i64>();
    // The row stays locked until the commit, which puts the results' numbers in that order. No
    // answer is awaited from here on, so a node that stops now does not keep the lock.
    let sql = "UPDATE queue_batches SET last_result = last_result + ?2, succeeded = succeeded + ?3,
                   failed = failed + ?4, timed_out = timed_out + ?5,
                   pending_approval = pending_approval + ?6, bytes = bytes + ?7, changed_at = ?8,
                   state = CASE WHEN succeeded + failed + timed_out + ?3 + ?4 + ?5 = jobs
                                THEN 'finished' ELSE state END
               WHERE key = ?1";
    let added = results.len() as i64;
    let values = (batch, added, succeeded, failed, timed_out, pending - replaced, bytes, now());
    database.send(sql, values)?;

    // Each result is numbered back from the batch's last.
    let last = "(SELECT last_result FROM queue_batches WHERE key = ?1)";
    let mut rows = Vec::new();
    for (before_last, (question, result)) in (0..added).rev().zip(results) {
        let grade = result.grade.as_ref().map(|grade| json!(grade).to_string());
        rows.push((before_last, result.line.len(), grade, &result.line));
        if let Some((number, question)) = question {
            let sql = format!(
                "UPDATE queue_work SET question = ?3, pending_result = {last} - ?4
                 WHERE batch = ?1 AND number = ?2"
            );
            database.send(&sql, (batch, *number, *question, before_last))?;
        }
    }
    let sql = format!(
        "INSERT INTO queue_results
         SELECT ?1, {last} - CAST(value ->> 0 AS BIGINT), CAST(value ->> 1 AS BIGINT),
             value ->> 2, value ->> 3
         FROM {}",
        json_rows(database, "?2")
    );
    database.send(&sql, (batch, json!(rows).to_string()))
}
