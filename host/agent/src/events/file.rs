//! Writes events to a file of JSON lines, on a thread of its own.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::{EventSink, TraceEvent};

/// While this many lines wait for the file, further events are left out of it.
const MAX_WAITING_LINES: usize = 10_000;
/// A flush gives up on a file that has taken no line for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);

/// Adds each event to a file or a pipe, as one line.
pub struct EventFile {
    lines: SyncSender<Vec<u8>>,
    shared: Arc<Shared>,
}

struct Shared {
    path: PathBuf,
    progress: Mutex<Progress>,
    changed: Condvar,
}

#[derive(Default)]
struct Progress {
    waiting: usize,
    /// The events that were left out since the last flush.
    lost: usize,
    /// A flush has given up, and no line has been written since.
    is_stalled: bool,
}

fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(0o600).open(path)
}

/// Whether a file ends within a line, as it can after a power cut.
fn ends_within_a_line(path: &Path, length: u64) -> bool {
    let mut last = [b'\n'];
    File::open(path).and_then(|file| file.read_at(&mut last, length - 1)).ok();
    last != [b'\n']
}

/// Adds a whole line or, to a regular file, nothing. The lock keeps other processes' lines out of
/// it. `check_end` is the file's path until its last line is known to be whole.
fn append(mut file: &File, line: &[u8], check_end: Option<&Path>) -> io::Result<()> {
    // Some file systems have no locks, and one write is still whole on most of them.
    file.lock().ok();
    let length = file.metadata().ok().filter(|file| file.is_file()).map(|file| file.len());
    let written = match (check_end, length) {
        (Some(path), Some(length @ 1..)) if ends_within_a_line(path, length) => {
            file.write_all(&[b"\n", line].concat())
        }
        _ => file.write_all(line),
    };
    if let (Err(_), Some(length)) = (&written, length) {
        file.set_len(length).ok();
    }
    file.unlock().ok();
    written
}

impl Shared {
    /// Counts an event that the file will lack. Only the first one gets a warning of its own.
    fn lose(&self, why: impl std::fmt::Display) {
        let is_first = {
            let mut progress = self.progress.lock();
            progress.lost += 1;
            progress.lost == 1
        };
        if is_first {
            tracing::warn!("cannot add events to {}: {why}", self.path.display());
        }
    }

    fn write_all(&self, opened: Option<File>, lines: Receiver<Vec<u8>>) {
        let file = opened.map_or_else(|| open(&self.path), Ok);
        let mut check_end = Some(&*self.path);
        for line in lines {
            match file.as_ref().map(|file| append(file, &line, check_end)) {
                Ok(Ok(())) => check_end = None,
                Ok(Err(error)) => self.lose(error),
                Err(error) => self.lose(error),
            }
            let mut progress = self.progress.lock();
            progress.waiting -= 1;
            progress.is_stalled = false;
            self.changed.notify_all();
        }
    }
}

impl EventFile {
    /// Opens the file, or makes one that only its owner can read.
    pub fn open(path: &Path) -> io::Result<Self> {
        // Opening a pipe waits for its reader, so that is left to the thread.
        let is_pipe = path.metadata().is_ok_and(|file| file.file_type().is_fifo());
        let opened = (!is_pipe).then(|| open(path)).transpose()?;
        let (lines, waiting) = sync_channel(MAX_WAITING_LINES);
        let shared = Arc::new(Shared {
            path: std::path::absolute(path)?,
            progress: Mutex::default(),
            changed: Condvar::new(),
        });
        let writer = shared.clone();
        let thread = std::thread::Builder::new().name("events-file".into());
        thread.spawn(move || writer.write_all(opened, waiting))?;
        Ok(Self { lines, shared })
    }
}

impl EventSink for EventFile {
    fn send(&self, event: &TraceEvent) {
        let mut line = serde_json::to_vec(event).expect("an event is plain data");
        line.push(b'\n');
        let mut progress = self.shared.progress.lock();
        if self.lines.try_send(line).is_ok() {
            progress.waiting += 1;
        } else {
            drop(progress);
            self.shared.lose("it takes them too slowly");
        }
    }

    fn flush(&self) {
        let mut progress = self.shared.progress.lock();
        let mut missing = 0;
        while progress.waiting > 0 && !progress.is_stalled {
            if self.shared.changed.wait_for(&mut progress, STALL_TIMEOUT).timed_out() {
                progress.is_stalled = true;
                missing = progress.waiting;
            }
        }
        missing += std::mem::take(&mut progress.lost);
        drop(progress);
        if missing > 0 {
            let path = self.shared.path.display();
            tracing::warn!("{path} has not taken {missing} events; `conversations trace` has them");
        }
    }
}
