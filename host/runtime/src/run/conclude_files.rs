//! Approves, previews or keeps a run's changes to files, once its script has stopped.

use std::sync::Arc;

use toolcell_core::{Ending, Stop, Workspace};

use crate::approval::Approver;
use crate::changes::{Unapproved, folder_name};
use crate::gate::Suspension;
use crate::run::held_changes::{Asker, Decision, request_for};
use crate::run::report::Report;
use crate::run::{Executor, RunRecording};
use crate::types::{Interrupt, RunGrant, Script};

/// A warning starts with this sentence, by which it is found and removed once the changes are
/// applied.
pub const CHANGES_ARE_HELD: &str = "Some changes to files need approval, and were not made.";

/// The parts of a script that are still needed, once it has run, to conclude its changes to files.
pub struct FinishedScript {
    run_id: String,
    approver: Option<Approver>,
    /// The subfolder of the artifacts folder that the run's files go to, if it is a job, a child
    /// or in a session.
    subfolder: Option<String>,
}

impl FinishedScript {
    pub fn of(script: &Script) -> Self {
        let owner = script.job.as_deref().or(script.session.as_deref());
        // Each run of a tree has its own private folder, so their files could share a name.
        let owner = owner.or(script.parent.as_ref().map(|_| script.id.as_str()));
        Self {
            run_id: script.id.clone(),
            approver: script.approver.clone(),
            subfolder: owner.map(folder_name),
        }
    }
}

/// Runs blocking work on another thread, and turns a panic into an error.
async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|panic| Err(format!("its files could not be dealt with: {panic}")))
}

impl Executor {
    /// Previews the run's changes or gets them approved, keeps its artifacts, and records its files
    /// for undo. Returns whether the sandbox and the workspace still agree, as a session needs them
    /// to.
    pub(crate) async fn conclude_files(
        &self,
        script: FinishedScript,
        workspace: &Arc<Workspace>,
        report: &mut Report,
        recording: &mut RunRecording,
        grant: &RunGrant,
        interrupt: &mut Interrupt,
    ) -> bool {
        let FinishedScript { run_id, approver, subfolder } = script;
        let workspace_grant = &grant.workspace;
        let mut files_agree = true;
        report.diff = workspace_grant.is_dry_run.then(Default::default);
        if recording.files.needs_conclusion() {
            let files = recording.files.clone();
            let shadow = workspace.clone();
            let has_diverged = recording.divergence().is_some();
            let max_bytes = grant.limits.max_output_bytes;
            let settled =
                run_blocking(move || Ok(files.settle(&shadow, has_diverged, max_bytes))).await;
            let mut conclusion = settled.unwrap_or_else(Into::into);
            report.exit.warnings.append(&mut conclusion.warnings);
            report.previewed_paths = std::mem::take(&mut conclusion.previewed_paths);
            if let Some(diff) = conclusion.preview {
                report.diff = Some((diff.text, diff.is_cut));
            }
            if let Some(unapproved) = conclusion.unapproved {
                let asked = self.ask_about_changes(
                    &run_id, approver, unapproved, report, recording, grant, interrupt,
                );
                match asked.await {
                    Ok(are_made) => files_agree = are_made,
                    Err(why) => conclusion.failure = Some(why),
                }
            }
            report.failed_save = report.failed_save.take().or(conclusion.failure);
        }
        if let Some(held) = recording.files.held() {
            report.changed_files = held.real.take_changed_files();
        }
        files_agree &= report.failed_save.is_none();

        if let Some(target) =
            self.settings.artifacts.clone().filter(|_| !workspace_grant.is_dry_run)
        {
            let files = recording.files.clone();
            let private = workspace.clone();
            let disk_bytes = grant.limits.disk_bytes;
            let keep =
                move || files.keep_artifacts(&private, &target, subfolder.as_deref(), disk_bytes);
            report.failed_save = report.failed_save.take().or(run_blocking(keep).await.err());
        }
        report.exit.warnings.extend(recording.record_files(&self.settings, grant).await);
        if workspace_grant.remote_folder.is_some()
            && let Some(why) = self.settings.why_no_undo(grant)
        {
            report.exit.warnings.push(format!("There is no undo for this run's files: {why}."));
        }
        files_agree
    }

    /// Asks for approval of held changes, and commits them if it is given. Returns whether the
    /// changes were made, or why they never will be.
    #[allow(clippy::too_many_arguments, reason = "it is one step of the function above")]
    async fn ask_about_changes(
        &self,
        run_id: &str,
        approver: Option<Approver>,
        unapproved: Unapproved,
        report: &mut Report,
        recording: &mut RunRecording,
        grant: &RunGrant,
        interrupt: &mut Interrupt,
    ) -> Result<bool, String> {
        let was_cut_off = report.counts.suspension.is_some()
            || matches!(report.exit.ending, Ending::Stopped(Stop::Interrupted) | Ending::Lost(_));
        let mut decision = None;
        if !was_cut_off {
            let request = request_for(unapproved, grant);
            let RunRecording { recorder, parent, .. } = &*recording;
            let asker =
                Asker { run_id, approver, recorder: recorder.clone(), parent: parent.clone() };
            decision = self.ask(asker, grant, request, interrupt).await;
        }
        let not_kept = |why| format!("the script's changes to files were not kept: {why}");
        match decision {
            Some(Decision::Approved) => {
                let files = recording.files.clone();
                run_blocking(move || files.commit_approved()).await.map_err(not_kept)?;
                return Ok(true);
            }
            Some(Decision::Refused(why)) => {
                recording.files.withdraw_proposal();
                return Err(not_kept(why));
            }
            Some(Decision::Pending(question)) => recording.held_question = Some(question),
            None => {
                if !was_cut_off {
                    report.exit.ending = Ending::Stopped(Stop::Interrupted);
                }
                let advice = match recording.recorder {
                    Some(_)
                        if report.can_resume
                            && matches!(report.counts.suspension, Some(Suspension::Pending(_))) =>
                    {
                        "They are asked about once the run has gone on.".into()
                    }
                    Some(_) => {
                        format!("The user can make them with `toolcell runs apply {run_id}`.")
                    }
                    None => "With the journal off, they are not kept.".into(),
                };
                report.exit.warnings.push(format!("{CHANGES_ARE_HELD} {advice}"));
            }
        }
        Ok(false)
    }
}
