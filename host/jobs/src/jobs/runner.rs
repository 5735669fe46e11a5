//! Takes a claimed run to its recorded end.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use toolcell_agent::AgentError;
use toolcell_agent::service::lease_end;
use toolcell_runtime::history;
use toolcell_runtime::journal::now;
use toolcell_store::archive::jobs::{JobRun, JobRunState};

use super::{Jobs, RunView};
use crate::claims::{Claim, add_manual_run, take_over};
use crate::execution::{Attendant, Ended, Execution};

/// How often an end that could not be stored is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

impl Jobs {
    /// Runs a job now, in this process, whether or not it is paused. That changes neither its next
    /// time nor its count of runs.
    pub async fn run_now(
        self: &Arc<Self>,
        job: &str,
        attendant: &Attendant,
    ) -> Result<(RunView, Ended), AgentError> {
        let ran = self.run_after_unfinished(job, attendant).await;
        self.cells.close_all().await;
        ran
    }

    async fn run_after_unfinished(
        self: &Arc<Self>,
        job: &str,
        attendant: &Attendant,
    ) -> Result<(RunView, Ended), AgentError> {
        // Without a scheduler, nothing else would end a run that was cut off or has its answer.
        let name = job.to_owned();
        let unfinished = self
            .read(move |notices| notices.tables.unfinished_run(&notices.tables.job(&name)?))
            .await?;
        if let Some(run) = unfinished
            && self.can_go_on(&run).await
            && let Some(mut claim) = self.take_over(run).await?
        {
            let unseen = Attendant { stop: attendant.stop.clone(), ..Attendant::default() };
            let ended = self.execute(&mut claim, &unseen).await;
            self.store_end(&claim, &ended).await?;
        }
        let mut claim = self
            .change(job, |tables, job, now| {
                let run = add_manual_run(tables, &job, now, None, true)?;
                Ok(Claim { job, run, is_taken_over: false, hold: tables.hold() })
            })
            .await?;
        let ended = self.execute(&mut claim, attendant).await;
        let run = self.store_end(&claim, &ended).await?;
        Ok((RunView::of(run, ended.script.is_some()), ended))
    }

    /// Works on a scheduler's run. If `attendant` stops it, the run is left for the next scheduler.
    pub(crate) async fn work_on(self: &Arc<Self>, mut claim: Claim, attendant: &Attendant) {
        let hold = claim.hold.clone();
        // Once the lease is over, the run is another node's.
        let ended = tokio::select! {
            ended = self.execute(&mut claim, attendant) => ended,
            () = lease_end(&hold) => return,
        };
        if ended.is_interrupted && attendant.stop.is_cancelled() {
            return;
        }
        let mut has_warned = false;
        while let Err(error) = self.store_end(&claim, &ended).await
            && !hold.is_lost()
        {
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(
                    "the end of a run of the job {} is not stored yet: {error}",
                    claim.job.label()
                );
            }
            if attendant
                .stop
                .run_until_cancelled(tokio::time::sleep(RETRY_INTERVAL))
                .await
                .is_none()
            {
                return;
            }
        }
    }

    /// Whether nobody has an unfinished run, and it waits for no person.
    pub(crate) async fn can_go_on(&self, run: &JobRun) -> bool {
        let Some(question) = &run.result.approval else { return !run.is_claimed };
        history::is_settled(&**self.journal(), question).await
    }

    pub(crate) async fn take_over(
        self: &Arc<Self>,
        run: JobRun,
    ) -> Result<Option<Claim>, AgentError> {
        self.write(true, move |notices| take_over(notices.tables, &run, notices.now)).await
    }

    async fn execute(self: &Arc<Self>, claim: &mut Claim, attendant: &Attendant) -> Ended {
        let steps = async {
            let body = self.body(&claim.job.id).await?;
            let cell = self.cells.get(&body.work).await?;
            if !claim.is_taken_over {
                claim.run.started_at = Some(now());
            }
            Ok::<_, AgentError>(
                Execution { claim, body: &body, cell: &cell, attendant }.run().await,
            )
        };
        match AssertUnwindSafe(steps).catch_unwind().await {
            Ok(Ok(ended)) => ended,
            Ok(Err(why)) if claim.is_taken_over => Ended::new(
                JobRunState::Lost,
                format!(
                    "It had begun, and `toolcell runs list` shows how far it came. It cannot go on: {why}"
                ),
            ),
            Ok(Err(why)) => Ended::new(JobRunState::Failed, why),
            Err(_) => Ended::new(JobRunState::Lost, "toolcell panicked."),
        }
    }

    async fn store_end(
        self: &Arc<Self>,
        claim: &Claim,
        ended: &Ended,
    ) -> Result<JobRun, AgentError> {
        let mut run = JobRun {
            state: ended.state,
            is_claimed: false,
            result: ended.result.clone(),
            ..claim.run.clone()
        };
        let (files, notes) = (ended.attachments.files.clone(), ended.attachments.notes.clone());
        let stored = self.write(false, move |notices| {
            run.ended_at = (run.state != JobRunState::PendingApproval).then_some(notices.now);
            // The job is read again, since it may have been changed or removed meanwhile.
            let job = notices.tables.find(&run.job)?;
            if let Some(job) = &job {
                notices.end(job, &mut run, toolcell_runtime::Attachments { files, notes })?;
            }
            Ok((run, job.is_none()))
        });
        let (mut run, is_removed) = stored.await?;
        if is_removed && self.deny_for_removal(run.result.approval.take()).await?.is_some() {
            run.state = JobRunState::Failed;
            run.result.error = Some("The job was removed, so its question is denied.".into());
        }
        Ok(run)
    }
}
