//! Tells what a run wrote in place from what somebody else wrote meanwhile, which undo must not drop.
//!
//! The run notes each file's stamp as it leaves it. For the case of a crash it also keeps a pulse
//! file. That file's time is when the run last changed anything, and it holds a record for each
//! file: the inode, size and time, as three little-endian numbers of eight bytes.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use toolcell_core::workspace::Stamp;
use toolcell_core::{FileKind, Metadata};

/// While a change is under way, the pulse is ahead by more than one can take.
const LONGEST_CHANGE: Duration = Duration::from_secs(2);
const RECORD_BYTES: usize = 24;
/// The size in the record of a file that is being written, whose stamp is therefore not known.
const BEING_WRITTEN: u64 = u64::MAX;
/// The size in the record of a file that holds another's edit. No real file has it.
const EDITED_BY_OTHERS: u64 = u64::MAX - 1;

pub struct EditWatch {
    heartbeat: File,
    changes_under_way: usize,
    /// By device and inode, so that a file is still known after a rename.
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
        Ok(Self { heartbeat, changes_under_way: 0, files: HashMap::new(), paths: HashSet::new() })
    }

    pub fn paths(&self) -> &HashSet<String> {
        &self.paths
    }

    pub fn begin_change(&mut self) {
        self.changes_under_way += 1;
        self.beat();
    }

    pub fn end_change(&mut self) {
        self.changes_under_way -= 1;
        self.beat();
    }

    /// Whether what is at a path now holds somebody else's edit, made since the run first changed it.
    pub fn was_edited(&self, path: &str, now: Option<&Metadata>) -> bool {
        let Some(now) = now.filter(|now| now.kind == FileKind::File) else { return false };
        match self.files.get(&now.identity) {
            Some(file) => file.was_edited || file.stamp != Stamp::from(now),
            // An editor saves by putting another file in the old one's place.
            None => self.paths.contains(path),
        }
    }

    /// Call before the run changes a path. Returns whether it [`was_edited`](Self::was_edited).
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

    /// Notes how the run itself has left a file.
    pub fn wrote(&mut self, file: &Metadata, is_being_written: bool) {
        let record_offset = (self.files.len() * RECORD_BYTES) as u64;
        let stamp = Stamp::from(file);
        let new = WatchedFile { stamp, was_edited: false, is_being_written: false, record_offset };
        let watched = self.files.entry(file.identity).or_insert(new);
        // A file that is written again and again costs no record until it is closed.
        let is_news = !(watched.is_being_written && is_being_written);
        watched.stamp = stamp;
        watched.is_being_written = is_being_written;
        if is_news {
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
        // Without the record, an undo after a crash takes the file for another's, and leaves it.
        self.heartbeat.write_all_at(record.as_flattened(), file.record_offset).ok();
        self.beat();
    }

    fn beat(&self) {
        let ahead = if self.changes_under_way > 0 { LONGEST_CHANGE } else { Duration::ZERO };
        // The same holds if the pulse falls behind.
        self.heartbeat.set_modified(SystemTime::now() + ahead).ok();
    }
}

/// What the pulse file of a crashed run says.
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
    pub fn is_as_left(&self, now: &Metadata) -> bool {
        let has_own_stamp = match self.stamps.get(&now.identity.1) {
            Some(stamp) => stamp.size == BEING_WRITTEN || *stamp == Stamp::from(now),
            // A link has no record, and a new file has none in the moment in which it is made.
            None => self.stamps.is_empty() || now.kind != FileKind::File || now.size == 0,
        };
        has_own_stamp && now.changed <= self.time
    }
}
