//! Prepares each new file and link of a plan under a draft's name, so that committing only renames.

use std::collections::{BTreeMap, HashMap};

use super::operation::Operation;
use super::plan::{Plan, Step, join};
use super::{ApplyError, folders_above};
use crate::workspace::{Contents, FileId, FileState, PathState, Workspace, drafts};

/// A plan on its way into the workspace, with all that is needed to take it back.
pub(super) struct Staged<'a> {
    pub workspace: &'a Workspace,
    pub plan: &'a Plan<'a>,
    prefix: String,
    /// The draft that will take each path's place.
    pub drafts: BTreeMap<&'a str, String>,
    pub rewrites: Vec<Rewrite<'a>>,
    /// The drafts and spare names that are to be removed in the end, whatever the outcome.
    pub temporary: Vec<String>,
    /// The operations that take back what has been done so far, when they are performed from last
    /// to first.
    pub reversal: Vec<Operation>,
}

/// A file with several names, which gets its content in place so that it keeps them.
pub(super) struct Rewrite<'a> {
    pub path: &'a str,
    pub old: &'a FileState,
    pub new: &'a FileState,
    pub draft: String,
    pub backup: String,
}

/// A file's content and mode.
type ContentAndMode<'a> = (&'a [String], u32);

fn content_and_mode(file: &FileState) -> ContentAndMode<'_> {
    (&file.chunks, file.mode)
}

impl<'a> Staged<'a> {
    pub fn new(workspace: &'a Workspace, plan: &'a Plan<'a>, prefix: String) -> Self {
        Self {
            workspace,
            plan,
            prefix,
            drafts: BTreeMap::new(),
            rewrites: Vec::new(),
            temporary: Vec::new(),
            reversal: Vec::new(),
        }
    }

    /// Returns a new name in the innermost folder above `path` that exists both before and after
    /// the set.
    pub fn temporary_name(&mut self, path: &str) -> String {
        let lasts = |folder: &&str| {
            let step = self.plan.steps.get(*folder);
            step.is_none_or(|step| step.found.is_folder() && step.wanted.is_folder())
        };
        let folder = folders_above(path).find(lasts).unwrap_or_default();
        let name = join(folder, &drafts::new_name(&self.prefix));
        self.temporary.push(name.clone());
        name
    }

    /// Performs an operation that is a part of changing `path`, and notes how to take it back.
    pub fn perform(
        &mut self,
        path: &str,
        operation: Operation,
        reversal: impl IntoIterator<Item = Operation>,
    ) -> Result<(), ApplyError> {
        self.workspace.perform(&operation).map_err(ApplyError::at(path))?;
        self.reversal.extend(reversal);
        Ok(())
    }

    pub fn stage(&mut self, contents: &dyn Contents) -> Result<(), ApplyError> {
        self.open_up_folders()?;
        let mut linked = self.keep_hard_linked_files(contents)?;
        let mut movable = self.movable_files();
        for (path, step) in &self.plan.steps {
            match &step.wanted {
                PathState::File(wanted) => {
                    self.stage_file(path, step, wanted, &mut linked, &mut movable, contents)?;
                }
                PathState::Link { target, owner } if !step.found.is_like(&step.wanted) => {
                    let draft = self.temporary_name(path);
                    let make_link = Operation::MakeLink {
                        path: draft.clone(),
                        target: target.clone(),
                        owner: *owner,
                    };
                    self.perform(path, make_link, [])?;
                    self.drafts.insert(path, draft);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Gives the owner full access to the folders that the set changes anyway. Such a folder may be
    /// read-only now, and hold paths that change too.
    fn open_up_folders(&mut self) -> Result<(), ApplyError> {
        for (path, step) in &self.plan.steps {
            if let PathState::Folder { mode, owner } = step.found
                && mode & 0o700 != 0o700
                && !step.found.is_like(&step.wanted)
            {
                // `finish` closes it again, whatever the outcome.
                let open_up = Operation::SetMode { path: path.clone(), mode: mode | 0o700, owner };
                self.perform(path, open_up, [])?;
            }
        }
        Ok(())
    }

    /// Finds the wanted files with several names that the workspace still has under one of them.
    /// Returns such a name for each, to which the others can be linked.
    fn keep_hard_linked_files(
        &mut self,
        contents: &dyn Contents,
    ) -> Result<HashMap<(FileId, ContentAndMode<'a>), String>, ApplyError> {
        let wanted_files = self.plan.steps.values().filter_map(|step| step.wanted.file());
        let mut wanted: HashMap<_, _> =
            wanted_files.filter_map(|file| Some((file.hard_link?, file))).collect();
        let mut linked = HashMap::new();
        for (path, step) in &self.plan.steps {
            let Some(old) = step.found.file() else { continue };
            let Some((id, new)) = old.hard_link.and_then(|id| wanted.remove_entry(&id)) else {
                continue;
            };
            linked.insert((id, content_and_mode(new)), path.clone());
            if content_and_mode(old) != content_and_mode(new) {
                let draft = self.write_draft(path, &private(new), None, contents)?;
                let backup =
                    self.write_draft(path, &private(old), None, &self.plan.old_contents)?;
                self.rewrites.push(Rewrite { path, old, new, draft, backup });
            }
        }
        Ok(linked)
    }

    /// Returns the files that leave their paths. One that is wanted elsewhere is moved rather than
    /// copied.
    fn movable_files(&self) -> HashMap<ContentAndMode<'a>, Vec<(&'a str, &'a Step)>> {
        let mut movable: HashMap<_, Vec<_>> = HashMap::new();
        for (path, step) in self.plan.steps.iter().rev() {
            if let Some(file) = step.found.file()
                && file.hard_link.is_none()
                && file.chunks != step.wanted.chunks()
            {
                movable.entry(content_and_mode(file)).or_default().push((path.as_str(), step));
            }
        }
        movable
    }

    fn stage_file(
        &mut self,
        path: &'a str,
        step: &'a Step,
        wanted: &'a FileState,
        linked: &mut HashMap<(FileId, ContentAndMode<'a>), String>,
        movable: &mut HashMap<ContentAndMode<'a>, Vec<(&'a str, &'a Step)>>,
        contents: &dyn Contents,
    ) -> Result<(), ApplyError> {
        let found = step.found.file();
        let group = wanted.hard_link.map(|id| (id, content_and_mode(wanted)));
        let other_name = group.and_then(|group| linked.get(&group)).cloned();
        let stays = found.is_some_and(|found| match &other_name {
            Some(_) => found.hard_link == wanted.hard_link,
            // A new mode would also reach the file's other names.
            None => {
                found.chunks == wanted.chunks
                    && (found.mode == wanted.mode || found.hard_link.is_none())
            }
        });

        let mut name = path.to_owned();
        if !stays {
            let is_same_file = |(_, old): &mut (&str, &Step)| {
                let owner = old.found.file().and_then(|file| file.owner);
                let modified = old.metadata.map(|metadata| metadata.modified);
                (wanted.owner.is_none() || wanted.owner == owner)
                    && (step.modified.is_none() || step.modified == modified)
            };
            let source = other_name.or_else(|| {
                let (old_path, _) =
                    movable.get_mut(&content_and_mode(wanted))?.pop_if(is_same_file)?;
                Some(old_path.to_owned())
            });
            // Not every file system has hard links, and a copy has the same content.
            name = match source.and_then(|source| self.link_draft(path, source).ok()) {
                Some(draft) => draft,
                None => {
                    let owner = wanted.owner.or(found.and_then(|found| found.owner));
                    let file = FileState { owner, ..wanted.clone() };
                    self.write_draft(path, &file, Some(step), contents)?
                }
            };
            self.drafts.insert(path, name.clone());
        }
        if let Some(group) = group {
            linked.entry(group).or_insert(name);
        }
        Ok(())
    }

    fn link_draft(&mut self, path: &str, from: String) -> Result<String, ApplyError> {
        let draft = self.temporary_name(path);
        self.perform(path, Operation::HardLink { from, to: draft.clone() }, [])?;
        Ok(draft)
    }

    /// Writes `file` under a temporary name near `path`, and returns that name. With a `step`, the
    /// draft gets the step's time and the attributes of the file that it will replace.
    fn write_draft(
        &mut self,
        path: &str,
        file: &FileState,
        step: Option<&Step>,
        contents: &dyn Contents,
    ) -> Result<String, ApplyError> {
        let draft = self.temporary_name(path);
        let modified = step.and_then(|step| step.modified);
        let replaces = step.and_then(|step| step.found.file()).map(|_| path);
        let written = self.workspace.write_draft(&draft, file, modified, replaces, contents);
        written.map_err(ApplyError::at(path))?;
        Ok(draft)
    }
}

/// Returns a state with the same content, for a file that only this user can read.
fn private(file: &FileState) -> FileState {
    FileState { mode: 0o600, chunks: file.chunks.clone(), ..FileState::default() }
}
