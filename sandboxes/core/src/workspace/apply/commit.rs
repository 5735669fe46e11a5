//! Puts staged drafts in their places and removes what is to go, or takes all of that back.

use std::io::ErrorKind;

use super::operation::Operation;
use super::plan::Step;
use super::stage::{Rewrite, Staged};
use super::{ApplyError, folders_above};
use crate::FileError;
use crate::workspace::PathState;

impl Step {
    /// Whether a folder takes the place of something else, or the other way round. No rename does
    /// that in one step.
    fn changes_kind(&self) -> bool {
        self.found != PathState::Nothing
            && self.wanted != PathState::Nothing
            && self.found.is_folder() != self.wanted.is_folder()
    }
}

impl Staged<'_> {
    pub fn commit(&mut self) -> Result<(), ApplyError> {
        for rewrite in std::mem::take(&mut self.rewrites) {
            self.rewrite(rewrite)?;
        }
        let steps = &self.plan.steps;
        let waits_for_removal = |(path, step): &(&String, &Step)| {
            let mut above = folders_above(path).filter_map(|folder| steps.get(folder));
            step.changes_kind() || above.any(Step::changes_kind)
        };
        let (late, early): (Vec<_>, Vec<_>) = steps.iter().partition(waits_for_removal);

        for (path, step) in early {
            self.place(path, step)?;
        }
        for (path, step) in steps.iter().rev() {
            if step.wanted == PathState::Nothing || step.changes_kind() {
                self.remove(path, step)?;
            }
        }
        for (path, step) in late {
            self.place(path, step)?;
        }
        Ok(())
    }

    fn rewrite(&mut self, rewrite: Rewrite<'_>) -> Result<(), ApplyError> {
        let Rewrite { path, old, new, draft, backup } = rewrite;
        let set_mode = |mode| Operation::SetMode { path: path.into(), mode, owner: None };
        if old.mode != new.mode {
            self.perform(path, set_mode(new.mode), [set_mode(old.mode)])?;
        }
        // The reversal is noted first, since a write that fails may have been made in part.
        self.reversal.push(Operation::Overwrite { from: backup, to: path.into() });
        self.perform(path, Operation::Overwrite { from: draft, to: path.into() }, [])
    }

    fn place(&mut self, path: &str, step: &Step) -> Result<(), ApplyError> {
        let rename = |from: &str, to: &str| Operation::Rename { from: from.into(), to: to.into() };
        let set_mode = |mode, owner| Operation::SetMode { path: path.into(), mode, owner };
        if let Some(draft) = self.drafts.get(path).cloned() {
            if step.found == PathState::Nothing || step.changes_kind() {
                return self.perform(path, rename(&draft, path), [rename(path, &draft)]);
            }
            let spare = self.temporary_name(path);
            let keep_spare = Operation::KeepSpare { from: path.into(), to: spare.clone() };
            self.perform(path, keep_spare, [rename(&spare, path)])?;
            return self.perform(path, rename(&draft, path), []);
        }
        match (&step.found, &step.wanted) {
            // A folder stays open to its owner until the temporary names in it are gone.
            (
                PathState::Folder { mode: old, owner: old_owner },
                PathState::Folder { mode, owner },
            ) => {
                let is_right = step.found.is_like(&step.wanted) && (owner.is_none() || old == mode);
                if !is_right {
                    let reversal = set_mode(old | 0o700, *old_owner);
                    self.perform(path, set_mode(mode | 0o700, *owner), [reversal])?;
                }
            }
            (_, PathState::Folder { mode, owner }) => {
                let reversal = Operation::RemoveFolder(path.into());
                self.perform(path, Operation::MakeFolder(path.into()), [reversal])?;
                self.perform(path, set_mode(mode | 0o700, *owner), [])?;
            }
            (PathState::File(old), PathState::File(new)) if old.hard_link.is_none() => {
                if old.mode != new.mode {
                    self.perform(path, set_mode(new.mode, None), [set_mode(old.mode, None)])?;
                }
                let old_time = step.metadata.map(|metadata| metadata.modified);
                if let Some(time) = step.modified.filter(|time| Some(*time) != old_time) {
                    let set_time = |time| Operation::SetModified { path: path.into(), time };
                    self.perform(path, set_time(time), old_time.map(set_time))?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn remove(&mut self, path: &str, step: &Step) -> Result<(), ApplyError> {
        match step.found {
            PathState::Nothing => Ok(()),
            PathState::Folder { mode, owner } => {
                self.remove_leftovers_in(path)?;
                let reversal = [
                    Operation::SetMode { path: path.into(), mode: mode | 0o700, owner },
                    Operation::MakeFolder(path.into()),
                ];
                match self.perform(path, Operation::RemoveFolder(path.into()), reversal) {
                    // A run that works in place has just put a file there. The next plan keeps it.
                    Err(ApplyError::Path { path, cause: FileError::Io(error) })
                        if error.kind() == ErrorKind::DirectoryNotEmpty =>
                    {
                        Err(ApplyError::Unsettled { path })
                    }
                    removed => removed,
                }
            }
            _ => {
                let spare = self.temporary_name(path);
                let reversal = Operation::Rename { from: spare.clone(), to: path.into() };
                self.perform(path, Operation::Rename { from: path.into(), to: spare }, [reversal])
            }
        }
    }

    fn remove_leftovers_in(&mut self, folder: &str) -> Result<(), ApplyError> {
        for leftover in &self.plan.leftovers {
            if folders_above(leftover).next() == Some(folder) {
                let spare = self.temporary_name(folder);
                let reversal = Operation::Rename { from: spare.clone(), to: leftover.clone() };
                let set_aside = Operation::Rename { from: leftover.clone(), to: spare };
                self.perform(folder, set_aside, [reversal])?;
            }
        }
        Ok(())
    }

    /// Tidies up after a commit, or takes back what a failed one has done.
    pub fn finish(mut self, outcome: Result<(), ApplyError>) -> Result<(), ApplyError> {
        let Err(cause) = outcome else {
            self.temporary.extend_from_slice(&self.plan.leftovers);
            self.remove_temporary_names();
            self.close_folders(|step| &step.wanted);
            return Ok(());
        };
        let mut failure = None;
        for operation in std::mem::take(&mut self.reversal).iter().rev() {
            if let Err(error) = self.workspace.perform(operation) {
                failure.get_or_insert(ApplyError::at(&format!("{operation:?}"))(error));
            }
        }
        // A spare name may now be the only one that an old file has, so those are left.
        if let Some(failure) = failure {
            return Err(ApplyError::NotPutBack { cause: cause.into(), failure: failure.into() });
        }
        self.remove_temporary_names();
        self.close_folders(|step| &step.found);
        Err(cause)
    }

    fn remove_temporary_names(&self) {
        for name in &self.temporary {
            // Most drafts have been renamed, and so are no longer there.
            self.workspace.perform(&Operation::Remove(name.clone())).ok();
        }
    }

    /// Takes away again the owner's rights that the work needed, from the inside out.
    fn close_folders(&self, state_of: impl Fn(&Step) -> &PathState) {
        for (path, step) in self.plan.steps.iter().rev() {
            if let PathState::Folder { mode, owner } = *state_of(step)
                && mode & 0o700 != 0o700
            {
                // The owner has just set this folder's mode, and so can do it again.
                let set_mode = Operation::SetMode { path: path.clone(), mode, owner };
                self.workspace.perform(&set_mode).ok();
            }
        }
    }
}
