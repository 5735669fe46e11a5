//! Prepares the files of a run that is being resumed.

use std::sync::Arc;

use toolcell_core::workspace::{ApplyError, OnConflict};

use crate::changes::{self, ChildChanges, EarlierFiles, Reversal, UndoLogs};
use crate::journal::{
    CallScope, ChildRun, Descendant, Durability, Entry, FileChange, Recorder, ResumeState,
    cannot_resume,
};
use crate::run::Settings;
use crate::types::RunError;

/// Puts the workspace back as the run found it, and reopens the run. `is_job` says whether the run
/// is a job of a batch.
pub async fn rewind(
    state: &mut ResumeState,
    settings: &Settings,
    logs_of_ancestors: &UndoLogs,
    is_job: bool,
) -> Result<EarlierFiles, RunError> {
    let ResumeState { recorder, record, changes, children, .. } = state;
    let start = &record.start;
    let mut earlier = EarlierFiles { changes: std::mem::take(changes), ..EarlierFiles::default() };
    let have_children_changed = children.iter().any(|child| !child.changes.is_empty());
    let has_changes = have_children_changed || !earlier.changes.is_empty();
    if let Some(folder) = start.changed_folder().filter(|_| has_changes) {
        let folder = Folder { path: folder, settings };
        // Direct calls that only read or started runs do not depend on how the files once were.
        let is_independent = start.is_direct
            && have_children_changed
            && record.calls.iter().all(|call| call.scope != CallScope::Files);
        if is_independent {
            earlier.changes = folder.complete_record(recorder, earlier.changes).await?;
        } else {
            if have_children_changed {
                earlier.child_changes = Some(folder.save_child_changes(recorder, children).await?);
            }
            let (recorder, changes) = (recorder.clone(), earlier.changes.clone());
            let logs = logs_of_ancestors.clone();
            let shares_folders = is_job && start.is_replayable && start.workspace.is_some();
            let rewinding = folder.work_in(move |workspace| {
                logs.observe(&workspace);
                let mut reversal =
                    Reversal::new(&workspace, &recorder, &changes, OnConflict::Refuse)?;
                reversal.set.run_id = Some(logs.run_ids_with(&recorder.run_id));
                reversal.rewind(shares_folders)
            });
            let rewound = rewinding.await?;
            earlier.changes.retain(|change| rewound.kept_folders.contains(&change.path));
            earlier.rewound = Some(rewound);
        }
    }
    let reopened = Entry::Reopened { keeps_calls: start.is_replayable };
    recorder.save(vec![reopened], Durability::Committed).await?;
    Ok(earlier)
}

/// The folder that the run has changed.
struct Folder<'a> {
    path: &'a str,
    settings: &'a Settings,
}

impl Folder<'_> {
    /// Does blocking work in the folder. If that fails, the run cannot be resumed.
    async fn work_in<T: Send + 'static>(
        &self,
        work: impl FnOnce(toolcell_core::Workspace) -> Result<T, ApplyError> + Send + 'static,
    ) -> Result<T, RunError> {
        let Settings { grant, secrets, .. } = self.settings;
        let workspace = changes::open_folder(self.path, grant).map_err(cannot_resume)?;
        let outcome =
            tokio::task::spawn_blocking(|| work(workspace)).await.map_err(cannot_resume)?;
        outcome.map_err(|error| cannot_resume(secrets.mask(&error.to_string()).0))
    }

    /// Records how a crashed run has left its files, and returns its changes with those states.
    async fn complete_record(
        &self,
        recorder: &Arc<Recorder>,
        mut changes: Vec<FileChange>,
    ) -> Result<Vec<FileChange>, RunError> {
        changes.retain(|change| change.after.is_none());
        let own_recorder = recorder.clone();
        self.work_in(move |workspace| {
            Reversal::new(&workspace, &own_recorder, &changes, OnConflict::Refuse)?
                .complete_record()
        })
        .await?;
        Ok(recorder.journal.changes(&recorder.run_id).await?)
    }

    async fn save_child_changes(
        &self,
        recorder: &Arc<Recorder>,
        children: &mut [ChildRun],
    ) -> Result<ChildChanges, RunError> {
        // Once the files are rewound, nobody can tell any more how a crashed descendant left them.
        let journal = &recorder.journal;
        for Descendant { summary, .. } in journal.descendants(&recorder.run_id).await? {
            if summary.status.is_some() || summary.files == 0 {
                continue;
            }
            let crashed = Recorder::claim(journal, &summary.run_id, &recorder.secrets).await?;
            let changes = journal.changes(&summary.run_id).await?;
            let changes = self.complete_record(&Arc::new(crashed), changes).await?;
            if let Some(child) = children.iter_mut().find(|child| child.run_id == summary.run_id) {
                child.changes = changes;
            }
        }
        let (recorder, children) = (recorder.clone(), children.to_vec());
        self.work_in(move |workspace| ChildChanges::save(workspace, recorder, &children)).await
    }
}
