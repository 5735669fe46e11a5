//! Buffers one run's entries, and appends them together with the part of the replay log that led to
//! them.

use std::sync::{Arc, OnceLock};

use nix::sys::statvfs::statvfs;
use parking_lot::Mutex;
use serde_json::value::to_raw_value;
use toolcell_core::{ReplayLog, ReplayPhase};

use super::{Batch, CallRecord, Durability, Entry, Journal, Pending};
use crate::tools::CallScope;
use crate::types::JournalError;
use crate::util::Secrets;

const BUFFER_BYTES: usize = 1 << 20;
/// A run may record this much of calls and stdin. Beyond it only writes and the calls that ask a
/// model are recorded, and their large values are left out.
const MAX_RUN_BYTES: usize = 64 << 20;
const SMALL_CALL_BYTES: usize = 16 << 10;
const TOO_LONG: &str = "its record passed the limit of 64 MiB, so some of it is missing";

/// Writes one run's entries to the journal. Dropping the recorder releases the run.
pub struct Recorder {
    pub journal: Arc<dyn Journal>,
    pub run_id: Arc<str>,
    pub secrets: Arc<Secrets>,
    failure: Arc<OnceLock<JournalError>>,
    buffer: Mutex<Buffer>,
}

#[derive(Default)]
struct Buffer {
    entries: Vec<Entry>,
    bytes: usize,
    total_bytes: usize,
    replay_log: Option<Arc<ReplayLog>>,
    is_released: bool,
}

impl Recorder {
    pub fn new(journal: Arc<dyn Journal>, run_id: &str, secrets: Arc<Secrets>) -> Self {
        Self {
            journal,
            run_id: run_id.into(),
            secrets,
            failure: Arc::default(),
            buffer: Mutex::default(),
        }
    }

    /// Claims a run that the journal has already, and returns a recorder that adds to it.
    pub async fn claim(
        journal: &Arc<dyn Journal>,
        id: &str,
        secrets: &Arc<Secrets>,
    ) -> Result<Self, JournalError> {
        let run_id = journal.find(id).await?;
        journal.claim(&run_id).await?;
        Ok(Self::new(journal.clone(), &run_id, secrets.clone()))
    }

    /// Sets the replay log whose new events are stored with each flush.
    pub fn follow(&self, replay_log: Option<Arc<ReplayLog>>) {
        self.buffer.lock().replay_log = replay_log;
    }

    /// Buffers an entry until the next [`flush`](Self::flush), or until the buffer is full.
    pub fn note(&self, mut entry: Entry) {
        let buffer = &mut *self.buffer.lock();
        let bytes = entry.bytes();
        let was_full = buffer.total_bytes > MAX_RUN_BYTES;
        // The files of `/mnt/data` have limits of their own.
        buffer.total_bytes += if matches!(entry, Entry::File { .. }) { 0 } else { bytes };
        if buffer.total_bytes > MAX_RUN_BYTES {
            if !was_full {
                buffer.entries.push(Entry::Final(TOO_LONG.into()));
            }
            match &mut entry {
                Entry::Call(call) if call.scope != CallScope::Read || call.asks_model => {
                    shorten(call)
                }
                Entry::Call(_) | Entry::Input(_) => return,
                _ => {}
            }
        }
        buffer.entries.push(entry);
        buffer.bytes += bytes;
        if buffer.bytes > BUFFER_BYTES {
            drop(self.append_buffered(buffer, Durability::Soon));
        }
    }

    pub fn flush(&self, durability: Durability) -> Pending<()> {
        self.append_buffered(&mut self.buffer.lock(), durability)
    }

    /// Appends the buffered entries and the replay log's new events. The buffer stays locked
    /// meanwhile, so that every reply in the stored replay log has its call stored too.
    fn append_buffered(&self, buffer: &mut Buffer, durability: Durability) -> Pending<()> {
        let mut entries = std::mem::take(&mut buffer.entries);
        buffer.bytes = 0;
        if let Some(replay_log) = &buffer.replay_log {
            let events = replay_log.take();
            if !events.is_empty() {
                entries.push(Entry::ReplayLog(events));
            }
            if replay_log.phase() == ReplayPhase::Full {
                entries.push(Entry::Final(TOO_LONG.into()));
            }
        }
        // Nothing is added to a released run, since another process may be resuming it by now.
        if buffer.is_released {
            entries.clear();
        }
        buffer.is_released |= entries.iter().any(|entry| matches!(entry, Entry::Released));
        self.save(entries, durability)
    }

    /// Appends entries without passing the buffer. Use it only for entries that a replay does not
    /// depend on.
    pub fn save(&self, entries: Vec<Entry>, durability: Durability) -> Pending<()> {
        self.journal.append(self.batch(entries), durability)
    }

    /// Appends as [`save`](Self::save) does, but blocks.
    pub fn save_and_wait(
        &self,
        entries: Vec<Entry>,
        durability: Durability,
    ) -> Result<(), JournalError> {
        self.journal.append_and_wait(self.batch(entries), durability)
    }

    fn batch(&self, entries: Vec<Entry>) -> Batch {
        Batch {
            run_id: self.run_id.clone(),
            entries,
            secrets: self.secrets.clone(),
            failure: self.failure.clone(),
        }
    }

    /// Returns how many bytes of files the run may store without filling the journal or its disk.
    pub fn room_for_files(&self) -> u64 {
        let heartbeat_file = self.journal.heartbeat_file(&self.run_id);
        let disk = heartbeat_file.ancestors().find_map(|folder| statvfs(folder).ok());
        #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
        let free = disk.map(|disk| disk.blocks_available() as u64 * disk.fragment_size() as u64);
        // SQLite writes everything twice: to its log, and then to the database.
        self.journal.max_undo_bytes().min(free.unwrap_or(u64::MAX) / 3)
    }

    pub fn release(&self, durability: Durability) -> Pending<()> {
        self.note(Entry::Released);
        self.flush(durability)
    }
}

fn shorten(call: &mut CallRecord) {
    let left_out = || to_raw_value("[too large to record]").expect("text is JSON");
    if call.arguments.get().len() > SMALL_CALL_BYTES {
        call.arguments = left_out();
    }
    if call.bytes() > 2 * SMALL_CALL_BYTES {
        call.outcome = None;
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if self.failure.get().is_some() {
            // What was stored before the failure is whole, and can be resumed or undone.
            self.failure = Arc::default();
            drop(self.save(vec![Entry::Released], Durability::Committed));
        } else if !self.buffer.get_mut().is_released {
            drop(self.release(Durability::Committed));
        }
    }
}
