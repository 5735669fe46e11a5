//! The journal's thread. It gathers what is not urgent, so that a short run costs one commit at most.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::executor::block_on;
use parking_lot::{Condvar, Mutex};
use toolcell_runtime::journal::{Batch, Durability, Entry, JournalError, Pending};

use crate::Retention;
use crate::database::{self, Database};

const GATHERING: Duration = Duration::from_millis(25);
/// Past this, even what is not urgent waits for its turn.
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
    is_closed: bool,
}

pub struct Worker {
    folder: PathBuf,
    retention: Retention,
    shared: Arc<(Mutex<Queue>, Condvar)>,
    thread: OnceLock<Thread>,
}

struct Thread {
    handle: std::io::Result<JoinHandle<()>>,
    /// A forked child has the handle, and not the thread.
    process: u32,
    /// The thread owns the desk, so that a forked child never closes its parent's database.
    desk: Weak<Mutex<JournalThread>>,
}

impl Thread {
    fn is_ours(&self) -> bool {
        self.process == std::process::id()
    }
}

fn outcome<T: Send + 'static>(receiver: oneshot::Receiver<Outcome<T>>) -> Pending<T> {
    receiver
        .map(|it| {
            it.unwrap_or_else(|_| {
                Err(JournalError::Failed("the journal's thread has ended".into()))
            })
        })
        .boxed()
}

fn query<T: Send + 'static>(
    work: impl FnOnce(&Database) -> database::Result<T> + Send + 'static,
) -> (Job, oneshot::Receiver<Outcome<T>>) {
    let (done, receiver) = oneshot::channel();
    let job = move |desk: &mut JournalThread| {
        let answer = desk.database().and_then(work);
        done.send(answer.map_err(|error| error.for_journal(&desk.folder))).ok();
    };
    (Job::Other(Box::new(job)), receiver)
}

impl Worker {
    pub fn new(folder: PathBuf, retention: Retention) -> Self {
        Self { folder, retention, shared: Arc::default(), thread: OnceLock::new() }
    }

    pub fn append(&self, batch: Batch, durability: Durability) -> Pending<()> {
        let (done, receiver) = oneshot::channel();
        let bytes = batch.entries.iter().map(Entry::bytes).sum();
        match self.push(
            Job::Append(Append { batch, durability, done }),
            bytes,
            durability > Durability::Soon,
        ) {
            true => outcome(receiver),
            false => std::future::ready(Ok(())).boxed(),
        }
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
        let desk = self.thread.get().filter(|it| it.is_ours()).and_then(|it| it.desk.upgrade());
        match desk.as_ref().and_then(|desk| desk.try_lock()) {
            Some(mut desk) => desk.work_off_queue(Some(job)),
            None => _ = self.push(job, 0, true),
        }
        block_on(outcome(receiver))
    }

    pub fn flush(&self) -> Pending<()> {
        if self.thread.get().is_none_or(|thread| !thread.is_ours()) {
            return std::future::ready(Ok(())).boxed();
        }
        let (done, receiver) = oneshot::channel();
        self.push(Job::Other(Box::new(|_| _ = done.send(Ok(())))), 0, true);
        outcome(receiver)
    }

    fn start(&self) -> Thread {
        let (folder, retention, shared) =
            (self.folder.clone(), self.retention, self.shared.clone());
        let desk = JournalThread { folder, retention, shared, database: None, is_failing: false };
        let desk = Arc::new(Mutex::new(desk));
        Thread {
            process: std::process::id(),
            desk: Arc::downgrade(&desk),
            handle: std::thread::Builder::new().name("journal".into()).spawn(move || work(&desk)),
        }
    }

    /// Returns whether the job should be waited for.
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
        if is_urgent || queue.jobs.len() == 1 {
            wake.notify_one();
        }
        is_urgent
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        match self.thread.take() {
            Some(Thread { handle: Ok(thread), process, .. }) if process == std::process::id() => {
                self.shared.0.lock().is_closed = true;
                self.shared.1.notify_one();
                thread.join().ok();
            }
            other => std::mem::forget(other),
        }
    }
}

fn work(desk: &Mutex<JournalThread>) {
    let shared = desk.lock().shared.clone();
    // This happens while the first sandbox starts. If it fails, the first job tries again and says why.
    desk.lock().database().ok();
    while wait_for_jobs(&shared) {
        desk.lock().work_off_queue(None);
    }
}

/// Returns false once the queue is closed and empty.
fn wait_for_jobs((queue, wake): &(Mutex<Queue>, Condvar)) -> bool {
    let mut queue = queue.lock();
    wake.wait_while(&mut queue, |it| it.jobs.is_empty() && !it.is_closed);
    let gathered = Instant::now() + GATHERING;
    wake.wait_while_until(&mut queue, |it| !it.is_urgent && !it.is_closed, gathered);
    !(queue.is_closed && queue.jobs.is_empty())
}

struct JournalThread {
    folder: PathBuf,
    retention: Retention,
    shared: Arc<(Mutex<Queue>, Condvar)>,
    database: Option<Database>,
    is_failing: bool,
}

impl JournalThread {
    fn database(&mut self) -> database::Result<&Database> {
        let opened = self.database.take().map_or_else(|| Database::open(&self.folder), Ok)?;
        Ok(self.database.insert(opened))
    }

    /// Jobs leave the queue only here, under the desk's lock, so they take effect in their order.
    fn work_off_queue(&mut self, last: Option<Job>) {
        let jobs = {
            let queue = &mut *self.shared.0.lock();
            (queue.bytes, queue.is_urgent) = (0, false);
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
        let (syncs, retention) =
            (wanted.iter().any(|it| it.durability == Durability::Synced), self.retention);
        let batches = Vec::from_iter(wanted.iter().map(|it| &it.batch));
        if !batches.is_empty() {
            match self.database().and_then(|database| database.store(&batches, syncs, retention)) {
                Ok(()) => self.is_failing = false,
                // One run's trouble must not stop the others.
                Err(error) if batches.len() > 1 && !error.is_locked() => {
                    return appends.into_iter().for_each(|append| self.store(vec![append]));
                }
                Err(error) => {
                    let error = error.for_journal(&self.folder);
                    batches.iter().for_each(|batch| _ = batch.failure.set(error.clone()));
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

/// If the thread panics, whoever waits hears of it.
impl Drop for JournalThread {
    fn drop(&mut self) {
        *self.shared.0.lock() = Queue { is_closed: true, ..Queue::default() };
    }
}
