//! Starts the jobs that are due, and takes up the runs that others have left.
//!
//! The archive is the only queue. A scheduler keeps no job in memory, and claims a run only when it
//! has room to start it, so any number of schedulers can share an archive.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolcell_agent::{AgentError, blocking};
use toolcell_runtime::journal::now;
use toolcell_store::archive::{Duty, Holders};

use crate::claims::{CLOCK_TOLERANCE, Claim, claim_due};
use crate::execution::Attendant;
use crate::jobs::Jobs;

/// How often the archive is read for the jobs of other processes, and the clock for a jump.
const POLL_INTERVAL: Duration = Duration::from_millis(400);
/// How often the notices that are held back are looked at.
const SLOW_POLL_INTERVAL: Duration = Duration::from_secs(10);
/// Looking after unfinished runs takes about one part in this many of the time.
const TIDYING_SHARE: u32 = 20;
const DUTY: &str = "scheduler";

/// The table `[scheduler]`.
#[derive(Deserialize)]
#[serde(default)]
pub struct SchedulerSettings {
    pub enabled: bool,
    pub max_running: NonZeroU16,
}

impl Default for SchedulerSettings {
    fn default() -> Self {
        Self { enabled: true, max_running: NonZeroU16::new(32).expect("32 is not zero") }
    }
}

struct Scheduler {
    jobs: Arc<Jobs>,
    room: Arc<Semaphore>,
    runs: TaskTracker,
    attendant: Arc<Attendant>,
    drain: CancellationToken,
    has_loose_ends: AtomicBool,
    /// An error is logged only when it differs from this one, since it would come at each poll.
    last_error: Mutex<Option<AgentError>>,
}

impl Jobs {
    /// Whether any process runs these jobs.
    pub(crate) async fn has_scheduler(&self) -> Result<bool, AgentError> {
        let home = self.home.clone();
        blocking(move || home.archive.is_duty_taken(DUTY)).await
    }

    /// Returns the work of a scheduler, which counts as alive from now on. After `drain` it starts
    /// no more runs, and after `abort` it leaves those that are under way to the next scheduler.
    pub fn schedule(
        self,
        settings: &SchedulerSettings,
        [drain, abort]: [CancellationToken; 2],
    ) -> impl Future<Output = ()> + Send + use<> {
        // A home folder that cannot be written has no jobs either.
        let duty = self.home.archive.take_duty(DUTY, Holders::Many).ok().flatten();
        let scheduler = Scheduler {
            jobs: Arc::new(Self { logs: true, ..self }),
            room: Arc::new(Semaphore::new(settings.max_running.get().into())),
            runs: TaskTracker::new(),
            attendant: Arc::new(Attendant { suspends: true, ..Attendant::default() }),
            drain,
            has_loose_ends: AtomicBool::new(false),
            last_error: Mutex::default(),
        };
        async move {
            tokio::join!(
                scheduler.keep_starting(),
                scheduler.keep_tidying(),
                scheduler.keep_duty(duty)
            );
            scheduler.runs.close();
            if abort.run_until_cancelled(scheduler.runs.wait()).await.is_none() {
                scheduler.attendant.stop.cancel();
                scheduler.runs.wait().await;
            }
            scheduler.jobs.cells.close_all().await;
        }
    }
}

impl Scheduler {
    /// Returns `false` once the scheduler is to start no more runs.
    async fn pause(&self, time: Duration) -> bool {
        self.drain.run_until_cancelled(sleep(time)).await.is_some()
    }

    async fn wait_for_room(&self) -> Option<OwnedSemaphorePermit> {
        self.drain.run_until_cancelled(self.room.clone().acquire_owned()).await?.ok()
    }

    fn log(&self, error: AgentError) {
        if self.last_error.lock().replace(error.clone()) != Some(error.clone()) {
            tracing::warn!("jobs cannot be started: {error}");
        }
    }

    fn start(&self, claim: Claim, permit: OwnedSemaphorePermit) {
        let (jobs, attendant) = (self.jobs.clone(), self.attendant.clone());
        self.runs.spawn(async move {
            jobs.work_on(claim, &attendant).await;
            drop(permit);
        });
    }

    /// Shows that there is a scheduler, also after this node has had to take a new lease.
    async fn keep_duty(&self, mut duty: Option<Duty>) {
        while self.pause(POLL_INTERVAL).await {
            if self.jobs.home.archive.is_shared() && duty.as_ref().is_none_or(Duty::is_lost) {
                let home = self.jobs.home.clone();
                let taken = blocking(move || home.archive.take_duty(DUTY, Holders::Many)).await;
                duty = taken.ok().flatten();
            }
        }
    }

    async fn keep_starting(&self) {
        // The first pause lets a server say where it listens before anything is logged.
        let mut pause = POLL_INTERVAL / 4;
        while self.pause(pause).await {
            pause = self.start_due().await.unwrap_or_else(|error| {
                self.log(error);
                POLL_INTERVAL
            });
        }
    }

    /// Starts as many due jobs as there is room for. Returns how long to wait before looking again.
    async fn start_due(&self) -> Result<Duration, AgentError> {
        let home = self.jobs.home.clone();
        let agenda = blocking(move || home.archive.job_agenda()).await?;
        self.has_loose_ends.store(agenda.has_loose_ends, Relaxed);
        let now = now();
        let is_clock_set_back = agenda.last_planned_at > Some(now + CLOCK_TOLERANCE);
        let wait = agenda.next_at.map_or(i64::MAX, |next_at| next_at - now);
        if wait > 0 && !is_clock_set_back {
            return Ok(POLL_INTERVAL.min(Duration::from_micros(wait as u64)));
        }
        let Some(first) = self.wait_for_room().await else { return Ok(Duration::ZERO) };
        let others = std::iter::from_fn(|| self.room.clone().try_acquire_owned().ok());
        let permits = Vec::from_iter(others.chain([first]));
        let limit = permits.len() as u32;
        // The claim is synced, so that not even a power cut can make a job run twice.
        let claims = self.jobs.write(true, move |notices| claim_due(notices, limit)).await?;
        for (claim, permit) in claims.into_iter().zip(permits) {
            self.start(claim, permit);
        }
        Ok(Duration::ZERO)
    }

    async fn keep_tidying(&self) {
        let mut pause = POLL_INTERVAL / 2;
        let mut counted_at = Instant::now();
        while self.pause(pause).await {
            self.jobs.cells.close_idle().await;
            pause = POLL_INTERVAL;
            if !self.has_loose_ends.load(Relaxed) {
                continue;
            }
            if counted_at.elapsed() >= SLOW_POLL_INTERVAL {
                counted_at = Instant::now();
                let told = self.jobs.write(false, |notices| notices.tell_counts()).await;
                told.unwrap_or_else(|error| self.log(error));
            }
            match self.take_up_unfinished().await {
                Ok(took) => pause = (took * TIDYING_SHARE).clamp(POLL_INTERVAL, SLOW_POLL_INTERVAL),
                Err(error) => self.log(error),
            }
        }
    }

    /// Goes on with the runs that were cut off, were asked for by a model or have had their answer.
    /// Returns how long it took to find them.
    async fn take_up_unfinished(&self) -> Result<Duration, AgentError> {
        let unfinished = self.jobs.read(|notices| notices.tables.unfinished_runs()).await?;
        let began = Instant::now();
        let mut ready = Vec::new();
        for run in unfinished {
            ready.extend(self.jobs.can_go_on(&run).await.then_some(run));
        }
        let took = began.elapsed();
        for run in ready {
            let Some(permit) = self.wait_for_room().await else { break };
            if let Some(claim) = self.jobs.take_over(run).await? {
                self.start(claim, permit);
            }
        }
        Ok(took)
    }
}
