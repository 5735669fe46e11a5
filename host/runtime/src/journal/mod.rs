//! What the runtime needs of a journal, and its side of keeping one.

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

pub(crate) use self::checks::{CHANGED_NOTHING, cannot_resume};
pub(crate) use self::entry_batch::EntryBatch;
pub(crate) use self::input::recorded_input;
pub(crate) use self::recorder::Recorder;
pub use self::records::*;
pub(crate) use self::resume_state::ResumeState;
pub use self::view::{CallView, RunView};
use crate::approval::Answer;
pub use crate::tools::CallScope;
pub use crate::types::JournalError;
use crate::util::Secrets;

/// The work goes on whether or not this is awaited. It may be blocked on from any thread.
pub type Pending<T> = BoxFuture<'static, Result<T, JournalError>>;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Durability {
    /// Within moments. It completes at once, unless the journal is far behind.
    Soon,
    /// It survives the end of this process.
    Committed,
    /// It survives a power cut.
    Synced,
}

/// Entries of one run, which are stored all or none.
pub struct Batch {
    pub run_id: Arc<str>,
    pub entries: Vec<Entry>,
    /// Those that occur in the entries are stored too, to be masked whenever the run is shown.
    pub secrets: Arc<Secrets>,
    /// Set by the first batch of the run that fails. No later one is stored, so there is no gap.
    pub failure: Arc<OnceLock<JournalError>>,
}

/// Requests take effect in the order in which they were made.
pub trait Journal: Send + Sync {
    fn append(&self, batch: Batch, durability: Durability) -> Pending<()>;
    /// The same for a thread that may block, which is quicker.
    fn append_and_wait(&self, batch: Batch, durability: Durability) -> Result<(), JournalError>;
    /// The run whose id is, starts with or ends with this; or the newest, for `last`.
    fn find(&self, id: &str) -> Pending<String>;
    /// Newest first.
    fn list(&self, limit: usize) -> Pending<Vec<Summary>>;
    fn load(&self, run_id: &str) -> Pending<Record>;
    /// What the run has changed for good, sorted by path.
    fn changes(&self, run_id: &str) -> Pending<Vec<FileChange>>;
    /// What it has changed only in a shadow, sorted by path.
    fn proposed(&self, run_id: &str) -> Pending<Vec<FileChange>>;
    /// The tape, and the chunks of stdin.
    fn replay(&self, run_id: &str) -> Pending<(Vec<u8>, Vec<Vec<u8>>)>;
    /// A chunk of a file. Of a large new file only the hashes are stored. It blocks.
    fn content(&self, run_id: &str, hash: &str) -> Result<Option<Vec<u8>>, JournalError>;
    /// Keeps others from the run until [`Entry::Released`].
    fn claim(&self, run_id: &str) -> Pending<()>;
    /// Returns whether that question was still open. [`Answer::Always`] is saved for all runs.
    fn answer(&self, run_id: &str, digest: &str, answer: Answer, by: &str) -> Pending<bool>;
    /// What was answered in this run or, failing that, saved for all; and by whom.
    fn answer_to(&self, run_id: &str, digest: &str) -> Pending<Option<(Answer, String)>>;
    /// A file whose time tells how long a run went on changing its workspace.
    fn heartbeat_file(&self, run_id: &str) -> PathBuf;
    /// The most that one run may keep of files as they were.
    fn max_undo_bytes(&self) -> u64;
}
