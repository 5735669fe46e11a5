//! Admits the runs of many clients, through a bounded queue, and remembers the latest.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use toolcell_core::BackendError;

use crate::{Executor, RunError, RunResult, Script, Status};

const MAX_FINISHED_KEPT: usize = 200;

pub struct Dispatcher {
    pub executor: Arc<Executor>,
    slots: Semaphore,
    max_admitted: usize,
    /// Newest first.
    runs: Mutex<VecDeque<Run>>,
    tasks: TaskTracker,
    on_result: Box<dyn Fn(&RunResult) + Send + Sync>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Queued,
    Running,
    Finished,
    /// Its host went away before it ended.
    Crashed,
}

#[derive(Clone, Serialize)]
pub struct Run {
    pub run_id: String,
    pub state: RunState,
    created_at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Arc<RunResult>>,
    #[serde(skip)]
    cancel: CancellationToken,
}

/// Dropping it cancels the run.
pub struct Ticket {
    pub run_id: String,
    calls: Arc<AtomicU64>,
    task: JoinHandle<Result<RunResult, RunError>>,
    cancel: DropGuard,
}

impl Dispatcher {
    pub fn new(
        executor: Arc<Executor>,
        [at_once, queued]: [usize; 2],
        on_result: impl Fn(&RunResult) + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            executor,
            slots: Semaphore::new(at_once),
            max_admitted: at_once + queued,
            runs: Mutex::default(),
            tasks: TaskTracker::new(),
            on_result: Box::new(on_result),
        })
    }

    pub fn submit(self: &Arc<Self>, script: Script) -> Result<Ticket, RunError> {
        self.executor.check(&script)?;
        let (run_id, calls, cancel) =
            (script.id.clone(), script.calls_made.clone(), CancellationToken::new());
        let mut runs = self.runs.lock();
        if self.is_draining() {
            return Err(RunError::Draining);
        }
        if runs.iter().filter(|run| run.state != RunState::Finished).count() >= self.max_admitted {
            return Err(RunError::Busy("the queue is full; try again shortly".into()));
        }
        let created_at = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        runs.push_front(Run {
            run_id: run_id.clone(),
            state: RunState::Queued,
            created_at,
            status: None,
            result: None,
            cancel: cancel.clone(),
        });
        let task = self.tasks.spawn(self.clone().run(script, cancel.clone()));
        Ok(Ticket { run_id, calls, task, cancel: cancel.drop_guard() })
    }

    async fn run(
        self: Arc<Self>,
        script: Script,
        cancel: CancellationToken,
    ) -> Result<RunResult, RunError> {
        let run_id = script.id.clone();
        // Cancelled while it waits, it ends as interrupted without starting.
        let _slot = cancel.run_until_cancelled(self.slots.acquire()).await;
        self.update(&run_id, RunState::Running, None);
        let outcome = self.executor.execute(script.interrupt_on(cancel.cancelled_owned())).await;
        let result = outcome.as_ref().map_or_else(RunError::to_result, RunResult::clone);
        (self.on_result)(&result);
        self.update(&run_id, RunState::Finished, Some(Arc::new(result)));
        outcome
    }

    fn update(&self, run_id: &str, state: RunState, result: Option<Arc<RunResult>>) {
        let (mut runs, mut finished) = (self.runs.lock(), 0);
        if let Some(run) = runs.iter_mut().find(|run| run.run_id == run_id) {
            (run.state, run.status, run.result) =
                (state, result.as_ref().map(|it| it.status), result);
        }
        runs.retain(|run| {
            finished += usize::from(run.state == RunState::Finished);
            run.state != RunState::Finished || finished <= MAX_FINISHED_KEPT
        });
    }

    pub fn runs(&self) -> Vec<Run> {
        self.runs.lock().iter().cloned().collect()
    }

    pub fn is_draining(&self) -> bool {
        self.tasks.is_closed()
    }

    /// Admits no more runs, and waits for those that it has.
    pub async fn drain(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub async fn interrupt_all(&self) {
        self.tasks.close();
        self.runs().iter().for_each(Run::cancel);
        self.tasks.wait().await;
    }
}

impl Run {
    pub fn cancel(&self) {
        self.cancel.cancel();
    }
}

impl Ticket {
    pub fn calls_made(&self) -> u64 {
        self.calls.load(Relaxed)
    }

    pub fn cancel(&self) {
        self.cancel.token().cancel();
    }

    /// May be dropped and called again, until it has completed.
    pub async fn result(&mut self) -> Result<RunResult, RunError> {
        (&mut self.task).await.map_err(BackendError::while_trying("run the script"))?
    }
}
