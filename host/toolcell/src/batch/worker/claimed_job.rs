//! Runs a job that this node has claimed, and turns what became of it into an outcome for the queue.

use std::sync::Arc;

use toolcell_runtime::exit_codes::FAILED;
use toolcell_runtime::journal::{FileRole, JournalError, stored_file};
use toolcell_runtime::{ResultInternals, as_text};
use toolcell_store::Host;
use toolcell_store::queue::{ClaimedJob, Outcome, ResultLine};

use super::Worker;
use crate::batch::runner::{EarlierRun, Runner, not_run_again};
use crate::{Error, Job, JobResult, RunResult, Status};

/// A job ends once this many nodes have died while they had it.
const MAX_TAKEOVERS: i64 = 5;
/// A run that needs other grants than this node's is left to other nodes this often, as during a
/// rolling update. The waits add up to about eight minutes.
const MAX_FAILURES: i64 = 9;

impl Worker {
    /// Runs a job, or goes on with its earlier run. After an error the job is to be tried again.
    pub(super) async fn run_job(
        &self,
        runner: &Runner,
        host: Arc<Host>,
        claimed: ClaimedJob,
    ) -> Result<Outcome, Error> {
        let key = claimed.key;
        // Without this, a node that was stopped here could start the job under its next lease,
        // after another node has taken the job over.
        let _reservation = self.journal.reserve(key.prefix(), host);
        let job = Job::from_json(claimed.line.as_bytes()).map_err(Error::failed)?;
        let mut latest = None;
        let mut earlier = None;
        if claimed.may_have_run {
            let found = self.journal.latest_run(key.batch_prefix(), key.prefix()).await?;
            latest = found.as_ref().map(|(run_id, _)| run_id.clone());
            // For a run that is missing, the runner asks whether the journal could have lost it.
            earlier = found.or_else(|| Some((key.next_run_id(None), false)));
        }
        let blank = job.blank_result(runner.is_dry_run(&job));
        let earlier_id = latest.clone().unwrap_or_default();
        if claimed.takeovers >= MAX_TAKEOVERS && !self.has_ended(earlier.as_ref()).await? {
            let why = format!("{MAX_TAKEOVERS} nodes in turn have died while they had it.");
            return self.outcome(blank.with_result(not_run_again(&earlier_id, &why)), None).await;
        }

        let new_run_id = || latest.insert(key.next_run_id(latest.as_deref())).clone();
        let ended = match runner.run(job, earlier, new_run_id).await {
            Ok(Some(ended)) => ended,
            Ok(None) => return Ok(Outcome::Interrupted),
            Err(Error::Unsafe(why)) if claimed.failures >= MAX_FAILURES => {
                let mut result = RunResult::not_run(why, FAILED);
                result.run_id = earlier_id;
                blank.with_result(result)
            }
            Err(error) => return Err(error),
        };
        self.outcome(ended, claimed.question).await
    }

    async fn has_ended(&self, run: Option<&EarlierRun>) -> Result<bool, Error> {
        let Some((run_id, _)) = run else { return Ok(false) };
        match self.cell.executor.journal()?.load(run_id).await {
            Ok(record) => {
                Ok(record.summary.status.is_some_and(|status| status != Status::Interrupted))
            }
            Err(JournalError::NotFound(_)) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// `asked` is the digest of the question that the queue already has for the job.
    async fn outcome(&self, ended: JobResult, asked: Option<String>) -> Result<Outcome, Error> {
        let JobResult { id, task, result, .. } = &ended;
        let question = result.approval.as_ref().map(|question| question.digest.clone());
        if question.is_some() && question == asked {
            return Ok(Outcome::StillWaiting);
        }
        // The queue keeps the files, since the journal soon forgets a run that had no effects.
        let mut files = Vec::new();
        for file in &result.files {
            let content = match file.read() {
                Some(bytes) => Some(bytes.to_vec()),
                None => {
                    let journal = self.cell.executor.journal()?;
                    match stored_file(journal, &result.run_id, FileRole::Output, &file.path).await {
                        Err(JournalError::NotFound(_)) => None,
                        stored => stored?,
                    }
                }
            };
            files.extend(content.map(|bytes| (file.path.clone(), bytes)));
        }
        (self.on_result)(result);
        let line = ResultLine {
            job_id: as_text(id),
            status: result.status,
            line: serde_json::to_string(&ended).map_err(Error::failed)?,
            grade: task.clone().map(|task| (task, result.verdict)),
            files,
        };
        Ok(match question {
            Some(digest) => Outcome::Asked(digest, line),
            None => Outcome::Final(line),
        })
    }
}
