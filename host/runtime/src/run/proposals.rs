//! Commits the changes to files that a run has only proposed, from the journal.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toolcell_core::Limit;
use toolcell_core::workspace::{Contents, PathState};

use crate::approval::Verdict;
use crate::changes::{self, FileRules, StoredContents, UndoLog, UndoLogs};
use crate::journal::{self, Durability, Entry, FileChange, Journal, Record, Recorder};
use crate::run::Executor;
use crate::types::{RunError, RunGrant, RunResult};

pub(super) fn refusal(why: impl std::fmt::Display) -> RunError {
    RunError::Unsafe(format!("nothing was applied: {why}"))
}

impl Executor {
    /// Applies the changes that a run has proposed, and returns their paths. Those of a dry run
    /// include its descendants'. With `is_preview`, it only checks that they could be applied.
    pub(crate) async fn commit_proposal(
        &self,
        recorder: &Arc<Recorder>,
        record: &Record,
        logs_of_ancestors: UndoLogs,
        is_preview: bool,
    ) -> Result<Vec<String>, RunError> {
        if let Some(why) = record.why_not_applicable() {
            return Err(refusal(why));
        }
        let Recorder { journal, run_id, .. } = &**recorder;
        let secrets = self.settings.secrets.with(&record.secrets);
        let gathered = gather(&**journal, record).await;
        let (proposers, proposed) = gathered.map_err(|why| refusal(secrets.mask(&why).0))?;
        let mut descendants = Vec::new();
        for descendant in &proposers[1..] {
            descendants.push(Recorder::claim(journal, descendant, &self.settings.secrets).await?);
        }
        let earlier = journal.changes(run_id).await?;
        let folder = record.start.workspace.as_deref().unwrap_or_default();
        let workspace = changes::open_folder(folder, &self.settings.grant).map_err(refusal)?;
        if record.start.no_undo.is_none() {
            let log = UndoLog::new(recorder.clone(), &earlier);
            logs_of_ancestors.with(Some(log)).observe(&workspace);
        }
        let run_ids = logs_of_ancestors.run_ids_with(run_id);
        let recorder = recorder.clone();
        let folder = PathBuf::from(folder);
        let grant = self.settings.grant.clone();
        let rules = self.settings.file_rules.clone();
        let commit = move || {
            let contents = StoredContents { journal: &*recorder.journal, run_ids: &proposers };
            check_allowed(&grant, rules.as_ref(), &folder, &proposed, &contents)?;
            let set = changes::change_set(&proposed, Some(run_ids));
            let paths = match is_preview {
                true => workspace.plan(&set).map(|plan| plan.paths().map(str::to_owned).collect()),
                false => (workspace.apply(&set, &contents))
                    .map(|applied| applied.paths.into_iter().map(|(path, _)| path).collect()),
            };
            paths.map_err(|error| error.to_string())
        };
        let committed = tokio::task::spawn_blocking(commit).await.map_err(refusal)?;
        let paths = committed.map_err(|why| refusal(secrets.mask(&why).0))?;
        for descendant in descendants.iter().filter(|_| !is_preview) {
            descendant.note(Entry::ProposalClosed);
        }
        Ok(paths)
    }

    /// Whether a descendant of this run has changes to files that could be applied.
    pub(crate) async fn has_descendant_proposal(&self, run_id: &str) -> bool {
        let Ok(journal) = self.journal() else { return false };
        let descendants = journal.descendants(run_id).await;
        descendants.is_ok_and(|runs| runs.iter().any(|run| run.summary.has_proposal))
    }

    /// Fails unless the workspace is as these runs, which build on each other, have found it. One
    /// that would be refused must not come to light after others have been applied.
    pub(crate) async fn check_proposals_together(&self, runs: &[String]) -> Result<(), RunError> {
        let Some(first) = runs.first() else { return Ok(()) };
        let journal = self.journal()?;
        let mut net = BTreeMap::<String, FileChange>::new();
        let mut has_children = false;
        for run_id in runs {
            let record = journal.load(run_id).await?;
            let secrets = self.settings.secrets.with(&record.secrets);
            let refuse = |why: String| refusal(secrets.mask(&why).0);
            has_children |= record.has_descendant_proposal;
            for change in gather(&**journal, &record).await.map_err(refuse)?.1 {
                let after = change.after.clone();
                // Children work outside the session's shadow, so not every run builds on the last.
                let earlier = net.get(&change.path).and_then(|earlier| earlier.after.as_ref());
                if let Some(earlier) = earlier.filter(|_| has_children)
                    && !earlier.is_like(&change.before)
                    && !after.as_ref().is_some_and(|after| earlier.is_like(after))
                {
                    return Err(refuse(format!(
                        "run {run_id} or its child would change {}, and did not see an earlier \
                         run's change to it",
                        change.path
                    )));
                }
                net.entry(change.path.clone()).or_insert(change).after = after;
            }
        }
        let folder = journal.load(first).await?.start.workspace.unwrap_or_default();
        let workspace = changes::open_folder(&folder, &self.settings.grant).map_err(refusal)?;
        let set = changes::change_set(&Vec::from_iter(net.into_values()), None);
        let plan = move || workspace.plan(&set).map(drop).map_err(|error| error.to_string());
        let planned = tokio::task::spawn_blocking(plan).await.map_err(refusal)?;
        planned.map_err(|why| refusal(self.settings.secrets.mask(&why).0))
    }
}

/// Returns the ids of the runs whose proposals applying this run makes, and their changes as one
/// set. The descendants of a dry run did not see each other's changes, so theirs must agree.
async fn gather(
    journal: &dyn Journal,
    record: &Record,
) -> Result<(Vec<String>, Vec<FileChange>), String> {
    let root = &record.summary.run_id;
    let mut run_ids = vec![root.clone()];
    if record.has_descendant_proposal {
        let descendants = journal.descendants(root).await.map_err(|error| error.to_string())?;
        let proposers = descendants.into_iter().filter(|run| run.summary.has_proposal);
        run_ids.extend(proposers.map(|run| run.summary.run_id));
    }
    let mut by_path = BTreeMap::<String, FileChange>::new();
    for run_id in &run_ids {
        for change in journal.proposed(run_id).await.map_err(|error| error.to_string())? {
            let first = by_path.entry(change.path.clone()).or_insert_with(|| change.clone());
            if !first
                .after
                .as_ref()
                .zip(change.after.as_ref())
                .is_some_and(|(one, other)| one.is_like(other))
            {
                return Err(format!(
                    "run {run_id} and another of its tree would change {} in different ways",
                    change.path
                ));
            }
        }
    }
    Ok((run_ids, by_path.into_values().collect()))
}

/// Checks proposed changes against this host's workspace, rules and limit on writes. They have
/// passed those of their own run, but whoever applies them may have stricter ones.
fn check_allowed(
    grant: &RunGrant,
    rules: Option<&FileRules>,
    folder: &Path,
    changes: &[FileChange],
    contents: &dyn Contents,
) -> Result<(), String> {
    let RunGrant { workspace: workspace_grant, limits, .. } = grant;
    if let Some(own) = &workspace_grant.folder {
        if own != folder {
            let folder = folder.display();
            let own = own.display();
            return Err(format!("that run had the workspace {folder}, and not {own}"));
        }
        for FileChange { path, .. } in changes {
            workspace_grant.rules.check_write(path).map_err(|why| format!("{path}: {why}"))?;
        }
    }
    let files = changes.iter().filter(|change| {
        change.before.is_non_folder() || change.after.iter().any(PathState::is_non_folder)
    });
    let count = files.count() as u64;
    let most = limits.max_writes;
    if limits.is_chosen(Limit::Writes) && count > most {
        return Err(format!("it changes {count} files, and --max-writes is {most}"));
    }
    match rules.map(|rules| rules.judge_changes(changes, contents, |_| true)) {
        Some(Verdict::Deny(why)) => Err(why),
        _ => Ok(()),
    }
}

/// Drops a run's proposed changes and its open question, records `result` if there is one, and
/// releases the run.
pub(crate) async fn close_proposal(
    recorder: &Recorder,
    record: &Record,
    why_final: &str,
    result: Option<RunResult>,
) -> Result<(), RunError> {
    recorder.note(Entry::ProposalClosed);
    recorder.note(Entry::Final(why_final.into()));
    if let Some(question) = record.open_question() {
        recorder.note(Entry::Settled(question.digest.clone()));
    }
    if let Some(result) = result {
        recorder.note(Entry::Ended { at: journal::now(), result: Box::new(result) });
    }
    Ok(recorder.release(Durability::Synced).await?)
}

pub(crate) fn applied_result(mut result: RunResult, paths: usize) -> RunResult {
    result.receipt.files_changed += paths as u64;
    result
}
