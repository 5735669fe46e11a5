//! Changes to files that a run has only proposed: asking about them once its script has ended, and
//! committing them from the journal.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::io::AsyncWriteExt;
use toolcell_core::workspace::{Contents, PathState};
use toolcell_core::{Control, Limit, Stop};

use crate::approval::{self, Approver, Question, Verdict, WRITE_FILE};
use crate::changes::{self, FileRules, StoredContents, Unapproved, UndoLog, UndoLogs};
use crate::gate::{ApprovalRequest, Gate, ModelCall, Suspension};
use crate::journal::{self, Durability, Entry, FileChange, Record, Recorder, ResumeState};
use crate::run::Executor;
use crate::types::{RunError, RunGrant, RunResult, Script, Status};
use crate::util::exit_codes::PENDING;

const MAX_PATHS_IN_QUESTION: usize = 1000;
/// A model is shown only this much of a question about changes. The question itself has more of the
/// diff.
const MAX_SHOWN_QUESTION_BYTES: usize = 4000;
const NO_DEADLINE: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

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

fn refusal(why: impl std::fmt::Display) -> RunError {
    RunError::Unsafe(format!("nothing was applied: {why}"))
}

impl Executor {
    /// Applies the changes that a run has proposed, and returns their paths. With `is_preview`, it
    /// only checks that they could be applied.
    pub(crate) async fn commit_proposal(
        &self,
        recorder: &Arc<Recorder>,
        record: &Record,
        logs_of_ancestors: UndoLogs,
        is_preview: bool,
    ) -> Result<Vec<String>, RunError> {
        if let Some(why) = record.why_not_applicable() {
            return Err(refusal(why));
        }
        let Recorder { journal, run_id, .. } = &**recorder;
        let proposed = journal.proposed(run_id).await?;
        let earlier = journal.changes(run_id).await?;
        let folder = record.start.workspace.as_deref().unwrap_or_default();
        let workspace = changes::open_folder(folder, &self.settings.grant).map_err(refusal)?;
        if record.start.no_undo.is_none() {
            let log = UndoLog::new(recorder.clone(), &earlier);
            logs_of_ancestors.with(Some(log)).observe(&workspace);
        }
        let run_ids = logs_of_ancestors.run_ids_with(run_id);
        let recorder = recorder.clone();
        let folder = PathBuf::from(folder);
        let grant = self.settings.grant.clone();
        let rules = self.settings.file_rules.clone();
        let commit = move || {
            let contents = StoredContents::of(&recorder);
            check_allowed(&grant, rules.as_ref(), &folder, &proposed, &contents)?;
            let set = changes::change_set(&proposed, Some(run_ids));
            let paths = match is_preview {
                true => workspace.plan(&set).map(|plan| plan.paths().map(str::to_owned).collect()),
                false => (workspace.apply(&set, &contents))
                    .map(|applied| applied.paths.into_iter().map(|(path, _)| path).collect()),
            };
            paths.map_err(|error| error.to_string())
        };
        let secrets = self.settings.secrets.with(&record.secrets);
        let committed = tokio::task::spawn_blocking(commit).await.map_err(refusal)?;
        committed.map_err(|why| refusal(secrets.mask(&why).0))
    }

    /// Fails unless the workspace is as these runs, which build on each other, have found it. One
    /// that would be refused must not come to light after others have been applied.
    pub(crate) async fn check_proposals_together(&self, runs: &[String]) -> Result<(), RunError> {
        let Some(first) = runs.first() else { return Ok(()) };
        let journal = self.journal()?;
        let mut net = BTreeMap::<String, FileChange>::new();
        for run_id in runs {
            for change in journal.proposed(run_id).await? {
                let after = change.after.clone();
                net.entry(change.path.clone()).or_insert(change).after = after;
            }
        }
        let folder = journal.load(first).await?.start.workspace.unwrap_or_default();
        let workspace = changes::open_folder(&folder, &self.settings.grant).map_err(refusal)?;
        let set = changes::change_set(&Vec::from_iter(net.into_values()), None);
        let plan = move || workspace.plan(&set).map(drop).map_err(|error| error.to_string());
        let planned = tokio::task::spawn_blocking(plan).await.map_err(refusal)?;
        planned.map_err(|why| refusal(self.settings.secrets.mask(&why).0))
    }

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
        let control = Control::new(NO_DEADLINE);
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

/// Checks proposed changes against this host's workspace, rules and limit on writes. They have
/// passed those of their own run, but whoever applies them may have stricter ones.
fn check_allowed(
    grant: &RunGrant,
    rules: Option<&FileRules>,
    folder: &Path,
    changes: &[FileChange],
    contents: &dyn Contents,
) -> Result<(), String> {
    let RunGrant { workspace: workspace_grant, limits, .. } = grant;
    if let Some(own) = &workspace_grant.folder {
        if own != folder {
            let folder = folder.display();
            let own = own.display();
            return Err(format!("that run had the workspace {folder}, and not {own}"));
        }
        for FileChange { path, .. } in changes {
            workspace_grant.rules.check_write(path).map_err(|why| format!("{path}: {why}"))?;
        }
    }
    let is_file = |state: &PathState| !state.is_folder() && *state != PathState::Nothing;
    let files =
        changes.iter().filter(|change| is_file(&change.before) || change.after.iter().any(is_file));
    let count = files.count() as u64;
    let most = limits.max_writes;
    if limits.is_chosen(Limit::Writes) && count > most {
        return Err(format!("it changes {count} files, and --max-writes is {most}"));
    }
    match rules.map(|rules| rules.judge_changes(changes, contents, |_| true)) {
        Some(Verdict::Deny(why)) => Err(why),
        _ => Ok(()),
    }
}

/// Drops a run's proposed changes and its open question, records `result` if there is one, and
/// releases the run.
pub(crate) async fn close_proposal(
    recorder: &Recorder,
    record: &Record,
    why_final: &str,
    result: Option<RunResult>,
) -> Result<(), RunError> {
    recorder.note(Entry::ProposalClosed);
    recorder.note(Entry::Final(why_final.into()));
    if let Some(question) = record.open_question() {
        recorder.note(Entry::Settled(question.digest.clone()));
    }
    if let Some(result) = result {
        recorder.note(Entry::Ended { at: journal::now(), result: Box::new(result) });
    }
    Ok(recorder.release(Durability::Synced).await?)
}

pub(crate) fn applied_result(mut result: RunResult, paths: usize) -> RunResult {
    result.receipt.files_changed += paths as u64;
    result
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
