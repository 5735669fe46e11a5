//! Records a child run's changes to files in its ancestors' undo logs, as well as in its own.
//!
//! A run's record thus holds the net change of its whole tree, however its runs took turns at a
//! path. Undo, diffs and the search for outside edits then need to know nothing of children.

use std::io;
use std::sync::Arc;

use toolcell_core::workspace::{Contents, Found, Observer, Transition};
use toolcell_core::{FileResult, Metadata, Workspace};

use super::UndoLog;

/// The undo logs of a run and its ancestors. The root's comes first, so that no crash leaves a
/// change in a child's record that the root's lacks.
#[derive(Clone, Default)]
pub struct UndoLogs {
    logs: Vec<Arc<UndoLog>>,
    /// The ids of those runs, one on each line, after which drafts are named.
    run_ids: String,
}

impl UndoLogs {
    pub fn with(&self, log: Option<Arc<UndoLog>>) -> Self {
        let Some(log) = log else { return self.clone() };
        let run_ids = self.run_ids_with(log.run_id());
        Self { logs: self.logs.iter().cloned().chain([log]).collect(), run_ids }
    }

    /// Returns what the drafts of a child of these runs are named after.
    pub fn run_ids_with(&self, child_id: &str) -> String {
        if self.logs.is_empty() {
            child_id.to_owned()
        } else {
            format!("{}\n{child_id}", self.run_ids)
        }
    }

    /// Has every log record the changes that are made through `workspace`.
    pub fn observe(&self, workspace: &Workspace) {
        match &self.logs[..] {
            [] => {}
            [only] => workspace.observe(only.clone()),
            _ => workspace.observe(Arc::new(self.clone())),
        }
    }
}

impl Observer for UndoLogs {
    fn run_id(&self) -> &str {
        &self.run_ids
    }

    fn begin(&self) -> io::Result<()> {
        self.logs.iter().enumerate().try_for_each(|(begun, log)| {
            log.begin().inspect_err(|_| self.logs[..begun].iter().for_each(|log| log.end()))
        })
    }

    fn end(&self) {
        self.logs.iter().for_each(|log| log.end());
    }

    fn before(
        &self,
        path: &str,
        now: Option<&Metadata>,
        look: &dyn Fn() -> FileResult<Found>,
    ) -> io::Result<()> {
        self.logs.iter().try_for_each(|log| log.before(path, now, look))
    }

    fn wrote(&self, file: &Metadata, is_open: bool) {
        self.logs.iter().for_each(|log| log.wrote(file, is_open));
    }

    fn closed(&self, file: &Metadata) {
        self.logs.iter().for_each(|log| log.closed(file));
    }

    fn before_commit(&self, set: &[Transition<'_>], contents: &dyn Contents) -> io::Result<()> {
        self.logs.iter().try_for_each(|log| log.before_commit(set, contents))
    }

    fn after_commit(&self, set: &[Transition<'_>], was_made: bool) {
        self.logs.iter().for_each(|log| log.after_commit(set, was_made));
    }
}
