//! Removes a job, and leaves none of its questions open, since nobody would act on the answer.

use std::sync::Arc;

use toolcell_agent::AgentError;
use toolcell_runtime::{Answer, JournalError, Question, RunError, history};
use toolcell_store::archive::Result;
use toolcell_store::archive::jobs::{Job, JobTables};

use super::Jobs;

/// A job that has been removed.
pub struct Removed {
    pub id: String,
    /// The run whose open question was denied.
    pub denied_run_id: Option<String>,
}

fn open_question(tables: &JobTables<'_>, job: &Job) -> Result<Option<Question>> {
    Ok(tables.unfinished_run(job)?.and_then(|run| run.result.approval))
}

impl Jobs {
    /// Removes a job and the records of its runs. The journal and the conversations keep theirs.
    pub async fn remove(self: &Arc<Self>, job: &str) -> Result<Removed, AgentError> {
        // The denial comes first, so that a crash leaves no question without its job.
        let name = job.to_owned();
        let asked = self
            .read(move |notices| open_question(notices.tables, &notices.tables.job(&name)?))
            .await?;
        let denied = self.deny_for_removal(asked).await?;
        let (job, asked_meanwhile) = self
            .change(job, |tables, job, _| {
                let asked = open_question(tables, &job)?;
                tables.remove(&job).map(|()| (job, asked))
            })
            .await?;
        let denied_run_id = self.deny_for_removal(asked_meanwhile).await?.or(denied);
        let id = job.id.clone();
        if denied_run_id.is_some() {
            self.write(false, move |notices| notices.tell_of_withdrawal(&job)).await?;
        }
        Ok(Removed { id, denied_run_id })
    }

    /// Denies a question if it is still open, and then returns the id of its run.
    pub(super) async fn deny_for_removal(
        &self,
        question: Option<Question>,
    ) -> Result<Option<String>, AgentError> {
        let Some(Question { run_id, .. }) = question else { return Ok(None) };
        let denial = (Answer::Deny, "the removal of its job");
        match history::answer(self.journal(), &run_id, None, denial, |_| Ok(())).await {
            Ok(_) => Ok(Some(run_id)),
            // Somebody has answered already, or the journal has forgotten the run.
            Err(RunError::Unsafe(_) | RunError::Journal(JournalError::NotFound(_))) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}
