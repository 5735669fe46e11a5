//! Undoes a run: first its changes to files, and then its other writes, by their compensations.
//! The record of its files includes the changes of its descendants, which are undone with it.

use std::sync::Arc;

use serde::Serialize;
use toolcell_core::Workspace;
use toolcell_core::workspace::{ApplyError, Conflict, Contents, OnConflict};

use super::compensate::ClaimedRun;
use crate::approval::{Approver, Question};
use crate::changes;
use crate::changes::{Diff, Reversal};
use crate::journal::{
    CallScope, Descendant, Durability, Entry, FileChange, Record, Recorder, Undone,
};
use crate::run::Executor;
use crate::types::RunError;
use crate::util::Secrets;

/// This report says what an undo did, and what it could not do.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct UndoReport {
    /// The full id of the run that was undone.
    pub run_id: String,
    /// The paths that are now as they were before the run.
    pub restored: Vec<String>,
    /// The compensating calls that were made, in their order.
    pub compensated: Vec<String>,
    /// The changes and writes that were not undone, each with the reason. Undoing again retries the
    /// files and compensations among them.
    pub not_undone: Vec<String>,
    /// The question about a compensation that waits for approval, and holds up the remaining ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Question>,
    /// Whether nothing was done, and the report only says what an undo would do.
    pub dry_run: bool,
    /// The diff shows how the files would change. Only a dry run has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

impl UndoReport {
    fn add_files(&mut self, restored: Vec<String>, conflicts: &[Conflict]) {
        self.restored = restored;
        let left =
            conflicts.iter().map(|Conflict { path, reason, .. }| format!("{path}: {reason}"));
        self.not_undone.extend(left);
    }

    /// Adds a line for changes to files that were never recorded. No later undo could do anything
    /// about those, so only the first lists them.
    fn with_unrecorded_files(mut self, record: &Record) -> Self {
        if let Some(why) =
            record.start.no_undo.as_ref().filter(|_| record.summary.undone == Undone::No)
        {
            self.not_undone.insert(0, format!("its changes to files: {why}"));
        }
        self
    }

    fn masked(mut self, secrets: &Secrets) -> Self {
        for line in
            [&mut self.restored, &mut self.compensated, &mut self.not_undone].into_iter().flatten()
        {
            *line = secrets.mask(line).0;
        }
        self
    }
}

struct FilesToUndo {
    workspace: Workspace,
    /// What the drafts that a kill may have left are named after.
    run_ids: String,
    recorder: Arc<Recorder>,
    changes: Vec<FileChange>,
    on_conflict: OnConflict,
}

impl FilesToUndo {
    /// Works out how to reverse the changes, and passes that to `work`. This method blocks.
    fn with_reversal<T>(
        &self,
        work: impl FnOnce(&Reversal<'_>, &Workspace) -> Result<T, ApplyError>,
    ) -> Result<T, ApplyError> {
        let mut reversal =
            Reversal::new(&self.workspace, &self.recorder, &self.changes, self.on_conflict)?;
        reversal.set.run_id = Some(self.run_ids.clone());
        work(&reversal, &self.workspace)
    }
}

/// Returns the paths that a reversal would restore, those that it would leave, and its diff. This
/// function blocks.
fn preview(
    reversal: &Reversal<'_>,
    workspace: &Workspace,
    secrets: &Secrets,
) -> Result<(Vec<String>, Vec<Conflict>, Diff), ApplyError> {
    let plan = workspace.plan(&reversal.set)?;
    let changes = plan.transitions().into_iter().map(|transition| {
        FileChange::new(transition.path.into(), transition.before.clone(), transition.after.clone())
    });
    let contents = (plan.old_contents(), &reversal.stored_contents() as &dyn Contents);
    let diff = Diff::of(&Vec::from_iter(changes), &contents, secrets, usize::MAX);
    let paths = plan.paths().map(str::to_owned).collect();
    Ok((paths, plan.conflicts.clone(), diff.map_err(ApplyError::at("its diff"))?))
}

fn conflicts(error: &ApplyError, secrets: &Secrets) -> RunError {
    let listed = secrets.mask(&error.to_string()).0;
    RunError::EditedSince(refusal(listed).to_string())
}

fn refusal(why: impl std::fmt::Display) -> RunError {
    RunError::Unsafe(format!("nothing was undone: {why}"))
}

impl Executor {
    /// Undoes a run. A path that was changed after the run stops the undo, unless `keeps_edits` is
    /// set, in which case that path is left alone.
    pub async fn undo(
        &self,
        id: &str,
        keeps_edits: bool,
        approver: Option<Approver>,
    ) -> Result<UndoReport, RunError> {
        let (root, mut report) = self.claim_to_undo(id).await?;
        let (descendants, secrets) = self.claim_descendants(&root).await?;
        let ClaimedRun { recorder, record } = &root;
        if let Some(files) = self.files_to_undo(recorder, record, keeps_edits).await? {
            let restore = move || files.with_reversal(|reversal, _| reversal.apply_making_room());
            match tokio::task::spawn_blocking(restore).await.map_err(refusal)? {
                Ok(applied) => {
                    let paths = Vec::from_iter(applied.paths.into_iter().map(|(path, _)| path));
                    for path in paths.iter().chain(&applied.kept_folders) {
                        recorder.note(Entry::Restored { path: path.clone() });
                    }
                    report.add_files(paths, &applied.conflicts);
                }
                Err(error @ ApplyError::Conflicts(_)) => return Err(conflicts(&error, &secrets)),
                // The run is not marked as undone, so that a later undo can still restore its
                // files.
                Err(error) => {
                    report.not_undone.push(error.to_string());
                    report.not_undone.push("all the rest; mend that, and undo again".into());
                    return Ok(report.masked(&secrets));
                }
            }
        }
        // The run can no longer be resumed, so its own open question is withdrawn.
        if let Some(question) =
            record.open_question().filter(|_| record.summary.undone == Undone::No)
        {
            recorder.note(Entry::Settled(question.digest.clone()));
        }
        for ClaimedRun { recorder, .. } in &descendants {
            // Whatever is left of their changes is the root's to restore from now on.
            for change in recorder.journal.changes(&recorder.run_id).await? {
                recorder.note(Entry::Restored { path: change.path });
            }
            recorder.note(Entry::Undone(Undone::Partly));
            drop(recorder.flush(Durability::Soon));
        }
        recorder.note(Entry::Undone(Undone::Partly));
        recorder.flush(Durability::Synced).await?;

        self.compensate(&root, &descendants, &secrets, approver, &mut report).await;
        if report.not_undone.is_empty() {
            for run in descendants.iter().chain([&root]) {
                run.recorder.note(Entry::Undone(Undone::Wholly));
            }
        }
        drop(descendants);
        recorder.release(Durability::Committed).await?;
        Ok(report.with_unrecorded_files(record).masked(&secrets))
    }

    /// Reports what [`undo`](Self::undo) would do now. It changes nothing, and refuses where `undo`
    /// would.
    pub async fn preview_undo(&self, id: &str, keeps_edits: bool) -> Result<UndoReport, RunError> {
        let (root, mut report) = self.claim_to_undo(id).await?;
        let (descendants, secrets) = self.claim_descendants(&root).await?;
        let ClaimedRun { recorder, record } = &root;
        let secrets = Arc::new(secrets);
        report.dry_run = true;
        if let Some(files) = self.files_to_undo(recorder, record, keeps_edits).await? {
            let known = secrets.clone();
            let preview = move || {
                files.with_reversal(|reversal, workspace| preview(reversal, workspace, &known))
            };
            let previewed = tokio::task::spawn_blocking(preview).await.map_err(refusal)?;
            let (paths, in_conflict, diff) = previewed.map_err(|error| match error {
                ApplyError::Conflicts(_) => conflicts(&error, &secrets),
                other => refusal(secrets.mask(&other.to_string()).0),
            })?;
            report.add_files(paths, &in_conflict);
            report.diff = Some(diff.text);
        }
        self.compensate(&root, &descendants, &secrets, None, &mut report).await;
        drop(descendants);
        recorder.release(Durability::Committed).await?;
        Ok(report.with_unrecorded_files(record).masked(&secrets))
    }

    async fn claim_to_undo(&self, id: &str) -> Result<(ClaimedRun, UndoReport), RunError> {
        let journal = self.journal()?;
        let recorder = Arc::new(Recorder::claim(journal, id, &self.settings.secrets).await?);
        let record = journal.load(&recorder.run_id).await?;
        if record.start.is_dry_run && !record.summary.is_applied {
            return Err(refusal("it was a dry run"));
        }
        if record.summary.undone == Undone::Wholly {
            return Err(refusal("the run has been undone already"));
        }
        let report = UndoReport { run_id: recorder.run_id.to_string(), ..UndoReport::default() };
        Ok((ClaimedRun { recorder, record }, report))
    }

    /// Claims the descendants that are left to undo. Also returns the secrets of the whole tree.
    async fn claim_descendants(
        &self,
        root: &ClaimedRun,
    ) -> Result<(Vec<ClaimedRun>, Secrets), RunError> {
        let journal = self.journal()?;
        let mut secrets = root.record.secrets.clone();
        let mut claimed = Vec::new();
        for Descendant { summary, .. } in journal.descendants(&root.recorder.run_id).await? {
            if summary.undone == Undone::Wholly || (summary.is_dry_run && !summary.is_applied) {
                continue;
            }
            let recorder =
                Recorder::claim(journal, &summary.run_id, &self.settings.secrets).await?;
            let mut record = journal.load(&summary.run_id).await?;
            record.calls.retain(|call| call.scope != CallScope::Read || call.number < 0);
            secrets.append(&mut record.secrets);
            claimed.push(ClaimedRun { recorder: Arc::new(recorder), record });
        }
        Ok((claimed, self.settings.secrets.with(&secrets)))
    }

    /// Returns the paths that no earlier undo has restored, if there are any.
    async fn files_to_undo(
        &self,
        recorder: &Arc<Recorder>,
        record: &Record,
        keeps_edits: bool,
    ) -> Result<Option<FilesToUndo>, RunError> {
        let mut changes = recorder.journal.changes(&recorder.run_id).await?;
        changes.retain(|change| !change.is_restored);
        let Some(folder) = record.start.changed_folder().filter(|_| !changes.is_empty()) else {
            return Ok(None);
        };
        // What an earlier undo was told to leave must not stop the compensations of a later one.
        let skips = keeps_edits || record.summary.undone == Undone::Partly;
        let workspace = changes::open_folder(folder, &self.settings.grant).map_err(refusal)?;
        let logs = self.logs_of_ancestors(record).await?;
        logs.observe(&workspace);
        Ok(Some(FilesToUndo {
            workspace,
            run_ids: logs.run_ids_with(&recorder.run_id),
            recorder: recorder.clone(),
            changes,
            on_conflict: if skips { OnConflict::Skip } else { OnConflict::Refuse },
        }))
    }
}
