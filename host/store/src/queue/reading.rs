//! Reads a batch's progress, results and files.

use serde::{Deserialize, Serialize};
use toolcell_runtime::journal::{Time, now};
use toolcell_runtime::{Scores, Verdict};

use super::run_ids::batch_prefix;
use super::{IS_FREE, IS_FREE_SUSPECT, Queue, QueueError, Result, has_due_job, hash_of};
use crate::columns::{Json, VariantName};
use crate::sql::{self, Connection, Row};

/// A page of results ends with the one that takes it past this size.
const MAX_PAGE_BYTES: i64 = 8 << 20;
/// Nodes look for jobs every second, so none is working on a batch that lies idle for this long.
const MAX_IDLE_MICROS: i64 = 3_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// The batch lacks its last part, and runs nothing.
    Open,
    Running,
    /// The batch is running, and every job that is left waits for an approval.
    Waiting,
    Cancelled,
    Finished,
}

/// A batch as a client is shown it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BatchView {
    #[serde(skip)]
    pub(super) key: i64,
    #[serde(skip)]
    pub(super) limits: String,
    pub id: String,
    pub state: State,
    pub created_at: String,
    pub changed_at: String,
    pub jobs: i64,
    /// The jobs that have a result, which the next four fields divide by their status.
    pub finished: i64,
    pub succeeded: i64,
    pub failed: i64,
    pub timed_out: i64,
    pub pending_approval: i64,
    /// The jobs that a node has claimed.
    pub running: i64,
    /// The number of the newest result.
    pub last_result: i64,
    pub run_id_prefix: String,
    /// Why one of the jobs cannot be run for now, if one cannot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

/// Some of a batch's results, and the batch as it was when they were read.
pub struct Page {
    pub batch: BatchView,
    pub lines: Vec<String>,
    /// The next page has the results after the one with this number.
    pub last: i64,
}

/// Returns the start of a query for batches, whose first parameter is the time now.
fn select_batches() -> String {
    format!(
        "SELECT key, id, limits, created_at, changed_at, jobs, last_result,
             succeeded, failed, timed_out, pending_approval, state,
             (SELECT count(*) FROM queue_work WHERE batch = key AND host IS NOT NULL),
             (SELECT problem FROM queue_work WHERE batch = key AND problem IS NOT NULL
              ORDER BY not_before LIMIT 1),
             {} OR {}, grants
         FROM queue_batches",
        has_due_job(IS_FREE),
        has_due_job(IS_FREE_SUSPECT),
    )
}

fn timestamp(time: Time) -> String {
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_micros(time as u64);
    humantime::format_rfc3339_millis(time).to_string()
}

impl BatchView {
    pub(super) fn find(
        queue: &Queue,
        database: &Connection,
        id: &str,
    ) -> sql::Result<Option<Self>> {
        let sql = format!("{} WHERE id = ?2", select_batches());
        database.first(&sql, (now(), id), |row| Self::read(queue, row))
    }

    fn read(queue: &Queue, row: &Row<'_>) -> sql::Result<Self> {
        let mut batch = Self {
            key: row.get(0)?,
            run_id_prefix: batch_prefix(row.get(0)?),
            id: row.get(1)?,
            limits: row.get(2)?,
            created_at: timestamp(row.get(3)?),
            changed_at: timestamp(row.get(4)?),
            jobs: row.get(5)?,
            last_result: row.get(6)?,
            finished: 0,
            succeeded: row.get(7)?,
            failed: row.get(8)?,
            timed_out: row.get(9)?,
            pending_approval: row.get(10)?,
            state: row.get::<_, VariantName<State>>(11)?.0,
            running: row.get(12)?,
            problem: row.get(13)?,
        };
        batch.finished = batch.succeeded + batch.failed + batch.timed_out + batch.pending_approval;
        let is_job_due = row.get::<_, bool>(14)?;
        let is_idle = batch.finished == batch.jobs && batch.running == 0 && !is_job_due;
        if batch.state == State::Running && is_idle {
            batch.state = State::Waiting;
        }
        let is_unattended = batch.state == State::Running
            && batch.running == 0
            && is_job_due
            && now() - row.get::<_, i64>(4)? > MAX_IDLE_MICROS;
        if is_unattended
            && let Some(difference) = queue.grant_difference(&row.get::<_, Json<_>>(15)?.0)
        {
            batch.problem = Some(format!(
                "no node that has the batch's grants is working on it: {difference}. Start such a \
                 node, or give the batch this node's grants: cancel it (Ctrl-C), and resume it \
                 (--resume)"
            ));
        }
        Ok(batch)
    }
}

impl Queue {
    /// Lists batches, with the newest first.
    pub fn list(&self, limit: u32) -> Result<Vec<BatchView>> {
        if !self.is_in_use() {
            return Ok(Vec::new());
        }
        let sql = format!("{} ORDER BY created_at DESC LIMIT ?2", select_batches());
        let read = |row: &Row<'_>| BatchView::read(self, row);
        self.with(|database| database.all(&sql, (now(), i64::from(limit)), read))
    }

    pub fn show(&self, id: &str) -> Result<BatchView> {
        self.read_batch(id, |_, batch| Ok(batch))
    }

    /// Counts the verdicts that the batch's graded jobs have so far.
    pub fn scores(&self, id: &str) -> Result<Scores> {
        self.read_batch(id, |database, batch| {
            let mut scores = Scores::default();
            let sql = "SELECT grade, count(*) FROM queue_results
                       WHERE batch = ? AND grade IS NOT NULL GROUP BY grade";
            database.all(sql, [batch.key], |row| {
                let Json::<(String, Option<Verdict>)>((task, verdict)) = row.get(0)?;
                (0..row.get::<_, i64>(1)?).for_each(|_| scores.count(&task, verdict));
                Ok(())
            })?;
            Ok(scores)
        })
    }

    /// Returns up to `limit` of the results that follow the one numbered `after`.
    pub fn results(&self, id: &str, after: i64, limit: u32) -> Result<Page> {
        self.read_batch(id, |database, batch| {
            if after >= batch.last_result {
                return Ok(Page { batch, lines: Vec::new(), last: after });
            }
            let sql = "SELECT number, bytes FROM queue_results WHERE batch = ? AND number > ?
                       ORDER BY number LIMIT ?";
            let sizes: Vec<(i64, i64)> =
                database.all(sql, (batch.key, after, i64::from(limit)), |row| row.try_into())?;
            let (mut last, mut page_bytes) = (after, 0);
            for (number, bytes) in sizes {
                last = number;
                page_bytes += bytes;
                if page_bytes > MAX_PAGE_BYTES {
                    break;
                }
            }
            let sql =
                "SELECT line FROM queue_results WHERE batch = ? AND number > ? AND number <= ?
                       ORDER BY number";
            let lines = database.all(sql, (batch.key, after, last), |row| row.get(0))?;
            Ok(Page { batch, lines, last })
        })
    }

    /// Returns a file that the job with the id `job` has made.
    pub fn file(&self, id: &str, job: &str, path: &str) -> Result<Option<Vec<u8>>> {
        self.read_batch(id, |database, batch| {
            let sql = "SELECT bytes FROM queue_files WHERE batch = ? AND name_hash = ?";
            database.first(sql, (batch.key, hash_of(&[job, path])), |row| row.get(0))
        })
    }

    fn read_batch<T>(
        &self,
        id: &str,
        work: impl FnOnce(&Connection, BatchView) -> sql::Result<T>,
    ) -> Result<T> {
        if !self.is_in_use() {
            return Err(QueueError::NotFound);
        }
        let read = self.with(|database| {
            database.read(|| {
                BatchView::find(self, database, id)?.map(|batch| work(database, batch)).transpose()
            })
        })?;
        read.ok_or(QueueError::NotFound)
    }
}
