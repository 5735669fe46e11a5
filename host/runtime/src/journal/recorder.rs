//! Buffers one run's entries, and hands them over together with the tape that led to them.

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
/// Of calls and stdin. Past it only writes are recorded, and large values are left out.
const MAX_RUN_BYTES: usize = 64 << 20;
const SMALL_CALL_BYTES: usize = 16 << 10;
const TOO_LONG: &str = "its record passed the limit of 64 MiB, so some of it is missing";

/// Dropping it releases the run.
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
        let (failure, buffer) = Default::default();
        Self { journal, run_id: run_id.into(), secrets, failure, buffer }
    }

    /// For a run that has been here before.
    pub async fn claim(
        journal: &Arc<dyn Journal>,
        id: &str,
        secrets: &Arc<Secrets>,
    ) -> Result<Self, JournalError> {
        let run_id = journal.find(id).await?;
        journal.claim(&run_id).await?;
        Ok(Self::new(journal.clone(), &run_id, secrets.clone()))
    }

    pub fn follow(&self, replay_log: Option<Arc<ReplayLog>>) {
        self.buffer.lock().replay_log = replay_log;
    }

    /// Keeps it until the next [`flush`](Self::flush).
    pub fn note(&self, mut entry: Entry) {
        let buffer = &mut *self.buffer.lock();
        let bytes = entry.bytes();
        let was_full = buffer.total_bytes > MAX_RUN_BYTES;
        buffer.total_bytes += bytes;
        if buffer.total_bytes > MAX_RUN_BYTES {
            buffer.entries.extend((!was_full).then(|| Entry::Final(TOO_LONG.into())));
            match &mut entry {
                Entry::Call(call) if call.scope != CallScope::Read => shorten(call),
                Entry::Call(_) | Entry::Input(_) => return,
                _ => {}
            }
        }
        buffer.entries.push(entry);
        buffer.bytes += bytes;
        if buffer.bytes > BUFFER_BYTES {
            drop(self.hand_over(buffer, Durability::Soon));
        }
    }

    pub fn flush(&self, durability: Durability) -> Pending<()> {
        self.hand_over(&mut self.buffer.lock(), durability)
    }

    /// Under the lock, so that every reply on the stored tape has its call stored too.
    fn hand_over(&self, buffer: &mut Buffer, durability: Durability) -> Pending<()> {
        let mut entries = std::mem::take(&mut buffer.entries);
        buffer.bytes = 0;
        if let Some(replay_log) = &buffer.replay_log {
            entries
                .extend(Some(replay_log.take()).filter(|it| !it.is_empty()).map(Entry::ReplayLog));
            entries.extend(
                (replay_log.phase() == ReplayPhase::Full).then(|| Entry::Final(TOO_LONG.into())),
            );
        }
        // Another process may be resuming it by now.
        entries.retain(|_| !buffer.is_released);
        buffer.is_released |= entries.iter().any(|entry| matches!(entry, Entry::Released));
        self.save(entries, durability)
    }

    /// For entries that replay does not rest on.
    pub fn save(&self, entries: Vec<Entry>, durability: Durability) -> Pending<()> {
        self.journal.append(self.batch(entries), durability)
    }

    /// The same for a thread that may block.
    pub fn save_and_wait(
        &self,
        entries: Vec<Entry>,
        durability: Durability,
    ) -> Result<(), JournalError> {
        self.journal.append_and_wait(self.batch(entries), durability)
    }

    fn batch(&self, entries: Vec<Entry>) -> Batch {
        let (run_id, secrets, failure) =
            (self.run_id.clone(), self.secrets.clone(), self.failure.clone());
        Batch { run_id, entries, secrets, failure }
    }

    /// The most that the run may store of files without crowding the journal, or the disk under it.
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
