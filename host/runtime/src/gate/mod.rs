//! The one path that every tool call takes: budget, allow-list, schema, rules, ordering, approval,
//! journal, timeout.

mod attempts;
mod consent;
mod context;
mod flush;
mod judging;
mod order;
mod pace;
mod underway;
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
use toolcell_core::{Control, Files, Limit, Limits, Phase, Stop, Tape};
use toolcell_protocol::{CallError, Json, WriteOutcome};
use tracing::Instrument;

pub use self::consent::ApprovalRequest;
pub use self::context::CallContext;
use self::flush::Flusher;
use self::order::Order;
pub use self::order::Turn;
pub use self::pace::Pace;
use self::underway::Underway;
pub use self::writes::{Listing, WriteLog};
use crate::account::Account;
use crate::changes::HeldChanges;
use crate::clip;
use crate::dispatcher::Slot;
use crate::journal::{CallRecord, CallState, Entry, Pending, Reach, Recorder, Urgency};
use crate::started::Started;
use crate::terminal::Terminal;
use crate::{
    Approver, Effect, Policy, Question, Script, Secrets, Settings, SkippedWrite, Terms, Toolbox,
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
    tally: Mutex<Tally>,
    policy: Arc<Policy>,
    approver: Option<Approver>,
    slot: Option<Arc<Slot>>,
    approval_timeout: Duration,
    /// By digest. Whoever holds the lock may ask.
    answers: tokio::sync::Mutex<Vec<(String, consent::Given)>>,
    /// The workspace, which is part of what an approval covers.
    place: Option<String>,
    /// Where shell commands run, which is part of what their approval covers.
    terminal_scope: Value,
    has_remote_workspace: bool,
    is_dry_run: bool,
    is_confined: bool,
    /// A shell command or a file tool could change something that outlives the run.
    has_stakes: bool,
    recorder: Option<Arc<Recorder>>,
    tape: Arc<Tape>,
    /// The calls that a resumed run made before.
    recorded: HashMap<i64, CallRecord>,
    writes_in_flight: TaskTracker,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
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
    pub hold: Option<Hold>,
}

/// Why the gate ended a run that may go on later.
#[derive(Clone, Debug)]
pub enum Hold {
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
        terms: &Terms,
        account: &Account,
        control: Control,
        on: Option<&Started>,
    ) -> Arc<Self> {
        let (grant, is_replay) = (&terms.workspace, account.tape.phase() == Phase::Playing);
        let past = script.past.as_deref_mut();
        let (answers, recorded) =
            past.map(|it| (it.approvals(), it.take_calls(is_replay))).unwrap_or_default();
        let keeps_changes = grant.writable && !grant.is_private() && !grant.is_dry_run;
        Arc::new(Self {
            tools: terms.tools.for_run(),
            run_id: script.id.clone(),
            calls_made: script.calls_made.clone(),
            limits: terms.limits.clone(),
            control,
            secrets: settings.secrets.clone(),
            files: on.and_then(|on| on.sandbox.files()),
            flusher: on.and_then(|on| on.sandbox.pending_changes()).map(Flusher::new),
            held_changes: account.files.held(),
            write_budget: account.files.budget(),
            terminal: on.and_then(|on| on.terminal.clone()),
            order: Order::default(),
            calls_issued: AtomicI64::new(0),
            tally: Mutex::new(Tally {
                is_in_session: script.session.is_some(),
                has_effects: !terms.is_confined(),
                ..Tally::default()
            }),
            policy: settings.policy.clone(),
            approver: script.approver.clone().or(settings.approver.clone()),
            slot: script.slot.clone(),
            approval_timeout: settings.approval_timeout,
            answers: answers.into(),
            place: grant
                .folder
                .as_ref()
                .map(|it| it.display().to_string())
                .or(grant.remote_folder.clone()),
            is_dry_run: grant.is_dry_run,
            terminal_scope: terms.terminal_scope(),
            has_remote_workspace: grant.remote_folder.is_some(),
            is_confined: terms.is_confined(),
            has_stakes: keeps_changes || !terms.is_confined(),
            recorder: account.recorder.clone(),
            tape: account.tape.clone(),
            recorded,
            writes_in_flight: TaskTracker::new(),
        })
    }

    fn note(&self, entry: Entry) {
        if let Some(recorder) = &self.recorder {
            recorder.note(entry);
        }
    }

    fn flush(&self, urgency: Urgency) -> Pending<()> {
        let flushed = self.recorder.as_ref().map(|recorder| recorder.flush(urgency));
        flushed.unwrap_or_else(|| std::future::ready(Ok(())).boxed())
    }

    /// Before the run was resumed.
    fn was_started(&self, number: i64) -> bool {
        self.recorded.get(&number).is_some_and(|call| call.state != CallState::Waiting)
    }

    /// Never answers.
    async fn hold<T>(&self, hold: Hold) -> T {
        self.begin_hold(hold);
        std::future::pending().await
    }

    /// Starts no more calls, and stops the run once no write would be cut off.
    pub fn begin_hold(&self, hold: Hold) {
        self.tally.lock().hold.get_or_insert(hold);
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

    pub fn tally(&self) -> Tally {
        self.tally.lock().clone()
    }

    /// Adds a warning to the result, or withdraws the one under `key`.
    pub fn warn(&self, key: &str, text: Option<&str>) {
        let key = clip(key, MAX_QUOTED_BYTES).into_owned();
        let text = text.map(|text| self.quote(text));
        let warnings = &mut self.tally.lock().warnings;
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
                let mut call = Underway::new(&self, number, name.clone(), arguments, false);
                let result = self.dispatch(&mut call).instrument(span.clone()).await;
                call.end(&result).await;
                (result, call.record.state)
            }
        };
        let was_admitted = state != CallState::Refused;

        let microseconds = started.elapsed().as_micros() as u64;
        let mut tally = self.tally.lock();
        match &result {
            Ok(json) => {
                tally.result_bytes += json.get().len() as u64;
                tracing::info!(parent: &span, microseconds, bytes = json.get().len(), "call succeeded");
            }
            Err(error) => {
                *if was_admitted { &mut tally.failed } else { &mut tally.refused } += 1;
                tally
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
        let effect = if call.reach == Reach::Read { Effect::Read } else { Effect::Write };
        match (call.state, call.reach) {
            (CallState::Refused, _) => {}
            (CallState::Skipped, _) => {
                self.spend_call().await;
                self.spend_write(call.reach).await;
                self.skip(call);
            }
            (_, Reach::Files) => {
                let mut again = Underway::new(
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
                    if self.tape.phase() == Phase::Playing {
                        self.tape.diverge(what.clone());
                    }
                    self.hold(Hold::Failed(format!("the replay diverged: {what}"))).await
                }
            }
            _ => {
                self.spend_call().await;
                self.spend_write(call.reach).await;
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
        self.tally.lock().skipped.push(SkippedWrite { tool: call.tool.clone(), arguments });
        let note = "This is a placeholder: in a dry run the call is not made, so it has no result.";
        let placeholder = serde_json::json!({"dry_run": true, "tool": call.tool, "note": note});
        serde_json::value::to_raw_value(&placeholder).expect("a value is JSON")
    }

    /// Comes before every check, so that a script cannot make refused calls without end.
    async fn spend_call(&self) {
        if !try_to_spend(&mut self.tally.lock().calls_spent, self.limits.max_tool_calls) {
            self.end_run(Limit::ToolCalls).await
        }
    }

    async fn spend_write(&self, reach: Reach) {
        let has_room = match &self.write_budget {
            _ if reach == Reach::Read => true,
            Some(budget) => budget.spend_call(reach == Reach::Files),
            None => try_to_spend(&mut self.tally.lock().writes_spent, self.limits.max_writes),
        };
        if !has_room {
            self.end_run(Limit::Writes).await
        }
    }

    /// Returns the ticket for [`Self::finish_write`].
    fn begin_write(&self, tool: &str, arguments: &Json) -> u64 {
        let arguments = self.secrets.mask_json(arguments.get(), MAX_LISTED_ARGUMENT_BYTES);
        self.tally.lock().writes.begin(format!("{tool} {}", crate::as_text(&arguments)))
    }

    fn finish_write(&self, ticket: u64, outcome: WriteOutcome) {
        let mut tally = self.tally.lock();
        tally.writes.finish(ticket, outcome);
        tally.writes_finished += u64::from(outcome != WriteOutcome::Unknown);
    }

    fn count_start(&self, is_write: bool) {
        let mut tally = self.tally.lock();
        tally.made += 1;
        self.calls_made.store(tally.made, Relaxed);
        tally.writes_started += u64::from(is_write);
    }

    /// Never answers, so that the script has no error to catch and carry on from.
    async fn end_run<T>(&self, limit: Limit) -> T {
        self.tally.lock().refused += 1;
        self.control.stop(Stop::Limit(limit));
        std::future::pending().await
    }
}
