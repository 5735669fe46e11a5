//! Counts the disk space that a run adds, and remembers which files it changed.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use nix::errno::Errno;
use parking_lot::Mutex;

use super::WriteBudget;
use super::observer::{ChangeGuard, Observer};
use super::writers::Writers;
use crate::{FileError, FileKind, FileResult, Metadata};

/// What each new name costs, so that the disk limit also bounds the number of files.
const ENTRY_BYTES: u64 = 4096;
/// The most files that a run may have open, so that a script cannot use up the descriptors of a
/// host that serves other runs.
const MAX_OPEN_FILES: usize = 512;

type Identity = (u64, u64);

/// One change to a name. Its paths are relative to the workspace.
#[derive(Clone, Copy)]
pub(super) enum Edit<'a> {
    Create(&'a str),
    Modify(&'a str),
    Remove(&'a str),
    Rename { from: &'a str, to: &'a str },
}

impl<'a> Edit<'a> {
    /// Returns the path that is removed, and the path that is written together with whether it
    /// existed before.
    fn paths(self) -> (Option<&'a str>, Option<(&'a str, bool)>) {
        match self {
            Self::Create(path) => (None, Some((path, false))),
            Self::Modify(path) => (None, Some((path, true))),
            Self::Remove(path) => (Some(path), None),
            Self::Rename { from, to } => (Some(from), Some((to, false))),
        }
    }
}

pub(super) struct DiskUsage {
    pub limit_bytes: u64,
    pub observer: Mutex<Option<Arc<dyn Observer>>>,
    pub budget: Mutex<Option<Arc<WriteBudget>>>,
    pub writers: Writers,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    used_bytes: u64,
    /// The part of `used_bytes` that whole sets of changes have added.
    bytes_of_sets: u64,
    entries_created: u64,
    open_files: usize,
    files: HashMap<Identity, FileUsage>,
    /// Each changed file, and whether it was there before the run.
    changed: BTreeMap<String, bool>,
}

/// The space that the run has added to one file. Only that much is given back, and only once the
/// disk has it back: a removed file keeps its space for as long as it is open.
#[derive(Default)]
struct FileUsage {
    bytes: u64,
    handles: usize,
    removed: bool,
}

impl DiskUsage {
    pub fn new(limit_bytes: u64) -> Self {
        Self {
            limit_bytes,
            observer: Mutex::default(),
            budget: Mutex::default(),
            writers: Writers::default(),
            state: Mutex::default(),
        }
    }

    fn spend(&self, state: &mut State, bytes: u64) -> FileResult<()> {
        let total = state.used_bytes.checked_add(bytes).filter(|total| *total <= self.limit_bytes);
        state.used_bytes = total.ok_or(FileError::DiskLimit)?;
        Ok(())
    }

    pub fn check_room(&self, bytes: u64) -> FileResult<()> {
        let room = self.limit_bytes.saturating_sub(self.state.lock().used_bytes);
        if bytes <= room { Ok(()) } else { Err(FileError::DiskLimit) }
    }

    pub fn count_set(&self, added_bytes: u64, freed_bytes: u64) {
        let state = &mut *self.state.lock();
        let refund = freed_bytes.saturating_sub(added_bytes).min(state.bytes_of_sets);
        let growth = added_bytes.saturating_sub(freed_bytes);
        state.used_bytes = state.used_bytes.saturating_add(growth) - refund;
        state.bytes_of_sets = state.bytes_of_sets.saturating_add(growth) - refund;
    }

    /// Counts a new name against the limit, and then calls `make` to create it.
    pub fn create<T>(&self, make: impl FnOnce() -> nix::Result<T>) -> FileResult<T> {
        let mut state = self.state.lock();
        self.spend(&mut state, ENTRY_BYTES)?;
        let made = make();
        match made {
            Ok(_) => state.entries_created += 1,
            Err(_) => state.used_bytes -= ENTRY_BYTES,
        }
        Ok(made?)
    }

    /// Counts a file's growth, or gives space back if it shrinks. Call it before the size changes.
    pub fn resize(&self, file: Identity, from: u64, to: u64) -> FileResult<()> {
        let state = &mut *self.state.lock();
        self.spend(state, to.saturating_sub(from))?;
        let usage = state.files.entry(file).or_default();
        let refund = from.saturating_sub(to).min(usage.bytes);
        usage.bytes = usage.bytes + to.saturating_sub(from) - refund;
        state.used_bytes -= refund;
        Ok(())
    }

    /// Gives back the space of a removed name. Call it afterwards, with the metadata from before.
    pub fn unlinked(&self, was: &Metadata) {
        let state = &mut *self.state.lock();
        if state.entries_created > 0 {
            state.entries_created -= 1;
            state.used_bytes -= ENTRY_BYTES;
        }
        if was.links <= 1
            && let Some(usage) = state.files.get_mut(&was.identity)
        {
            usage.removed = true;
            state.release_if_unused(was.identity);
        }
    }

    pub fn opened(&self, file: Identity) -> FileResult<()> {
        let mut state = self.state.lock();
        if state.open_files >= MAX_OPEN_FILES {
            return Err(Errno::EMFILE.into());
        }
        state.open_files += 1;
        state.files.entry(file).or_default().handles += 1;
        Ok(())
    }

    pub fn closed(&self, file: Identity) {
        let mut state = self.state.lock();
        state.open_files -= 1;
        state.files.entry(file).and_modify(|usage| usage.handles -= 1);
        state.release_if_unused(file);
    }

    pub fn is_open(&self, file: Identity) -> bool {
        self.state.lock().files.get(&file).is_some_and(|usage| usage.handles > 0)
    }

    /// Counts edits against the limit on writes, and ends the run if they would pass it. Call it
    /// before they are made.
    pub fn charge_write_budget(&self, edits: &[(Edit<'_>, FileKind)]) -> FileResult<()> {
        let Some(budget) = self.budget.lock().clone() else { return Ok(()) };
        let changed = &self.state.lock().changed;
        let mut paths = changed.len() as u64;
        for (edit, _) in edits.iter().filter(|(_, kind)| *kind != FileKind::Folder) {
            let (gone, made) = edit.paths();
            paths += u64::from(made.is_some_and(|(path, _)| !changed.contains_key(path)));
            match gone.map(|path| changed.get(path)) {
                Some(None) => paths += 1,
                Some(Some(false)) => paths -= 1,
                _ => {}
            }
        }
        budget.spend_paths(paths)
    }

    pub fn begin_change(&self) -> FileResult<ChangeGuard> {
        let observer = self.observer.lock().clone();
        ChangeGuard::begin(observer)
    }

    /// Notes the paths that a change has touched. Call it after the change. A file that the run
    /// both made and removed does not count as changed.
    pub fn record(&self, change: Edit<'_>, kind: FileKind) {
        let (gone, made) = change.paths();
        if let Some(path) = gone {
            self.writers.forget(path);
        }
        if kind == FileKind::Folder {
            return;
        }
        let changed = &mut self.state.lock().changed;
        if let Some(path) = gone
            && changed.remove(path) != Some(false)
        {
            changed.insert(path.to_owned(), true);
        }
        if let Some((path, existed)) = made.filter(|(path, _)| !changed.contains_key(*path)) {
            changed.insert(path.to_owned(), existed);
        }
    }

    pub fn take_changed_files(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().changed).into_keys().collect()
    }
}

impl State {
    /// Forgets a closed file that was removed or has no added bytes, and gives its space back.
    fn release_if_unused(&mut self, file: Identity) {
        if let Some(usage) = self.files.get(&file)
            && usage.handles == 0
            && (usage.removed || usage.bytes == 0)
        {
            self.used_bytes -= usage.bytes;
            self.files.remove(&file);
        }
    }
}
