//! Compares a set of changes with the workspace, and decides what is to be done. Planning changes
//! nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use nix::errno::Errno;

use super::{ApplyError, Change, ChangeSet, Conflict, Expected, OnConflict, folders_above};
use crate::workspace::operations::names_in;
use crate::workspace::resolve::open_folder;
use crate::workspace::{Contents, FolderContents, PathState, Stamp, Transition, Workspace, drafts};
use crate::{FileKind, FileResult, Metadata};

pub struct Plan<'a> {
    /// The steps are sorted by path, so that a folder comes before what it holds.
    pub(super) steps: BTreeMap<String, Step>,
    pub conflicts: Vec<Conflict>,
    pub kept_folders: Vec<String>,
    /// The drafts that a killed process left of this set.
    pub(super) leftovers: Vec<String>,
    pub(super) old_contents: FolderContents<'a>,
}

pub(super) struct Step {
    pub found: PathState,
    pub metadata: Option<Metadata>,
    pub wanted: PathState,
    pub modified: Option<SystemTime>,
}

impl Workspace {
    /// Returns what [`apply`](Self::apply) would do with a set now. This call blocks.
    pub fn plan(&self, set: &ChangeSet) -> Result<Plan<'_>, ApplyError> {
        let mut plan = Plan {
            steps: BTreeMap::new(),
            conflicts: Vec::new(),
            kept_folders: Vec::new(),
            leftovers: self.leftover_drafts(set),
            old_contents: FolderContents::new(self),
        };
        let mut changes = Vec::from_iter(&set.changes);
        changes.sort_by_key(|change| &change.path);
        for change in changes {
            plan.add(self, change, set.on_conflict)?;
        }
        plan.keep_filled_folders(self, set.on_conflict)?;
        if set.on_conflict == OnConflict::Refuse && !plan.conflicts.is_empty() {
            return Err(ApplyError::Conflicts(plan.conflicts));
        }
        Ok(plan)
    }

    fn leftover_drafts(&self, set: &ChangeSet) -> Vec<String> {
        let Some(prefix) = set.run_id.as_deref().map(drafts::prefix) else { return Vec::new() };
        let above = set.changes.iter().flat_map(|change| folders_above(&change.path));
        let mut leftovers = Vec::new();
        for folder in BTreeSet::from_iter(above.chain([""])) {
            // A folder that is gone or cannot be listed holds no draft that could be removed.
            for name in self.names_in_folder(folder).unwrap_or_default() {
                if name.starts_with(&prefix) {
                    leftovers.push(join(folder, &name));
                }
            }
        }
        // A script can give a file such a name too, and that is then one of the set's own paths.
        leftovers.retain(|draft| set.changes.iter().all(|change| change.path != *draft));
        leftovers
    }

    fn names_in_folder(&self, folder: &str) -> FileResult<Vec<String>> {
        if folder.is_empty() {
            return names_in(&self.project, &*self.project.handle()?);
        }
        let entry = self.entry_if_reachable(folder)?.ok_or(Errno::ENOENT)?;
        names_in(&self.project, &open_folder(&entry.parent, entry.name())?)
    }
}

pub(super) fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

impl Plan<'_> {
    /// Returns the paths that will be as wanted, including those that are so already.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.steps.keys().map(String::as_str)
    }

    /// Returns the chunks of the files that the plan found in the workspace.
    pub fn old_contents(&self) -> &dyn Contents {
        &self.old_contents
    }

    /// Returns the paths that will change, each with its state before and after.
    pub fn transitions(&self) -> Vec<Transition<'_>> {
        let changing = self.steps.iter().filter(|(_, step)| !step.found.is_like(&step.wanted));
        changing
            .map(|(path, step)| Transition {
                path,
                before: &step.found,
                bytes_before: step.found.file().and(step.metadata).map_or(0, |file| file.size),
                after: &step.wanted,
            })
            .collect()
    }

    fn add(
        &mut self,
        workspace: &Workspace,
        change: &Change,
        on_conflict: OnConflict,
    ) -> Result<(), ApplyError> {
        let path = &change.path;
        workspace.check_change(&workspace.project, path).map_err(ApplyError::at(path))?;
        let step = self.read_step(workspace, path, change).map_err(ApplyError::at(path))?;
        let reason = match self.conflict(workspace, &step, &change.expected) {
            Some(reason) => Some(reason),
            None if step.wanted == PathState::Nothing || step.metadata.is_some() => None,
            None => self.provide_folders(workspace, path, on_conflict)?,
        };
        let Some(reason) = reason else {
            self.steps.insert(path.clone(), step);
            return Ok(());
        };

        let mut conflict = Conflict { path: path.clone(), reason, kept_as: None };
        if on_conflict == OnConflict::KeepBoth && step.wanted != PathState::Nothing {
            let Some(beside) = name_beside(path, &step.wanted) else {
                return Err(ApplyError::Conflicts(vec![conflict]));
            };
            let expected = Expected::State(PathState::Nothing);
            let both = Change { path: beside.clone(), expected, ..change.clone() };
            let known_conflicts = self.conflicts.len();
            self.provide_folders(workspace, &beside, on_conflict)?;
            self.add(workspace, &both, OnConflict::Skip)?;
            if self.conflicts.len() > known_conflicts {
                return Err(ApplyError::Conflicts(vec![conflict]));
            }
            conflict.kept_as = Some(beside);
        }
        self.conflicts.push(conflict);
        Ok(())
    }

    fn read_step(
        &mut self,
        workspace: &Workspace,
        path: &str,
        change: &Change,
    ) -> FileResult<Step> {
        let (metadata, found) = match workspace.entry_if_reachable(path)? {
            Some(entry) => {
                let found = workspace.look_at(&entry)?;
                (entry.metadata, self.old_contents.add_found(path, found, u64::MAX)?)
            }
            None => (None, PathState::Nothing),
        };
        Ok(Step { found, metadata, wanted: change.wanted.clone(), modified: change.modified })
    }

    /// Returns the reason why the step's path must not be changed, or `None` if it may be.
    fn conflict(&self, workspace: &Workspace, step: &Step, expected: &Expected) -> Option<String> {
        let Step { found, wanted, .. } = step;
        // A killed commit can leave a name empty, or a file half written under all its names.
        let is_half_done = !self.leftovers.is_empty()
            && match found {
                PathState::File(file) => file.hard_link.is_some() && is_rewrite(step, expected),
                other => *other == PathState::Nothing || other.is_folder(),
            };
        let is_expected = match (expected, found) {
            _ if found.is_like(wanted) => true,
            _ if *wanted == PathState::Special => {
                return Some("a device, pipe or socket cannot be made".into());
            }
            (Expected::Conflict(reason), _) => return Some(reason.clone()),
            _ if is_half_done => true,
            (Expected::Anything, _) => true,
            // The owner's bits do not count, since a commit and a dry run both open folders up.
            (
                Expected::State(PathState::Folder { mode: expected, .. }),
                PathState::Folder { mode, .. },
            ) => (mode ^ expected) & 0o077 == 0,
            (Expected::State(PathState::Nothing), _) if found.is_folder() => wanted.is_folder(),
            (Expected::State(expected), _) => found.is_like(expected),
            (Expected::Stamp(expected), _) => step.metadata.as_ref().is_some_and(|metadata| {
                let mut stamp = Stamp::from(metadata);
                if workspace.grant.is_shadowed() {
                    // A shadow has the size and times of the real file, but its own inodes.
                    stamp.inode = expected.inode;
                }
                stamp == *expected
            }),
        };
        (!is_expected).then(|| "it was changed after the run".into())
    }

    /// Makes sure that the folders above a new path will exist. Returns the reason if they will
    /// not.
    fn provide_folders(
        &mut self,
        workspace: &Workspace,
        path: &str,
        on_conflict: OnConflict,
    ) -> Result<Option<String>, ApplyError> {
        for folder in folders_above(path) {
            let will_be_folder = match self.steps.get(folder) {
                Some(step) => step.wanted.is_folder(),
                None => {
                    match workspace.metadata_if_present(folder).map_err(ApplyError::at(folder))? {
                        Some(found) => found.kind == FileKind::Folder,
                        // Somebody has removed the folder, and the script's file must still go
                        // somewhere.
                        None if on_conflict == OnConflict::KeepBoth => {
                            let wanted = PathState::Folder { mode: 0o755, owner: None };
                            let found = PathState::Nothing;
                            let step = Step { found, metadata: None, wanted, modified: None };
                            self.steps.insert(folder.to_owned(), step);
                            continue;
                        }
                        None => false,
                    }
                }
            };
            return Ok((!will_be_folder).then(|| format!("the folder {folder} is gone")));
        }
        Ok(None)
    }

    /// Drops the removal of each folder that would still hold something. A folder is removed only
    /// if the set removes all that it holds.
    fn keep_filled_folders(
        &mut self,
        workspace: &Workspace,
        on_conflict: OnConflict,
    ) -> Result<(), ApplyError> {
        let is_going = |step: &Step| step.found.is_folder() && !step.wanted.is_folder();
        let going = self.steps.iter().filter(|(_, step)| is_going(step));
        let going = Vec::from_iter(going.map(|(path, _)| path.clone()));
        for folder in going.into_iter().rev() {
            let names = workspace.names_in_folder(&folder).map_err(ApplyError::at(&folder))?;
            let staying = names.iter().map(|name| join(&folder, name)).filter(|path| {
                let is_removed = |step: &Step| step.wanted == PathState::Nothing;
                !self.steps.get(path).is_some_and(is_removed) && !self.leftovers.contains(path)
            });
            let staying = Vec::from_iter(staying);
            let Some(first) = staying.first() else { continue };
            // A sandbox that never saw a hidden file must not move or empty its folder around it.
            for path in &staying {
                workspace.check_change(&workspace.project, path).map_err(ApplyError::at(path))?;
            }
            let step = self.steps.remove(&folder).expect("the folder has a step");
            if step.wanted == PathState::Nothing {
                self.kept_folders.push(folder);
                continue;
            }
            let reason = format!("it is a folder that now holds {first}");
            self.conflicts.push(Conflict { path: folder, reason, kept_as: None });
            if on_conflict == OnConflict::KeepBoth {
                return Err(ApplyError::Conflicts(std::mem::take(&mut self.conflicts)));
            }
        }
        Ok(())
    }

    /// Fails if a path is no longer as the plan found it.
    pub(super) fn check_is_current(&self, workspace: &Workspace) -> Result<(), ApplyError> {
        let summary = |metadata: &Metadata| {
            // Staging puts drafts into folders, which changes their times.
            (metadata.kind != FileKind::Folder).then(|| (Stamp::from(metadata), metadata.mode))
        };
        for (path, step) in &self.steps {
            let now = workspace.metadata_if_present(path).map_err(ApplyError::at(path))?;
            if now.as_ref().map(summary) != step.metadata.as_ref().map(summary) {
                return Err(ApplyError::Unsettled { path: path.clone() });
            }
        }
        Ok(())
    }
}

/// Returns the name for a wanted file or link whose own name is taken. Equal content gets an equal
/// name.
fn name_beside(path: &str, wanted: &PathState) -> Option<String> {
    let content = match wanted {
        PathState::File(file) => file.chunks.concat(),
        PathState::Link { target, .. } => target.clone(),
        _ => return None,
    };
    Some(format!("{path}.conflict-{}", &blake3::hash(content.as_bytes()).to_hex()[..8]))
}

/// Whether the file that was found may be one that the set writes in place because it has several
/// names.
fn is_rewrite(step: &Step, expected: &Expected) -> bool {
    let link_of = |state: &PathState| state.file().and_then(|file| file.hard_link);
    link_of(&step.found) == link_of(&step.wanted)
        || matches!(expected, Expected::State(state) if link_of(state) == link_of(&step.found))
}
