//! Stores what became of the jobs that a node had claimed.

use std::collections::HashMap;

use serde_json::json;
use toolcell_runtime::journal::now;
use toolcell_runtime::{Status, Verdict};

use super::{JobKey, hash_of, is_among, json_rows};
use crate::Host;
use crate::sql::{self, Connection};

/// The waits of a job that is put off start at a second, and double up to about four minutes.
const NEXT_DELAY: &str = "not_before = ?4 + 1000000 * (1 << CAST(delays AS INTEGER)),
    delays = CASE WHEN delays < 8 THEN delays + 1 ELSE delays END";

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

/// Stores the outcomes of one batch's jobs. That of a job which `host` no longer has is dropped.
pub(super) fn hand_in(
    database: &Connection,
    host: &Host,
    batch: i64,
    jobs: &[&EndedJob],
) -> sql::Result<()> {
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
