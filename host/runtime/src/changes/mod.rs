//! A run's changes to its workspace as a transaction: each path as it was, and as it was left.

mod diff;
mod images;
mod restore;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use futures::executor::block_on;
use parking_lot::{Condvar, Mutex};
use toolcell_core::workspace::{Found, Observer};
use toolcell_core::{FileResult, Workspace};

pub use self::diff::diff;
pub use self::images::{Comparison, compare, open_folder};
pub use self::restore::restore;
use crate::journal::{Entry, FileChange, Image, Recorder, Urgency};

/// While a change is under way, the pulse is ahead by more than one can take.
const LONGEST_CHANGE: Duration = Duration::from_secs(2);
const MAX_CONFLICTS_LISTED: usize = 3;

/// Its methods block.
pub struct Changes {
    recorder: Arc<Recorder>,
    kept: Mutex<Kept>,
    activity: Mutex<Activity>,
    became_idle: Condvar,
    /// The script sees only an error number.
    refusal: OnceLock<String>,
}

#[derive(Default)]
struct Kept {
    before: BTreeMap<String, Image>,
    bytes: u64,
}

#[derive(Default)]
struct Activity {
    under_way: usize,
    is_over: bool,
    /// After a crash, a file that is newer than this one was changed by somebody else.
    pulse: Option<File>,
}

impl Changes {
    /// `earlier` are those of the run so far, if it is being resumed.
    pub fn new(recorder: Arc<Recorder>, earlier: &[FileChange]) -> Arc<Self> {
        let before = earlier.iter().map(|it| (it.path.clone(), it.before.clone())).collect();
        let (activity, became_idle, refusal) = Default::default();
        let kept = Mutex::new(Kept { before, bytes: 0 });
        Arc::new(Self { recorder, kept, activity, became_idle, refusal })
    }

    pub fn has_any(&self) -> bool {
        self.activity.lock().pulse.is_some()
    }

    /// Stores what is found, and then `entry` of its image.
    pub fn keep(
        &self,
        found: Found,
        entry: impl FnOnce(Image) -> Entry,
        urgency: Urgency,
    ) -> io::Result<Image> {
        let save = |entries, urgency| {
            block_on(self.recorder.save(entries, urgency)).map_err(io::Error::other)
        };
        let mut last = None;
        let image = images::of(found, |hash, bytes| {
            let full = last.replace(Entry::Content { hash: hash.to_owned(), bytes });
            full.map_or(Ok(()), |full| save(vec![full], Urgency::Committed))
        })?;
        save(last.into_iter().chain([entry(image.clone())]).collect(), urgency)?;
        Ok(image)
    }

    /// Lets what is under way finish, and allows nothing more.
    pub fn close(&self) {
        let mut activity = self.activity.lock();
        activity.is_over = true;
        self.became_idle.wait_while(&mut activity, |activity| activity.under_way > 0);
    }

    pub fn originals(&self) -> BTreeMap<String, Image> {
        self.kept.lock().before.clone()
    }

    /// Records what the run left. Returns that, and warnings.
    pub fn conclude(&self, workspace: &Workspace) -> (Vec<FileChange>, Vec<String>) {
        let mut warnings = Vec::from_iter(self.refusal.get().cloned());
        let changes = self.record_what_is_left(workspace).unwrap_or_else(|error| {
            warnings.push(format!("The run's changes to files were not all recorded: {error}."));
            Vec::new()
        });
        let conflicts = changes.iter().filter_map(|it| Some((&it.path, it.conflict.as_ref()?)));
        let conflicts = Vec::from_iter(conflicts);
        warnings.extend(conflicts.iter().take(MAX_CONFLICTS_LISTED).map(|(path, other)| {
            format!("Conflict: run {other} also changed {path} while this one ran.")
        }));
        if conflicts.len() > MAX_CONFLICTS_LISTED {
            warnings.push(format!("{} paths have such conflicts.", conflicts.len()));
        }
        (changes, warnings)
    }

    fn record_what_is_left(&self, workspace: &Workspace) -> io::Result<Vec<FileChange>> {
        let originals = self.originals();
        if originals.is_empty() && !self.has_any() {
            return Ok(Vec::new());
        }
        for (path, before) in originals {
            let found = workspace.look(&path).map_err(io::Error::other)?;
            let entry = |image: Image| match images::are_alike(&image, &before) {
                true => Entry::Unchanged { path },
                false => Entry::After { path, image },
            };
            self.keep(found, entry, Urgency::Soon)?;
        }
        let Recorder { journal, run_id, .. } = &*self.recorder;
        block_on(self.recorder.save(Vec::new(), Urgency::Committed)).map_err(io::Error::other)?;
        std::fs::remove_file(journal.pulse_file(run_id)).ok();
        block_on(journal.changes(run_id)).map_err(io::Error::other)
    }

    fn refuse(&self, path: &str, error: io::Error) -> io::Error {
        self.refusal.get_or_init(|| {
            format!("A change to {path} was refused, since it could not be undone: {error}. With --undo=false it would be made.")
        });
        error
    }

    fn start_pulse(&self, activity: &mut Activity) -> io::Result<()> {
        let pulse = match activity.pulse.take() {
            Some(pulse) => pulse,
            None => {
                // It also shows that the journal works, and has made its folders.
                block_on(self.recorder.save(Vec::new(), Urgency::Committed))
                    .map_err(io::Error::other)?;
                File::create(self.recorder.journal.pulse_file(&self.recorder.run_id))?
            }
        };
        activity.pulse.insert(pulse).set_modified(SystemTime::now() + LONGEST_CHANGE)
    }
}

impl Observer for Changes {
    fn begin(&self) -> io::Result<()> {
        let activity = &mut *self.activity.lock();
        if activity.is_over {
            return Err(io::Error::other("the run is over"));
        }
        self.start_pulse(activity).map_err(|error| self.refuse("the workspace", error))?;
        activity.under_way += 1;
        Ok(())
    }

    fn end(&self) {
        let activity = &mut *self.activity.lock();
        activity.under_way -= 1;
        if let (0, Some(pulse)) = (activity.under_way, &activity.pulse) {
            pulse.set_modified(SystemTime::now()).ok();
            self.became_idle.notify_all();
        }
    }

    fn before(&self, path: &str, look: &dyn Fn() -> FileResult<Found>) -> io::Result<()> {
        let kept = &mut *self.kept.lock();
        if kept.before.contains_key(path) {
            return Ok(());
        }
        let mut keep = || {
            let found = look().map_err(io::Error::other)?;
            let size = if let Found::File(file) = &found { file.metadata()?.len() } else { 0 };
            let most = self.recorder.journal.max_undo_bytes();
            if kept.bytes.saturating_add(size) > most {
                let most = ByteSize(most);
                return Err(io::Error::other(format!(
                    "a run may keep {most} of old files, half of --journal-size"
                )));
            }
            let entry = |image| Entry::Before { path: path.to_owned(), image };
            kept.before.insert(path.to_owned(), self.keep(found, entry, Urgency::Committed)?);
            kept.bytes += size;
            Ok(())
        };
        keep().map_err(|error| self.refuse(path, error))
    }
}
