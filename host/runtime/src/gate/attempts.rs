//! Gets an admitted call done: its attempts, and then its fallback.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use toolcell_protocol::{CallError, CallErrorKind, Json, MAX_MESSAGE_BYTES};

use super::order::{Resource, Turn};
use super::{CallContext, Gate, Underway};
use crate::approval::Verdict;
use crate::journal::{CallState, Reach};
use crate::registry::Registered;
use crate::{Effect, Tool, ToolError, arguments};

/// Room for the envelope around a result.
const MAX_RESULT_BYTES: usize = MAX_MESSAGE_BYTES - 1024;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Another attempt would not mend bad arguments, a refusal or something that does not exist.
fn may_pass(outcome: &Result<Json, CallError>) -> bool {
    outcome
        .as_ref()
        .is_err_and(|error| matches!(error.kind, CallErrorKind::Failed | CallErrorKind::Timeout))
}

impl Gate {
    pub(super) async fn dispatch(
        self: &Arc<Self>,
        call: &mut Underway<'_>,
    ) -> Result<Json, CallError> {
        let (entry, arguments) = self.admit(&call.record.tool, &call.record.arguments).await?;
        let (tool, effect) = (&entry.tool, entry.tool.effect_of(&arguments));
        let declared = tool.effects.resource_of(&arguments, &tool.input_schema);
        let declared = declared.map_err(|problem| {
            CallError::new(
                CallErrorKind::Failed,
                format!("{} is wrongly declared: {problem}", tool.name),
            )
        })?;
        let reason = self.judge(tool, &arguments, call)?;
        self.spend(effect).await;
        let declared = declared.map(|name| Resource::Declared(blake3::hash(name.as_bytes())));
        // Before any approval, so that a later call on the resource cannot pass one that waits.
        if let Some(resource) = tool.uses_files.then_some(Resource::Files).or(declared) {
            call.turn = Some(self.order.wait(resource, effect).await);
        }
        if !call.is_replayed {
            self.tape.caught_up().await;
        }

        let fallback = tool.effects.fallback.as_ref().filter(|_| tool.effects.may_repeat(effect));
        let fallback = fallback.map(|name| (name, arguments.clone()));
        let outcome = self.persist(&entry, arguments, reason, call).await;
        let (Some((name, arguments)), Err(error)) =
            (fallback.filter(|_| may_pass(&outcome)), &outcome)
        else {
            return outcome;
        };
        let stand_in = async {
            let given =
                serde_json::value::to_raw_value(&arguments).expect("it was parsed from JSON");
            let (entry, arguments) = self.admit(name, &given).await?;
            let reason = self.judge(&entry.tool, &arguments, call)?;
            self.spend(entry.tool.effect_of(&arguments)).await;
            self.persist(&entry, arguments, reason, call).await
        };
        let both = |second: CallError| {
            let mut first = error.clone();
            first.message += &format!("; and its fallback {name}: {}", second.message);
            first
        };
        let answer = stand_in.await.map_err(both)?;
        self.warn(
            &format!("fallback of {}", tool.name),
            Some(&format!(
                "{name} answered in place of {}, which failed: {}",
                tool.name, error.message
            )),
        );
        Ok(answer)
    }

    /// The rules. Returns why the call needs approval, if it does.
    fn judge(
        &self,
        tool: &Tool,
        arguments: &Value,
        call: &mut Underway<'_>,
    ) -> Result<Option<String>, CallError> {
        let verdict = match call.is_replayed {
            true => Verdict::Allow,
            false => self.policy.judge(tool, arguments, self.has_stakes),
        };
        if let Verdict::Deny(reason) = verdict {
            return Err(CallError::new(
                CallErrorKind::Denied,
                format!("{} is denied, since {reason}", tool.name),
            ));
        }
        let (effect, record) = (tool.effect_of(arguments), &mut call.record);
        let reach = match effect {
            Effect::Read => Reach::Read,
            Effect::Write if tool.uses_files || (tool.uses_shell && self.is_confined) => {
                Reach::Files
            }
            Effect::Write => Reach::Write,
        };
        // A fallback that only reads does not take back what its tool may have done.
        if record.state == CallState::Waiting || reach == Reach::Write {
            record.tool.clone_from(&tool.name);
            (record.reach, record.may_repeat) = (reach, tool.effects.may_repeat(effect));
        }
        let is_harmless = self.is_dry_run && reach == Reach::Files;
        Ok(if let (Verdict::Ask(reason), false) = (verdict, is_harmless) {
            Some(reason)
        } else {
            None
        })
    }

    async fn persist(
        self: &Arc<Self>,
        entry: &Registered,
        mut arguments: Value,
        reason_to_ask: Option<String>,
        call: &mut Underway<'_>,
    ) -> Result<Json, CallError> {
        if self.is_dry_run && call.record.reach == Reach::Write {
            call.record.state = CallState::Skipped;
            return Ok(self.skip(&call.record));
        }
        if let Some(reason) = reason_to_ask {
            self.get_consent(call, &entry.tool.name, &arguments, reason).await?;
        }
        let (effects, effect) = (&entry.tool.effects, entry.tool.effect_of(&arguments));
        let mut retries = effects.retries.filter(|_| effects.may_repeat(effect)).unwrap_or(0);
        let mut pause = FIRST_PAUSE;
        loop {
            let permit = self.tools.pace().wait(&entry.tool).await;
            if pause == FIRST_PAUSE {
                call.start(effect).await;
            }
            let given = if retries > 0 { arguments.clone() } else { arguments.take() };
            let held = (permit.is_some() || call.turn.is_some())
                .then(|| Arc::new((permit, call.turn.clone())) as Turn);
            let outcome = self.attempt(entry, given, call.record.number, held).await;
            if retries == 0 || !may_pass(&outcome) {
                let is_answered =
                    !outcome.as_ref().is_err_and(|error| error.kind == CallErrorKind::Timeout);
                self.tally.lock().writes_finished +=
                    u64::from(effect == Effect::Write && is_answered);
                return outcome;
            }
            tracing::info!(retries, "call failed, and is tried again");
            // Spread out, so that calls that failed together do not return together.
            tokio::time::sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
            (retries, pause) = (retries - 1, LONGEST_PAUSE.min(2 * pause));
        }
    }

    async fn attempt(
        self: &Arc<Self>,
        entry: &Registered,
        arguments: Value,
        number: i64,
        held: Option<Turn>,
    ) -> Result<Json, CallError> {
        let tool = &entry.tool;
        // No call may begin once its run has been stopped.
        if self.control.reason().is_some() {
            return std::future::pending().await;
        }
        let abandoned = CancellationToken::new();
        let _cancel_on_drop = abandoned.clone().drop_guard();
        let may_repeat = tool.effects.may_repeat(tool.effect_of(&arguments));
        let context =
            CallContext { gate: self.clone(), abandoned, number, may_repeat, held: held.clone() };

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
            Ok(json) => Err(CallError::new(
                CallErrorKind::TooLarge,
                format!(
                    "the call ran, but its result has {} bytes and the limit is {MAX_RESULT_BYTES}",
                    json.get().len()
                ),
            )),
            Err(ToolError { limit: Some(limit), .. }) => {
                self.tally.lock().writes_finished +=
                    u64::from(tool.effects.effect() == Effect::Write);
                self.end_run(limit).await
            }
            Err(ToolError { error, .. }) if error.kind == CallErrorKind::InvalidArguments => {
                Err(arguments::invalid(entry, &error.message))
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
