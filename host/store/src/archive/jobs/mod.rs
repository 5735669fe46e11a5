//! Scheduled jobs and their runs. The scheduler decides what to do, within a transaction of
//! [`JobTables`].

mod notices;
mod runs;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toolcell_runtime::journal::Time;

pub use self::notices::{NoticeCount, Unsent};
pub use self::runs::{JobRun, JobRunResult, JobRunState};
use super::deliveries::Destination;
use super::{ARCHIVE, Archive, ArchiveError, LeaseHold, Result};
use crate::columns::{Json, VariantName};
use crate::sql::{self, Connection, Row};

const JOBS: &str = "SELECT id, name, key, kind, created_at, schedule, timezone, repeat,
    runs_started, deliver, is_paused, next_at, planned_at FROM jobs";
const IS_ACTIVE: &str = "NOT is_paused AND next_at IS NOT NULL";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobKind {
    #[default]
    Script,
    /// The job asks a model, perhaps about the output of a script.
    Prompt,
}

/// A row of the table `jobs`, whose columns are described there.
#[derive(Clone, Debug, Default)]
pub struct Job {
    pub id: String,
    pub name: Option<String>,
    pub key: Option<String>,
    pub kind: JobKind,
    pub created_at: Time,
    pub schedule: String,
    pub timezone: String,
    pub repeat: Option<u32>,
    pub runs_started: u32,
    pub deliver: Option<Destination>,
    pub is_paused: bool,
    pub next_at: Option<Time>,
    pub planned_at: Time,
}

impl Job {
    /// Returns what the job is called in a message.
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.id)
    }
}

/// What a scheduler must know to tell whether it has anything to do.
#[derive(Default)]
pub struct Agenda {
    pub next_at: Option<Time>,
    pub last_planned_at: Option<Time>,
    /// Whether a run is unfinished, or a notice is held back.
    pub has_loose_ends: bool,
}

/// The tables of jobs, within one transaction.
pub struct JobTables<'a> {
    archive: &'a Archive,
    database: &'a Connection,
    hold: &'a LeaseHold,
}

fn read_job(row: &Row<'_>) -> sql::Result<Job> {
    Ok(Job {
        id: row.get(0)?,
        name: row.get(1)?,
        key: row.get(2)?,
        kind: row.get::<_, VariantName<_>>(3)?.0,
        created_at: row.get(4)?,
        schedule: row.get(5)?,
        timezone: row.get(6)?,
        repeat: row.get(7)?,
        runs_started: row.get(8)?,
        deliver: row.get::<_, Json<_>>(9)?.0,
        is_paused: row.get(10)?,
        next_at: row.get(11)?,
        planned_at: row.get(12)?,
    })
}

impl Archive {
    /// This does not create the database, so a server without jobs stores nothing for them.
    pub fn job_agenda(&self) -> Result<Agenda> {
        if !self.storage.is_shared() && !self.storage.file(&ARCHIVE).exists() {
            return Ok(Agenda::default());
        }
        let sql = format!(
            "SELECT (SELECT min(next_at) FROM jobs WHERE {IS_ACTIVE}),
                (SELECT max(planned_at) FROM jobs WHERE {IS_ACTIVE}),
                EXISTS (SELECT 1 FROM job_runs WHERE {})
                    OR EXISTS (SELECT 1 FROM job_notices WHERE untold > 0)",
            runs::IS_UNFINISHED
        );
        let read = |row: &Row<'_>| {
            let (next_at, last_planned_at, has_loose_ends) = row.try_into()?;
            Ok(Agenda { next_at, last_planned_at, has_loose_ends })
        };
        Ok(self.with(|database| database.first(&sql, (), read))?.unwrap_or_default())
    }

    /// Runs `work` on one snapshot of the jobs.
    pub fn read_jobs<T>(&self, work: impl FnOnce(&JobTables<'_>) -> Result<T>) -> Result<T> {
        let hold = &self.hold_lease()?;
        self.with(|database| {
            database.read(|| Ok(work(&JobTables { archive: self, database, hold })))
        })?
    }

    /// Runs `work` in a transaction, which is rolled back if it fails. With `syncs`, the commit
    /// survives a power cut.
    pub fn change_jobs<T>(
        &self,
        syncs: bool,
        work: impl FnOnce(&JobTables<'_>) -> Result<T>,
    ) -> Result<T> {
        let hold = &self.hold_lease()?;
        let mut failure = None;
        let written = self.write(syncs, |database| {
            work(&JobTables { archive: self, database, hold })
                .map_err(|error| sql::Error::Refused(failure.insert(error).to_string()))
        });
        written.map_err(|error| failure.unwrap_or(error))
    }
}

impl JobTables<'_> {
    /// Returns what the work on a run that was claimed in this transaction must keep.
    pub fn hold(&self) -> LeaseHold {
        self.hold.clone()
    }

    fn run(&self, sql: &str, parameters: impl sql::Params) -> Result<usize> {
        self.database.run(sql, parameters).map_err(|error| self.archive.explain(error))
    }

    fn all<T>(
        &self,
        sql: &str,
        parameters: impl sql::Params,
        read_row: impl FnMut(&Row<'_>) -> sql::Result<T>,
    ) -> Result<Vec<T>> {
        self.database.all(sql, parameters, read_row).map_err(|error| self.archive.explain(error))
    }

    /// Lists all jobs, oldest first.
    pub fn jobs(&self) -> Result<Vec<Job>> {
        self.all(&format!("{JOBS} ORDER BY rowid"), (), read_job)
    }

    pub fn count(&self) -> Result<u32> {
        Ok(self.all("SELECT count(*) FROM jobs", (), |row| row.get(0))?.pop().unwrap_or_default())
    }

    /// Finds a job by its id or its name.
    pub fn find(&self, job: &str) -> Result<Option<Job>> {
        // SQLite's column ignores case by itself, and its index would not serve `lower`.
        let has_name = self.database.dialect("name = ?1", "lower(name) = lower(?1)");
        let sql = format!("{JOBS} WHERE id = lower(?1) OR {has_name}");
        Ok(self.all(&sql, [job.trim()], read_job)?.pop())
    }

    /// Works like [`find`](Self::find), and fails if there is no such job.
    pub fn job(&self, job: &str) -> Result<Job> {
        self.find(job)?.ok_or_else(|| ArchiveError::Refused(format!("there is no job {job:?}")))
    }

    pub fn made_by(&self, key: &str) -> Result<Option<Job>> {
        Ok(self.all(&format!("{JOBS} WHERE key = ?"), [key], read_job)?.pop())
    }

    /// Lists the jobs whose time has come, starting with the one that has waited longest.
    pub fn due(&self, now: Time, limit: u32) -> Result<Vec<Job>> {
        let sql = format!("{JOBS} WHERE {IS_ACTIVE} AND next_at <= ? ORDER BY next_at LIMIT ?");
        self.all(&sql, (now, limit), read_job)
    }

    pub fn planned_after(&self, time: Time) -> Result<Vec<Job>> {
        self.all(&format!("{JOBS} WHERE {IS_ACTIVE} AND planned_at > ?"), [time], read_job)
    }

    /// Stores a new job, or the changes to one.
    pub fn save(&self, job: &Job) -> Result<()> {
        let sql = "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13)
            ON CONFLICT (id) DO UPDATE SET name = ?2, kind = ?4, schedule = ?6, timezone = ?7,
            repeat = ?8, runs_started = ?9, deliver = ?10, is_paused = ?11, next_at = ?12,
            planned_at = ?13";
        let row = (
            &job.id,
            &job.name,
            &job.key,
            VariantName(job.kind),
            job.created_at,
            &job.schedule,
            &job.timezone,
            job.repeat,
            job.runs_started,
            Json(&job.deliver),
            job.is_paused,
            job.next_at,
            job.planned_at,
        );
        self.run(sql, row).map(drop)
    }

    /// Removes a job with its runs.
    pub fn remove(&self, job: &Job) -> Result<()> {
        self.run("DELETE FROM jobs WHERE id = ?", [&job.id]).map(drop)
    }

    /// Returns what a job does, and the bytes of its script.
    pub fn body<T: DeserializeOwned>(&self, job: &Job) -> Result<(T, Vec<u8>)> {
        let sql = "SELECT work, script FROM job_bodies WHERE job = ?";
        let read = |row: &Row<'_>| Ok((row.get::<_, Json<T>>(0)?.0, row.get(1)?));
        let removed = || ArchiveError::Refused(format!("the job {} was removed", job.label()));
        self.all(sql, [&job.id], read)?.pop().ok_or_else(removed)
    }

    pub fn save_body(&self, job: &Job, work: &impl Serialize, script: &[u8]) -> Result<()> {
        let sql = "INSERT INTO job_bodies VALUES (?1, ?2, ?3)
                   ON CONFLICT (job) DO UPDATE SET work = ?2, script = ?3";
        self.run(sql, (&job.id, Json(work), script)).map(drop)
    }
}
