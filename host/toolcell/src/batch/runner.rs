//! Runs one job so that it takes effect once, whatever became of an earlier attempt.

use std::path::PathBuf;

use tokio_util::sync::CancellationToken;
use toolcell_core::BackendError;
use toolcell_runtime::exit_codes::{BAD_USAGE, FAILED};
use toolcell_runtime::journal::{JournalError, Record};
use toolcell_runtime::{
    JobRequest, Restrictions, ResultInternals, RunError, ScriptInternals, Slots,
};

use super::job::{Job, at_line};
use crate::source::with_file;
use crate::with::With;
use crate::{Cell, Error, JobResult, RunResult, Script, Status};

/// A job is started again at most this often after its sandbox was evicted before any change.
const MAX_EVICTIONS: usize = 2;

pub struct Runner {
    pub cell: Cell,
    /// What the ids of all the batch's runs start with.
    pub run_id_prefix: String,
    /// The folder that a job's relative `file` starts from. A server has none, and reads no file.
    pub folder: Option<PathBuf>,
    /// The limits of a batch on a server, which hold beside those of the cell.
    pub limits: Option<Restrictions>,
    pub slots: Option<Slots>,
    pub stop: CancellationToken,
}

/// The id of a job's latest run, and whether that run is known to have had effects.
pub type EarlierRun = (String, bool);

/// What the journal has of a job's earlier attempt.
enum Attempt {
    /// There was none, or it changed nothing, so the job can start afresh.
    Harmless,
    Recorded(Box<Record>),
    /// The run had effects, and has no record from which the job could go on.
    Unrepeatable {
        run_id: String,
        why: &'static str,
    },
}

pub fn not_run_again(run_id: &str, why: &str) -> RunResult {
    let mut result =
        RunResult::not_run(format!("The job was cut off, and is not run again. {why}"), FAILED);
    result.run_id = run_id.to_owned();
    result
}

impl Runner {
    pub fn is_dry_run(&self, job: &Job) -> bool {
        self.cell.executor.settings.grant.workspace.is_dry_run
            || self.limits.as_ref().is_some_and(Restrictions::is_dry_run)
            || job.asks_for_dry_run()
    }

    /// Runs the job, or resumes its earlier run. Returns `None` if stopping the batch interrupted
    /// the job. After an error the job has no result, and may be tried again.
    pub async fn run(
        &self,
        job: Job,
        earlier: Option<EarlierRun>,
        new_run_id: impl FnMut() -> String,
    ) -> Result<Option<JobResult>, Error> {
        let (id, is_dry_run) = (job.name(), self.is_dry_run(&job));
        let blank = job.blank_result(is_dry_run);
        let result = match self.earlier_attempt(earlier).await? {
            Attempt::Recorded(record) if is_dry_run => {
                return Err(Error::invalid(format!(
                    "job {} was cut off in a real run, {}, so it cannot go on as a dry run",
                    job.id, record.summary.run_id
                )));
            }
            Attempt::Recorded(record) => self.resume_run(&id, *record).await?,
            Attempt::Unrepeatable { run_id, why } => not_run_again(&run_id, why),
            Attempt::Harmless => match self.script(job) {
                Ok(script) => self.attempt(&id, script, new_run_id).await?,
                Err(why) => RunResult::not_run(why, BAD_USAGE),
            },
        };
        if result.status == Status::Interrupted && self.stop.is_cancelled() {
            return Ok(None);
        }
        Ok(Some(blank.with_result(result)))
    }

    /// Returns the job's script, which is read now if the job names a file.
    fn script(&self, job: Job) -> Result<Script, String> {
        let script = job.request.and_then(|JobRequest { script, file, .. }| {
            let Some(file) = file else { return Ok(script) };
            let workspace = self.cell.executor.settings.grant.workspace.folder.as_deref();
            let folder = self.folder.as_ref().ok_or("a server reads no \"file\"")?;
            with_file(script, &folder.join(file), workspace)
        });
        let script = script.map(|script| script.with(self.limits.as_ref(), Script::within));
        script.map_err(|why| at_line(job.line, &why))
    }

    async fn earlier_attempt(&self, run: Option<EarlierRun>) -> Result<Attempt, Error> {
        let Some(((run_id, has_effects), store)) = run.zip(self.cell.store.as_ref()) else {
            return Ok(Attempt::Harmless);
        };
        match self.cell.executor.journal()?.load(&run_id).await {
            Ok(record) if record.start.is_dry_run && has_effects => {
                Ok(Attempt::Unrepeatable { run_id, why: "Its dry run has been applied." })
            }
            // The outcome of a dry run must never stand in for that of a real one.
            Ok(record) if record.start.is_dry_run || record.left_no_trace() => {
                Ok(Attempt::Harmless)
            }
            Ok(record) if !has_effects && self.is_stranded(&record) => Ok(Attempt::Harmless),
            Ok(record) => Ok(Attempt::Recorded(Box::new(record))),
            Err(JournalError::NotFound(_)) => {
                if store
                    .was_forgotten_without_effects(self.run_id_prefix.clone(), run_id.clone())
                    .await?
                {
                    return Ok(Attempt::Harmless);
                }
                let why = "It may have made writes, and the journal has forgotten its run after \
                           --keep-runs or --journal-size.";
                Ok(Attempt::Unrepeatable { run_id, why })
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Whether a server's run has crashed before it changed a file, and only the grants that its batch
    /// has got since then keep it from being resumed.
    fn is_stranded(&self, record: &Record) -> bool {
        let summary = &record.summary;
        self.folder.is_none()
            && summary.status.is_none()
            && !summary.is_claimed
            && summary.files == 0
            && record.check_resumable().is_ok()
            && self.cell.executor.check_resumable(record).is_err()
    }

    async fn resume_run(&self, id: &str, mut record: Record) -> Result<RunResult, Error> {
        let is_answered = record.open_question().is_none();
        let stands = |result: &mut RunResult| match result.status {
            Status::Interrupted => false,
            Status::PendingApproval => !is_answered,
            _ => result.had_a_sandbox(),
        };
        if let Some(result) = record.result.take_if(stands) {
            return Ok(result);
        }
        let (executor, run_id) = (&self.cell.executor, &record.summary.run_id);
        // If the flags differ from last time, the batch ends with an error. The user can mend that,
        // whereas a failed result for the job would be final.
        if record.check_resumable().is_ok() {
            executor.check_resumable(&record)?;
        }
        match executor.resumption(run_id, Vec::new()).await {
            Ok(script) => self.execute(id, script).await,
            Err(why @ (RunError::Unsafe(_) | RunError::WriteInDoubt { .. })) => {
                let why = match why {
                    RunError::WriteInDoubt { problem, call } => {
                        format!("{problem}\n{}", self.advice_on_doubt(run_id, call))
                    }
                    other => other.to_string(),
                };
                let mut result =
                    not_run_again(run_id, &format!("See `toolcell runs show {run_id}`: {why}"));
                result.backend = record.summary.backend;
                Ok(result)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Says how to go on with a run whose write number `call` may or may not have taken effect.
    fn advice_on_doubt(&self, run_id: &str, call: i64) -> String {
        let command = format!(
            "Find out, then run `toolcell runs resume {run_id}` with --done {call} \
             (or --done {call}=RESULT, in JSON) or --not-done {call}"
        );
        match self.folder {
            Some(_) => command,
            None => format!(
                "{command}. Over HTTP, send {{\"done\": {{\"{call}\": RESULT}}}} or \
                 {{\"not_done\": [{call}]}} to POST /v1/runs/{run_id}/resume with the approval token"
            ),
        }
    }

    async fn attempt(
        &self,
        id: &str,
        script: Script,
        mut new_run_id: impl FnMut() -> String,
    ) -> Result<RunResult, Error> {
        for _ in 0..MAX_EVICTIONS {
            let result = self.execute(id, script.again(new_run_id())).await?;
            if !result.may_run_again() {
                return Ok(result);
            }
        }
        self.execute(id, script.again(new_run_id())).await
    }

    async fn execute(&self, id: &str, script: Script) -> Result<RunResult, Error> {
        let script = script.job(id.to_owned()).interrupt_on(self.stop.clone().cancelled_owned());
        let script = script.with(self.slots.clone(), Script::slots);
        match self.cell.executor.execute(script).await {
            Ok(result) => Ok(result),
            Err(error @ RunError::Journal(_)) => Err(error.into()),
            Err(error) => {
                // A backend that is down must not turn all the jobs that are left into failures.
                if matches!(error, RunError::Backend(BackendError::Failed { .. })) {
                    self.cell.probe().await?;
                }
                Ok(error.to_result())
            }
        }
    }
}
