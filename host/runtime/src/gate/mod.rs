//! The one path that every tool call takes: budget, allow-list, schema, rules, ordering, approval,
//! journal, timeout.

mod active_call;
mod attempts;
mod consent;
mod context;
mod flush;
mod judging;
mod order;
mod rate_limiter;
mod writes;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::FutureExt;
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::task::TaskTracker;
use toolcell_core::workspace::WriteBudget;
use toolcell_core::{Control, Files, Limit, Limits, ReplayLog, ReplayPhase, Stop};
use toolcell_protocol::{CallError, Json, WriteOutcome};
use tracing::Instrument;

use self::active_call::ActiveCall;
pub use self::consent::ApprovalRequest;
pub use self::context::CallContext;
use self::flush::Flusher;
use self::order::Order;
pub use self::order::OrderPermit;
pub use self::rate_limiter::RateLimiter;
pub use self::writes::{Listing, WriteLog};
use crate::changes::HeldChanges;
use crate::clip;
use crate::dispatcher::Slot;
use crate::journal::{CallRecord, CallScope, CallState, Durability, Entry, Pending, Recorder};
use crate::recording::RunRecording;
use crate::started::LiveSandbox;
use crate::terminal::Terminal;
use crate::{
    Approver, Effect, Policy, Question, RunGrant, Script, Secrets, Settings, SkippedWrite, Toolbox,
};

const MAX_WARNINGS: usize = 10;
const MAX_QUOTED_BYTES: usize = 400;
/// Enough of a write's arguments for a model to recognise the call.
const MAX_LISTED_ARGUMENT_BYTES: usize = 160;

/// One execution's gate.
pub struct Gate {
    pub tools: Toolbox,
    run_id: String,
    calls_made: Arc<AtomicU64>,
    limits: Limits,
    control: Control,
    secrets: Arc<Secrets>,
    files: Option<Arc<dyn Files>>,
    flusher: Option<Flusher>,
    /// Present if the run's changes to files are held until they are approved.
    held_changes: Option<Arc<HeldChanges>>,
    /// Present if changed paths count against the limit on writes too.
    write_budget: Option<Arc<WriteBudget>>,
    terminal: Option<Arc<Terminal>>,
    order: Order,
    calls_issued: AtomicI64,
    counts: Mutex<CallCounts>,
    policy: Arc<Policy>,
    approver: Option<Approver>,
    slot: Option<Arc<Slot>>,
    approval_timeout: Duration,
    /// By digest. Whoever holds the lock may ask.
    answers: tokio::sync::Mutex<Vec<(String, consent::Given)>>,
    /// The workspace, which is part of what an approval covers.
    workspace_name: Option<String>,
    /// Where shell commands run, which is part of what their approval covers.
    terminal_scope: Value,
    has_remote_workspace: bool,
    is_dry_run: bool,
    is_confined: bool,
    /// A shell command or a file tool could change something that outlives the run.
    has_lasting_effects: bool,
    recorder: Option<Arc<Recorder>>,
    replay_log: Arc<ReplayLog>,
    /// The calls that a resumed run made before.
    recorded: HashMap<i64, CallRecord>,
    writes_in_flight: TaskTracker,
}

#[derive(Clone, Debug, Default)]
pub struct CallCounts {
    calls_spent: u64,
    writes_spent: u64,
    pub made: u64,
    pub failed: u64,
    pub refused: u64,
    pub writes_started: u64,
    /// Those of them whose outcome is known.
    pub writes_finished: u64,
    pub writes: WriteLog,
    /// Its private folder is there for the next run, if its sandbox lives.
    pub is_in_session: bool,
    pub result_bytes: u64,
    pub first_failure: Option<String>,
    pub warnings: BTreeMap<String, String>,
    /// A write has reached beyond the sandbox, or the script could make one unseen.
    pub has_effects: bool,
    pub skipped: Vec<SkippedWrite>,
    pub suspension: Option<Suspension>,
}

/// Why the gate ended a run that may go on later.
#[derive(Clone, Debug)]
pub enum Suspension {
    Pending(Question),
    Failed(String),
}

pub fn idempotency_key(run_id: &str, number: i64) -> String {
    format!("{run_id}-{}{}", if number < 0 { "undo-" } else { "" }, number.unsigned_abs())
}

fn try_to_spend(spent: &mut u64, budget: u64) -> bool {
    let has_room = *spent < budget;
    *spent += u64::from(has_room);
    has_room
}

impl Gate {
    pub fn new(
        script: &mut Script,
        settings: &Settings,
        grant: &RunGrant,
        recording: &RunRecording,
        control: Control,
        on: Option<&LiveSandbox>,
    ) -> Arc<Self> {
        let (workspace_grant, is_replay) =
            (&grant.workspace, recording.replay_log.phase() == ReplayPhase::Playing);
        let resume_state = script.resume_state.as_deref_mut();
        let (answers, recorded) =
            resume_state.map(|it| (it.approvals(), it.take_calls(is_replay))).unwrap_or_default();
        let keeps_changes = workspace_grant.writable
            && !workspace_grant.is_private()
            && !workspace_grant.is_dry_run;
        Arc::new(Self {
            tools: grant.tools.for_run(),
            run_id: script.id.clone(),
            calls_made: script.calls_made.clone(),
            limits: grant.limits.clone(),
            control,
            secrets: settings.secrets.clone(),
            files: on.and_then(|on| on.sandbox.files()),
            flusher: on.and_then(|on| on.sandbox.pending_changes()).map(Flusher::new),
            held_changes: recording.files.held(),
            write_budget: recording.files.budget(),
            terminal: on.and_then(|on| on.terminal.clone()),
            order: Order::default(),
            calls_issued: AtomicI64::new(0),
            counts: Mutex::new(CallCounts {
                is_in_session: script.session.is_some(),
                has_effects: !grant.is_confined(),
                ..CallCounts::default()
            }),
            policy: settings.policy.clone(),
            approver: script.approver.clone().or(settings.approver.clone()),
            slot: script.slot.clone(),
            approval_timeout: settings.approval_timeout,
            answers: answers.into(),
            workspace_name: workspace_grant
                .folder
                .as_ref()
                .map(|it| it.display().to_string())
                .or(workspace_grant.remote_folder.clone()),
            is_dry_run: workspace_grant.is_dry_run,
            terminal_scope: grant.terminal_scope(),
            has_remote_workspace: workspace_grant.remote_folder.is_some(),
            is_confined: grant.is_confined(),
            has_lasting_effects: keeps_changes || !grant.is_confined(),
            recorder: recording.recorder.clone(),
            replay_log: recording.replay_log.clone(),
            recorded,
            writes_in_flight: TaskTracker::new(),
        })
    }

    fn note(&self, entry: Entry) {
        if let Some(recorder) = &self.recorder {
            recorder.note(entry);
        }
    }

    fn flush(&self, durability: Durability) -> Pending<()> {
        let flushed = self.recorder.as_ref().map(|recorder| recorder.flush(durability));
        flushed.unwrap_or_else(|| std::future::ready(Ok(())).boxed())
    }

    /// Before the run was resumed.
    fn was_started(&self, number: i64) -> bool {
        self.recorded.get(&number).is_some_and(|call| call.state != CallState::Waiting)
    }

    /// Never answers.
    async fn suspend<T>(&self, suspension: Suspension) -> T {
        self.begin_suspension(suspension);
        std::future::pending().await
    }

    /// Starts no more calls, and stops the run once no write would be cut off.
    pub fn begin_suspension(&self, suspension: Suspension) {
        self.counts.lock().suspension.get_or_insert(suspension);
        self.writes_in_flight.close();
        let (writes, control) = (self.writes_in_flight.clone(), self.control.clone());
        // A task, since the script may give up the call that led here.
        tokio::spawn(async move {
            tokio::select! {
                () = writes.wait() => control.stop(Stop::Held),
                _ = control.stopped() => {}
            }
        });
    }

    /// A failed import does not show its cause, so the result must. A server that cannot start may
    /// quote its credential.
    pub fn unavailable(&self, mut error: CallError) -> CallError {
        error.message = self.secrets.mask(&error.message).0;
        self.warn(&error.message, Some(&error.message));
        error
    }

    pub fn counts(&self) -> CallCounts {
        self.counts.lock().clone()
    }

    /// Adds a warning to the result, or withdraws the one under `key`.
    pub fn warn(&self, key: &str, text: Option<&str>) {
        let key = clip(key, MAX_QUOTED_BYTES).into_owned();
        let text = text.map(|text| self.quote(text));
        let warnings = &mut self.counts.lock().warnings;
        warnings.remove(&key);
        if let Some(text) = text.filter(|_| warnings.len() < MAX_WARNINGS) {
            warnings.insert(key, text);
        }
    }

    /// Masks first: a secret that was cut in two would not be found.
    fn quote(&self, text: &str) -> String {
        clip(&self.secrets.mask(text).0, MAX_QUOTED_BYTES).into_owned()
    }

    pub async fn call(self: Arc<Self>, name: String, arguments: Json) -> Result<Json, CallError> {
        let number = self.calls_issued.fetch_add(1, Relaxed) + 1;
        self.call_as(number, name, arguments).await
    }

    pub async fn call_as(
        self: Arc<Self>,
        number: i64,
        name: String,
        arguments: Json,
    ) -> Result<Json, CallError> {
        let span = tracing::info_span!("call", tool = self.quote(&name));
        let started = Instant::now();
        let recorded = self.recorded.get(&number).and_then(|it| Some((it, it.outcome.as_ref()?)));
        let (result, state) = match recorded {
            Some((call, outcome)) => {
                self.replay(call, outcome.is_ok()).await;
                (outcome.clone(), call.state)
            }
            None => {
                let mut call = ActiveCall::new(&self, number, name.clone(), arguments, false);
                let result = self.dispatch(&mut call).instrument(span.clone()).await;
                call.end(&result).await;
                (result, call.record.state)
            }
        };
        let was_admitted = state != CallState::Refused;

        let microseconds = started.elapsed().as_micros() as u64;
        let mut counts = self.counts.lock();
        match &result {
            Ok(json) => {
                counts.result_bytes += json.get().len() as u64;
                tracing::info!(parent: &span, microseconds, bytes = json.get().len(), "call succeeded");
            }
            Err(error) => {
                *if was_admitted { &mut counts.failed } else { &mut counts.refused } += 1;
                counts
                    .first_failure
                    .get_or_insert_with(|| self.quote(&format!("{name}: {}", error.message)));
                let verdict = if was_admitted { "call failed" } else { "call refused" };
                tracing::info!(parent: &span, microseconds, error = self.quote(&error.message), "{verdict}");
            }
        }
        result
    }

    /// Counts a call that the journal answers. What it did to the files is done again.
    async fn replay(self: &Arc<Self>, call: &CallRecord, had_worked: bool) {
        let effect = if call.scope == CallScope::Read { Effect::Read } else { Effect::Write };
        match (call.state, call.scope) {
            (CallState::Refused, _) => {}
            (CallState::Skipped, _) => {
                self.spend_call().await;
                self.spend_write(call.scope).await;
                self.skip(call);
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
                    if self.replay_log.phase() == ReplayPhase::Playing {
                        self.replay_log.diverge(what.clone());
                    }
                    self.suspend(Suspension::Failed(format!("the replay diverged: {what}"))).await
                }
            }
            _ => {
                self.spend_call().await;
                self.spend_write(call.scope).await;
                self.count_start(effect == Effect::Write);
                if effect == Effect::Write {
                    let ticket = self.begin_write(&call.tool, &call.arguments);
                    self.finish_write(ticket, call.write_outcome());
                }
            }
        }
    }

    /// What the script gets for a write in a dry run.
    fn skip(&self, call: &CallRecord) -> Json {
        let arguments = self.secrets.mask_json(call.arguments.get(), 5 * MAX_QUOTED_BYTES);
        self.counts.lock().skipped.push(SkippedWrite { tool: call.tool.clone(), arguments });
        let note = "This is a placeholder: in a dry run the call is not made, so it has no result.";
        let placeholder = serde_json::json!({"dry_run": true, "tool": call.tool, "note": note});
        serde_json::value::to_raw_value(&placeholder).expect("a value is JSON")
    }

    /// Comes before every check, so that a script cannot make refused calls without end.
    async fn spend_call(&self) {
        if !try_to_spend(&mut self.counts.lock().calls_spent, self.limits.max_tool_calls) {
            self.end_run(Limit::ToolCalls).await
        }
    }

    async fn spend_write(&self, scope: CallScope) {
        let has_room = match &self.write_budget {
            _ if scope == CallScope::Read => true,
            Some(budget) => budget.spend_call(scope == CallScope::Files),
            None => try_to_spend(&mut self.counts.lock().writes_spent, self.limits.max_writes),
        };
        if !has_room {
            self.end_run(Limit::Writes).await
        }
    }

    /// Returns the ticket for [`Self::finish_write`].
    fn begin_write(&self, tool: &str, arguments: &Json) -> u64 {
        let arguments = self.secrets.mask_json(arguments.get(), MAX_LISTED_ARGUMENT_BYTES);
        self.counts.lock().writes.begin(format!("{tool} {}", crate::as_text(&arguments)))
    }

    fn finish_write(&self, ticket: u64, outcome: WriteOutcome) {
        let mut counts = self.counts.lock();
        counts.writes.finish(ticket, outcome);
        counts.writes_finished += u64::from(outcome != WriteOutcome::Unknown);
    }

    fn count_start(&self, is_write: bool) {
        let mut counts = self.counts.lock();
        counts.made += 1;
        self.calls_made.store(counts.made, Relaxed);
        counts.writes_started += u64::from(is_write);
    }

    /// Never answers, so that the script has no error to catch and carry on from.
    async fn end_run<T>(&self, limit: Limit) -> T {
        self.counts.lock().refused += 1;
        self.control.stop(Stop::Limit(limit));
        std::future::pending().await
    }
}
