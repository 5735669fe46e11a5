//! One tool call, from its arrival to its tool's handler. [`Gate::pass_steps`] has the steps.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use serde_json::Value;
use toolcell_protocol::{CallError, CallErrorKind, Json, MAX_MESSAGE_BYTES, WriteOutcome};
use tracing::Instrument;

use super::order::resource_of;
use super::retries::is_retryable;
use super::{ActiveCall, Gate};
use crate::journal::CallState;
use crate::tools::{CallContext, CallScope, Effect, PreparedCall, ToolError, arguments};

/// The most that a result may take, which leaves room in a message for the envelope around it.
const MAX_RESULT_BYTES: usize = MAX_MESSAGE_BYTES - 1024;

/// Whether a tool is the one that was called, or stands in for that one after it has failed.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Called,
    Fallback,
}

/// A call that no step has refused, and what its tool answered.
struct Admitted {
    prepared: PreparedCall,
    answer: Result<Json, CallError>,
}

impl Gate {
    /// Makes a call under the next number.
    pub async fn call(self: Arc<Self>, name: String, arguments: Json) -> Result<Json, CallError> {
        let number = self.log.number_for(&name, &arguments);
        self.call_as(number, name, arguments).await
    }

    /// Makes the call of this number, or answers it from the journal if the run was resumed after
    /// it.
    pub async fn call_as(
        self: Arc<Self>,
        number: i64,
        name: String,
        arguments: Json,
    ) -> Result<Json, CallError> {
        let span = tracing::info_span!("call", tool = self.quote(&name));
        let started = Instant::now();
        if self.children.earlier_changes.is_some() {
            self.restore_child_changes(number, &name).boxed().await;
        }
        let (result, state) = match self.log.recorded_answer(number) {
            Some((call, outcome)) => {
                self.replay(call, outcome.is_ok()).await;
                (outcome.clone(), call.state)
            }
            None => {
                let mut call = ActiveCall::new(&self, number, name.clone(), arguments, false);
                let result = self.dispatch(&mut call).instrument(span.clone()).await;
                call.end(&result).await;
                if call.record.asks_model {
                    self.take_in_child_changes().boxed().await;
                }
                (result, call.record.state)
            }
        };
        self.count_end(&name, &result, state, started.elapsed(), &span);
        result
    }

    /// Takes a call through every step of the gate, in order. An `Err` is a refusal by some step.
    async fn pass_steps(
        self: &Arc<Self>,
        tool: &str,
        role: Role,
        call: &mut ActiveCall<'_>,
    ) -> Result<Admitted, CallError> {
        // 1. The budget comes before every check, so that a script cannot make refused calls
        //    without end.
        self.spend_call().await;

        // 2. The tool must be on the allow-list, and the arguments must fit its schema. All later
        //    steps work from the one normalised form that this returns.
        let mut prepared = self.prepare(tool, &call.record.arguments).await?;
        // A fallback keeps the place in the order that the failed tool has taken.
        let mut resource = if role == Role::Called { resource_of(&prepared)? } else { None };

        // 3. The user's rules allow the call, deny it, or give a reason to ask about it.
        if !call.is_replayed && self.approvals.policy.judges_path_of(prepared.tool()) {
            // Earlier calls can change where this one's path leads, so they must be over first.
            self.wait_in_order(resource.take(), prepared.effect, call).await;
            prepared.location = self.locate(&prepared).await?;
        }
        let reason_to_ask = self.judge(&prepared, call)?;

        // 4. A write also counts against the limit on writes.
        self.spend_write(prepared.scope).await;

        // 5. The call waits for earlier calls on its resource. That comes before any approval, so
        //    that a later call cannot pass one that waits for a person.
        self.wait_in_order(resource, prepared.effect, call).await;

        // 6. A dry run stops here for a write that would reach outside the sandbox.
        if self.is_dry_run && call.record.scope == CallScope::Write {
            call.record.state = CallState::Skipped;
            return Ok(Admitted { prepared, answer: Ok(self.skip_write(&call.record)) });
        }

        // 7. A person approves the call, if step 3 asked for that.
        if let Some(reason) = reason_to_ask {
            self.approve_call(&mut prepared, reason, call).await?;
        }

        // 8. A tool that runs on the host must see the files that the script has written so far.
        self.flush_changes_for(prepared.tool()).await;

        // 9. The call waits for its tool's rate limit, and the journal records the intent. Then
        //    `run_handler` is called, and called again after a failure that is safe to retry.
        let unanswered = prepared.tool().starts_runs.then(|| self.children.unanswered.token());
        let answer = self.call_with_retries(&mut prepared, call).await;
        drop(unanswered);
        Ok(Admitted { prepared, answer })
    }

    /// Calls the tool's handler once, under its timeout. Nothing else in toolcell calls a handler.
    pub(super) async fn run_handler(
        self: &Arc<Self>,
        prepared: &PreparedCall,
        arguments: Value,
        context: CallContext,
    ) -> Result<Json, CallError> {
        let tool = prepared.tool();
        // No call may begin once its run has been stopped.
        if self.control.reason().is_some() {
            return std::future::pending().await;
        }
        // The handler may drop its context long before its work is over.
        let _permits = context.call.permits.clone();
        let _cancel_on_drop = context.abandoned.clone().drop_guard();
        // A tool that runs for the script uses its time, even while another call awaits approval.
        // A tool that starts runs does not, since that call may be a child's.
        let is_free = tool.asks_model && self.timing.is_waiting_free;
        let is_work = !(tool.uses_files || tool.starts_runs || is_free);
        let _work = is_work.then(|| self.control.begin_work());
        let _pause = is_free.then(|| self.control.pause());

        let handled =
            AssertUnwindSafe(async { (tool.handler)(arguments, context).await }).catch_unwind();
        let handled = match tool.effects.timeout {
            None => handled.await,
            Some(timeout) => (tokio::time::timeout(timeout, handled).await).map_err(|_| {
                CallError::new(CallErrorKind::Timeout, format!("no answer within {timeout:?}"))
            })?,
        };
        let answer = handled.unwrap_or_else(|_| Err(ToolError::new("the tool panicked")));
        // What such a tool says once it has been told to stop must not be recorded as its answer,
        // or a resumed run would never finish the work.
        if tool.asks_model && (tool.starts_runs || answer.is_err()) && self.is_stopping() {
            return std::future::pending().await;
        }
        match answer {
            Ok(json) if json.get().len() <= MAX_RESULT_BYTES => Ok(json),
            Ok(json) => {
                let message = format!(
                    "the call ran, but its result has {} bytes and the limit is {MAX_RESULT_BYTES}",
                    json.get().len()
                );
                Err(*ToolError::of_kind(CallErrorKind::TooLarge, message).made().error)
            }
            Err(ToolError { limit: Some(limit), .. }) => {
                self.counts.lock().writes_finished += u64::from(prepared.effect == Effect::Write);
                self.end_run(limit).await
            }
            Err(ToolError { error, .. }) if error.kind == CallErrorKind::InvalidArguments => {
                let mut explained = arguments::invalid(&prepared.entry, &error.message);
                explained.outcome = error.outcome;
                Err(explained)
            }
            Err(ToolError { mut error, .. }) => {
                // A file tool's errors quote the script's own data. Others may quote a credential.
                if !tool.uses_files {
                    error.message = self.secrets.mask(&error.message).0;
                }
                Err(*error)
            }
        }
    }

    /// Passes the steps for the tool that was called and, if that fails, for its fallback.
    pub(super) async fn dispatch(
        self: &Arc<Self>,
        call: &mut ActiveCall<'_>,
    ) -> Result<Json, CallError> {
        let name = call.record.tool.clone();
        let Admitted { prepared, answer } = self.pass_steps(&name, Role::Called, call).await?;
        let tool = prepared.tool();
        let mut result = match (answer, &tool.effects.fallback) {
            (Err(error), Some(fallback))
                if is_retryable(&prepared, &error) && error.outcome != Some(WriteOutcome::Made) =>
            {
                self.fall_back(&tool.name, fallback, error, call).await
            }
            (answer, _) => answer,
        };
        if let Err(CallError { outcome: Some(outcome), details, .. }) = &mut result {
            details.entry("outcome").or_insert_with(|| serde_json::json!(outcome));
        }
        result
    }

    async fn fall_back(
        self: &Arc<Self>,
        tool: &str,
        fallback: &str,
        mut failure: CallError,
        call: &mut ActiveCall<'_>,
    ) -> Result<Json, CallError> {
        match self.pass_steps(fallback, Role::Fallback, call).await {
            Ok(Admitted { prepared, answer: Ok(answer) }) => {
                // Undo must not compensate the write that was never made.
                if failure.outcome == Some(WriteOutcome::NotMade) {
                    call.record_as(&prepared);
                }
                let warning = format!(
                    "{fallback} answered in place of {tool}, which failed: {}",
                    failure.message
                );
                self.warn(&format!("fallback of {tool}"), Some(&warning));
                Ok(answer)
            }
            Ok(Admitted { answer: Err(second), .. }) | Err(second) => {
                failure.message += &format!("; and its fallback {fallback}: {}", second.message);
                if failure.outcome != Some(WriteOutcome::Unknown) {
                    let unstarted =
                        (call.record.scope == CallScope::Write).then_some(WriteOutcome::NotMade);
                    failure.outcome = second.outcome.or(unstarted);
                }
                Err(failure)
            }
        }
    }
}
