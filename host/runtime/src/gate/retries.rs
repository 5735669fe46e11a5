//! The attempts at one call: each waits for the tool's rate limit, and the first is journalled.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio_util::sync::CancellationToken;
use toolcell_core::{Control, Files};
use toolcell_protocol::{CallError, CallErrorKind, Json, WriteOutcome};

use super::{ActiveCall, Gate, ModelCall};
use crate::journal::idempotency_key;
use crate::tools::{Call, CallContext, CallScope, Effect, OrderPermit, PreparedCall, RequestRules};

/// The pauses double from the first to the longest. Each is lengthened at random to up to twice
/// that, so that calls that failed together do not return together.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Whether another attempt could succeed, and is sure not to make a write twice. It would not mend
/// bad arguments, a refusal or something that does not exist.
pub fn is_retryable(call: &PreparedCall, error: &CallError) -> bool {
    matches!(error.kind, CallErrorKind::Failed | CallErrorKind::Timeout)
        && (call.may_repeat() || error.outcome == Some(WriteOutcome::NotMade))
}

impl Gate {
    pub(super) async fn call_with_retries(
        self: &Arc<Self>,
        prepared: &mut PreparedCall,
        call: &mut ActiveCall<'_>,
    ) -> Result<Json, CallError> {
        let files = self.files_for(call);
        let redirect_check = self.redirect_check(prepared);
        let entry = prepared.entry.clone();
        let state = self.sandbox.state.clone().filter(|_| entry.tool.keeps_state).map(|state| {
            let rules = self.page_rules(prepared, call.record.approved_by.is_some());
            (state, Arc::new(rules) as Arc<dyn RequestRules>)
        });
        let retries = entry.tool.effects.retries.unwrap_or(0);
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(FIRST_PAUSE)
            .with_max_delay(LONGEST_PAUSE)
            .with_max_times(retries.into())
            .with_jitter()
            .build();

        if entry.tool.asks_model {
            call.lend_slot();
        }
        let mut rate_permit = self.tools.rate_limiter().wait(&entry.tool).await;
        call.start(prepared.effect).await;
        let ticket = (prepared.scope == CallScope::Write)
            .then(|| self.begin_write(&entry.tool.name, &call.record.arguments));
        let mut outcome = WriteOutcome::NotMade;
        let mut result = loop {
            let pause = pauses.next();
            // The last attempt can have the arguments themselves, which may be large.
            let arguments = prepared.exact.as_mut().unwrap_or(&mut prepared.arguments);
            let arguments = if pause.is_some() { arguments.clone() } else { arguments.take() };
            let has_permit = rate_permit.is_some() || call.order_permit.is_some();
            let permits = (rate_permit, call.order_permit.clone());
            let abandoned = match entry.tool.asks_model {
                true => self.children.run_ended.child_token(),
                false => CancellationToken::new(),
            };
            let number = call.record.number;
            let model_call = entry.tool.asks_model.then(|| {
                let model_call: Arc<dyn Any + Send + Sync> = Arc::new(ModelCall {
                    gate: self.clone(),
                    starts_runs: entry.tool.starts_runs,
                    abandoned: abandoned.clone(),
                    clock: Control::new(Duration::MAX),
                });
                (model_call, self.children.calls.token())
            });
            let context = CallContext {
                call: Call {
                    run_id: self.log.run_id.clone(),
                    idempotency_key: idempotency_key(&self.log.run_id, number),
                    may_repeat: prepared.may_repeat(),
                    permits: has_permit.then(|| Arc::new(permits) as OrderPermit),
                    number,
                    run: self.run.clone(),
                    model_call,
                },
                files: files.clone(),
                terminal: self.sandbox.terminal.clone(),
                result: self.clone(),
                abandoned,
                redirect_check: redirect_check.clone(),
                state: state.clone(),
            };
            let result = self.run_handler(prepared, arguments, context).await;
            // A later attempt that was not made takes nothing back from an earlier one.
            outcome = outcome.max(match &result {
                Ok(_) => WriteOutcome::Made,
                Err(error) => error.outcome.unwrap_or(WriteOutcome::Unknown),
            });
            let may_retry = result.as_ref().is_err_and(|error| is_retryable(prepared, error));
            let Some(pause) = pause.filter(|_| may_retry) else { break result };
            tracing::info!(?pause, "call failed, and is tried again");
            tokio::time::sleep(pause).await;
            rate_permit = self.tools.rate_limiter().wait(&entry.tool).await;
        };

        if let Err(error) = &mut result {
            // What a call does to the sandbox's files is recorded as changes to those files, so
            // only a write outside the sandbox has an outcome.
            error.outcome = ticket.map(|_| outcome);
        }
        let timed_out = result.as_ref().is_err_and(|error| error.kind == CallErrorKind::Timeout);
        match ticket {
            Some(ticket) => self.finish_write(ticket, outcome),
            None if prepared.effect == Effect::Write && !timed_out => {
                self.counts.lock().writes_finished += 1;
            }
            None => {}
        }
        result
    }

    /// Returns the files that a call works on. While changes are held, those that an approved call
    /// makes are marked, so that nobody is asked about them a second time.
    fn files_for(&self, call: &ActiveCall<'_>) -> Option<Arc<dyn Files>> {
        let files = self.sandbox.files.clone()?;
        let Some(held) = &self.sandbox.held_changes else { return Some(files) };
        let replayed = self.log.recorded.get(&call.record.number).filter(|_| call.is_replayed);
        match replayed.unwrap_or(&call.record).approved_by {
            Some(_) => Some(held.files_for_approved_call(files)),
            None => Some(files),
        }
    }
}
