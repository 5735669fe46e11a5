//! What a run's gate does for the runs that its calls start, and for the run that started it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolcell_core::{Allowance, Limit, Limits};

use super::order::Resource;
use super::{Budget, CallCounts, Gate, ModelCall, Suspension};
use crate::approval::Question;
use crate::changes::{ChildChanges, UndoLogs};
use crate::journal::{ChildRun, Durability, Entry};
use crate::tools::Effect;
use crate::types::{ResultInternals, RunResult, Slots};

/// A run that has ended waits this long for the tools that ask a model, and for its children.
const MAX_WAIT_FOR_CHILDREN: Duration = Duration::from_secs(10);

/// The preview of a dry run is cut long before this much of its children's diffs is reached.
const MAX_CHILD_DIFF_BYTES: usize = 4 << 20;

/// A run's side of its children.
#[derive(Default)]
pub struct Children {
    /// The logs in which children record their changes to files.
    pub undo_logs: UndoLogs,
    /// The changes that the children of a resumed run made before.
    pub earlier_changes: Option<Arc<ChildChanges>>,
    /// Whether the run is resumed by starting afresh, and not by a replay.
    pub starts_afresh: bool,
    /// Each `Call` of a tool that asks a model has a token of this tracker.
    pub(super) calls: TaskTracker,
    pub(super) run_ended: CancellationToken,
    /// What each child has spent, by its id.
    budgets: Mutex<HashMap<String, Budget>>,
    /// Whether children have changed files that the run's sandbox has not taken in yet.
    pub(super) have_changed_files: AtomicBool,
    pub(super) taking_in: tokio::sync::Mutex<()>,
    /// Each call that starts runs holds a token of this tracker until its tool has answered.
    pub(super) unanswered: TaskTracker,
}

impl Gate {
    /// Returns the calls that have led to this run, from its parent's to its root's.
    pub(super) fn ancestors(&self) -> impl Iterator<Item = &ModelCall> {
        std::iter::successors(self.parent.as_deref(), |call| call.gate.parent.as_deref())
    }

    /// Whether this run has been stopped, or is about to be because an ancestor has.
    pub(super) fn is_stopping(&self) -> bool {
        self.control.reason().is_some() || self.ancestors().any(ModelCall::is_stopped)
    }

    /// Counts what the children of a resumed run have done before.
    pub fn count_earlier_children(&self, children: &[ChildRun]) {
        let spent = |amount, parent: &Arc<Allowance>| {
            let allowance = Allowance::new(u64::MAX, Some(parent.clone()));
            allowance.add_spent(amount);
            allowance
        };
        for child in children {
            let calls = spent(child.calls, &self.budget.calls);
            let writes = spent(child.writes, &self.budget.writes);
            self.children.budgets.lock().insert(child.run_id.clone(), Budget { calls, writes });
            let mut counts = self.counts.lock();
            counts.child_effects.is_incomplete |= child.writes > 0 || !child.changes.is_empty();
            counts.lacks_child_diffs |= child.has_proposal;
        }
    }

    /// Makes the changes to files again that the children of this call made before the run was
    /// resumed. If that fails, the replay has diverged, and the future never completes.
    pub(super) async fn restore_child_changes(&self, call: i64, tool: &str) {
        let earlier = self.children.earlier_changes.as_ref();
        let Some(changes) = earlier.filter(|changes| changes.has_changes_of(call)).cloned() else {
            return;
        };
        // The children have built on what the script's earlier calls did to the files.
        let permit = self.order.wait(Resource::Files, Effect::Write).await;
        self.flush_changes(tool).await;
        let replay_log = self.log.replay_log.clone();
        let secrets = self.secrets.clone();
        // The blocking work reports its own failure, since the script may give up the call.
        let restore = move || {
            let _permit = permit;
            changes.restore(call).map_err(|error| {
                let what = format!("the runs of call {call} had found other files: {error}");
                replay_log.diverge(secrets.mask(&what).0);
            })
        };
        if !matches!(tokio::task::spawn_blocking(restore).await, Ok(Ok(()))) {
            std::future::pending().await
        }
        self.children.have_changed_files.store(true, Relaxed);
        if let Some(problem) = self.take_in_child_changes().await {
            // The child may have renamed the file, and then the writes were not lost the first time.
            self.log.replay_log.diverge(self.secrets.mask(&problem).0);
            std::future::pending().await
        }
    }

    /// Before a write, rules out resuming any ancestor that would start afresh and repeat it.
    pub(super) fn note_write_in_ancestors(&self, tool: &str) {
        for ModelCall { gate, .. } in self.ancestors() {
            if gate.children.starts_afresh
                && !std::mem::replace(&mut gate.counts.lock().has_descendant_write, true)
            {
                gate.log.note(Entry::Final(format!(
                    "a run that it started has made a write ({tool}), and only a run on wasi \
                     without a terminal can be replayed; starting afresh could repeat that write"
                )));
                // The journal keeps its order, so this is stored before the write's intent is.
                drop(gate.log.flush(Durability::Committed));
            }
        }
    }

    /// Stops the calls that ask a model, and waits until they and their children have ended.
    pub async fn end_children(&self) {
        let Children { calls, run_ended, .. } = &self.children;
        run_ended.cancel();
        calls.close();
        if !calls.is_empty()
            && tokio::time::timeout(MAX_WAIT_FOR_CHILDREN, calls.wait()).await.is_err()
        {
            self.counts.lock().child_effects.is_incomplete = true;
            let warning = "Work that this run started had not stopped when the run ended.";
            self.warn("children left", Some(warning));
        }
    }
}

/// These are the methods by which a child deals with its parent.
impl ModelCall {
    pub fn undo_logs(&self) -> UndoLogs {
        self.gate.children.undo_logs.clone()
    }

    pub fn slots(&self) -> Option<Slots> {
        self.gate.approvals.slot.as_ref().map(|slot| slot.slots.clone())
    }

    /// Gives back what a child has spent before it was resumed, since its replay spends that again.
    pub fn refund_child(&self, run_id: &str) {
        if let Some(earlier) = self.gate.children.budgets.lock().remove(run_id) {
            earlier.calls.refund_all();
            earlier.writes.refund_all();
        }
    }

    pub fn budget_for_child(&self, run_id: &str, limits: &Limits) -> Budget {
        let budget = Budget::new(limits, Some(&self.gate.budget));
        self.gate.children.budgets.lock().insert(run_id.to_owned(), budget.clone());
        budget
    }

    /// Returns the question for which the root has stopped, if it has this digest.
    pub fn pending_question(&self, digest: &str) -> Option<Question> {
        let root = self.gate.ancestors().last().unwrap_or(self);
        match &root.gate.counts.lock().suspension {
            Some(Suspension::Pending(question)) if question.digest == digest => {
                Some(question.clone())
            }
            _ => None,
        }
    }

    /// Takes over the lists that the parent's result needs from a child whose script has ended.
    pub fn add_lists_of_child(&self, child: &CallCounts) {
        let mut counts = self.gate.counts.lock();
        counts.child_writes.add(&child.writes);
        counts.child_writes.add(&child.child_writes);
        counts.lacks_child_diffs |= child.lacks_child_diffs;
        if self.gate.is_dry_run {
            counts.skipped.extend(child.skipped.iter().cloned());
        }
    }

    pub fn add_result_of_child(&self, child: &RunResult) {
        if let Some(limit @ (Limit::ToolCalls | Limit::Writes)) = child.limit {
            let option = limit.option();
            let warning =
                format!("A run that this one started was stopped by {option}, which they share.");
            self.gate.warn(option, Some(&warning));
        }
        let CallCounts { child_effects, child_diffs, lacks_child_diffs, .. } =
            &mut *self.gate.counts.lock();
        if child.may_have_effects() {
            child_effects.writes += child.writes_made + child.child_effects.writes;
            child_effects.files += child.receipt.files_changed + child.child_effects.files;
            child_effects.is_incomplete |= child.child_effects.is_incomplete;
            self.gate.children.have_changed_files.store(true, Relaxed);
        } else if let Some(preview) = child.preview.as_ref().filter(|_| self.gate.is_dry_run) {
            let has_room = child_diffs.len() < MAX_CHILD_DIFF_BYTES;
            *child_diffs += if has_room { &preview.diff } else { "" };
            *lacks_child_diffs |= !has_room;
        }
    }
}
