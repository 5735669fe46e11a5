//! The runs of jobs. A run belongs to the process that has claimed it, for as long as that lives.

use serde::{Deserialize, Serialize};
use toolcell_runtime::Question;
use toolcell_runtime::journal::Time;

use super::{Job, JobTables};
use crate::archive::Result;
use crate::columns::{Json, VariantName};
use crate::sql::{self, Row};

/// A job keeps this many runs of each state, so that many skipped runs push out no failure.
const RUNS_KEPT: u32 = 100;
const RUNS: &str = "SELECT job, due_at, run_id, key, is_manual, state, host, interruptions,
    started_at, ended_at, result FROM job_runs";
pub(super) const IS_UNFINISHED: &str = "state IN ('running', 'pending_approval')";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobRunState {
    #[default]
    Running,
    PendingApproval,
    Ok,
    Failed,
    /// No scheduler was there, or none had room, before the job was due again.
    Missed,
    /// The job's previous run had not ended.
    Skipped,
    /// The run was cut off, and cannot safely go on.
    Lost,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JobRunResult {
    pub output: String,
    pub error: Option<String>,
    pub side_effects: Vec<String>,
    pub conversation_id: Option<String>,
    pub approval: Option<Question>,
}

/// A row of the table `job_runs`, whose columns are described there.
#[derive(Clone, Debug, Default)]
pub struct JobRun {
    pub job: String,
    pub due_at: Time,
    pub run_id: String,
    pub key: Option<String>,
    pub is_manual: bool,
    pub state: JobRunState,
    /// Whether a live process has the run. To store a run with this set claims it for this process.
    pub is_claimed: bool,
    pub interruptions: u32,
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
    pub result: JobRunResult,
}

impl JobTables<'_> {
    fn select_runs(&self, condition: &str, parameters: impl sql::Params) -> Result<Vec<JobRun>> {
        self.all(&format!("{RUNS} WHERE {condition}"), parameters, |row: &Row<'_>| {
            Ok(JobRun {
                job: row.get(0)?,
                due_at: row.get(1)?,
                run_id: row.get(2)?,
                key: row.get(3)?,
                is_manual: row.get(4)?,
                state: row.get::<_, VariantName<_>>(5)?.0,
                is_claimed: self.hold.host().is_alive(row.get::<_, Option<String>>(6)?.as_deref()),
                interruptions: row.get(7)?,
                started_at: row.get(8)?,
                ended_at: row.get(9)?,
                result: row.get::<_, Json<_>>(10)?.0,
            })
        })
    }

    /// Lists a job's runs, newest first.
    pub fn runs(&self, job: &Job) -> Result<Vec<JobRun>> {
        self.select_runs("job = ? ORDER BY id DESC", [&job.id])
    }

    /// Returns a job's newest run that is in one of these states.
    pub fn last_run(&self, job: &Job, states: &[JobRunState]) -> Result<Option<JobRun>> {
        let list = self.database.dialect("json_each(?)", "json_array_elements_text(?::json)");
        let condition = &format!(
            "id = (SELECT max((SELECT max(id) FROM job_runs WHERE job = ? AND state = value))
                   FROM {list})"
        );
        Ok(self.select_runs(condition, (&job.id, Json(states)))?.pop())
    }

    pub fn run_asked_by(&self, key: &str) -> Result<Option<JobRun>> {
        Ok(self.select_runs("key = ?", [key])?.pop())
    }

    pub fn unfinished_runs(&self) -> Result<Vec<JobRun>> {
        self.select_runs(IS_UNFINISHED, ())
    }

    pub fn unfinished_run(&self, job: &Job) -> Result<Option<JobRun>> {
        Ok(self.select_runs(&format!("job = ? AND {IS_UNFINISHED}"), [&job.id])?.pop())
    }

    /// Adds a run, unless its job has one for that time. Returns whether it was added.
    pub fn add_run(&self, run: &JobRun) -> Result<bool> {
        let sql = "INSERT INTO job_runs (job, due_at, run_id, key, is_manual, state,
                   interruptions, result) VALUES (?, ?, ?, ?, ?, '', 0, '') ON CONFLICT DO NOTHING";
        let is_new =
            self.run(sql, (&run.job, run.due_at, &run.run_id, &run.key, run.is_manual))? == 1;
        if is_new {
            self.save_run(run)?;
        }
        Ok(is_new)
    }

    /// Stores the changes to a run, and forgets the oldest run that is in the same state.
    pub fn save_run(&self, run: &JobRun) -> Result<()> {
        let sql = "UPDATE job_runs SET state = ?, host = ?, interruptions = ?, started_at = ?,
                   ended_at = ?, result = ? WHERE run_id = ?";
        let state = VariantName(run.state);
        let host = run.is_claimed.then_some(&self.hold.host().name);
        let result = Json(&run.result);
        let row =
            (&state, host, run.interruptions, run.started_at, run.ended_at, result, &run.run_id);
        self.run(sql, row)?;
        let sql = "DELETE FROM job_runs WHERE id IN (SELECT id FROM job_runs
                   WHERE job = ? AND state = ? ORDER BY id DESC LIMIT 4294967296 OFFSET ?)";
        self.run(sql, (&run.job, &state, RUNS_KEPT)).map(drop)
    }
}
