//! Reverts a run's changes to files, for an undo or before a replay.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use toolcell_core::workspace::{
    Applied, ApplyError, Change, ChangeSet, Contents, Expected, FolderContents, OnConflict,
    PathState, SavedContents,
};
use toolcell_core::{FileKind, Workspace};

use super::outside_edits::LastHeartbeat;
use super::{StoredContents, UndoLog};
use crate::journal::{Durability, Entry, EntryBatch, FileChange, Recorder};

/// The change set that reverts one run. Its methods block on the disk and the journal.
pub struct Reversal<'a> {
    workspace: &'a Workspace,
    recorder: &'a Arc<Recorder>,
    pub set: ChangeSet,
    /// The current state of each path for which a crashed run recorded no final state.
    unrecorded: Vec<(String, PathState)>,
    current: FolderContents<'a>,
}

/// The files as a run had left them before they were rewound for its replay. They are put back if
/// the replay does not get as far as the run did.
#[derive(Default)]
pub struct Rewound {
    /// The state in which the run had left each path.
    left: BTreeMap<String, PathState>,
    /// The state to which the rewind restored each of those paths.
    restored: BTreeMap<String, PathState>,
    contents: SavedContents,
    /// The folders that the run had made, and that are still there.
    pub kept_folders: BTreeSet<String>,
}

impl<'a> Reversal<'a> {
    pub fn new(
        workspace: &'a Workspace,
        recorder: &'a Arc<Recorder>,
        changes: &[FileChange],
        on_conflict: OnConflict,
    ) -> Result<Self, ApplyError> {
        let run_id = Some(recorder.run_id.to_string());
        let mut reversal = Self {
            workspace,
            recorder,
            set: ChangeSet { changes: Vec::new(), on_conflict, run_id },
            unrecorded: Vec::new(),
            current: FolderContents::new(workspace),
        };
        let heartbeat = LastHeartbeat::read(&recorder.journal.heartbeat_file(&recorder.run_id));
        for change in changes {
            let expected = reversal.expected(change, heartbeat.as_ref())?;
            reversal.set.changes.push(Change::new(&change.path, expected, change.before.clone()));
        }
        Ok(reversal)
    }

    fn expected(
        &mut self,
        change: &FileChange,
        heartbeat: Option<&LastHeartbeat>,
    ) -> Result<Expected, ApplyError> {
        let path = &change.path;
        if let Some(after) = &change.after
            && !change.is_mixed
        {
            let is_found = |state: &&PathState| {
                self.workspace.state_of(path).is_ok_and(|now| now.is_like(state))
            };
            return Ok(Expected::State(
                change.previous.as_ref().filter(is_found).unwrap_or(after).clone(),
            ));
        }
        let now = self.workspace.metadata_if_present(path).map_err(ApplyError::at(path))?;
        // A folder is removed only if it is empty, so anyone else who also made it loses nothing.
        let is_new_folder = change.before == PathState::Nothing
            && now.is_some_and(|now| now.kind == FileKind::Folder);
        if change.is_mixed && !is_new_folder {
            let other = change.other_party();
            return Ok(Expected::Conflict(format!("{other} changed it while the run went on")));
        }
        let state = self.current.add(path).map_err(ApplyError::at(path))?;
        // The metadata is checked after the content is read, so that no edit can slip in between.
        let is_unchanged_since_run =
            match self.workspace.metadata_if_present(path).map_err(ApplyError::at(path))? {
                // A missing path or a folder holds no edit that could be lost, and a folder's
                // timestamp proves nothing.
                None => true,
                Some(now) if now.kind == FileKind::Folder => true,
                Some(now) => {
                    heartbeat.is_some_and(|heartbeat| heartbeat.is_unchanged_since_run(&now))
                }
            };
        if !is_unchanged_since_run {
            return Ok(Expected::Conflict("it was changed after the run".into()));
        }
        self.unrecorded.push((path.clone(), state.clone()));
        Ok(Expected::State(state))
    }

    pub fn stored_contents(&self) -> StoredContents<'a, Arc<str>> {
        StoredContents::of(self.recorder)
    }

    /// Restores all the paths, or none.
    pub fn apply(&self) -> Result<Applied, ApplyError> {
        // The final states are recorded first, because the run's diff must still show them after
        // the undo, and a second attempt needs them too.
        if !self.unrecorded.is_empty() {
            self.record_final_states().map_err(ApplyError::Record)?;
        }
        self.workspace.apply(&self.set, &self.stored_contents())
    }

    /// Like [`apply`](Self::apply), but if the disk is full it removes the files that the run made,
    /// and tries again.
    pub fn apply_making_room(&self) -> Result<Applied, ApplyError> {
        match self.apply() {
            Err(error) if error.is_full_disk() => {
                let new_files = self.set.changes.iter().filter(|change| {
                    change.wanted == PathState::Nothing
                        && matches!(&change.expected, Expected::State(PathState::File(_)))
                });
                let removals = ChangeSet {
                    changes: new_files.cloned().collect(),
                    on_conflict: self.set.on_conflict,
                    run_id: self.set.run_id.clone(),
                };
                self.workspace.apply(&removals, &self.stored_contents())?;
                self.workspace.apply(&self.set, &self.stored_contents())
            }
            applied => applied,
        }
    }

    /// Completes the record of a crashed run whose files are to stay as they are.
    pub fn complete_record(&self) -> Result<(), ApplyError> {
        self.record_final_states().map_err(ApplyError::Record)?;
        let is_conflict = |change: &&Change| matches!(change.expected, Expected::Conflict(_));
        let edited = self.set.changes.iter().filter(is_conflict);
        let mut batch = EntryBatch::new(self.recorder);
        batch
            .add_together(edited.map(|change| Entry::EditedByOthers { path: change.path.clone() }));
        batch.save(Durability::Committed).map_err(ApplyError::Record)
    }

    fn record_final_states(&self) -> io::Result<()> {
        let log = UndoLog::new(self.recorder.clone(), &[]);
        let mut batch = EntryBatch::new(self.recorder);
        for (path, state) in &self.unrecorded {
            log.record_after(path, state, &self.current, &mut batch)?;
        }
        batch.save(Durability::Committed)
    }

    /// Puts the workspace back as the run found it, so that its script can start again.
    ///
    /// With `shares_folders`, the folders that the run made stay even if they are empty. The other
    /// jobs of its batch may have seen them, and are being replayed too.
    pub fn rewind(mut self, shares_folders: bool) -> Result<Rewound, ApplyError> {
        let mut rewound = Rewound::default();
        let mut new_folders = BTreeSet::new();
        let mut has_folder_in_place_of_file = false;
        let plan = self.workspace.plan(&self.set)?;
        for transition in plan.transitions() {
            let (path, left) = (transition.path, transition.before);
            for hash in left.chunks() {
                let changed = || io::Error::other("it changed while it was being read");
                let chunk =
                    plan.old_contents().chunk(hash).and_then(|chunk| chunk.ok_or_else(changed));
                let saved = chunk.and_then(|chunk| rewound.contents.save(hash, &chunk));
                saved.map_err(ApplyError::at(path))?;
            }
            rewound.left.insert(path.to_owned(), left.clone());
            rewound.restored.insert(path.to_owned(), transition.after.clone());
            match transition.after {
                _ if !left.is_folder() => {}
                PathState::Nothing => {
                    new_folders.insert(path.to_owned());
                }
                PathState::Folder { .. } => {}
                _ => has_folder_in_place_of_file = true,
            }
        }
        if shares_folders && !has_folder_in_place_of_file {
            for change in &mut self.set.changes {
                if new_folders.contains(&change.path) {
                    change.wanted = rewound.left[&change.path].clone();
                }
            }
            rewound.kept_folders = new_folders;
        }
        rewound.kept_folders.extend(self.apply()?.kept_folders);

        // The replay records these paths afresh.
        let restored = self.set.changes.iter().map(|change| change.path.clone());
        let restored = restored.filter(|path| !rewound.kept_folders.contains(path));
        let mut batch = EntryBatch::new(self.recorder);
        batch.add_together(restored.map(|path| Entry::Unchanged { path }));
        batch.save(Durability::Committed).map_err(ApplyError::Record)?;
        Ok(rewound)
    }
}

impl Rewound {
    /// Makes the workspace what it was before the replay, except where others have edited it since.
    /// `log` has recorded the replay.
    pub fn put_back(
        &self,
        workspace: &Workspace,
        log: &UndoLog,
        stored: &dyn Contents,
    ) -> Result<(), ApplyError> {
        let mut wanted = log.originals();
        wanted.retain(|path, _| !self.kept_folders.contains(path));
        wanted.extend(self.left.clone());
        let changed_by_replay = log.originals();
        let changes = wanted.into_iter().map(|(path, wanted)| {
            let expected = match log.was_edited(workspace, &path) {
                true => Expected::Conflict("it was changed during the replay".into()),
                false if changed_by_replay.contains_key(&path) => Expected::Anything,
                false => {
                    Expected::State(self.restored.get(&path).cloned().unwrap_or(PathState::Nothing))
                }
            };
            Change::new(path, expected, wanted)
        });
        let set =
            ChangeSet { changes: changes.collect(), on_conflict: OnConflict::Skip, run_id: None };
        let applied = workspace.apply(&set, &(&self.contents as &dyn Contents, stored))?;
        match applied.conflicts.is_empty() {
            true => Ok(()),
            false => Err(ApplyError::Conflicts(applied.conflicts)),
        }
    }
}
