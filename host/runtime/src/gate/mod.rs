//! The one path that every tool call takes: allow-list, schema, budget, ordering, timeout.

mod attempts;
mod order;
mod pace;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use toolcell_core::{Control, Files, Limit, Limits, Stop};
use toolcell_protocol::{CallError, Json};
use tracing::Instrument;

use self::order::Order;
pub use self::order::Turn;
pub use self::pace::Pace;
use crate::output::clip;
use crate::registry::Registered;
use crate::started::Started;
use crate::terminal::Terminal;
use crate::{Call, Effect, Script, Secrets, Terms, ToolError, Toolbox, arguments};

const MAX_WARNINGS: usize = 10;
const MAX_QUOTED_BYTES: usize = 400;

/// One execution's gate.
pub struct Gate {
    pub tools: Toolbox,
    run_id: String,
    calls_made: Arc<AtomicU64>,
    limits: Limits,
    control: Control,
    secrets: Arc<Secrets>,
    files: Option<Arc<dyn Files>>,
    terminal: Option<Arc<Terminal>>,
    order: Order,
    calls_issued: AtomicU64,
    tally: Mutex<Tally>,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub made: u64,
    pub failed: u64,
    pub refused: u64,
    pub writes_started: u64,
    pub writes_finished: u64,
    pub result_bytes: u64,
    pub first_failure: Option<String>,
    pub warnings: BTreeMap<String, String>,
}

/// What a built-in tool may know of its run.
pub struct CallContext {
    gate: Arc<Gate>,
    abandoned: CancellationToken,
    number: u64,
    may_repeat: bool,
    /// Its place in the order of calls and in its group, kept until the work is really over.
    held: Option<Turn>,
}

impl CallContext {
    pub fn call(&self) -> Call {
        let run_id = self.gate.run_id.clone();
        let idempotency_key = format!("{run_id}-{}", self.number);
        Call { run_id, idempotency_key, may_repeat: self.may_repeat, _held: self.held.clone() }
    }

    pub fn files(&self) -> Result<&dyn Files, ToolError> {
        self.gate.files.as_deref().ok_or_else(|| ToolError::new("this backend offers no files"))
    }

    pub fn terminal(&self) -> Result<&Terminal, ToolError> {
        self.gate.terminal.as_deref().ok_or_else(|| ToolError::new("this backend offers no shell"))
    }

    /// Long blocking work checks this, since nothing else can stop it.
    pub fn check_wanted(&self) -> Result<(), ToolError> {
        if self.abandoned.is_cancelled() { Err(ToolError::new("cancelled")) } else { Ok(()) }
    }

    pub fn warn(&self, key: &str, text: Option<&str>) {
        self.gate.warn(key, text);
    }
}

impl Gate {
    pub fn new(
        script: &Script,
        terms: &Terms,
        control: Control,
        secrets: Arc<Secrets>,
        on: &Started,
    ) -> Arc<Self> {
        Arc::new(Self {
            tools: terms.tools.clone(),
            run_id: script.id.clone(),
            calls_made: script.calls_made.clone(),
            limits: terms.limits.clone(),
            control,
            secrets,
            files: on.sandbox.files(),
            terminal: on.terminal.clone(),
            order: Order::default(),
            calls_issued: AtomicU64::new(0),
            tally: Mutex::default(),
        })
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
        let span = tracing::info_span!("call", tool = self.quote(&name));
        let started = Instant::now();
        let number = self.calls_issued.fetch_add(1, Relaxed) + 1;
        let admitted = self.admit(&name, &arguments).await;
        drop(arguments);
        let was_admitted = admitted.is_ok();
        let result = match admitted {
            Ok((entry, arguments)) => {
                self.dispatch(&entry, arguments, number).instrument(span.clone()).await
            }
            Err(refusal) => Err(refusal),
        };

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

    /// The allow-list and the schema.
    async fn admit(
        &self,
        name: &str,
        arguments: &Json,
    ) -> Result<(Arc<Registered>, Value), CallError> {
        let catalog = self.tools.with(name).await.map_err(|error| self.unavailable(error))?;
        let entry = catalog.admit(name)?;
        Ok((entry.clone(), arguments::check(entry, arguments)?))
    }

    async fn spend(&self, effect: Effect) {
        if let Err(limit) = self.try_to_spend(effect) {
            self.end_run(limit).await
        }
    }

    fn try_to_spend(&self, effect: Effect) -> Result<(), Limit> {
        let mut tally = self.tally.lock();
        let is_write = effect == Effect::Write;
        if tally.made >= self.limits.max_tool_calls {
            return Err(Limit::ToolCalls);
        }
        if is_write && tally.writes_started >= self.limits.max_writes {
            return Err(Limit::Writes);
        }
        tally.made += 1;
        self.calls_made.store(tally.made, Relaxed);
        tally.writes_started += u64::from(is_write);
        Ok(())
    }

    /// Never answers, so that the script has no error to catch and carry on from.
    async fn end_run<T>(&self, limit: Limit) -> T {
        self.tally.lock().refused += 1;
        self.control.stop(Stop::Limit(limit));
        std::future::pending().await
    }
}
