//! The messages of jobs to chats, and the counts of those that are held back.

use std::collections::HashMap;

use serde::Serialize;
use toolcell_runtime::journal::Time;
use toolcell_runtime::{Attachment, Question};

use super::{Job, JobRunState, JobTables};
use crate::archive::Result;
use crate::archive::deliveries::{self, Destination, NewDelivery};
use crate::columns::VariantName;
use crate::sql::{self, Row};

const COUNTS: &str = "SELECT job, state, told_at, untold FROM job_notices";

/// How many runs of a job have ended in one state since somebody was last told of such a run.
pub struct NoticeCount {
    pub job: String,
    pub state: JobRunState,
    pub told_at: Time,
    pub untold: u32,
}

/// The messages of one job that have not reached their chat.
#[derive(Clone, Default, Serialize)]
pub struct Unsent {
    pub waiting: u32,
    pub failed: u32,
    /// Why one of them waits or has failed.
    pub error: Option<String>,
}

fn read_count(row: &Row<'_>) -> sql::Result<NoticeCount> {
    let (job, VariantName(state), told_at, untold) = row.try_into()?;
    Ok(NoticeCount { job, state, told_at, untold })
}

impl JobTables<'_> {
    pub fn notice_count(&self, job: &Job, state: JobRunState) -> Result<Option<NoticeCount>> {
        let sql = format!("{COUNTS} WHERE job = ? AND state = ?");
        Ok(self.all(&sql, (&job.id, VariantName(state)), read_count)?.pop())
    }

    /// Lists the counts that are above zero.
    pub fn untold(&self) -> Result<Vec<NoticeCount>> {
        self.all(&format!("{COUNTS} WHERE untold > 0"), (), read_count)
    }

    pub fn save_notice_count(&self, count: &NoticeCount) -> Result<()> {
        let row = (&count.job, VariantName(count.state), count.told_at, count.untold);
        let sql = "INSERT INTO job_notices VALUES (?1, ?2, ?3, ?4)
                   ON CONFLICT (job, state) DO UPDATE SET told_at = ?3, untold = ?4";
        self.run(sql, row).map(drop)
    }

    /// Hands a message to the gateway. Its key is `job.ID.RANDOM`, by which it is found again.
    pub fn deliver(
        &self,
        job: &Job,
        to: &Destination,
        text: String,
        files: Vec<Attachment>,
        question: Option<Question>,
    ) -> Result<()> {
        let key = format!("job.{}.{:016x}", job.id, rand::random::<u64>());
        let new = NewDelivery { key, to: to.clone(), text, files, question };
        deliveries::insert(self.database, &new).map_err(|error| self.archive.explain(error))
    }

    /// Whether at least `count` messages wait for this chat.
    pub fn has_backlog(&self, to: &Destination, count: u32) -> Result<bool> {
        let sql = "SELECT 1 FROM deliveries WHERE state = 'waiting' AND platform = ? AND chat = ?
                   LIMIT 1 OFFSET ? - 1";
        Ok(!self.all(sql, (&to.platform, &to.chat, count), |_| Ok(()))?.is_empty())
    }

    /// Counts the messages that wait or have failed, by the id of their job.
    pub fn unsent(&self) -> Result<HashMap<String, Unsent>> {
        let sql = "SELECT key, FALSE, error FROM deliveries WHERE state = 'waiting'
                   UNION ALL SELECT key, TRUE, error FROM deliveries WHERE state = 'failed'";
        let rows: Vec<(String, bool, Option<String>)> = self.all(sql, (), |row| row.try_into())?;
        let mut by_job = HashMap::<String, Unsent>::new();
        for (key, has_failed, error) in rows {
            if let Some((job, _)) = key.strip_prefix("job.").and_then(|rest| rest.split_once('.')) {
                let unsent = by_job.entry(job.into()).or_default();
                *if has_failed { &mut unsent.failed } else { &mut unsent.waiting } += 1;
                unsent.error = error.or(unsent.error.take());
            }
        }
        Ok(by_job)
    }
}
