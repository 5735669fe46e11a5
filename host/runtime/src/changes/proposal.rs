//! Changes that are made only in a shadow of the workspace: a dry run's, and those that wait for
//! approval. They are stored in the journal, from where `runs apply` can make them real.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::sync::Arc;

use bytesize::ByteSize;
use parking_lot::Mutex;
use toolcell_core::workspace::{
    Change, ChangeSet, Contents, Expected, FolderContents, Found, Observer, OnConflict, PathState,
    SavedContents, Transition,
};
use toolcell_core::{FileResult, Metadata, Workspace};

use super::active_changes::ActiveChanges;
use super::diff::is_text;
use crate::journal::{Durability, Entry, EntryBatch, FileChange, Recorder};

/// Tracks which paths a run has changed in its shadow, and what they held before.
pub struct Proposal {
    run_id: String,
    active_changes: ActiveChanges,
    paths: Mutex<Paths>,
    /// The text that changed files had before, for the diff.
    old_texts: Mutex<SavedContents>,
}

#[derive(Default)]
struct Paths {
    /// The state that each path must have in the real workspace for its change to apply.
    bases: BTreeMap<String, PathState>,
    /// The paths that may differ from their base.
    touched: BTreeSet<String>,
}

/// The changes of a shadow at one moment.
pub struct Proposed<'a> {
    /// The changes, sorted by path. Each has its `after` set.
    pub changes: Vec<FileChange>,
    new_contents: FolderContents<'a>,
    old_texts: &'a Mutex<SavedContents>,
}

impl Contents for Proposed<'_> {
    fn chunk(&self, hash: &str) -> io::Result<Option<Vec<u8>>> {
        let old_texts = self.old_texts.lock();
        (&*old_texts as &dyn Contents, &self.new_contents as &dyn Contents).chunk(hash)
    }
}

impl Proposal {
    pub fn new(run_id: &str) -> Arc<Self> {
        Arc::new(Self {
            run_id: run_id.to_owned(),
            active_changes: ActiveChanges::default(),
            paths: Mutex::default(),
            old_texts: Mutex::default(),
        })
    }

    pub fn is_touched(&self) -> bool {
        !self.paths.lock().touched.is_empty()
    }

    /// Refuses new changes, and blocks until those in progress have finished.
    pub fn close(&self) {
        self.active_changes.close();
    }

    /// Takes the changes made so far, or none if a change is in progress. Pass them on to
    /// [`keep`](Self::keep) or [`rebase`](Self::rebase). This blocks while it reads the files.
    pub fn take<'a>(&'a self, shadow: &'a Workspace) -> FileResult<Proposed<'a>> {
        let touched =
            self.active_changes.if_idle(|| std::mem::take(&mut self.paths.lock().touched));
        let touched = touched.unwrap_or_default();
        let mut proposed = Proposed {
            changes: Vec::new(),
            new_contents: FolderContents::new(shadow),
            old_texts: &self.old_texts,
        };
        for path in &touched {
            let after = match proposed.new_contents.add(path) {
                Ok(after) => after.without_owner(),
                Err(error) => {
                    self.paths.lock().touched.extend(touched.iter().cloned());
                    return Err(error);
                }
            };
            let before = self.paths.lock().bases[path].clone();
            if !after.is_like(&before) {
                proposed.changes.push(FileChange::new(path.clone(), before, after));
            }
        }
        Ok(proposed)
    }

    /// Marks changes as still proposed, because the real workspace did not receive them.
    pub fn keep(&self, proposed: &Proposed<'_>) {
        self.paths.lock().touched.extend(proposed.changes.iter().map(|change| change.path.clone()));
    }

    /// Makes changes the base for later ones, because the real workspace has received them.
    pub fn rebase(&self, proposed: &Proposed<'_>) {
        for change in &proposed.changes {
            let after = change.after.clone().unwrap_or(PathState::Nothing);
            // A failure is ignored. Without the text, a later diff only says that the file differs.
            self.save_text(&after, &proposed.new_contents).ok();
            self.paths.lock().bases.insert(change.path.clone(), after);
        }
    }

    /// Shows the shadow the real workspace as it is now, unless it has changes of its own. Returns
    /// whether it did. This blocks.
    pub fn refresh(&self, shadow: &Workspace) -> bool {
        let refresh = || {
            let mut paths = self.paths.lock();
            paths.touched.is_empty() && {
                paths.bases.clear();
                shadow.refresh_shadow().is_ok()
            }
        };
        self.active_changes.if_idle(refresh) == Some(true)
    }

    fn save_text(&self, state: &PathState, contents: &dyn Contents) -> io::Result<()> {
        let [hash] = state.chunks() else { return Ok(()) };
        match contents.chunk(hash)?.filter(|bytes| is_text(bytes)) {
            Some(text) => self.old_texts.lock().save(hash, &text),
            None => Ok(()),
        }
    }

    /// Notes that a path is about to change. The first time, `base` is called for its old state.
    fn touch(&self, path: &str, base: impl FnOnce() -> io::Result<PathState>) -> io::Result<()> {
        if !self.paths.lock().bases.contains_key(path) {
            let base = base()?;
            self.paths.lock().bases.entry(path.to_owned()).or_insert(base);
        }
        self.paths.lock().touched.insert(path.to_owned());
        Ok(())
    }
}

impl Observer for Proposal {
    fn run_id(&self) -> &str {
        &self.run_id
    }

    fn begin(&self) -> io::Result<()> {
        self.active_changes.begin()
    }

    fn end(&self) {
        self.active_changes.end();
    }

    fn before(
        &self,
        path: &str,
        _: Option<&Metadata>,
        look: &dyn Fn() -> FileResult<Found>,
    ) -> io::Result<()> {
        self.touch(path, || {
            let mut last_chunk = Vec::new();
            let base = look().map_err(io::Error::other)?.into_state(|_, bytes| {
                last_chunk = bytes;
                Ok(())
            })?;
            if let [hash] = base.chunks()
                && is_text(&last_chunk)
            {
                self.old_texts.lock().save(hash, &last_chunk)?;
            }
            Ok(base)
        })
    }

    fn before_commit(&self, set: &[Transition<'_>], contents: &dyn Contents) -> io::Result<()> {
        set.iter().try_for_each(|Transition { path, before, .. }| {
            self.touch(path, || self.save_text(before, contents).map(|()| (*before).clone()))
        })
    }
}

impl Proposed<'_> {
    /// Stores the changes in the journal, with the content that is needed to apply them. Returns a
    /// warning if that content is too large, so that the changes can only be shown. This blocks
    /// until the journal has committed.
    pub fn store(&self, recorder: &Recorder) -> io::Result<Option<String>> {
        let mut batch = EntryBatch::new(recorder);
        let old_chunks = self.changes.iter().flat_map(|change| change.before.chunks());
        let old_chunks = HashSet::<_>::from_iter(old_chunks);
        for hash in &old_chunks {
            if let Some(bytes) = self.old_texts.lock().chunk(hash)? {
                batch.add(Entry::Content { hash: (*hash).clone(), bytes })?;
            }
        }
        let max_bytes = recorder.room_for_files();
        let mut total = 0;
        let new_chunks =
            self.changes.iter().flat_map(|change| &change.after).flat_map(PathState::chunks);
        // Content that was only moved need not be stored, because the workspace still has it.
        for hash in BTreeSet::from_iter(new_chunks.filter(|hash| !old_chunks.contains(hash))) {
            let changed = || io::Error::other("a file changed while it was being read");
            let bytes = self.new_contents.chunk(hash)?.ok_or_else(changed)?;
            total += bytes.len() as u64;
            if total > max_bytes {
                break;
            }
            batch.add(Entry::Content { hash: hash.clone(), bytes })?;
        }
        batch.add_together(self.changes.iter().cloned().map(Entry::Proposed));
        batch.save(Durability::Committed)?;
        if total <= max_bytes {
            return Ok(None);
        }
        Ok(Some(format!(
            "These changes cannot be applied later, since the journal has room for only {} of \
                 a run's files (see --journal-size).",
            ByteSize(max_bytes)
        )))
    }
}

/// Returns the change set that applies proposed changes. The set is refused if any of its paths has
/// changed since they were proposed.
pub fn change_set(proposed: &[FileChange], run_id: Option<String>) -> ChangeSet {
    let changes = proposed.iter().map(|FileChange { path, before, after, .. }| {
        let wanted = after.clone().unwrap_or_else(|| before.clone()).without_owner();
        Change::new(path, Expected::State(before.clone()), wanted)
    });
    ChangeSet { changes: changes.collect(), on_conflict: OnConflict::Refuse, run_id }
}
