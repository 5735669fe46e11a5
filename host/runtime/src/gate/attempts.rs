//! Gets an admitted call done: its attempts, and then its fallback.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use toolcell_protocol::{CallError, CallErrorKind, Json, MAX_MESSAGE_BYTES};

use super::order::{Resource, Turn};
use super::{CallContext, Gate};
use crate::registry::Registered;
use crate::{Effect, ToolError, arguments};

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
    /// `number` is the call's place among those that the run issued.
    pub(super) async fn dispatch(
        self: &Arc<Self>,
        entry: &Registered,
        arguments: Value,
        number: u64,
    ) -> Result<Json, CallError> {
        let (tool, effect) = (&entry.tool, entry.tool.effect_of(&arguments));
        let declared = tool.effects.resource_of(&arguments, &tool.input_schema);
        let declared = declared.map_err(|problem| {
            CallError::new(
                CallErrorKind::Failed,
                format!("{} is wrongly declared: {problem}", tool.name),
            )
        })?;
        self.spend(effect).await;
        let declared = declared.map(|name| Resource::Declared(blake3::hash(name.as_bytes())));
        let turn = match tool.uses_files.then_some(Resource::Files).or(declared) {
            Some(resource) => Some(self.order.wait(resource, effect).await),
            None => None,
        };

        let fallback = tool.effects.fallback.as_ref().filter(|_| tool.effects.may_repeat(effect));
        let fallback = fallback.map(|name| (name, arguments.clone()));
        let outcome = self.persist(entry, arguments, number, &turn).await;
        let (Some((name, arguments)), Err(error)) =
            (fallback.filter(|_| may_pass(&outcome)), &outcome)
        else {
            return outcome;
        };
        let stand_in = async {
            let (entry, arguments) = self
                .admit(
                    name,
                    &serde_json::value::to_raw_value(&arguments).expect("it was parsed from JSON"),
                )
                .await?;
            self.spend(entry.tool.effect_of(&arguments)).await;
            self.persist(&entry, arguments, number, &turn).await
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

    async fn persist(
        self: &Arc<Self>,
        entry: &Registered,
        mut arguments: Value,
        number: u64,
        turn: &Option<Turn>,
    ) -> Result<Json, CallError> {
        let (effects, effect) = (&entry.tool.effects, entry.tool.effect_of(&arguments));
        let mut retries = effects.retries.filter(|_| effects.may_repeat(effect)).unwrap_or(0);
        let mut pause = FIRST_PAUSE;
        loop {
            let given = if retries > 0 { arguments.clone() } else { arguments.take() };
            let outcome = self.attempt(entry, given, number, turn.clone()).await;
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
        number: u64,
        turn: Option<Turn>,
    ) -> Result<Json, CallError> {
        let tool = &entry.tool;
        let permit = self.tools.pace().wait(tool).await;
        // No call may begin once its run has been stopped.
        if self.control.reason().is_some() {
            return std::future::pending().await;
        }
        let held = (permit.is_some() || turn.is_some()).then(|| Arc::new((permit, turn)) as Turn);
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
