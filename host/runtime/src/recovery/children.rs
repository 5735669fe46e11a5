//! Loads the relatives of a recorded run: its children to resume it, and its ancestors to change
//! its files.

use std::collections::HashMap;
use std::sync::Arc;

use toolcell_core::Limit;
use toolcell_core::workspace::PathState;

use crate::changes::{UndoLog, UndoLogs};
use crate::journal::{ChildRun, Descendant, FileChange, Record, Recorder, Undone, cannot_resume};
use crate::run::Executor;
use crate::types::RunError;

/// The calls of one child and of its descendants.
#[derive(Default)]
struct Totals {
    calls: u64,
    write_calls: u64,
    file_calls: u64,
    has_proposal: bool,
}

fn is_of_file(change: &&FileChange) -> bool {
    change.before.is_non_folder() || change.after.as_ref().is_none_or(PathState::is_non_folder)
}

impl Executor {
    /// Claims the ancestors of a run that is undone or applied by itself, and returns their logs.
    /// Their records include the run's changes to files, and must stay true.
    pub(super) async fn logs_of_ancestors(&self, record: &Record) -> Result<UndoLogs, RunError> {
        let journal = self.journal()?;
        let mut logs = Vec::new();
        let mut next = record.start.parent.clone();
        while let Some(parent) = next {
            let recorder = Recorder::claim(journal, &parent.run_id, &self.settings.secrets).await?;
            let earlier = journal.changes(&parent.run_id).await?;
            logs.push(UndoLog::new(Arc::new(recorder), &earlier));
            next = journal.load(&parent.run_id).await?.start.parent;
        }
        Ok(logs.into_iter().rev().fold(UndoLogs::default(), |logs, log| logs.with(Some(log))))
    }

    /// Loads what the run's children have done, so that resuming it neither repeats nor forgets that.
    pub(super) async fn children_to_resume(
        &self,
        record: &Record,
    ) -> Result<Vec<ChildRun>, RunError> {
        if !record.calls.iter().any(|call| call.asks_model) {
            return Ok(Vec::new());
        }
        let journal = self.journal()?;
        let mut totals = HashMap::<String, Totals>::new();
        let mut children = Vec::new();
        // A run is listed after its parent, so in reverse its totals are whole when it is reached.
        for descendant in journal.descendants(&record.summary.run_id).await?.into_iter().rev() {
            let Descendant { summary, write_calls, file_calls } = descendant;
            if summary.undone != Undone::No {
                return Err(cannot_resume(format!("its child {} was undone", summary.run_id)));
            }
            let Some(parent) = summary.parent.clone() else { continue };
            let mut own = totals.remove(&summary.run_id).unwrap_or_default();
            own.add(&Totals {
                calls: summary.calls,
                write_calls,
                file_calls,
                has_proposal: summary.has_proposal,
            });
            if parent.run_id == record.summary.run_id {
                children.push((summary, parent.call, own));
            } else {
                totals.entry(parent.run_id).or_default().add(&own);
            }
        }
        children.sort_by_key(|(summary, ..)| (summary.ended_at.is_none(), summary.ended_at));

        let grant = self.settings.grant.tightened(&record.start.all_restrictions())?;
        let counts_paths =
            grant.limits.is_chosen(Limit::Writes) && grant.workspace.folder.is_some();
        let mut loaded = Vec::new();
        for (summary, call, totals) in children {
            let mut changes = Vec::new();
            if summary.files > 0 {
                changes = journal.changes(&summary.run_id).await?;
            }
            let paths = if counts_paths { changes.iter().filter(is_of_file).count() } else { 0 };
            loaded.push(ChildRun {
                run_id: summary.run_id,
                call,
                calls: totals.calls,
                writes: totals.write_calls + totals.file_calls.max(paths as u64),
                changes,
                has_proposal: totals.has_proposal,
            });
        }
        Ok(loaded)
    }
}

impl Totals {
    fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.write_calls += other.write_calls;
        self.file_calls += other.file_calls;
        self.has_proposal |= other.has_proposal;
    }
}
