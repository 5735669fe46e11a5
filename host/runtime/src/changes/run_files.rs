//! Decides what happens to one run's changes to files, from the run's start to its result.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use toolcell_core::workspace::{Grant, WriteBudget};
use toolcell_core::{Allowance, Control, Limit, Workspace};

use super::proposal::Proposal;
use super::reversal::Rewound;
use super::{ChildChanges, Diff, HeldChanges, StoredContents, UndoLog, UndoLogs, artifacts};
use crate::approval::Verdict;
use crate::changes::FileRules;
use crate::journal::{Entry, FileChange, Recorder};
use crate::types::RunGrant;
use crate::util::Secrets;

/// An approval question shows at most this much of a diff. `runs diff` shows the rest.
const MAX_QUESTION_DIFF_BYTES: usize = 256 << 10;

/// Tracks one run's changes to files. The methods that read or write files or the journal block.
#[derive(Default)]
pub struct RunFiles {
    recorder: Option<Arc<Recorder>>,
    secrets: Arc<Secrets>,
    rules: Option<FileRules>,
    /// Records the changes to the real workspace, or else those to the artifacts folder.
    undo_log: Option<Arc<UndoLog>>,
    /// That log together with those of the run's ancestors.
    pub undo_logs: UndoLogs,
    /// The changes of a resumed run's children, if they were rewound.
    pub child_changes: Option<Arc<ChildChanges>>,
    /// Tracks the changes to a shadow of the workspace.
    proposal: Option<Arc<Proposal>>,
    has_stored_proposal: AtomicBool,
    rewound: Mutex<Option<Rewound>>,
    held: OnceLock<Arc<HeldChanges>>,
    budget: OnceLock<Arc<WriteBudget>>,
}

/// The part of a host's settings that decides what becomes of a run's files.
pub struct FileSettings<'a> {
    pub secrets: &'a Arc<Secrets>,
    pub rules: Option<&'a FileRules>,
    pub keeps_undo: bool,
    pub has_artifacts: bool,
    pub logs_of_ancestors: UndoLogs,
}

/// What a resumed run has done to files before.
#[derive(Default)]
pub struct EarlierFiles {
    /// The changes that the journal still has, after any rewinding.
    pub changes: Vec<FileChange>,
    pub rewound: Option<Rewound>,
    pub child_changes: Option<ChildChanges>,
}

/// What the result must say about a run's files.
#[derive(Default)]
pub struct Conclusion {
    pub warnings: Vec<String>,
    /// Why the changes were not kept. If this is set, the run fails.
    pub failure: Option<String>,
    /// The diff of a dry run.
    pub preview: Option<Diff>,
    /// The paths in that diff.
    pub previewed_paths: Vec<String>,
    /// Changes that wait for approval.
    pub unapproved: Option<Unapproved>,
}

pub struct Unapproved {
    pub changes: Vec<FileChange>,
    pub diff: Diff,
    pub reason: String,
}

impl RunFiles {
    pub fn new(
        run_id: &str,
        settings: FileSettings<'_>,
        grant: &RunGrant,
        recorder: Option<Arc<Recorder>>,
        earlier: EarlierFiles,
    ) -> Arc<Self> {
        let workspace_grant = &grant.workspace;
        let has_workspace = workspace_grant.writable && workspace_grant.folder.is_some();
        let makes_real_changes =
            (has_workspace || settings.has_artifacts) && !workspace_grant.is_dry_run;
        let undo_log = recorder.clone().filter(|_| makes_real_changes && settings.keeps_undo);
        let undo_log = undo_log.map(|recorder| UndoLog::new(recorder, &earlier.changes));
        if let Some(log) = undo_log.as_ref().filter(|_| earlier.rewound.is_none()) {
            log.continue_from(&earlier.changes);
        }
        let undo_logs = settings.logs_of_ancestors.with(undo_log.clone());
        if let Some(child_changes) = &earlier.child_changes {
            undo_logs.observe(&child_changes.workspace);
        }
        Arc::new(Self {
            undo_log,
            undo_logs,
            child_changes: earlier.child_changes.map(Arc::new),
            proposal: (has_workspace && workspace_grant.is_shadowed())
                .then(|| Proposal::new(run_id)),
            recorder,
            secrets: settings.secrets.clone(),
            rules: settings.rules.cloned(),
            rewound: Mutex::new(earlier.rewound),
            ..Self::default()
        })
    }

    /// Whether every change must pass through the host before it reaches the workspace.
    pub fn is_transaction(&self, grant: &RunGrant) -> bool {
        let is_observed = self.undo_log.is_some() || self.proposal.is_some();
        grant.guards_changed_paths() || (is_observed && grant.workspace.folder.is_some())
    }

    /// Connects the write limit and the observer of changes to a workspace. Call this just before
    /// the script starts.
    pub fn attach(
        &self,
        workspace: &Arc<Workspace>,
        grant: &RunGrant,
        writes: &Arc<Allowance>,
        control: &Control,
    ) {
        let workspace_grant = workspace.grant();
        if workspace_grant.folder.is_none() {
            return;
        }
        let limits = &grant.limits;
        let new_budget = || Arc::new(WriteBudget::new(writes.clone(), control.clone()));
        let budget = limits.is_chosen(Limit::Writes).then(|| self.budget.get_or_init(new_budget));
        workspace.limit_writes(budget.cloned());
        if let Some(rewound) = &*self.rewound.lock() {
            workspace.hide_until_made(rewound.kept_folders.clone());
        }
        match (&self.proposal, &self.undo_log) {
            (Some(proposal), _) => workspace.observe(proposal.clone()),
            (None, Some(_)) => self.undo_logs.observe(workspace),
            (None, None) => {}
        }
        if workspace_grant.is_held
            && let Some(proposal) = &self.proposal
            && let Some(rules) = &self.rules
        {
            let real = self.real_folder(workspace_grant);
            let held = HeldChanges::new(proposal.clone(), workspace.clone(), real, rules.clone());
            self.held.get_or_init(|| Arc::new(held));
        }
    }

    /// Opens the granted folder itself, for changes that have already passed the rules and limits.
    fn real_folder(&self, workspace_grant: &Grant) -> Workspace {
        let real = super::without_rules(workspace_grant.folder.clone(), workspace_grant);
        self.undo_logs.observe(&real);
        real
    }

    pub fn held(&self) -> Option<Arc<HeldChanges>> {
        self.held.get().cloned()
    }

    /// Returns the write budget if the user has set a limit on writes. Changed paths count against
    /// it.
    pub fn budget(&self) -> Option<Arc<WriteBudget>> {
        self.budget.get().cloned()
    }

    pub fn has_changes(&self) -> bool {
        self.undo_log.as_ref().is_some_and(|log| log.has_changes())
    }

    pub fn has_proposal(&self) -> bool {
        self.has_stored_proposal.load(Relaxed)
    }

    pub fn has_unsynced_content(&self) -> bool {
        self.undo_log.as_ref().is_some_and(|log| log.has_unsynced_content())
    }

    /// Whether any work remains once the script has ended. For most runs none does.
    pub fn needs_conclusion(&self) -> bool {
        self.undo_log.is_some() || self.proposal.is_some()
    }

    /// Stops all changes, and then commits, previews or holds those in a shadow. This is the first
    /// step after the script has ended.
    pub fn settle(
        &self,
        workspace: &Workspace,
        has_diverged: bool,
        max_diff_bytes: usize,
    ) -> Conclusion {
        let mut conclusion = Conclusion::default();
        if let Some(held) = self.held.get() {
            held.close();
        }
        if let Some(log) = &self.undo_log {
            log.close();
        }
        workspace.hide_until_made(Default::default());
        let Some(proposal) = &self.proposal else { return conclusion };
        proposal.close();
        if has_diverged && self.held.get().is_some() {
            return conclusion;
        }
        if let Err(why) = self.settle_shadow(proposal, workspace, max_diff_bytes, &mut conclusion) {
            conclusion.failure = Some(why);
        }
        conclusion
    }

    fn settle_shadow(
        &self,
        proposal: &Proposal,
        shadow: &Workspace,
        max_diff_bytes: usize,
        conclusion: &mut Conclusion,
    ) -> Result<(), String> {
        let not_kept = |why: &dyn std::fmt::Display| {
            format!("the script's changes to files were not kept: {why}")
        };
        let proposed = proposal.take(shadow).map_err(|error| not_kept(&error))?;
        let diff = |max_bytes| {
            Diff::of(&proposed.changes, &proposed, &self.secrets, max_bytes)
                .map_err(|error| not_kept(&error))
        };
        let verdict = match (self.held.get(), &self.rules) {
            (Some(held), _) => held.judge(&proposed),
            (None, Some(rules)) => rules.judge_changes(&proposed.changes, &proposed, |_| true),
            (None, None) => Verdict::Allow,
        };
        let mut outcome = Ok(());
        match (verdict, self.held.get()) {
            (Verdict::Deny(why), _) => return Err(not_kept(&why)),
            (_, None) => {
                conclusion.preview = Some(diff(max_diff_bytes)?);
                conclusion.previewed_paths =
                    proposed.changes.iter().map(|change| change.path.clone()).collect();
            }
            (Verdict::Allow, Some(held)) => match held.commit(&proposed) {
                Ok(()) => return Ok(()),
                // The changes are still stored, so that `runs diff` can show what was lost.
                Err(error) => outcome = Err(not_kept(&error)),
            },
            (Verdict::Ask(reason), Some(_)) => {
                proposal.keep(&proposed);
                let diff = diff(MAX_QUESTION_DIFF_BYTES)?;
                conclusion.unapproved =
                    Some(Unapproved { changes: proposed.changes.clone(), diff, reason });
            }
        }
        if let Some(recorder) = self.recorder.as_ref().filter(|_| !proposed.changes.is_empty()) {
            let warning = proposed.store(recorder).unwrap_or_else(|error| {
                Some(format!(
                    "These changes cannot be applied later, since they were not stored: {error}."
                ))
            });
            conclusion.warnings.extend(warning);
            self.has_stored_proposal.store(true, Relaxed);
        }
        outcome
    }

    /// Commits the changes that [`settle`](Self::settle) held for approval, once they are approved.
    pub fn commit_approved(&self) -> Result<(), String> {
        let Some(held) = self.held.get() else { return Ok(()) };
        let proposed = held.proposal.take(&held.shadow).map_err(|error| error.to_string())?;
        held.commit(&proposed).map_err(|error| error.to_string())?;
        self.withdraw_proposal();
        Ok(())
    }

    pub fn withdraw_proposal(&self) {
        if let Some(recorder) = &self.recorder {
            recorder.note(Entry::ProposalClosed);
        }
    }

    /// Copies the private folder to the artifacts folder, and records that for undo.
    pub fn keep_artifacts(
        &self,
        private: &Workspace,
        target: &Grant,
        subfolder: Option<&str>,
        disk_bytes: u64,
    ) -> Result<(), String> {
        let folder = self.real_folder(target);
        artifacts::keep(private, &folder, &target.rules, subfolder, disk_bytes)
            .map_err(|error| format!("not all of the script's artifacts were kept: {error}"))
    }

    /// Records what the run has left in the folder of `workspace_grant`, and returns warnings. This
    /// is the last step. If a replay has diverged, the files are first put back as they were before
    /// the replay.
    pub fn record(&self, workspace_grant: &Grant, has_diverged: bool) -> Vec<String> {
        let (Some(log), Some(recorder)) = (&self.undo_log, &self.recorder) else {
            return Vec::new();
        };
        log.close();
        let workspace = self.real_folder(workspace_grant);
        let mut warnings = Vec::new();
        match &self.child_changes {
            Some(child_changes) if has_diverged => child_changes.abandon(),
            Some(child_changes) => warnings.extend(child_changes.restore_rest()),
            None => {}
        }
        if let Some(rewound) = self.rewound.lock().take().filter(|_| has_diverged) {
            let stored = StoredContents::of(recorder);
            if let Err(error) = rewound.put_back(&workspace, log, &stored) {
                warnings.push(format!(
                    "The files could not all be put back as they were before the replay: {error}."
                ));
            }
        }
        warnings.extend(log.finish(&workspace));
        warnings
    }
}

impl From<String> for Conclusion {
    fn from(failure: String) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }
}
