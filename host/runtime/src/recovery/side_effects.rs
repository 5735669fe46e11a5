//! Lists what a run and its descendants have done for good.

use std::collections::HashSet;

use crate::journal::{CallScope, Journal, JournalError, RunView};
use crate::run::Executor;
use crate::types::{ResultInternals, RunResult};

/// This much of a write's arguments is enough for a person to recognise the call.
const MAX_ARGUMENT_BYTES: usize = 200;

impl Executor {
    /// Returns a line for each write and each changed path of a run and its descendants, as far as
    /// the journal has them. Dry runs have none.
    pub async fn side_effects(&self, run_id: &str) -> Vec<String> {
        let Some(journal) = &self.settings.journal else { return Vec::new() };
        match self.recorded_effects(&**journal, run_id).await {
            Ok(lines) => lines,
            Err(JournalError::NotFound(_)) => Vec::new(),
            Err(error) => vec![format!("run {run_id}: what it did is unknown, since {error}")],
        }
    }

    /// Works like [`side_effects`](Self::side_effects), but asks the journal only if there may be
    /// any, and counts them if the journal does not have the run.
    pub async fn side_effects_of(&self, result: &RunResult) -> Vec<String> {
        if !result.may_have_effects() {
            return Vec::new();
        }
        let RunResult { run_id, child_effects, .. } = result;
        if let Some(journal) = &self.settings.journal
            && let Ok(lines) = self.recorded_effects(&**journal, run_id).await
        {
            return lines;
        }
        let writes = result.writes_made + child_effects.writes;
        let files = result.receipt.files_changed + child_effects.files;
        vec![format!(
            "run {run_id}: {writes} writes and {files} changed files, which are not in the journal"
        )]
    }

    async fn recorded_effects(
        &self,
        journal: &dyn Journal,
        root: &str,
    ) -> Result<Vec<String>, JournalError> {
        let descendants = journal.descendants(root).await?.into_iter();
        let run_ids = descendants.map(|run| run.summary.run_id).rev().chain([root.to_owned()]);
        let mut listed_paths = HashSet::new();
        let mut by_run = Vec::new();
        for run_id in run_ids {
            let record = journal.load(&run_id).await?;
            if record.start.is_dry_run {
                continue;
            }
            let unrecorded_files = (record.start.no_undo.as_ref())
                .and(record.result.as_ref())
                .map(|result| result.receipt.files_changed)
                .filter(|count| *count > 0);
            // A run's record includes its descendants' paths, which have been listed under those.
            let mut changes = journal.changes(&run_id).await?;
            changes
                .retain(|change| listed_paths.insert(change.path.clone()) && !change.is_restored);
            let secrets = &self.settings.secrets;
            let view = RunView::of(record, changes, Vec::new(), secrets, MAX_ARGUMENT_BYTES);
            let Some(run) = view.details else { continue };
            let writes = run.calls.iter().filter(|call| {
                call.effect == CallScope::Write && !["not_started", "refused"].contains(&call.state)
            });
            let effects = writes
                .map(|call| format!("{} {} ({})", call.tool, call.arguments, call.state))
                .chain(run.files.iter().map(|path| format!("changed {path}")))
                .chain(unrecorded_files.map(|count| format!("changed {count} files")));
            by_run.push(Vec::from_iter(effects.map(|effect| format!("run {run_id}: {effect}"))));
        }
        Ok(by_run.into_iter().rev().flatten().collect())
    }
}
