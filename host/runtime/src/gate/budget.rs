//! A run's limits on tool calls and on writes. A call that finds no room ends the run.

use std::sync::Arc;

use toolcell_core::{Allowance, Limit, Limits};

use super::Gate;
use crate::tools::CallScope;

/// What a run may spend. A child spends its parent's budget too.
#[derive(Clone)]
pub struct Budget {
    pub(super) calls: Arc<Allowance>,
    pub writes: Arc<Allowance>,
}

impl Budget {
    pub fn new(limits: &Limits, parent: Option<&Self>) -> Self {
        Self {
            calls: Allowance::new(limits.max_tool_calls, parent.map(|parent| parent.calls.clone())),
            writes: Allowance::new(limits.max_writes, parent.map(|parent| parent.writes.clone())),
        }
    }
}

impl Gate {
    pub(super) async fn spend_call(&self) {
        if !self.budget.calls.try_spend(1) {
            self.end_run(Limit::ToolCalls).await
        }
    }

    pub(super) async fn spend_write(&self, scope: CallScope) {
        let has_room = match &self.write_budget {
            _ if scope == CallScope::Read => true,
            Some(shared) => shared.spend_call(scope == CallScope::Files),
            None => self.budget.writes.try_spend(1),
        };
        if !has_room {
            self.end_run(Limit::Writes).await
        }
    }
}
