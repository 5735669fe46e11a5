//! Admits the runs of many clients, through a bounded queue, and remembers the latest.
//!
//! A run takes a place in the queue, then its session, then a slot, always in that order. It gives
//! the slot back when its script stops or waits for an approval or a model, and the place when
//! it has its result. A run with a slot waits for no other run, so a run that needs one again
//! always gets it.

mod refusals;

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use futures::FutureExt;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use toolcell_core::BackendError;

pub use self::refusals::RefusalLog;
use crate::journal::{FileRole, stored_file};
use crate::run::Executor;
use crate::types::{OutputFile, RunError, RunResult, Script, Status};
use crate::types::{RunState, Slot, Slots};

const MAX_FINISHED_KEPT: usize = 200;
/// The files and images of the finished runs that are kept may take this much memory.
const MAX_FINISHED_BYTES: usize = 256 << 20;

pub struct Dispatcher {
    pub executor: Arc<Executor>,
    pub refusals: RefusalLog,
    slots: Slots,
    /// There is one place for each run that may be running or queued.
    places: Arc<Semaphore>,
    /// The runs that are queued or running, and the latest that have finished, with the newest
    /// first.
    runs: Mutex<VecDeque<Run>>,
    tasks: TaskTracker,
    on_result: Box<dyn Fn(&RunResult) + Send + Sync>,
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
    #[serde(skip)]
    slot: Arc<Slot>,
}

/// Room in the queue for one run, which can be reserved before the request for it is read.
pub struct QueuePlace {
    dispatcher: Arc<Dispatcher>,
    permit: OwnedSemaphorePermit,
}

/// A handle to a submitted run. Dropping it cancels the run.
pub struct Ticket {
    pub run_id: String,
    calls: Arc<AtomicU64>,
    task: JoinHandle<Result<RunResult, RunError>>,
    cancel: DropGuard,
}

impl Dispatcher {
    /// Makes a dispatcher that runs scripts in these slots, and lets `queued` more wait.
    pub fn new(
        executor: Arc<Executor>,
        slots: Slots,
        queued: usize,
        on_result: impl Fn(&RunResult) + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            executor,
            refusals: RefusalLog::default(),
            places: Arc::new(Semaphore::new(slots.limit() + queued)),
            slots,
            runs: Mutex::default(),
            tasks: TaskTracker::new(),
            on_result: Box::new(on_result),
        })
    }

    /// Returns the slots, for scripts that share them without passing the queue.
    pub fn slots(&self) -> Slots {
        self.slots.clone()
    }

    /// Reserves a place for one run. Fails at once if the queue is full or the server is shutting
    /// down.
    pub fn reserve(self: &Arc<Self>) -> Result<QueuePlace, RunError> {
        if self.is_draining() {
            return Err(RunError::Draining);
        }
        let Ok(permit) = self.places.clone().try_acquire_owned() else {
            self.refusals.note("the queue is full; see --jobs and --queue");
            return Err(RunError::Busy("the queue is full; try again shortly".into()));
        };
        Ok(QueuePlace { dispatcher: self.clone(), permit })
    }

    /// Works like [`reserve`](Self::reserve), and waits while the queue is full.
    pub async fn reserve_or_wait(self: &Arc<Self>) -> QueuePlace {
        let permit = self.places.clone().acquire_owned().await.expect("the semaphore stays open");
        QueuePlace { dispatcher: self.clone(), permit }
    }

    /// Returns a file that a run has made, if this server still holds it in memory. It holds none
    /// that the journal has.
    fn file_in_memory(&self, run_id: &str, path: &str) -> Option<OutputFile> {
        let result = self.runs.lock().iter().find(|run| run.run_id == run_id)?.result.clone()?;
        result.files.iter().find(|file| file.path == path && file.read().is_some()).cloned()
    }

    /// Returns the bytes and the media type of a file that a run has made in `/mnt/data`.
    pub async fn read_file(
        &self,
        id: &str,
        path: &str,
    ) -> Result<Option<(Vec<u8>, String)>, RunError> {
        if let Some(file) = self.file_in_memory(id, path) {
            return Ok(file.read().map(|bytes| (bytes.to_vec(), file.mime.clone())));
        }
        let Ok(journal) = self.executor.journal() else { return Ok(None) };
        let bytes = stored_file(journal, &journal.find(id).await?, FileRole::Output, path).await?;
        Ok(bytes.map(|bytes| (bytes, OutputFile::new(path.into(), 0, None).mime)))
    }

    /// The run is found by its slot, since a run that was resumed has its id in the list twice.
    fn finish(&self, slot: &Arc<Slot>, mut result: RunResult) {
        if self.executor.journal().is_ok() {
            result.files.iter_mut().for_each(|file| file.content = None);
        }
        let mut runs = self.runs.lock();
        if let Some(run) = runs.iter_mut().find(|run| Arc::ptr_eq(&run.slot, slot)) {
            // A run that failed before its script started still has its slot.
            run.slot.release();
            run.state = RunState::Finished;
            run.status = Some(result.status);
            run.result = Some(Arc::new(result));
        }
        let (mut finished, mut bytes) = (0, 0);
        runs.retain(|run| {
            let Some(result) = &run.result else { return true };
            let files = result.files.iter().flat_map(OutputFile::read).map(<[u8]>::len);
            bytes += files.chain(result.images.iter().map(|image| image.data.len())).sum::<usize>();
            finished += 1;
            finished <= MAX_FINISHED_KEPT && bytes <= MAX_FINISHED_BYTES
        });
    }

    pub fn runs(&self) -> Vec<Run> {
        let mut runs = Vec::from_iter(self.runs.lock().iter().cloned());
        for run in &mut runs {
            if run.state == RunState::Queued && !run.slot.is_queued() {
                run.state = RunState::Running;
            }
        }
        runs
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
        for run in self.runs() {
            run.cancel();
        }
        self.tasks.wait().await;
    }
}

impl QueuePlace {
    pub fn submit(self, mut script: Script) -> Result<Ticket, RunError> {
        let dispatcher = self.dispatcher.clone();
        dispatcher.executor.check(&script)?;
        let run_id = script.id.clone();
        let calls = script.calls_made.clone();
        let cancel = CancellationToken::new();
        let slot = Arc::new(Slot::new(dispatcher.slots.clone()));
        script.slot = Some(slot.clone());

        let mut runs = dispatcher.runs.lock();
        if dispatcher.is_draining() {
            return Err(RunError::Draining);
        }
        runs.push_front(Run {
            run_id: run_id.clone(),
            state: RunState::Queued,
            created_at: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            status: None,
            result: None,
            cancel: cancel.clone(),
            slot: slot.clone(),
        });
        // A run that is cancelled while it waits ends as interrupted, without starting.
        let script = script.interrupt_on(cancel.clone().cancelled_owned());
        let task = dispatcher.tasks.spawn(self.run(script, slot));
        Ok(Ticket { run_id, calls, task, cancel: cancel.drop_guard() })
    }

    async fn run(self, script: Script, slot: Arc<Slot>) -> Result<RunResult, RunError> {
        let Self { dispatcher, permit } = self;
        let executing = AssertUnwindSafe(dispatcher.executor.execute(script)).catch_unwind();
        let outcome = executing.await.unwrap_or_else(|_| Err(RunError::panicked()));
        let result = outcome.as_ref().map_or_else(RunError::to_result, RunResult::clone);
        (dispatcher.on_result)(&result);
        drop(permit);
        dispatcher.finish(&slot, result);
        outcome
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

    /// Waits for the run's result. The future may be dropped and this called again, until one has
    /// completed.
    pub async fn result(&mut self) -> Result<RunResult, RunError> {
        (&mut self.task).await.map_err(BackendError::while_trying("run the script"))?
    }
}
