//! Lets a tool that runs on the host see what the script has written to the workspace so far, and
//! lets the script see what its children have written.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use toolcell_core::PendingChanges;

use super::Gate;
use crate::tools::Tool;

/// Flushes the changes that a native sandbox keeps in an overlay or a copy.
pub struct Flusher {
    changes: Arc<dyn PendingChanges>,
    /// When the latest flush began, and how it ended.
    latest: tokio::sync::Mutex<Option<(Instant, Result<(), String>)>>,
}

impl Flusher {
    pub fn new(changes: Arc<dyn PendingChanges>) -> Self {
        Self { changes, latest: Default::default() }
    }

    /// Flushes the changes made so far. Calls that wait together share one flush, since each flush
    /// can cost a round trip.
    async fn flush(&self) -> Result<(), String> {
        let asked_at = Instant::now();
        let mut latest = self.latest.lock().await;
        if let Some((_, outcome)) = latest.as_ref().filter(|(began, _)| *began > asked_at) {
            return outcome.clone();
        }
        let began = Instant::now();
        let changes = self.changes.clone();
        let flushed = tokio::task::spawn_blocking(move || changes.flush()).await;
        let outcome = flushed.unwrap_or_else(|panic| Err(panic.to_string()));
        *latest = Some((began, outcome.clone()));
        outcome
    }
}

impl Gate {
    /// Brings the workspace up to date before a tool runs on the host. If the changes cannot be
    /// made yet, the tool is called all the same, and the result has a warning. That is because
    /// most tools never look at the workspace, and the script may yet remove a path that is
    /// refused.
    pub(super) async fn flush_changes_for(&self, tool: &Tool) {
        if !(tool.uses_files || tool.uses_shell) {
            self.flush_changes(&tool.name).await;
        }
    }

    pub(super) async fn flush_changes(&self, tool: &str) {
        if let Err(why) = self.try_to_flush().await {
            let warning =
                format!("{tool} could not see the script's latest changes to files: {why}.");
            self.warn(&format!("files seen by {tool}"), Some(&warning));
        }
        // The changes may have passed the limit on writes, and then the call must not begin.
        if self.control.reason().is_some() {
            std::future::pending().await
        }
    }

    async fn try_to_flush(&self) -> Result<(), String> {
        let flushed = match &self.sandbox.flusher {
            Some(flusher) => flusher.flush().await,
            None => Ok(()),
        };
        match &self.sandbox.held_changes {
            Some(held) if !held.commit_if_permitted().await => {
                flushed.and(Err("they were held back for the user's rules".into()))
            }
            _ => flushed,
        }
    }

    /// Brings a sandbox that has its own view of the workspace up to date, if children have changed
    /// files since that was last done. If it cannot, the result has a warning. Returns the problem
    /// if the script is left with an open file whose writes would be lost.
    pub(super) async fn take_in_child_changes(&self) -> Option<String> {
        let children = &self.children;
        let _one_at_a_time = children.taking_in.lock().await;
        if !children.have_changed_files.swap(false, Relaxed) {
            return None;
        }
        if let Err(why) = self.try_to_take_in().await {
            children.have_changed_files.store(true, Relaxed);
            let warning =
                format!("The script may not have seen the files that its children changed: {why}.");
            self.warn("files of children", Some(&warning));
            return None;
        }
        let workspace = self.sandbox.workspace.clone()?;
        let lost = tokio::task::spawn_blocking(move || workspace.reconnect_open_files()).await;
        let lost = lost.ok().filter(|paths| !paths.is_empty())?.join(", ");
        let problem = format!("the script has {lost} open for writing, which a child has removed");
        self.warn(&problem, Some(&format!("Later writes may be lost, since {problem}.")));
        Some(problem)
    }

    async fn try_to_take_in(&self) -> Result<(), String> {
        let unsaved = |why| format!("its own changes were not made, since {why}");
        self.try_to_flush().await.map_err(unsaved)?;
        if let Some(held) = &self.sandbox.held_changes {
            // A script whose other calls are under way may be reading the shadow at this moment.
            if !self.children.unanswered.is_empty() || !held.take_in().await {
                return Err("it was still at work on its own copy of the workspace".into());
            }
        }
        let Some(flusher) = &self.sandbox.flusher else { return Ok(()) };
        let changes = flusher.changes.clone();
        let taken_in = tokio::task::spawn_blocking(move || changes.take_in()).await;
        taken_in.unwrap_or_else(|panic| Err(panic.to_string()))
    }
}
