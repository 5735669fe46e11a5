//! Calls that a resumed run has made before, and that the journal answers.

use std::sync::Arc;

use toolcell_core::ReplayPhase;

use super::{ActiveCall, Gate, Suspension};
use crate::journal::{CallRecord, CallState};
use crate::tools::{CallScope, Effect};

impl Gate {
    /// Counts a call that the journal answers. A call that changed only the sandbox's files is made
    /// again, since those files were put back when the run was resumed.
    pub(super) async fn replay(self: &Arc<Self>, call: &CallRecord, had_worked: bool) {
        let effect = if call.scope == CallScope::Read { Effect::Read } else { Effect::Write };
        match (call.state, call.scope) {
            (CallState::Refused, _) => {}
            (CallState::Skipped, _) => {
                self.spend_call().await;
                self.spend_write(call.scope).await;
                self.skip_write(call);
            }
            (_, CallScope::Files) => {
                let mut again = ActiveCall::new(
                    self,
                    call.number,
                    call.tool.clone(),
                    call.arguments.clone(),
                    true,
                );
                let works = self.dispatch(&mut again).await.is_ok();
                drop(again);
                if works != had_worked {
                    let what = format!("call {} ({}) had another outcome", call.number, call.tool);
                    if self.log.replay_log.phase() == ReplayPhase::Playing {
                        self.log.replay_log.diverge(what.clone());
                    }
                    self.suspend(Suspension::Failed(format!("the replay diverged: {what}"))).await
                }
            }
            _ => {
                self.spend_call().await;
                self.spend_write(call.scope).await;
                self.count_start(effect == Effect::Write);
                if let Some(state) = &self.sandbox.state
                    && self.tools.now().keeps_state(&call.tool)
                {
                    state.note_loss("the run was stopped and resumed");
                }
                if effect == Effect::Write {
                    let ticket = self.begin_write(&call.tool, &call.arguments);
                    self.finish_write(ticket, call.write_outcome());
                }
            }
        }
    }
}
