//! The one path that every tool call takes: allow-list, schema, budget, ordering, timeout.

use std::collections::{BTreeMap, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::RwLock;
use tokio::task::unconstrained;
use tokio_util::sync::CancellationToken;
use toolcell_core::{Control, Files, Limit, Limits, Stop};
use toolcell_protocol::{CallError, CallErrorKind, Json, MAX_MESSAGE_BYTES};
use tracing::Instrument;

use crate::output::clip;
use crate::registry::Registered;
use crate::started::Started;
use crate::terminal::Terminal;
use crate::{Call, Effect, Script, Secrets, Terms, Tool, ToolError, Toolbox, arguments};

/// Reads of one resource at a time. Each may hold a thread and a whole file.
const MAX_READERS: u32 = 8;
/// Room for the envelope around a result.
const MAX_RESULT_BYTES: usize = MAX_MESSAGE_BYTES - 1024;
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
    queues: Mutex<HashMap<&'static str, Arc<RwLock<()>>>>,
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
    /// Its place in the order of calls, kept until the work is really over.
    _turn: Option<Box<dyn Send + Sync>>,
}

impl CallContext {
    pub fn call(&self) -> Call {
        Call { run_id: self.gate.run_id.clone() }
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
            queues: Mutex::default(),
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
        let catalog = self.tools.with(&name).await.map_err(|error| self.unavailable(error));
        let admitted = catalog.and_then(|catalog| {
            let entry = catalog.admit(&name)?;
            arguments::check(entry, &arguments).map(|arguments| (entry.clone(), arguments))
        });
        drop(arguments);
        let was_admitted = admitted.is_ok();
        let result = match admitted {
            Ok((entry, arguments)) => {
                self.dispatch(&entry, arguments).instrument(span.clone()).await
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

    async fn dispatch(
        self: &Arc<Self>,
        entry: &Registered,
        arguments: serde_json::Value,
    ) -> Result<Json, CallError> {
        let tool = &entry.tool;
        let effect = tool.effect_by.map_or(tool.effect, |effect| effect(&arguments));
        if let Err(limit) = self.spend(effect) {
            return self.end_run(limit).await;
        }
        if self.control.reason().is_some() {
            return std::future::pending().await;
        }
        let abandoned = CancellationToken::new();
        let _cancel_on_drop = abandoned.clone().drop_guard();
        let context =
            CallContext { gate: self.clone(), abandoned, _turn: self.wait_turn(tool).await };

        let handled =
            AssertUnwindSafe(async { (tool.handler)(arguments, context).await }).catch_unwind();
        let handled = match tool.timeout {
            None => handled.await,
            Some(timeout) => tokio::time::timeout(timeout, handled).await.map_err(|_| {
                CallError::new(CallErrorKind::Timeout, format!("no answer within {timeout:?}"))
            })?,
        };
        self.tally.lock().writes_finished += u64::from(effect == Effect::Write);

        match handled.unwrap_or_else(|_| Err(ToolError::new("the tool panicked"))) {
            Ok(json) if json.get().len() <= MAX_RESULT_BYTES => Ok(json),
            Ok(json) => Err(CallError::new(
                CallErrorKind::TooLarge,
                format!(
                    "the call ran, but its result has {} bytes and the limit is {MAX_RESULT_BYTES}",
                    json.get().len()
                ),
            )),
            Err(ToolError { limit: Some(limit), .. }) => self.end_run(limit).await,
            Err(ToolError { error, .. }) if error.kind == CallErrorKind::InvalidArguments => {
                Err(arguments::invalid(entry, &error.message))
            }
            Err(ToolError { mut error, .. }) => {
                // A file tool's errors quote the script's own data. Others may quote a credential.
                if tool.resource.is_none() {
                    error.message = self.secrets.mask(&error.message).0;
                }
                Err(*error)
            }
        }
    }

    fn spend(&self, effect: Effect) -> Result<(), Limit> {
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

    async fn wait_turn(&self, tool: &Tool) -> Option<Box<dyn Send + Sync>> {
        let new_queue = || Arc::new(RwLock::with_max_readers((), MAX_READERS));
        let queue = self.queues.lock().entry(tool.resource?).or_insert_with(new_queue).clone();
        // The lock is fair. Unconstrained, the first poll always takes its place in the queue.
        Some(match tool.effect {
            Effect::Read => Box::new(unconstrained(queue.read_owned()).await),
            Effect::Write => Box::new(unconstrained(queue.write_owned()).await),
        })
    }
}
