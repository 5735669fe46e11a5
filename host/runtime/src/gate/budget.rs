//! A run's limits on tool calls and on writes. A call that finds no room ends the run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use toolcell_core::workspace::WriteBudget;
use toolcell_core::{Limit, Limits};

use super::Gate;
use crate::tools::CallScope;

pub struct Budget {
    calls_left: AtomicU64,
    writes_left: AtomicU64,
    /// If the user has set the limit on writes, calls share it with the paths that the script
    /// changes, and this takes the place of `writes_left`.
    shared_writes: Option<Arc<WriteBudget>>,
}

/// Takes one from a counter, and returns whether there was one to take.
fn take_one(left: &AtomicU64) -> bool {
    left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
}

impl Budget {
    pub fn new(limits: &Limits, shared_writes: Option<Arc<WriteBudget>>) -> Self {
        Self {
            calls_left: limits.max_tool_calls.into(),
            writes_left: limits.max_writes.into(),
            shared_writes,
        }
    }
}

impl Gate {
    pub(super) async fn spend_call(&self) {
        if !take_one(&self.budget.calls_left) {
            self.end_run(Limit::ToolCalls).await
        }
    }

    pub(super) async fn spend_write(&self, scope: CallScope) {
        let has_room = match &self.budget.shared_writes {
            _ if scope == CallScope::Read => true,
            Some(shared) => shared.spend_call(scope == CallScope::Files),
            None => take_one(&self.budget.writes_left),
        };
        if !has_room {
            self.end_run(Limit::Writes).await
        }
    }
}
