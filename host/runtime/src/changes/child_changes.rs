//! Gives a resumed run its children's changes to files back.
//!
//! Before a replay, the workspace is rewound to how the run found it, which takes its children's
//! changes out too. Finished children do not run again, so their changes are made again from the
//! journal, when the script repeats the call that started them.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use toolcell_core::Workspace;
use toolcell_core::workspace::{
    ApplyError, Change, ChangeSet, Contents, Expected, FolderContents, OnConflict, PathState,
};

use super::StoredContents;
use crate::journal::{ChildRun, Durability, Entry, EntryBatch, FileChange, Recorder};

/// The changes that have not been made again yet. Its methods block.
pub struct ChildChanges {
    recorder: Arc<Recorder>,
    pub workspace: Workspace,
    /// The numbers of the calls whose children had changed files.
    calls: HashSet<i64>,
    /// This lock is held while changes are made, so that none is under way when the run ends.
    by_call: Mutex<BTreeMap<i64, CallChanges>>,
}

/// What the children of one call have changed.
#[derive(Default)]
struct CallChanges {
    /// The runs whose records hold the contents, which include the parent.
    run_ids: Vec<String>,
    /// The changes of the children, in the order in which those ended.
    changes: Vec<FileChange>,
}

impl ChildChanges {
    /// Makes sure that the journal has the contents that the changes need, since the workspace may
    /// have the only copy. Call it before the workspace is rewound.
    pub fn save(
        workspace: Workspace,
        recorder: Arc<Recorder>,
        children: &[ChildRun],
    ) -> Result<Self, ApplyError> {
        let children = Vec::from_iter(children.iter().filter(|child| !child.changes.is_empty()));
        let parent_id = recorder.run_id.to_string();
        let journal = &*recorder.journal;
        let mut batch = EntryBatch::new(&recorder);
        let mut by_call = BTreeMap::<i64, CallChanges>::new();
        for child in &children {
            let own_ids = [child.run_id.clone(), parent_id.clone()];
            for FileChange { path, after, .. } in &child.changes {
                let lost = || io::Error::other(format!("what run {} left is lost", child.run_id));
                let after = after.as_ref().ok_or_else(lost).map_err(ApplyError::at(path))?;
                let mut save_chunk = |hash: &String| -> io::Result<()> {
                    if (StoredContents { journal, run_ids: &own_ids }).chunk(hash)?.is_some() {
                        return Ok(());
                    }
                    // A later child that has replaced the file has recorded it as its original.
                    let touches_path = |other: &&&ChildRun| {
                        other.changes.iter().any(|change| change.path == *path)
                    };
                    let others = children.iter().filter(touches_path);
                    let run_ids = &Vec::from_iter(others.map(|other| other.run_id.clone()));
                    let mut bytes = StoredContents { journal, run_ids }.chunk(hash)?;
                    if bytes.is_none() {
                        let mut folder = FolderContents::new(&workspace);
                        folder.add(path).map_err(io::Error::other)?;
                        bytes = folder.chunk(hash)?;
                    }
                    batch.add(Entry::Content { hash: hash.clone(), bytes: bytes.ok_or_else(lost)? })
                };
                after
                    .chunks()
                    .iter()
                    .try_for_each(&mut save_chunk)
                    .map_err(ApplyError::at(path))?;
            }
            let of_call = by_call.entry(child.call).or_default();
            of_call.run_ids.extend(own_ids);
            of_call.changes.extend(child.changes.iter().cloned());
        }
        batch.save(Durability::Synced).map_err(ApplyError::Record)?;
        let calls = by_call.keys().copied().collect();
        Ok(Self { recorder, workspace, calls, by_call: Mutex::new(by_call) })
    }

    pub fn has_changes_of(&self, call: i64) -> bool {
        self.calls.contains(&call)
    }

    /// Makes the changes of one call's children again. Fails, and changes nothing, unless each path
    /// is as one of those children found it.
    pub fn restore(&self, call: i64) -> Result<(), ApplyError> {
        let by_call = &mut *self.by_call.lock();
        let Some(of_call) = by_call.remove(&call) else { return Ok(()) };
        self.apply(&of_call, by_call, OnConflict::Refuse)
    }

    /// Makes no more changes, since the workspace is about to be put back as it was.
    pub fn abandon(&self) {
        self.by_call.lock().clear();
    }

    /// Makes the changes of the calls that the script has not repeated. Returns a warning for each
    /// call whose changes could not all be made.
    pub fn restore_rest(&self) -> Vec<String> {
        let rest = std::mem::take(&mut *self.by_call.lock());
        let problems = rest.iter().filter_map(|(call, changes)| {
            let error = self.apply(changes, &rest, OnConflict::Skip).err()?;
            Some(format!("Not all changes of the runs of call {call} were put back: {error}."))
        });
        problems.collect()
    }

    fn apply(
        &self,
        of_call: &CallChanges,
        others: &BTreeMap<i64, CallChanges>,
        on_conflict: OnConflict,
    ) -> Result<(), ApplyError> {
        let mut net = BTreeMap::<&str, (Vec<&PathState>, &PathState)>::new();
        for FileChange { path, before, after, .. } in &of_call.changes {
            let after = after.as_ref().unwrap_or(before);
            let (befores, last) = net.entry(path).or_insert((Vec::new(), after));
            befores.push(before);
            *last = after;
        }
        let mut changes = Vec::new();
        for (path, (befores, after)) in net {
            // Children that overlap need not end in the order in which they changed a path.
            let now = self.workspace.state_of(path).map_err(ApplyError::at(path))?;
            let found = befores.iter().find(|before| before.is_like(&now)).unwrap_or(&befores[0]);
            changes.push(Change::new(path, Expected::State((*found).clone()), after.clone()));
        }
        changes.extend(folders_for(&changes, others));
        let set = ChangeSet { changes, on_conflict, run_id: None };
        let stored = StoredContents { journal: &*self.recorder.journal, run_ids: &of_call.run_ids };
        let conflicts = self.workspace.apply(&set, &stored)?.conflicts;
        if conflicts.is_empty() { Ok(()) } else { Err(ApplyError::Conflicts(conflicts)) }
    }
}

/// Returns the new folders that these changes need, and that the child of a later call has made.
fn folders_for(changes: &[Change], others: &BTreeMap<i64, CallChanges>) -> Vec<Change> {
    let above = changes.iter().flat_map(|change| Path::new(&change.path).ancestors().skip(1));
    let mut needed = HashSet::<&Path>::from_iter(above);
    for change in changes {
        needed.remove(Path::new(&change.path));
    }
    let later = others.values().flat_map(|of_call| &of_call.changes);
    let folders = later.filter_map(|FileChange { path, before, after, .. }| {
        let folder =
            after.clone().filter(|after| after.is_folder() && *before == PathState::Nothing)?;
        let change = || Change::new(path, Expected::State(PathState::Nothing), folder);
        needed.remove(Path::new(path)).then(change)
    });
    folders.collect()
}
