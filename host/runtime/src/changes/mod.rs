//! A run's changes to files: recording them, holding them for approval, showing and undoing them.

mod active_changes;
mod artifacts;
mod child_changes;
mod diff;
mod file_rules;
mod held;
mod outside_edits;
mod proposal;
mod renames;
mod reversal;
mod run_files;
mod undo_log;
mod undo_logs;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toolcell_core::Workspace;
use toolcell_core::workspace::{Contents, Grant, Rules};

pub use self::artifacts::folder_name;
pub use self::child_changes::ChildChanges;
pub use self::diff::{Diff, FileStat};
pub use self::file_rules::FileRules;
pub use self::held::HeldChanges;
pub use self::proposal::change_set;
pub use self::reversal::Reversal;
pub use self::run_files::{EarlierFiles, FileSettings, RunFiles, Unapproved};
pub use self::undo_log::UndoLog;
pub use self::undo_logs::UndoLogs;
use crate::journal::{FileChange, Journal, Recorder};
use crate::types::RunGrant;

/// Opens a recorded run's folder with no rules and no disk limit. The host uses it only for paths
/// that have already passed the run's rules.
pub fn open_folder(folder: &str, host_grant: &RunGrant) -> io::Result<Workspace> {
    let problem = |error| io::Error::other(format!("its workspace {folder}: {error}"));
    if Path::new(folder).canonicalize().map_err(problem)? != Path::new(folder) {
        return Err(problem(io::Error::other("it now leads elsewhere")));
    }
    Ok(without_rules(Some(folder.into()), &host_grant.workspace))
}

/// Returns a folder with no rules and no disk limit, which commits under the lock of `grant`.
fn without_rules(folder: Option<PathBuf>, grant: &Grant) -> Workspace {
    let mut own_grant = Grant::new(folder, true, Rules::none());
    own_grant.lock_file.clone_from(&grant.lock_file);
    Workspace::new(own_grant, u64::MAX)
}

/// Whether any of `changes`, which must be sorted by path, is below `folder`.
fn has_changes_inside(folder: &str, changes: &[FileChange]) -> bool {
    let inside = format!("{folder}/");
    let next = changes.get(changes.partition_point(|change| change.path < inside));
    next.is_some_and(|change| change.path.starts_with(&inside))
}

/// Reads the chunks of file content that the journal has stored for any of some runs.
pub struct StoredContents<'a, Id> {
    pub journal: &'a dyn Journal,
    pub run_ids: &'a [Id],
}

impl<'a> StoredContents<'a, Arc<str>> {
    pub fn of(recorder: &'a Recorder) -> Self {
        Self { journal: &*recorder.journal, run_ids: std::slice::from_ref(&recorder.run_id) }
    }
}

impl<Id: AsRef<str>> Contents for StoredContents<'_, Id> {
    fn chunk(&self, hash: &str) -> io::Result<Option<Vec<u8>>> {
        let of_run = |run_id: &Id| self.journal.content(run_id.as_ref(), hash).transpose();
        self.run_ids.iter().find_map(of_run).transpose().map_err(io::Error::other)
    }
}
