//! Tells a run's own in-place writes from edits that others made meanwhile, which undo must keep.
//!
//! The run notes each file's stamp after it writes the file. In case it crashes, it also keeps a
//! heartbeat file. That file's modification time is when the run last changed anything. It holds
//! one record for each file: the inode, size and time, as three little-endian numbers of eight
//! bytes.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use toolcell_core::workspace::Stamp;
use toolcell_core::{FileKind, Metadata};

/// While a change is in progress, the heartbeat's time is set this far ahead, which is longer than
/// one change can take.
const LONGEST_CHANGE: Duration = Duration::from_secs(2);
const RECORD_BYTES: usize = 24;
/// A record has this size while its file is being written, so that the file's stamp is not known.
const BEING_WRITTEN: u64 = u64::MAX;
/// A record has this size if somebody else has edited its file. No real file is this large.
const EDITED_BY_OTHERS: u64 = u64::MAX - 1;

pub struct EditWatch {
    heartbeat: File,
    active_changes: usize,
    /// The files that the run has written, by device and inode, so that each is still known after a
    /// rename.
    files: HashMap<(u64, u64), WatchedFile>,
    /// The paths that the run has changed in place.
    paths: HashSet<String>,
}

struct WatchedFile {
    stamp: Stamp,
    was_edited: bool,
    is_being_written: bool,
    record_offset: u64,
}

impl EditWatch {
    pub fn start(heartbeat_file: &Path) -> io::Result<Self> {
        let heartbeat = File::create(heartbeat_file)?;
        Ok(Self { heartbeat, active_changes: 0, files: HashMap::new(), paths: HashSet::new() })
    }

    pub fn paths(&self) -> &HashSet<String> {
        &self.paths
    }

    pub fn begin_change(&mut self) {
        self.active_changes += 1;
        self.touch_heartbeat();
    }

    pub fn end_change(&mut self) {
        self.active_changes -= 1;
        self.touch_heartbeat();
    }

    /// Whether somebody else has edited the file at a path since the run first changed it.
    pub fn was_edited(&self, path: &str, now: Option<&Metadata>) -> bool {
        let Some(now) = now.filter(|now| now.kind == FileKind::File) else { return false };
        match self.files.get(&now.identity) {
            Some(file) => file.was_edited || file.stamp != Stamp::from(now),
            // An editor saves by putting another file in the old one's place.
            None => self.paths.contains(path),
        }
    }

    /// Notes that the run is about to change a path, and takes whatever is there now as its own.
    pub fn take_over(&mut self, path: &str, now: Option<&Metadata>) {
        self.paths.remove(path);
        // The file may have the inode of one that the run wrote earlier.
        if let Some(now) = now
            && let Some(file) = self.files.get_mut(&now.identity)
        {
            (file.stamp, file.was_edited, file.is_being_written) = (Stamp::from(now), false, false);
        }
        self.before_change(path, now);
    }

    /// Notes that the run is about to change a path. Returns whether the path
    /// [`was_edited`](Self::was_edited).
    pub fn before_change(&mut self, path: &str, now: Option<&Metadata>) -> bool {
        let was_edited = self.was_edited(path, now);
        if !self.paths.contains(path) {
            self.paths.insert(path.to_owned());
        }
        if let Some(now) = now.filter(|now| now.kind == FileKind::File) {
            self.wrote(now, true);
            if was_edited {
                self.files.entry(now.identity).and_modify(|file| file.was_edited = true);
                self.write_record(now.identity);
            }
        }
        was_edited
    }

    /// Notes a file's stamp after the run itself has written it.
    pub fn wrote(&mut self, file: &Metadata, is_being_written: bool) {
        let record_offset = (self.files.len() * RECORD_BYTES) as u64;
        let stamp = Stamp::from(file);
        let new = WatchedFile { stamp, was_edited: false, is_being_written: false, record_offset };
        let watched = self.files.entry(file.identity).or_insert(new);
        // Repeated writes to an open file do not update its record until the file is closed.
        let needs_record = !(watched.is_being_written && is_being_written);
        watched.stamp = stamp;
        watched.is_being_written = is_being_written;
        if needs_record {
            self.write_record(file.identity);
        }
    }

    pub fn closed(&mut self, file: &Metadata) {
        if let Some(watched) = self.files.get_mut(&file.identity) {
            watched.is_being_written = false;
            self.write_record(file.identity);
        }
    }

    fn write_record(&self, identity: (u64, u64)) {
        let file = &self.files[&identity];
        let size = match file {
            WatchedFile { was_edited: true, .. } => EDITED_BY_OTHERS,
            WatchedFile { is_being_written: true, .. } => BEING_WRITTEN,
            WatchedFile { stamp, .. } => stamp.size,
        };
        let record = [file.stamp.inode, size, file.stamp.modified].map(u64::to_le_bytes);
        // A failed write is safe to ignore. Without the record, an undo after a crash assumes that
        // somebody else edited the file, and leaves it alone.
        self.heartbeat.write_all_at(record.as_flattened(), file.record_offset).ok();
        self.touch_heartbeat();
    }

    fn touch_heartbeat(&self) {
        let ahead = if self.active_changes > 0 { LONGEST_CHANGE } else { Duration::ZERO };
        // A failure is safe to ignore. If the heartbeat falls behind, an undo after a crash leaves
        // the newer files alone.
        self.heartbeat.set_modified(SystemTime::now() + ahead).ok();
    }
}

/// The contents of a crashed run's heartbeat file.
pub struct LastHeartbeat {
    time: SystemTime,
    stamps: HashMap<u64, Stamp>,
}

impl LastHeartbeat {
    pub fn read(heartbeat_file: &Path) -> Option<Self> {
        let time = heartbeat_file.metadata().ok()?.modified().ok()?;
        let bytes = fs::read(heartbeat_file).ok()?;
        let numbers = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        let stamps = numbers.as_chunks().0.iter();
        let stamps =
            stamps.map(|&[inode, size, modified]| (inode, Stamp { inode, size, modified }));
        Some(Self { time, stamps: stamps.collect() })
    }

    /// Whether a file or link is as the run left it.
    pub fn is_unchanged_since_run(&self, now: &Metadata) -> bool {
        let has_own_stamp = match self.stamps.get(&now.identity.1) {
            Some(stamp) => stamp.size == BEING_WRITTEN || *stamp == Stamp::from(now),
            // A link never has a record, and a new file has none just after it is created.
            None => self.stamps.is_empty() || now.kind != FileKind::File || now.size == 0,
        };
        has_own_stamp && now.changed <= self.time
    }
}
