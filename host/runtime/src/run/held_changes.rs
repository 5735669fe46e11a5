//! Asks about the changes to files that a run has held back, once its script has ended.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::io::AsyncWriteExt;
use toolcell_core::workspace::PathState;
use toolcell_core::{Control, Stop};

use crate::approval::{self, Approver, Question, WRITE_FILE};
use crate::changes::Unapproved;
use crate::gate::{ApprovalRequest, Gate, ModelCall, Suspension};
use crate::journal::{Durability, Entry, FileChange, Recorder, ResumeState};
use crate::run::Executor;
use crate::run::proposals::{applied_result, close_proposal, refusal};
use crate::types::{RunError, RunGrant, RunResult, Script, Status};
use crate::util::exit_codes::PENDING;

const MAX_PATHS_IN_QUESTION: usize = 1000;
/// A model is shown only this much of a question about changes. The question itself has more of the
/// diff.
const MAX_SHOWN_QUESTION_BYTES: usize = 4000;

/// How a question that was asked outside a script has ended.
pub(crate) enum Decision {
    Approved,
    /// The clause says who denied the request, or why nobody could be asked.
    Refused(String),
    Pending(Question),
}

/// The run that asks a question outside its script.
pub(crate) struct Asker<'a> {
    pub run_id: &'a str,
    pub approver: Option<Approver>,
    pub recorder: Option<Arc<Recorder>>,
    pub parent: Option<Arc<ModelCall>>,
}

impl Executor {
    /// Resumes a run whose script has ended, and whose changes wait for approval.
    pub(crate) async fn finish_held_run(
        &self,
        mut script: Script,
        resume_state: ResumeState,
        grant: &RunGrant,
    ) -> Result<RunResult, RunError> {
        let ResumeState { recorder, record, .. } = resume_state;
        let (Some(mut own_result), Some(pending)) =
            (record.held_result.clone(), record.result.clone())
        else {
            return Err(refusal("the run holds no changes back"));
        };
        // This flag keeps a terminal from showing a traceback twice. It is not stored with a
        // result, so it is worked out again.
        own_result.error_is_on_stderr = own_result
            .error
            .as_ref()
            .is_some_and(|error| own_result.stderr.contains(error.trim_end()));
        let question = pending.approval.clone().ok_or_else(|| refusal("its question is lost"))?;
        if let Some([stdout, stderr]) = &mut script.writers {
            // A resumed run streams its output from the start. It does not matter if the reader has
            // left.
            for (writer, text) in [(stdout, &own_result.output), (stderr, &own_result.stderr)] {
                if writer.write_all(text.as_bytes()).await.is_ok() {
                    writer.flush().await.ok();
                }
            }
        }
        let Question { tool, arguments, reason, digest, .. } = question;
        let request = ApprovalRequest { tool, arguments, reason, digest, stored_digest: None };
        let interrupt = script.take_interrupt();
        let parent = script.parent.as_ref().and_then(ModelCall::of);
        let asker = Asker {
            run_id: &script.id,
            approver: script.approver,
            recorder: Some(recorder.clone()),
            parent: parent.clone(),
        };
        let asked = self.ask(asker, grant, request, interrupt);
        let (result, why_final) = match asked.await {
            None | Some(Decision::Pending(_)) => {
                recorder.release(Durability::Committed).await?;
                return Ok(pending);
            }
            Some(Decision::Refused(why)) => {
                let error = Some(format!("The script's changes to files were not kept: {why}."));
                (
                    RunResult {
                        status: Status::Error,
                        exit_code: 1,
                        error,
                        error_is_on_stderr: false,
                        ..own_result
                    },
                    "it was denied",
                )
            }
            Some(Decision::Approved) => {
                let logs = parent.as_deref().map(ModelCall::undo_logs).unwrap_or_default();
                let committed = self.commit_proposal(&recorder, &record, logs, false).await;
                if let (Err(_), Some(question), None) = (&committed, pending.approval, &parent) {
                    // The run is still pending, so it must be possible to answer it again.
                    recorder.note(Entry::Settled(question.digest.clone()));
                    recorder.note(Entry::Asked(question));
                    recorder.release(Durability::Committed).await?;
                }
                (applied_result(own_result, committed?.len()), "it has ended")
            }
        };
        close_proposal(&recorder, &record, why_final, Some(result.clone())).await?;
        if let Some(parent) = parent {
            parent.add_result_of_child(&result);
        }
        Ok(result)
    }

    /// Asks a question when no script is running. Returns `None` if it is interrupted.
    pub(crate) async fn ask(
        &self,
        Asker { run_id, approver, recorder, parent }: Asker<'_>,
        grant: &RunGrant,
        request: ApprovalRequest,
        interrupt: impl Future<Output = ()>,
    ) -> Option<Decision> {
        // The question has a timeout of its own, and nothing else is being timed.
        let control = Control::new(Duration::MAX);
        let mut setup = self.settings.gate_setup(run_id, grant, &control, approver, recorder);
        setup.parent.clone_from(&parent);
        let gate = Gate::new(setup);
        let digest = request.digest.clone();
        tokio::select! {
            biased;
            () = interrupt => {
                control.stop(Stop::Interrupted);
                // A child whose question nobody answers is interrupted when its root stops for it.
                parent?.pending_question(&digest).map(Decision::Pending)
            }
            approval = gate.get_approval(request) => Some(match approval {
                Ok(_) => Decision::Approved,
                Err(denial) => Decision::Refused(format!("they were denied by {}", denial.by)),
            }),
            _ = control.stopped() => match gate.counts().suspension? {
                Suspension::Pending(question) => Some(Decision::Pending(question)),
                Suspension::Failed(why) => Some(Decision::Refused(why)),
            },
        }
    }
}

/// Makes the request to approve a run's held changes. Its digest covers exactly these changes, in
/// this workspace.
pub(crate) fn request_for(unapproved: Unapproved, grant: &RunGrant) -> ApprovalRequest {
    let Unapproved { changes, diff, reason } = unapproved;
    let describe = |state: &PathState| match state {
        PathState::File(file) => json!([file.mode, file.chunks]),
        other => json!(other.clone().without_owner()),
    };
    let exact = changes.iter().map(|FileChange { path, before, after, .. }| {
        json!([path, describe(before), after.as_ref().map(describe)])
    });
    let workspace = grant.workspace.folder.as_ref().map(|folder| folder.display().to_string());
    let digest = approval::digest(
        WRITE_FILE,
        &json!({"changes": Vec::from_iter(exact)}),
        workspace.as_deref(),
        None,
    );
    let paths =
        Vec::from_iter(changes.iter().take(MAX_PATHS_IN_QUESTION).map(|change| &change.path));
    let cut = if diff.is_cut {
        "# the diff is cut here; `toolcell runs diff` has all of it\n"
    } else {
        ""
    };
    let arguments = json!({"paths": paths, "diff": diff.text + cut});
    ApprovalRequest { tool: WRITE_FILE.into(), arguments, reason, digest, stored_digest: None }
}

/// Makes the result of a run whose changes wait for approval. `own` is the result of its script.
pub(crate) fn pending_result(own: &RunResult, question: Question, can_resume: bool) -> RunResult {
    let failure =
        own.error.as_ref().map(|error| format!("The script had failed:\n{}\n", error.trim_end()));
    let description = question.describe();
    let hint = match can_resume {
        true => format!(
            "Only the user can approve them, with `toolcell runs approve {}`. Running the script \
             again would repeat its other writes.",
            own.run_id
        ),
        false => "With the journal off, a pending run cannot go on.".into(),
    };
    RunResult {
        status: Status::PendingApproval,
        exit_code: PENDING,
        error: Some(
            failure.unwrap_or_default()
                + &crate::util::clip(&description, MAX_SHOWN_QUESTION_BYTES),
        ),
        error_is_on_stderr: false,
        hint: Some(hint),
        limit: None,
        approval: Some(question),
        ..own.clone()
    }
}
