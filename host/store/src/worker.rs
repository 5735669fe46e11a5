//! The journal's thread. It gathers appends that are not urgent, so that a short run costs one
//! commit at most.

use std::sync::{Arc, OnceLock, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::executor::block_on;
use parking_lot::{Condvar, Mutex};
use toolcell_runtime::journal::{Batch, Durability, Entry, JournalError, Pending};
use toolcell_runtime::relay;

use crate::Retention;
use crate::database::{self, Database};
use crate::holds::Reservations;
use crate::sql::Storage;
use crate::sweeper::Sweeper;

/// How long the thread waits for more jobs before it commits those that are not urgent.
const COMMIT_DELAY: Duration = Duration::from_millis(25);
/// When more than this is queued, even an append that is not urgent makes its caller wait, so the
/// queue cannot grow without bound.
const MAX_QUEUED_BYTES: usize = 16 << 20;

type Outcome<T> = Result<T, JournalError>;

struct Append {
    batch: Batch,
    durability: Durability,
    done: oneshot::Sender<Outcome<()>>,
}

enum Job {
    Append(Append),
    Other(Box<dyn FnOnce(&mut JournalThread) + Send>),
}

#[derive(Default)]
struct Queue {
    jobs: Vec<Job>,
    bytes: usize,
    is_urgent: bool,
    /// Whether the thread waits with no deadline, and so must be woken even for a job that can wait.
    is_idle: bool,
    is_closed: bool,
}

pub struct Worker {
    storage: Storage,
    reservations: Reservations,
    retention: Retention,
    shared: Arc<(Mutex<Queue>, Condvar)>,
    thread: OnceLock<ThreadHandle>,
}

struct ThreadHandle {
    handle: std::io::Result<JoinHandle<()>>,
    /// The id of the process that started the thread. A forked child inherits the handle, but not
    /// the thread.
    process: u32,
    /// Only the thread owns its state, so that a forked child never closes its parent's database.
    state: Weak<Mutex<JournalThread>>,
}

impl ThreadHandle {
    fn is_ours(&self) -> bool {
        self.process == std::process::id()
    }
}

fn outcome<T: Send + 'static>(receiver: oneshot::Receiver<Outcome<T>>) -> Pending<T> {
    receiver
        .map(|received| {
            received.unwrap_or_else(|_| {
                Err(JournalError::Failed("the journal's thread has ended".into()))
            })
        })
        .boxed()
}

fn query<T: Send + 'static>(
    work: impl FnOnce(&Database) -> database::Result<T> + Send + 'static,
) -> (Job, oneshot::Receiver<Outcome<T>>) {
    let (done, receiver) = oneshot::channel();
    let job = move |state: &mut JournalThread| {
        let answer = state.database().and_then(work);
        done.send(answer.map_err(|error| error.for_journal(&state.storage))).ok();
    };
    (Job::Other(Box::new(job)), receiver)
}

impl Worker {
    pub fn new(storage: Storage, reservations: Reservations, retention: Retention) -> Self {
        Self { storage, reservations, retention, shared: Arc::default(), thread: OnceLock::new() }
    }

    pub fn append(&self, batch: Batch, durability: Durability) -> Pending<()> {
        let (done, receiver) = oneshot::channel();
        let bytes = batch.entries.iter().map(Entry::bytes).sum();
        let job = Job::Append(Append { batch, durability, done });
        let is_urgent = durability > Durability::Soon;
        // In a relay the run's own thread commits, since waking another and being woken by it
        // costs more than a small commit.
        if let Some(state) = (is_urgent && relay::is_in_relay()).then(|| self.state()).flatten() {
            self.push(job, bytes, false);
            let drained = relay::unblock(move || state.lock().drain_queue(None));
            return drained.then(|_| outcome(receiver)).boxed();
        }
        let must_wait = self.push(job, bytes, is_urgent);
        if must_wait { outcome(receiver) } else { std::future::ready(Ok(())).boxed() }
    }

    pub fn append_and_wait(&self, batch: Batch, durability: Durability) -> Outcome<()> {
        let (done, receiver) = oneshot::channel();
        self.wait_for(Job::Append(Append { batch, durability, done }), receiver)
    }

    pub fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> database::Result<T> + Send + 'static,
    ) -> Pending<T> {
        let (job, receiver) = query(work);
        self.push(job, 0, true);
        outcome(receiver)
    }

    pub fn ask_and_wait<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> database::Result<T> + Send + 'static,
    ) -> Outcome<T> {
        let (job, receiver) = query(work);
        self.wait_for(job, receiver)
    }

    /// Blocks until the job is done. If the journal is idle, the caller does the job on its own
    /// thread, since waking another and being woken by it costs more than a small commit.
    fn wait_for<T: Send + 'static>(
        &self,
        job: Job,
        receiver: oneshot::Receiver<Outcome<T>>,
    ) -> Outcome<T> {
        match self.state().as_ref().and_then(|state| state.try_lock()) {
            Some(mut state) => state.drain_queue(Some(job)),
            None => _ = self.push(job, 0, true),
        }
        block_on(outcome(receiver))
    }

    /// Returns the thread's state, if the thread is running in this process.
    fn state(&self) -> Option<Arc<Mutex<JournalThread>>> {
        self.thread.get().filter(|thread| thread.is_ours())?.state.upgrade()
    }

    pub fn flush(&self) -> Pending<()> {
        if self.thread.get().is_none_or(|thread| !thread.is_ours()) {
            return std::future::ready(Ok(())).boxed();
        }
        let (done, receiver) = oneshot::channel();
        self.push(Job::Other(Box::new(|_| _ = done.send(Ok(())))), 0, true);
        outcome(receiver)
    }

    fn start(&self) -> ThreadHandle {
        let state = JournalThread {
            storage: self.storage.clone(),
            reservations: self.reservations.clone(),
            retention: self.retention,
            shared: self.shared.clone(),
            database: None,
            sweeper: Sweeper::default(),
            is_failing: false,
        };
        let state = Arc::new(Mutex::new(state));
        ThreadHandle {
            process: std::process::id(),
            state: Arc::downgrade(&state),
            handle: std::thread::Builder::new().name("journal".into()).spawn(move || work(&state)),
        }
    }

    /// Queues a job, and returns whether the caller should wait for it.
    fn push(&self, job: Job, bytes: usize, is_urgent: bool) -> bool {
        let thread = self.thread.get_or_init(|| self.start());
        let (queue, wake) = &*self.shared;
        let queue = &mut *queue.lock();
        if thread.handle.is_err() || queue.is_closed {
            return true;
        }
        queue.bytes += bytes;
        let is_urgent = is_urgent || queue.bytes > MAX_QUEUED_BYTES;
        queue.is_urgent |= is_urgent;
        queue.jobs.push(job);
        if std::mem::take(&mut queue.is_idle) || is_urgent {
            wake.notify_one();
        }
        is_urgent
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        match self.thread.take() {
            Some(ThreadHandle { handle: Ok(thread), process, .. })
                if process == std::process::id() =>
            {
                self.shared.0.lock().is_closed = true;
                self.shared.1.notify_one();
                thread.join().ok();
            }
            other => std::mem::forget(other),
        }
    }
}

fn work(state: &Mutex<JournalThread>) {
    let shared = state.lock().shared.clone();
    // Opening the database now overlaps with the start of the first sandbox. If it fails, the first
    // job tries again and reports the cause.
    state.lock().database().ok();
    while wait_for_jobs(&shared) {
        state.lock().drain_queue(None);
    }
}

/// Waits until queued jobs are due. Returns false once the queue is closed and empty.
fn wait_for_jobs((queue, wake): &(Mutex<Queue>, Condvar)) -> bool {
    let mut queue = queue.lock();
    if queue.jobs.is_empty() {
        queue.is_idle = true;
        wake.wait_while(&mut queue, |queue| queue.is_idle && !queue.is_closed);
    }
    let gathered = Instant::now() + COMMIT_DELAY;
    wake.wait_while_until(&mut queue, |queue| !queue.is_urgent && !queue.is_closed, gathered);
    !(queue.is_closed && queue.jobs.is_empty())
}

/// The state with which jobs are done. Whichever thread holds its lock does the queued jobs.
struct JournalThread {
    storage: Storage,
    reservations: Reservations,
    retention: Retention,
    shared: Arc<(Mutex<Queue>, Condvar)>,
    database: Option<Database>,
    sweeper: Sweeper,
    is_failing: bool,
}

impl JournalThread {
    fn database(&mut self) -> database::Result<&Database> {
        let open = || Database::open(&self.storage, self.reservations.clone());
        let opened = self.database.take().map_or_else(open, Ok)?;
        Ok(self.database.insert(opened))
    }

    /// Does the queued jobs, and then `last`. Jobs leave the queue only here, under the lock on
    /// `self`, so they take effect in their order.
    fn drain_queue(&mut self, last: Option<Job>) {
        let jobs = {
            let queue = &mut *self.shared.0.lock();
            queue.bytes = 0;
            queue.is_urgent = false;
            std::mem::take(&mut queue.jobs)
        };
        let mut appends = Vec::new();
        for job in jobs.into_iter().chain(last) {
            match job {
                Job::Append(append) => appends.push(append),
                Job::Other(work) => {
                    self.store(std::mem::take(&mut appends));
                    work(self);
                }
            }
        }
        self.store(appends);
    }

    fn store(&mut self, appends: Vec<Append>) {
        let is_wanted = |append: &&Append| {
            append.batch.failure.get().is_none() && !append.batch.entries.is_empty()
        };
        let wanted = Vec::from_iter(appends.iter().filter(is_wanted));
        let syncs = wanted.iter().any(|append| append.durability == Durability::Synced);
        let retention = self.retention;
        let batches = Vec::from_iter(wanted.iter().map(|append| &append.batch));
        if !batches.is_empty() {
            match self.database().and_then(|database| database.store(&batches, syncs, retention)) {
                Ok(()) => {
                    self.is_failing = false;
                    let starts = |batch: &&Batch| matches!(batch.entries[0], Entry::Started { .. });
                    if self.storage.is_shared() && batches.iter().any(starts) {
                        self.sweeper.start_if_due(&self.storage, retention);
                    }
                }
                // One run's failure must not stop the others, so each batch is tried alone.
                Err(error) if batches.len() > 1 && !error.is_unavailable() => {
                    for append in appends {
                        self.store(vec![append]);
                    }
                    return;
                }
                Err(error) => {
                    let error = error.for_journal(&self.storage);
                    for batch in &batches {
                        batch.failure.set(error.clone()).ok();
                    }
                    if !std::mem::replace(&mut self.is_failing, true) {
                        tracing::warn!("runs are not being recorded, and cannot write: {error}");
                    }
                }
            }
        }
        for Append { batch, done, .. } in appends {
            done.send(batch.failure.get().cloned().map_or(Ok(()), Err)).ok();
        }
    }
}

/// Dropping the queued jobs closes their channels, so if the thread panics, their callers get an
/// error instead of waiting forever.
impl Drop for JournalThread {
    fn drop(&mut self) {
        *self.shared.0.lock() = Queue { is_closed: true, ..Queue::default() };
    }
}
