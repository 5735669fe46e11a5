//! Jobs and their runs, as the command and the model are shown them.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use toolcell_agent::AgentError;
use toolcell_agent::input::mask_shapes;
use toolcell_store::archive::Result;
use toolcell_store::archive::jobs::{
    Job, JobKind, JobRun, JobRunResult, JobRunState, JobTables, Unsent,
};

use super::Jobs;
use crate::schedule::{local_time, utc_time};

pub const NO_SCHEDULER: &str =
    "no scheduler is running, so no job will start until toolcell serve or toolcell gateway runs";

#[derive(Serialize)]
pub struct RunView {
    pub status: JobRunState,
    pub due_at: String,
    pub started_at: Option<String>,
    pub ended_at: Option<String>,
    /// Whether the run was asked for outside the schedule.
    pub manual: bool,
    /// The id of the script's run in the journal.
    pub run_id: Option<String>,
    #[serde(flatten)]
    pub result: JobRunResult,
}

#[derive(Serialize)]
pub struct JobView {
    pub id: String,
    pub name: Option<String>,
    pub kind: JobKind,
    /// The state is `active`, `paused` or `done`.
    pub state: &'static str,
    pub schedule: String,
    pub timezone: String,
    pub created_at: String,
    pub next_run_at: Option<String>,
    /// The next time, in the job's own zone.
    pub next_run_local: Option<String>,
    pub repeat: Option<u32>,
    pub runs_started: u32,
    pub deliver: Option<String>,
    /// The latest run that was started.
    pub last_run: Option<RunView>,
    /// The latest run that failed, or was missed, skipped or lost.
    pub last_problem: Option<RunView>,
    pub deliveries: Unsent,
    pub scheduler_alive: bool,
}

#[derive(Serialize)]
pub struct JobDetails {
    #[serde(flatten)]
    pub job: JobView,
    pub script: Option<String>,
    pub prompt: Option<String>,
    pub skills: Vec<String>,
    /// The stored flags, by their names without the dashes.
    pub flags: Value,
    /// The runs that are kept, newest first.
    pub runs: Vec<RunView>,
}

impl RunView {
    pub(super) fn of(run: JobRun, has_script: bool) -> Self {
        Self {
            status: run.state,
            due_at: utc_time(run.due_at),
            started_at: run.started_at.map(utc_time),
            ended_at: run.ended_at.map(utc_time),
            manual: run.is_manual,
            run_id: (has_script && run.started_at.is_some()).then_some(run.run_id),
            result: run.result,
        }
    }
}

fn view(
    tables: &JobTables<'_>,
    job: Job,
    unsent: &HashMap<String, Unsent>,
    scheduler_alive: bool,
) -> Result<JobView> {
    use JobRunState::{Failed, Lost, Missed, PendingApproval, Running, Skipped};
    let last = |states: &[JobRunState]| {
        let run = tables.last_run(&job, states);
        run.map(|run| run.map(|run| RunView::of(run, job.kind == JobKind::Script)))
    };
    let next_at = job.next_at.filter(|_| !job.is_paused);
    Ok(JobView {
        last_run: last(&[Running, PendingApproval, JobRunState::Ok, Failed, Lost])?,
        last_problem: last(&[Failed, Missed, Skipped, Lost])?,
        deliveries: unsent.get(&job.id).cloned().unwrap_or_default(),
        state: match job.next_at {
            None => "done",
            Some(_) if job.is_paused => "paused",
            Some(_) => "active",
        },
        created_at: utc_time(job.created_at),
        next_run_at: next_at.map(utc_time),
        next_run_local: next_at.map(|time| local_time(time, &job.timezone)),
        deliver: job.deliver.as_ref().map(ToString::to_string),
        id: job.id,
        name: job.name,
        kind: job.kind,
        schedule: job.schedule,
        timezone: job.timezone,
        repeat: job.repeat,
        runs_started: job.runs_started,
        scheduler_alive,
    })
}

impl Jobs {
    /// Lists all jobs, oldest first.
    pub async fn list(self: &Arc<Self>) -> Result<Vec<JobView>, AgentError> {
        let is_alive = self.has_scheduler().await?;
        self.read(move |notices| {
            let unsent = notices.tables.unsent()?;
            notices
                .tables
                .jobs()?
                .into_iter()
                .map(|job| view(notices.tables, job, &unsent, is_alive))
                .collect()
        })
        .await
    }

    /// Returns the job that has this id or name.
    pub async fn show(self: &Arc<Self>, job: &str) -> Result<JobDetails, AgentError> {
        let body = self.body(job).await?;
        let (job, is_alive) = (job.to_owned(), self.has_scheduler().await?);
        self.read(move |notices| {
            let job = notices.tables.job(&job)?;
            let runs = notices.tables.runs(&job)?.into_iter();
            Ok(JobDetails {
                runs: runs.map(|run| RunView::of(run, body.work.script.is_some())).collect(),
                job: view(notices.tables, job, &notices.tables.unsent()?, is_alive)?,
                script: body.text().as_deref().map(mask_shapes),
                prompt: body.work.prompt.as_deref().map(mask_shapes),
                skills: body.work.skills,
                flags: body.work.settings.invocation["flags"].clone(),
            })
        })
        .await
    }
}
