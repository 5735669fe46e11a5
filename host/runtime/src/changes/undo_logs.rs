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
pub struct UndoLogs(Vec<Arc<UndoLog>>);

impl UndoLogs {
    pub fn with(&self, log: Option<Arc<UndoLog>>) -> Self {
        Self(self.0.iter().cloned().chain(log).collect())
    }

    /// Has every log record the changes that are made through `workspace`.
    pub fn observe(&self, workspace: &Workspace) {
        match &self.0[..] {
            [] => {}
            [only] => workspace.observe(only.clone()),
            _ => workspace.observe(Arc::new(self.clone())),
        }
    }
}

impl Observer for UndoLogs {
    fn run_id(&self) -> &str {
        self.0.last().map_or("", |log| log.run_id())
    }

    fn begin(&self) -> io::Result<()> {
        self.0.iter().enumerate().try_for_each(|(begun, log)| {
            log.begin().inspect_err(|_| self.0[..begun].iter().for_each(|log| log.end()))
        })
    }

    fn end(&self) {
        self.0.iter().for_each(|log| log.end());
    }

    fn before(
        &self,
        path: &str,
        now: Option<&Metadata>,
        look: &dyn Fn() -> FileResult<Found>,
    ) -> io::Result<()> {
        self.0.iter().try_for_each(|log| log.before(path, now, look))
    }

    fn wrote(&self, file: &Metadata, is_open: bool) {
        self.0.iter().for_each(|log| log.wrote(file, is_open));
    }

    fn closed(&self, file: &Metadata) {
        self.0.iter().for_each(|log| log.closed(file));
    }

    fn before_commit(&self, set: &[Transition<'_>], contents: &dyn Contents) -> io::Result<()> {
        self.0.iter().try_for_each(|log| log.before_commit(set, contents))
    }

    fn after_commit(&self, set: &[Transition<'_>], was_made: bool) {
        self.0.iter().for_each(|log| log.after_commit(set, was_made));
    }
}
