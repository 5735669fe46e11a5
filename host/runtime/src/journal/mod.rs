//! Defines what the runtime needs of a journal, and records runs in one.

mod checks;
mod entry_batch;
mod input;
mod recorder;
mod records;
mod resume_state;
mod view;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;

pub(crate) use self::checks::{CHANGED_NOTHING, PAGE_CLOSED, WAS_GRADED, cannot_resume};
pub(crate) use self::entry_batch::EntryBatch;
pub(crate) use self::input::recorded_input;
pub(crate) use self::recorder::Recorder;
pub use self::records::*;
pub(crate) use self::resume_state::{ChildRun, ResumeState};
pub use self::view::{CallView, RunView, timestamp};
use crate::approval::Answer;
pub use crate::tools::CallScope;
pub use crate::types::JournalError;
use crate::util::Secrets;

/// The future of a request to the journal. The work is done whether or not it is awaited, and any
/// thread may block on it.
pub type Pending<T> = BoxFuture<'static, Result<T, JournalError>>;

/// How safely entries must be stored before the request that appends them completes.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Durability {
    /// The entries are stored within moments. The request completes at once, unless the journal is
    /// far behind.
    Soon,
    /// The entries survive the end of this process.
    Committed,
    /// The entries survive a power cut.
    Synced,
}

/// Entries of one run, of which either all are stored or none.
pub struct Batch {
    pub run_id: Arc<str>,
    pub entries: Vec<Entry>,
    /// The secrets that occur in the entries are stored too, so that they can be masked whenever
    /// the run is shown.
    pub secrets: Arc<Secrets>,
    /// The first batch of the run that fails sets this. No later batch is stored, so the record has
    /// no gap.
    pub failure: Arc<OnceLock<JournalError>>,
}

/// The store of recorded runs. Requests take effect in the order in which they were made.
pub trait Journal: Send + Sync {
    fn append(&self, batch: Batch, durability: Durability) -> Pending<()>;
    /// Appends as [`append`](Self::append) does, but blocks, which is quicker for a thread that
    /// may.
    fn append_and_wait(&self, batch: Batch, durability: Durability) -> Result<(), JournalError>;
    /// Returns the id of the run whose id is, starts with or ends with `id`. `last` finds the
    /// newest run that has no parent.
    fn find(&self, id: &str) -> Pending<String>;
    /// Lists runs, with the newest first.
    fn list(&self, limit: usize) -> Pending<Vec<Summary>>;
    fn load(&self, run_id: &str) -> Pending<Record>;
    /// Lists the run's children, their children and so on, with the oldest first.
    fn descendants(&self, run_id: &str) -> Pending<Vec<Descendant>>;
    /// Whether a run with effects that started at this time or later is no longer in the journal.
    fn has_forgotten_since(&self, time: Time) -> Pending<bool>;
    /// Returns the changes that the run has made to the real workspace, sorted by path.
    fn changes(&self, run_id: &str) -> Pending<Vec<FileChange>>;
    /// Returns the changes that the run has made only in a shadow of the workspace, sorted by path.
    fn proposed(&self, run_id: &str) -> Pending<Vec<FileChange>>;
    /// Returns the run's replay log, and the chunks of its stdin.
    fn replay(&self, run_id: &str) -> Pending<(Vec<u8>, Vec<Vec<u8>>)>;
    /// Returns a stored chunk of a file, and blocks to do so. The chunks of a large new file are
    /// absent, since only their hashes are stored.
    fn content(&self, run_id: &str, hash: &str) -> Result<Option<Vec<u8>>, JournalError>;
    /// Takes the run for this caller alone, until [`Entry::Released`] is appended.
    fn claim(&self, run_id: &str) -> Pending<()>;
    /// Answers a question, and returns whether it was still open. [`Answer::Always`] is saved for
    /// all runs.
    fn answer(&self, run_id: &str, digest: &str, answer: Answer, by: &str) -> Pending<bool>;
    /// Returns the answer that was given in this run or, failing that, saved for all runs, and who
    /// gave it.
    fn answer_to(&self, run_id: &str, digest: &str) -> Pending<Option<(Answer, String)>>;
    /// Returns the path of a file whose time stamp tells how long the run kept changing its
    /// workspace.
    fn heartbeat_file(&self, run_id: &str) -> PathBuf;
    /// Returns how many bytes of files' earlier contents one run may store.
    fn max_undo_bytes(&self) -> u64;
}

/// Returns a file that went into a run's `/mnt/data` or came out of it, if the journal has that.
pub async fn stored_file(
    journal: &Arc<dyn Journal>,
    run_id: &str,
    role: FileRole,
    path: &str,
) -> Result<Option<Vec<u8>>, JournalError> {
    let (journal, run_id, key) = (journal.clone(), run_id.to_owned(), file_key(role, path));
    let read = tokio::task::spawn_blocking(move || journal.content(&run_id, &key)).await;
    read.map_err(|panic| JournalError::Failed(panic.to_string()))?
}
