//! Gets a call done: its turn, its approval, its attempts, and then its fallback.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use toolcell_core::Files;
use toolcell_protocol::{CallError, CallErrorKind, Json, MAX_MESSAGE_BYTES, WriteOutcome};

use super::order::{OrderPermit, Resource};
use super::{ActiveCall, CallContext, Gate};
use crate::journal::{CallScope, CallState};
use crate::prepared_call::{ArgumentKind, PreparedCall};
use crate::{Effect, ToolError, arguments};

/// Room for the envelope around a result.
const MAX_RESULT_BYTES: usize = MAX_MESSAGE_BYTES - 1024;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Whether another attempt could succeed, and is sure not to make a write twice. It would not mend
/// bad arguments, a refusal or something that does not exist.
fn is_retryable(call: &PreparedCall, error: &CallError) -> bool {
    matches!(error.kind, CallErrorKind::Failed | CallErrorKind::Timeout)
        && (call.may_repeat() || error.outcome == Some(WriteOutcome::NotMade))
}

fn resource_of(call: &PreparedCall) -> Result<Option<Resource>, CallError> {
    let tool = call.tool();
    let declared =
        tool.effects.resource_of(&call.arguments, &tool.input_schema).map_err(|why| {
            CallError::new(
                CallErrorKind::Failed,
                format!("{} is wrongly declared: {why}", tool.name),
            )
        })?;
    let declared = declared.map(|name| Resource::Declared(blake3::hash(name.as_bytes())));
    Ok(tool.uses_files.then_some(Resource::Files).or(declared))
}

impl Gate {
    pub(super) async fn dispatch(
        self: &Arc<Self>,
        call: &mut ActiveCall<'_>,
    ) -> Result<Json, CallError> {
        self.spend_call().await;
        let mut prepared = self.prepare(&call.record.tool, &call.record.arguments).await?;
        let mut resource = resource_of(&prepared)?;
        if !call.is_replayed && self.policy.judges_path_of(prepared.tool()) {
            // The calls before it can change where its path leads.
            self.wait_in_order(resource.take(), prepared.effect, call).await;
            prepared.location = self.locate(&prepared).await?;
        }
        let reason = self.judge(&prepared, call)?;
        self.spend_write(prepared.scope).await;
        // Before any approval, so that a later call on the resource cannot pass one that waits.
        self.wait_in_order(resource, prepared.effect, call).await;

        let result = self.call_with_retries(&mut prepared, reason, call).await;
        let mut result = match (result, &prepared.tool().effects.fallback) {
            (Err(error), Some(fallback))
                if is_retryable(&prepared, &error) && error.outcome != Some(WriteOutcome::Made) =>
            {
                self.fall_back(&prepared.tool().name, fallback, error, call).await
            }
            (result, _) => result,
        };
        if let Err(CallError { outcome: Some(outcome), details, .. }) = &mut result {
            details.entry("outcome").or_insert_with(|| serde_json::json!(outcome));
        }
        result
    }

    async fn wait_in_order(
        &self,
        resource: Option<Resource>,
        effect: Effect,
        call: &mut ActiveCall<'_>,
    ) {
        if let Some(resource) = resource {
            call.order_permit = Some(self.order.wait(resource, effect).await);
        }
        if !call.is_replayed {
            self.replay_log.caught_up().await;
        }
    }

    async fn fall_back(
        self: &Arc<Self>,
        tool: &str,
        fallback: &str,
        mut failure: CallError,
        call: &mut ActiveCall<'_>,
    ) -> Result<Json, CallError> {
        let stand_in = async {
            self.spend_call().await;
            let mut prepared = self.prepare(fallback, &call.record.arguments).await?;
            if self.policy.judges_path_of(prepared.tool()) {
                prepared.location = self.locate(&prepared).await?;
            }
            let reason = self.judge(&prepared, call)?;
            self.spend_write(prepared.scope).await;
            let answer = self.call_with_retries(&mut prepared, reason, call).await?;
            // Undo must not compensate the write that was never made.
            if failure.outcome == Some(WriteOutcome::NotMade) {
                call.record_as(&prepared);
            }
            Ok::<_, CallError>(answer)
        };
        match stand_in.await {
            Ok(answer) => {
                let warning = format!(
                    "{fallback} answered in place of {tool}, which failed: {}",
                    failure.message
                );
                self.warn(&format!("fallback of {tool}"), Some(&warning));
                Ok(answer)
            }
            Err(second) => {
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

    async fn call_with_retries(
        self: &Arc<Self>,
        prepared: &mut PreparedCall,
        reason_to_ask: Option<String>,
        call: &mut ActiveCall<'_>,
    ) -> Result<Json, CallError> {
        if self.is_dry_run && call.record.scope == CallScope::Write {
            call.record.state = CallState::Skipped;
            return Ok(self.skip(&call.record));
        }
        if let Some(reason) = reason_to_ask {
            self.get_consent(prepared, reason, call).await?;
        }
        let files = self.files_for(prepared, call).await;
        let entry = prepared.entry.clone();
        let follows_redirects =
            entry.tool.argument_kinds.iter().any(|(_, kind)| *kind == ArgumentKind::Url);
        let redirects_of = (follows_redirects && self.policy.has_rules_for(&entry.tool))
            .then(|| Arc::new(prepared.clone()));
        let mut retries = entry.tool.effects.retries.unwrap_or(0);
        let mut pause = FIRST_PAUSE;
        let mut ticket = None;
        let mut outcome = WriteOutcome::NotMade;
        let mut result = loop {
            let permit = self.tools.rate_limiter().wait(&entry.tool).await;
            if pause == FIRST_PAUSE {
                call.start(prepared.effect).await;
                ticket = (prepared.scope == CallScope::Write)
                    .then(|| self.begin_write(&entry.tool.name, &call.record.arguments));
            }
            let arguments =
                if retries > 0 { prepared.arguments.clone() } else { prepared.arguments.take() };
            let context = CallContext {
                gate: self.clone(),
                files: files.clone(),
                abandoned: CancellationToken::new(),
                number: call.record.number,
                may_repeat: prepared.may_repeat(),
                held: (permit.is_some() || call.order_permit.is_some())
                    .then(|| Arc::new((permit, call.order_permit.clone())) as OrderPermit),
                redirects_of: redirects_of.clone(),
            };
            let result = self.attempt(prepared, arguments, context).await;
            // A later attempt that was not made takes nothing back from an earlier one.
            outcome = outcome.max(match &result {
                Ok(_) => WriteOutcome::Made,
                Err(error) => error.outcome.unwrap_or(WriteOutcome::Unknown),
            });
            if retries == 0 || !result.as_ref().is_err_and(|error| is_retryable(prepared, error)) {
                break result;
            }
            tracing::info!(retries, "call failed, and is tried again");
            // Spread out, so that calls that failed together do not return together.
            tokio::time::sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
            retries -= 1;
            pause = LONGEST_PAUSE.min(2 * pause);
        };

        if let Err(error) = &mut result {
            // What a call does to the sandbox's files is recorded as changes to those files.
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

    /// The files that a call works on. It also lets a host tool see the changes made so far.
    async fn files_for(
        &self,
        prepared: &PreparedCall,
        call: &ActiveCall<'_>,
    ) -> Option<Arc<dyn Files>> {
        let tool = prepared.tool();
        if !tool.uses_files && !tool.uses_shell {
            self.flush_changes_for(&tool.name).await;
        }
        let Some(held) = &self.held_changes else { return self.files.clone() };
        let replayed = self.recorded.get(&call.record.number).filter(|_| call.is_replayed);
        match replayed.unwrap_or(&call.record).approved_by {
            Some(_) => Some(held.files_for_approved_call(self.files.clone()?)),
            None => self.files.clone(),
        }
    }

    async fn attempt(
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
        let _held = context.held.clone();
        let _cancel_on_drop = context.abandoned.clone().drop_guard();
        // A tool that runs for the script uses its time, even while another call awaits approval.
        let _work = (!tool.uses_files).then(|| self.control.begin_work());

        let handled =
            AssertUnwindSafe(async { (tool.handler)(arguments, context).await }).catch_unwind();
        let handled = match tool.effects.timeout {
            None => handled.await,
            Some(timeout) => (tokio::time::timeout(timeout, handled).await).map_err(|_| {
                CallError::new(CallErrorKind::Timeout, format!("no answer within {timeout:?}"))
            })?,
        };
        match handled.unwrap_or_else(|_| Err(ToolError::new("the tool panicked"))) {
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
}
