//! The one routine that makes a set of changes in a workspace. Sync-back, undo, resume, apply and
//! artifacts all use it.
//!
//! 1. **Plan:** compare each path with what was expected there, and check the rules.
//! 2. **Record** both states of every path with the observer.
//! 3. **Stage** each new file as a draft. A full disk or a read-only folder fails here.
//! 4. **Lock**, and check that no path has changed since the plan. If one has, start again.
//! 5. **Commit** by renames, with removals last. Old files keep a spare name until the end, so an
//!    error puts them back.
//!
//! After a kill every path is in one of its two recorded states, or has its drafts beside it. So
//! applying the set again, or its reverse, finishes the work, and removes the drafts.

mod commit;
mod operation;
mod plan;
mod stage;
#[cfg(test)]
mod tests;

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::SystemTime;

pub use self::plan::Plan;
use self::stage::Staged;
use super::{Contents, Edit, PathState, Stamp, Workspace, drafts};
use crate::{FileError, FileKind, Metadata};

/// How often a set is tried. Later attempts hold the lock throughout, so only another program can
/// make one fail.
const MAX_ATTEMPTS: usize = 4;
const MAX_CONFLICTS_LISTED: usize = 20;

/// The change to one path of a set. The path is relative to the workspace.
#[derive(Clone, Debug)]
pub struct Change {
    pub path: String,
    pub expected: Expected,
    pub wanted: PathState,
    /// The time of modification to give a file. Without one, new content gets the present time.
    pub modified: Option<SystemTime>,
}

impl Change {
    pub fn new(path: impl Into<String>, expected: Expected, wanted: PathState) -> Self {
        Self { path: path.into(), expected, wanted, modified: None }
    }
}

/// What must be at a path for it to be changed. A path that is already as wanted is never a
/// conflict.
#[derive(Clone, Debug)]
pub enum Expected {
    Anything,
    State(PathState),
    /// A file that nobody has touched since it had this stamp.
    Stamp(Stamp),
    /// The path is a conflict whatever is there, for this reason.
    Conflict(String),
}

/// What to do when a path is not as it was expected to be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnConflict {
    /// Change nothing.
    Refuse,
    /// Leave the path as it is, and make the other changes.
    Skip,
    /// Leave the path as it is, and put a wanted file or link beside it.
    KeepBoth,
}

pub struct ChangeSet {
    pub changes: Vec<Change>,
    pub on_conflict: OnConflict,
    /// The recorded run that the set belongs to, if a killed process may have left drafts of it.
    pub run_id: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Conflict {
    pub path: String,
    pub reason: String,
    /// Where the wanted version went, with [`OnConflict::KeepBoth`].
    pub kept_as: Option<String>,
}

#[derive(Debug, Default)]
pub struct Applied {
    /// Each path that is now as wanted, with what is there.
    pub paths: Vec<(String, Option<Metadata>)>,
    pub conflicts: Vec<Conflict>,
    /// The folders that were to go, and stay because others have put files in them.
    pub kept_folders: Vec<String>,
}

/// Why a set was not made. The workspace is as it was, unless the error is `NotPutBack`.
#[derive(Debug, thiserror::Error)]
pub enum ApplyError {
    #[error("{}", list_conflicts(.0))]
    Conflicts(Vec<Conflict>),
    #[error("{path}: {cause}")]
    Path { path: String, cause: FileError },
    #[error("they could not be recorded for undo: {0}")]
    Record(io::Error),
    #[error("the lock on workspaces cannot be taken: {0}")]
    Lock(io::Error),
    #[error("{path} keeps being changed by another program")]
    Unsettled { path: String },
    #[error("{cause}; and what was changed until then could not all be put back: {failure}")]
    NotPutBack { cause: Box<ApplyError>, failure: Box<ApplyError> },
}

impl ApplyError {
    /// Returns a function for `map_err` that adds `path` to an error.
    pub fn at<E: Into<FileError>>(path: &str) -> impl FnOnce(E) -> Self {
        move |cause| Self::Path { path: path.to_owned(), cause: cause.into() }
    }

    pub fn is_full_disk(&self) -> bool {
        matches!(self, Self::Path { cause, .. } if cause.is_full_disk())
    }
}

fn list_conflicts(conflicts: &[Conflict]) -> String {
    let mut text = match conflicts.len() {
        1 => "there is a conflict with a later edit:".to_owned(),
        count => format!("there are {count} conflicts with later edits:"),
    };
    for Conflict { path, reason, .. } in conflicts.iter().take(MAX_CONFLICTS_LISTED) {
        text += &format!("\n  {path}: {reason}");
    }
    text
}

impl Workspace {
    /// Makes all of a set, or none of it. `contents` has the chunks of the wanted files. This call
    /// blocks.
    pub fn apply(&self, set: &ChangeSet, contents: &dyn Contents) -> Result<Applied, ApplyError> {
        if set.changes.is_empty() {
            return Ok(Applied::default());
        }
        let mut attempts = 1;
        let mut lock = None;
        loop {
            match self.attempt(set, contents, &mut lock) {
                Err(ApplyError::Unsettled { .. }) if attempts < MAX_ATTEMPTS => attempts += 1,
                outcome => return outcome,
            }
        }
    }

    /// Plans, stages and commits a set once. The first attempt takes the lock only to commit, so
    /// that staging delays no other run.
    fn attempt(
        &self,
        set: &ChangeSet,
        contents: &dyn Contents,
        lock: &mut Option<File>,
    ) -> Result<Applied, ApplyError> {
        let plan = self.plan(set)?;
        let transitions = plan.transitions();
        let counted = transitions.iter().map(|transition| {
            let is_file = transition.before.is_non_folder() || transition.after.is_non_folder();
            (Edit::Modify(transition.path), if is_file { FileKind::File } else { FileKind::Folder })
        });
        let counted = Vec::from_iter(counted);
        if let Some(first) = transitions.first() {
            self.disk_usage.charge_write_budget(&counted).map_err(ApplyError::at(first.path))?;
        }

        let observer = self.disk_usage.observer.lock().clone().filter(|_| !transitions.is_empty());
        // What the workspace has already, as in a file that is moved, need not come from elsewhere.
        let contents: &dyn Contents = &(&plan.old_contents as &dyn Contents, contents);
        let recorded = observer
            .as_ref()
            .map_or(Ok(()), |observer| observer.before_commit(&transitions, contents));
        let prefix = set.run_id.as_deref().map_or_else(|| self.draft_prefix(), drafts::prefix);
        let mut staged = Staged::new(self, &plan, prefix);
        let prepared = recorded.map_err(ApplyError::Record).and_then(|()| staged.stage(contents));

        let committed = self.lock_once(lock).and_then(|()| {
            // This comes first, since a path that has changed may be why the staging failed.
            plan.check_is_current(self)?;
            prepared?;
            staged.commit()
        });
        let outcome = staged.finish(committed);
        if let Some(observer) = observer {
            let was_made = matches!(outcome, Ok(()) | Err(ApplyError::NotPutBack { .. }));
            observer.after_commit(&transitions, was_made);
        }
        outcome?;

        for (change, kind) in counted {
            self.disk_usage.record(change, kind);
        }
        let with_metadata =
            |path: &str| (path.to_owned(), self.metadata_if_present(path).ok().flatten());
        Ok(Applied {
            paths: plan.paths().map(with_metadata).collect(),
            conflicts: plan.conflicts.clone(),
            kept_folders: plan.kept_folders.clone(),
        })
    }

    /// Takes the lock, unless it is held already or the changes go to a shadow or a private folder.
    /// One file is the lock for all workspaces, so it also covers one workspace inside another, and
    /// no script can hold it.
    fn lock_once(&self, lock: &mut Option<File>) -> Result<(), ApplyError> {
        let needs_lock = lock.is_none() && !self.grant.is_shadowed();
        let Some(folder) = self.grant.folder.as_ref().filter(|_| needs_lock) else { return Ok(()) };
        let open = |path: &PathBuf| {
            DirBuilder::new().recursive(true).mode(0o700).create(path.parent()?).ok()?;
            File::options().create(true).append(true).open(path).ok()
        };
        // With the journal off, a user may have no home to write in. The workspace's folder is then
        // the lock.
        let file =
            self.grant.lock_file.as_ref().and_then(open).map_or_else(|| File::open(folder), Ok);
        let file = file.map_err(ApplyError::Lock)?;
        file.lock().map_err(ApplyError::Lock)?;
        *lock = Some(file);
        Ok(())
    }
}

/// Returns the folders above a path, innermost first, without the workspace itself.
fn folders_above(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(end, _)| &path[..end])
}
