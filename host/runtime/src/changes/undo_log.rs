//! Records each path of a workspace as it was before a run changed it, and as the run left it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::sync::{Arc, OnceLock};

use bytesize::ByteSize;
use futures::executor::block_on;
use parking_lot::Mutex;
use toolcell_core::workspace::{
    Contents, FileId, FolderContents, Found, Observer, PathState, Transition, file_id,
};
use toolcell_core::{FileResult, Metadata, Workspace};

use super::active_changes::ActiveChanges;
use super::diff::is_text;
use super::outside_edits::EditWatch;
use crate::journal::{Durability, Entry, EntryBatch, FileChange, Recorder};

const MAX_CONFLICTS_LISTED: usize = 3;
/// Undo needs only the hashes of new files. Up to this much of their text is kept anyway, for the
/// run's diff.
const MAX_NEW_TEXT_BYTES: u64 = 64 << 20;
/// The text of new files is also limited to the journal's room for a run's files, divided by this.
/// That room depends on the journal's size limit and on the free disk.
const NEW_TEXT_DIVISOR: u64 = 8;

/// The undo records of one run. Its methods block while they wait for the journal.
pub struct UndoLog {
    recorder: Arc<Recorder>,
    active_changes: ActiveChanges,
    /// This lock is held only briefly, so that a write to an already recorded file never waits.
    recorded: Mutex<RecordedPaths>,
    /// This lock is held while waiting for the journal.
    storage: Mutex<StorageUsage>,
    /// Detects edits by others. It starts with the run's first change in place.
    watch: OnceLock<Mutex<EditWatch>>,
    /// The reason for the first refused change. It becomes a warning, because the script sees only
    /// an error number.
    refusal: OnceLock<String>,
}

#[derive(Default)]
struct RecordedPaths {
    originals: BTreeMap<String, PathState>,
    /// The new state of each path that a change set has changed. The journal already has these.
    committed: HashMap<String, PathState>,
    edited_by_others: HashSet<String>,
}

#[derive(Default)]
struct StorageUsage {
    old_bytes: u64,
    new_bytes: u64,
    max_new_bytes: Option<u64>,
    /// The original state of each file with hard links. It is recorded for each of the file's
    /// names, even if the file has since been written through another name.
    hard_linked: HashMap<FileId, PathState>,
}

impl UndoLog {
    /// Starts a log. `earlier` holds the changes that the journal already has for this run.
    pub fn new(recorder: Arc<Recorder>, earlier: &[FileChange]) -> Arc<Self> {
        let originals = earlier.iter().map(|change| (change.path.clone(), change.before.clone()));
        Arc::new(Self {
            recorder,
            active_changes: ActiveChanges::default(),
            recorded: Mutex::new(RecordedPaths {
                originals: originals.collect(),
                ..RecordedPaths::default()
            }),
            storage: Mutex::default(),
            watch: OnceLock::new(),
            refusal: OnceLock::new(),
        })
    }

    /// Takes the final states of `earlier` as those in which the paths still are.
    pub fn continue_from(&self, earlier: &[FileChange]) {
        let states =
            earlier.iter().filter_map(|change| Some((change.path.clone(), change.after.clone()?)));
        self.recorded.lock().committed.extend(states);
    }

    pub fn has_changes(&self) -> bool {
        self.watch.get().is_some() || !self.recorded.lock().committed.is_empty()
    }

    /// Whether the journal has the only copy of some content, and has not flushed it to the disk.
    pub fn has_unsynced_content(&self) -> bool {
        self.watch.get().is_some() && self.storage.lock().old_bytes > 0
    }

    /// Refuses new changes in place, and blocks until those in progress have finished.
    pub fn close(&self) {
        self.active_changes.close();
    }

    pub fn originals(&self) -> BTreeMap<String, PathState> {
        self.recorded.lock().originals.clone()
    }

    /// Whether somebody else has edited a path since the run first changed it.
    pub fn was_edited(&self, workspace: &Workspace, path: &str) -> bool {
        let now = workspace.metadata_if_present(path).ok().flatten();
        self.recorded.lock().edited_by_others.contains(path)
            || self.watch.get().is_some_and(|watch| watch.lock().was_edited(path, now.as_ref()))
    }

    /// Records the final state of each path that the run changed. Returns warnings for the run's
    /// result.
    pub fn finish(&self, workspace: &Workspace) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.refusal.get().cloned());
        let changes = self.record_final_states(workspace).unwrap_or_else(|error| {
            warnings.push(format!("The run's changes to files were not all recorded: {error}."));
            Vec::new()
        });
        let conflicts =
            changes.iter().filter(|change| change.is_mixed || change.conflict.is_some());
        // It is no conflict if two runs both make the same folder.
        let conflicts =
            conflicts.filter(|change| !change.after.as_ref().is_some_and(PathState::is_folder));
        let conflicts = Vec::from_iter(conflicts);
        warnings.extend(conflicts.iter().take(MAX_CONFLICTS_LISTED).map(|change| {
            format!(
                "Conflict: {} also changed {} while this run went on.",
                change.other_party(),
                change.path
            )
        }));
        if conflicts.len() > MAX_CONFLICTS_LISTED {
            warnings.push(format!("{} paths have such conflicts.", conflicts.len()));
        }
        warnings
    }

    fn record_final_states(&self, workspace: &Workspace) -> io::Result<Vec<FileChange>> {
        if !self.has_changes() {
            return Ok(Vec::new());
        }
        let in_place =
            self.watch.get().map(|watch| watch.lock().paths().clone()).unwrap_or_default();
        let mut batch = EntryBatch::new(&self.recorder);
        for (path, before) in self.originals() {
            let committed = self.recorded.lock().committed.get(&path).cloned();
            if let Some(after) = committed {
                if after.is_like(&before) {
                    batch.add(Entry::Unchanged { path })?;
                }
            } else if in_place.contains(&path) {
                let mut text = None;
                let found = workspace.look(&path).map_err(io::Error::other)?;
                let after = found.into_state(|_, bytes| {
                    text = Some(bytes);
                    Ok(())
                })?;
                if after.is_like(&before) {
                    batch.add(Entry::Unchanged { path })?;
                    continue;
                }
                self.keep_text(&mut self.storage.lock(), &after, || Ok(text), &mut batch)?;
                // This check comes after the content is read, so that no edit can slip in between.
                if self.was_edited(workspace, &path) {
                    batch.add(Entry::EditedByOthers { path: path.clone() })?;
                }
                batch.add(Entry::After { path, state: after })?;
            }
        }
        batch.save(Durability::Committed)?;
        let Recorder { journal, run_id, .. } = &*self.recorder;
        std::fs::remove_file(journal.heartbeat_file(run_id)).ok();
        block_on(journal.changes(run_id)).map_err(io::Error::other)
    }

    /// Records the state in which a crashed run left a path, before the path is restored.
    pub fn record_after(
        &self,
        path: &str,
        state: &PathState,
        contents: &FolderContents<'_>,
        batch: &mut EntryBatch<'_>,
    ) -> io::Result<()> {
        let read = || contents.chunk(&state.chunks()[0]);
        self.keep_text(&mut self.storage.lock(), state, read, batch)?;
        batch.add(Entry::After { path: path.to_owned(), state: state.clone() })
    }

    /// Stores a new file's content if a diff can show it and there is room. `read` returns the
    /// file's only chunk.
    fn keep_text(
        &self,
        storage: &mut StorageUsage,
        state: &PathState,
        read: impl FnOnce() -> io::Result<Option<Vec<u8>>>,
        batch: &mut EntryBatch<'_>,
    ) -> io::Result<()> {
        let [hash] = state.chunks() else { return Ok(()) };
        let Some(bytes) = read()?.filter(|bytes| is_text(bytes)) else { return Ok(()) };
        let max_bytes = *storage.max_new_bytes.get_or_insert_with(|| {
            MAX_NEW_TEXT_BYTES.min(self.recorder.room_for_files() / NEW_TEXT_DIVISOR)
        });
        if storage.new_bytes + bytes.len() as u64 > max_bytes {
            return Ok(());
        }
        storage.new_bytes += bytes.len() as u64;
        batch.add(Entry::Content { hash: hash.clone(), bytes })
    }

    fn spend_old_bytes(&self, storage: &mut StorageUsage, bytes: u64) -> io::Result<()> {
        let max_bytes = self.recorder.journal.max_undo_bytes();
        if storage.old_bytes.saturating_add(bytes) > max_bytes {
            let max_bytes = ByteSize(max_bytes);
            return Err(io::Error::other(format!(
                "a run may keep {max_bytes} of old files, half of --journal-size"
            )));
        }
        storage.old_bytes += bytes;
        Ok(())
    }

    fn is_recorded(&self, path: &str) -> bool {
        self.recorded.lock().originals.contains_key(path)
    }

    fn record_original(&self, path: &str, look: &dyn Fn() -> FileResult<Found>) -> io::Result<()> {
        let storage = &mut *self.storage.lock();
        // Another thread may have recorded the path while this one waited for the lock.
        if self.is_recorded(path) {
            return Ok(());
        }
        let found = look().map_err(io::Error::other)?;
        let file = match &found {
            Found::File(file) => Some(file.metadata()?),
            Found::Other(_) => None,
        };
        let mut batch = EntryBatch::new(&self.recorder);
        let state = match file.as_ref().and_then(|file| storage.hard_linked.get(&file_id(file))) {
            Some(state) => state.clone(),
            None => {
                self.spend_old_bytes(storage, file.map_or(0, |file| file.len()))?;
                found.into_state(|hash, bytes| {
                    batch.add(Entry::Content { hash: hash.into(), bytes })
                })?
            }
        };
        batch.add(Entry::Before { path: path.to_owned(), state: state.clone() })?;
        batch.save(Durability::Committed)?;
        if let Some(id) = state.file().and_then(|file| file.hard_link) {
            storage.hard_linked.insert(id, state.clone());
        }
        self.recorded.lock().originals.insert(path.to_owned(), state);
        Ok(())
    }

    /// Prepares for a change in place to a path that a set has changed before, and left as `left`.
    fn change_again(
        &self,
        path: &str,
        left: &PathState,
        now: Option<&Metadata>,
        look: &dyn Fn() -> FileResult<Found>,
    ) -> io::Result<()> {
        let found = look().map_err(io::Error::other)?.into_state(|_, _| Ok(()))?;
        // The heartbeat must know the file before the journal forgets its state.
        if let Some(watch) = self.watch.get() {
            watch.lock().take_over(path, now);
        }
        let mut batch = EntryBatch::new(&self.recorder);
        batch.add(Entry::ChangedAgain { path: path.to_owned() })?;
        if !found.is_like(left) {
            self.recorded.lock().edited_by_others.insert(path.to_owned());
            batch.add(Entry::EditedByOthers { path: path.to_owned() })?;
        }
        batch.save(Durability::Committed)?;
        self.recorded.lock().committed.remove(path);
        Ok(())
    }

    fn start_watch(&self) -> io::Result<&Mutex<EditWatch>> {
        let _one_at_a_time = self.storage.lock();
        if let Some(watch) = self.watch.get() {
            return Ok(watch);
        }
        // Saving an empty batch proves that the journal works, and that it has made its folders.
        EntryBatch::new(&self.recorder).save(Durability::Committed)?;
        let watch = EditWatch::start(&self.recorder.journal.heartbeat_file(&self.recorder.run_id))?;
        Ok(self.watch.get_or_init(|| Mutex::new(watch)))
    }

    fn refuse(&self, path: &str, error: io::Error) -> io::Error {
        self.refusal.get_or_init(|| {
            format!(
                "A change to {path} was refused, since it could not be undone: {error}. With \
                 --undo=false it would be made."
            )
        });
        error
    }
}

impl Observer for UndoLog {
    fn run_id(&self) -> &str {
        &self.recorder.run_id
    }

    fn begin(&self) -> io::Result<()> {
        self.active_changes.begin()?;
        match self.watch.get().map_or_else(|| self.start_watch(), Ok) {
            Ok(watch) => {
                watch.lock().begin_change();
                Ok(())
            }
            Err(error) => {
                self.active_changes.end();
                Err(self.refuse("the workspace", error))
            }
        }
    }

    fn end(&self) {
        if let Some(watch) = self.watch.get() {
            watch.lock().end_change();
        }
        self.active_changes.end();
    }

    fn before(
        &self,
        path: &str,
        now: Option<&Metadata>,
        look: &dyn Fn() -> FileResult<Found>,
    ) -> io::Result<()> {
        if !self.is_recorded(path) {
            self.record_original(path, look).map_err(|error| self.refuse(path, error))?;
        }
        let left_by_set = self.recorded.lock().committed.get(path).cloned();
        if let Some(left) = left_by_set {
            return self
                .change_again(path, &left, now, look)
                .map_err(|error| self.refuse(path, error));
        }
        let was_edited =
            self.watch.get().is_some_and(|watch| watch.lock().before_change(path, now));
        if was_edited && self.recorded.lock().edited_by_others.insert(path.to_owned()) {
            let entry = Entry::EditedByOthers { path: path.to_owned() };
            drop(self.recorder.save(vec![entry], Durability::Committed));
        }
        Ok(())
    }

    fn wrote(&self, file: &Metadata, is_open: bool) {
        if let Some(watch) = self.watch.get() {
            watch.lock().wrote(file, is_open);
        }
    }

    fn closed(&self, file: &Metadata) {
        if let Some(watch) = self.watch.get() {
            watch.lock().closed(file);
        }
    }

    fn before_commit(&self, set: &[Transition<'_>], contents: &dyn Contents) -> io::Result<()> {
        let storage = &mut *self.storage.lock();
        let new =
            Vec::from_iter(set.iter().filter(|transition| !self.is_recorded(transition.path)));
        let old_bytes = new.iter().map(|transition| transition.bytes_before).sum();
        self.spend_old_bytes(storage, old_bytes)?;

        let mut batch = EntryBatch::new(&self.recorder);
        for Transition { path, before, .. } in &new {
            for hash in before.chunks() {
                let changed =
                    || io::Error::other(format!("{path} changed while it was being read"));
                let bytes = contents.chunk(hash)?.ok_or_else(changed)?;
                batch.add(Entry::Content { hash: hash.clone(), bytes })?;
            }
        }
        for Transition { after, .. } in set {
            self.keep_text(storage, after, || contents.chunk(&after.chunks()[0]), &mut batch)?;
        }
        // Both states of every path go into one commit, so that a crash cannot leave a path with
        // only one of them.
        let befores = new.iter().map(|transition| Entry::Before {
            path: transition.path.into(),
            state: transition.before.clone(),
        });
        let afters = set.iter().map(|transition| Entry::After {
            path: transition.path.into(),
            state: transition.after.clone(),
        });
        let recorded = set.iter().filter(|transition| self.is_recorded(transition.path));
        let previous = recorded.map(|transition| Entry::Previous {
            path: transition.path.into(),
            state: transition.before.clone(),
        });
        batch.add_together(befores.chain(previous).chain(afters));
        batch.save(if old_bytes > 0 { Durability::Synced } else { Durability::Committed })
    }

    fn after_commit(&self, set: &[Transition<'_>], was_made: bool) {
        let mut recorded = self.recorded.lock();
        let mut corrections = Vec::new();
        for Transition { path, before, after, .. } in set {
            let path = (*path).to_owned();
            if was_made {
                recorded.originals.entry(path.clone()).or_insert_with(|| (*before).clone());
                recorded.committed.insert(path, (*after).clone());
            } else if recorded.originals.contains_key(&path) {
                corrections.push(Entry::After { path, state: (*before).clone() });
            } else {
                corrections.push(Entry::Unchanged { path });
            }
        }
        drop(recorded);
        if !was_made {
            // The bytes are given back, because the set is counted again if it is retried.
            let is_new = |transition: &&Transition<'_>| !self.is_recorded(transition.path);
            let old_bytes: u64 = set.iter().filter(is_new).map(|new| new.bytes_before).sum();
            let storage = &mut *self.storage.lock();
            storage.old_bytes = storage.old_bytes.saturating_sub(old_bytes);
            drop(self.recorder.save(corrections, Durability::Committed));
        }
    }
}
