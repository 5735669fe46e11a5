//! A run's changes to files: recording them, holding them for approval, showing and undoing them.

mod active_changes;
mod artifacts;
mod diff;
mod file_rules;
mod held;
mod outside_edits;
mod proposal;
mod renames;
mod reversal;
mod run_files;
mod undo_log;

use std::io;
use std::path::Path;

use toolcell_core::Workspace;
use toolcell_core::workspace::{Contents, Grant, Rules};

pub use self::artifacts::folder_name;
pub use self::diff::{Diff, FileStat};
pub use self::file_rules::FileRules;
pub use self::held::HeldChanges;
pub use self::proposal::change_set;
pub use self::reversal::{Reversal, Rewound};
pub use self::run_files::{FileSettings, RunFiles, Unapproved};
pub use self::undo_log::UndoLog;
use crate::journal::Journal;
use crate::types::RunGrant;

/// Opens a recorded run's folder with no rules and no disk limit. The host uses it only for paths
/// that have already passed the run's rules.
pub fn open_folder(folder: &str, host_grant: &RunGrant) -> io::Result<Workspace> {
    let problem = |error| io::Error::other(format!("its workspace {folder}: {error}"));
    if Path::new(folder).canonicalize().map_err(problem)? != Path::new(folder) {
        return Err(problem(io::Error::other("it now leads elsewhere")));
    }
    let mut workspace_grant = Grant::new(Some(folder.into()), true, Rules::none());
    workspace_grant.lock_file.clone_from(&host_grant.workspace.lock_file);
    Ok(Workspace::new(workspace_grant, u64::MAX))
}

/// Reads the chunks of file content that the journal has stored for one run.
pub struct StoredContents<'a> {
    pub journal: &'a dyn Journal,
    pub run_id: &'a str,
}

impl Contents for StoredContents<'_> {
    fn chunk(&self, hash: &str) -> io::Result<Option<Vec<u8>>> {
        self.journal.content(self.run_id, hash).map_err(io::Error::other)
    }
}
