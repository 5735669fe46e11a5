//! The lines that were typed in chats, in a file that only its owner can read.

use std::fs::{DirBuilder, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;

use rustyline::Config;
use rustyline::history::{FileHistory, History as _};

const MAX_ENTRIES: usize = 1000;
/// A longer message is a pasted document, which nobody wants to scroll through.
const MAX_ENTRY_BYTES: usize = 4000;

pub struct History {
    pub file: PathBuf,
    /// A line for which this is true is not kept.
    pub has_secret: Box<dyn Fn(&str) -> bool + Send + Sync>,
}

impl History {
    /// Reads the file afresh, since other chats add to it too.
    pub(super) fn entries(&self) -> FileHistory {
        let config = Config::builder().max_history_size(MAX_ENTRIES);
        let mut entries = FileHistory::with_config(&config.unwrap_or_default().build());
        // A file that is missing or damaged only makes the history shorter.
        entries.load(&self.file).ok();
        entries
    }

    pub(super) fn add(&self, line: &str) -> rustyline::Result<()> {
        if line.trim().is_empty() || line.len() > MAX_ENTRY_BYTES || (self.has_secret)(line) {
            return Ok(());
        }
        if let Some(folder) = self.file.parent() {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        }
        // To make the file itself, rustyline would change the umask under our other threads.
        OpenOptions::new().append(true).create(true).mode(0o600).open(&self.file)?;
        let mut entries = self.entries();
        entries.add(line)?;
        entries.append(&self.file)
    }
}
