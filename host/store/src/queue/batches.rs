//! Submits, cancels, resumes and deletes batches.

use futures::executor::block_on;
use serde_json::{Value, json};
use toolcell_runtime::journal::now;
use toolcell_runtime::{as_text, clip};

use super::reading::{BatchView, State};
use super::run_ids::{JobKey, KEY_BITS, batch_prefix};
use super::{Queue, QueueError, Result, hash_of, json_rows};
use crate::sql::{self, Connection, Error};

/// A job's number must fit the 20 bits that it has in the ids of its runs.
pub const MAX_JOBS: usize = 1_000_000;
/// Every node looks at each batch that is running, so a tenant may not have too many.
const MAX_UNFINISHED_BATCHES: i64 = 1000;
const MIN_JOBS_TO_ANALYZE: usize = 5000;

pub struct NewJob {
    pub id: Value,
    /// The job as JSON.
    pub line: String,
}

/// The jobs that one request brings.
pub struct Part {
    /// How many jobs the batch has before these.
    pub first: usize,
    pub jobs: Vec<NewJob>,
    /// Whether another part follows. No job runs until the last part is stored.
    pub has_more: bool,
}

fn refuse<T>(why: impl Into<String>) -> sql::Result<T> {
    Err(Error::Refused(why.into()))
}

impl Queue {
    /// Makes a batch of its first part. Returns false if this same request has made it before.
    pub fn create(&self, id: &str, limits: &str, part: &Part) -> Result<bool> {
        let key = (rand::random::<u64>() >> (64 - KEY_BITS)) as i64;
        // From here on the journal notes each run of the batch that it forgets.
        block_on(self.journal.begin_batch(batch_prefix(key)))
            .map_err(|error| QueueError::Failed(error.to_string()))?;
        let create = |database: &Connection| {
            if let Some(batch) = BatchView::find(self, database, id)? {
                if batch.limits != limits || !has_part(database, batch.key, part)? {
                    return refuse("another batch has this id; choose a new one, or delete that");
                }
                return Ok(false);
            }
            let sql = "SELECT count(*) FROM queue_batches WHERE state != 'finished'";
            if database.first(sql, (), |row| row.get(0))? >= Some(MAX_UNFINISHED_BATCHES) {
                return refuse(format!(
                    "{MAX_UNFINISHED_BATCHES} batches are unfinished, which is the limit; \
                     wait for some, or delete them"
                ));
            }
            let sql = "INSERT INTO queue_batches
                           (key, id, state, limits, grants, created_at, changed_at)
                       VALUES (?1, ?2, 'open', ?3, ?4, ?5, ?5)";
            database.run(sql, (key, id, limits, self.grants_as_json(), now()))?;
            self.insert_part(database, key, part).map(|()| true)
        };
        let created = self.with(|database| database.write(true, || create(database)));
        // After a failure nobody knows whether the batch was stored, so its row stays.
        if matches!(created, Ok(false) | Err(QueueError::Refused(_))) {
            drop(self.journal.end_batch(batch_prefix(key)));
        }
        (self.on_change)();
        created
    }

    /// Adds the next part to a batch that is open. A part that the batch has already changes nothing.
    pub fn add(&self, id: &str, part: &Part) -> Result<()> {
        self.change(id, |database, batch| match batch.state {
            _ if has_part(database, batch.key, part)? => Ok(()),
            State::Open if batch.jobs == part.first as i64 => {
                self.insert_part(database, batch.key, part)
            }
            State::Open => refuse(format!(
                "the batch has {} jobs, so its next part must have that number as \"first\"",
                batch.jobs
            )),
            _ => refuse("the batch has had its last part, and takes no more jobs"),
        })
    }

    fn insert_part(&self, database: &Connection, key: i64, part: &Part) -> sql::Result<()> {
        let total = part.first + part.jobs.len();
        if total > MAX_JOBS {
            return refuse(format!("a batch may have at most {MAX_JOBS} jobs"));
        }
        let bytes = part.jobs.iter().map(|job| job.line.len() as i64).sum::<i64>();
        let sql = "SELECT CAST(coalesce(sum(bytes), 0) AS BIGINT) FROM queue_batches";
        let stored: i64 = database.first(sql, (), |row| row.get(0))?.unwrap_or(0);
        let limit = self.journal.retention.max_bytes;
        if (stored + bytes) as u64 > limit {
            return refuse(format!(
                "the stored batches would take more than {limit} bytes, which is the server's \
                 --journal-size; delete some"
            ));
        }

        let rows = (part.first..).zip(&part.jobs);
        let rows = rows.map(|(number, job)| (number, hash_of(&[&as_text(&job.id)]), &job.line));
        let sql = format!(
            "INSERT INTO queue_jobs
             SELECT ?1, CAST(value ->> 0 AS BIGINT), value ->> 1, value ->> 2 FROM {} WHERE TRUE
             ON CONFLICT DO NOTHING RETURNING number",
            json_rows(database, "?2")
        );
        let rows = json!(Vec::from_iter(rows)).to_string();
        let mut inserted: Vec<i64> = database.all(&sql, (key, rows), |row| row.get(0))?;
        inserted.sort_unstable();
        let is_missing = |(number, _): &(i64, &NewJob)| inserted.binary_search(number).is_err();
        if let Some((_, job)) = (part.first as i64..).zip(&part.jobs).find(is_missing) {
            return refuse(format!("two jobs have the id {}", clip(&job.id.to_string(), 200)));
        }
        let sql = "INSERT INTO queue_work (batch, number)
                   SELECT batch, number FROM queue_jobs WHERE batch = ? AND number >= ?";
        database.run(sql, (key, part.first as i64))?;
        database.run("INSERT INTO queue_parts VALUES (?, ?)", (key, digest(part)))?;
        // Until autovacuum has looked at the new rows, PostgreSQL would read them all at each poll.
        if database.is_postgres() && !part.has_more && total >= MIN_JOBS_TO_ANALYZE {
            database.run("ANALYZE (SKIP_LOCKED) queue_work", ())?;
        }
        let state = match total {
            _ if part.has_more => "open",
            0 => "finished",
            _ => "running",
        };
        let sql = "UPDATE queue_batches SET state = ?, jobs = ?, bytes = bytes + ?, changed_at = ?
                   WHERE key = ?";
        database.run(sql, (state, total as i64, bytes, now(), key)).map(drop)
    }

    /// Lets no more of a batch's jobs start. Each node interrupts those that it is running.
    pub fn cancel(&self, id: &str) -> Result<()> {
        self.change(id, |database, batch| match batch.state {
            State::Open => refuse("the batch lacks its last part and runs nothing; delete it"),
            _ => set_state(database, batch.key, "running", "cancelled"),
        })
    }

    /// Lets a cancelled batch go on under this node's grants, and has the jobs that were put off
    /// looked at again at once. A batch that is running keeps its grants.
    pub fn resume(&self, id: &str) -> Result<()> {
        self.change(id, |database, batch| {
            if batch.state == State::Open {
                return refuse("the batch starts once it has its last part");
            }
            let sql = "UPDATE queue_work SET not_before = 0, delays = 0
                       WHERE batch = ? AND host IS NULL AND not_before > 0";
            database.run(sql, [batch.key])?;
            let sql = "UPDATE queue_batches SET grants = ? WHERE key = ? AND state = 'cancelled'";
            database.run(sql, (self.grants_as_json(), batch.key))?;
            set_state(database, batch.key, "cancelled", "running")
        })
    }

    /// Has a node look at once at the job of a run whose question was answered. Returns false if no
    /// job waits for that run.
    pub fn wake(&self, run_id: &str) -> Result<bool> {
        let Some(job) = JobKey::of_run(run_id).filter(|_| self.is_in_use()) else {
            return Ok(false);
        };
        let sql = "UPDATE queue_work SET not_before = 0, delays = 0 WHERE batch = ? AND number = ?";
        let woken = self
            .with(|database| database.write(true, || database.run(sql, (job.batch, job.number))))?;
        (self.on_change)();
        Ok(woken > 0)
    }

    /// Deletes a batch that is not running, with its results and files. Its runs stay in the journal.
    pub fn delete(&self, id: &str) -> Result<()> {
        let key = self.change(id, |database, batch| {
            if matches!(batch.state, State::Running | State::Waiting) {
                return refuse("the batch is running; cancel it first");
            }
            for table in ["work", "parts", "jobs", "results", "files"] {
                database.run(&format!("DELETE FROM queue_{table} WHERE batch = ?"), [batch.key])?;
            }
            database.run("DELETE FROM queue_batches WHERE key = ?", [batch.key]).map(|_| batch.key)
        })?;
        drop(self.journal.end_batch(batch_prefix(key)));
        Ok(())
    }

    /// Deletes the batches that are not running, and have not changed for as long as runs are kept.
    pub fn forget_old_batches(&self) -> Result<()> {
        let max_age = self.journal.retention.max_age.as_micros().try_into().unwrap_or(i64::MAX);
        let sql = "SELECT id FROM queue_batches WHERE state != 'running' AND changed_at < ?";
        let limit = now().saturating_sub(max_age);
        for id in self.with(|database| database.all(sql, [limit], |row| row.get::<_, String>(0)))? {
            // Another node may have deleted the batch, or a client resumed it.
            if let Err(error @ QueueError::Failed(_)) = self.delete(&id) {
                return Err(error);
            }
        }
        Ok(())
    }

    fn change<T>(
        &self,
        id: &str,
        work: impl FnOnce(&Connection, BatchView) -> sql::Result<T>,
    ) -> Result<T> {
        let changed = self.with(|database| {
            database.write(true, || {
                BatchView::find(self, database, id)?.map(|batch| work(database, batch)).transpose()
            })
        })?;
        (self.on_change)();
        changed.ok_or(QueueError::NotFound)
    }
}

fn set_state(database: &Connection, key: i64, from: &str, to: &str) -> sql::Result<()> {
    let sql = "UPDATE queue_batches SET state = ?, changed_at = ? WHERE key = ? AND state = ?";
    database.run(sql, (to, now(), key, from)).map(drop)
}

fn digest(part: &Part) -> String {
    let place = format!("{} {}", part.first, part.has_more);
    let lines = part.jobs.iter().map(|job| job.line.as_str());
    hash_of(&Vec::from_iter(lines.chain([place.as_str()])))
}

fn has_part(database: &Connection, key: i64, part: &Part) -> sql::Result<bool> {
    let sql = "SELECT 1 FROM queue_parts WHERE batch = ? AND digest = ?";
    Ok(database.first(sql, (key, digest(part)), |_| Ok(()))?.is_some())
}
