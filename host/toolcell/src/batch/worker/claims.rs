//! The jobs that a node has claimed under one lease. One transaction hands in all that have ended
//! and claims more, so the quicker jobs end, the less of the database's work falls on each.

use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use toolcell_store::Host;
use toolcell_store::queue::{
    ClaimedJob, EndedJob, Exchange, JobKey, Outcome, Queue, QueueError, RunningBatch,
};

use super::shares::Shares;
use super::{POLL_INTERVAL, Worker};
use crate::Error;
use crate::batch::GRACE;
use crate::batch::runner::Runner;

/// A job that has ended waits this long for others, to be handed in with them.
const GATHERING_TIME: Duration = Duration::from_millis(50);
/// A node whose backend has failed claims nothing for this long.
const PAUSE: Duration = Duration::from_secs(5);
const FORGETTING_INTERVAL: Duration = Duration::from_secs(60);

struct ActiveBatch {
    runner: Arc<Runner>,
    /// Once this is cancelled, no more of the batch's jobs start.
    no_more: CancellationToken,
    has_free_jobs: bool,
    has_free_suspect: bool,
}

/// What a job's task ends with.
struct Report {
    job: EndedJob,
    running_time: Option<Duration>,
    has_backend_failed: bool,
}

pub struct Claims {
    worker: Arc<Worker>,
    host: Arc<Host>,
    batches: HashMap<i64, ActiveBatch>,
    /// The keys of the running batches that have other grants than this node.
    left_to_others: HashSet<i64>,
    shares: Shares,
    /// There is one permit for each job that may run. The other claimed jobs wait for one.
    permits: Arc<Semaphore>,
    tasks: JoinSet<Report>,
    ended: Vec<EndedJob>,
    suspect: Option<JobKey>,
    paused_until: Instant,
    next_forgetting: Instant,
    /// Cancelling this interrupts every job.
    stop: CancellationToken,
}

impl Claims {
    pub fn new(worker: Arc<Worker>, host: Arc<Host>) -> Self {
        let jobs_at_once = worker.slots.limit().saturating_sub(1).max(1);
        Self {
            stop: worker.abort.child_token(),
            worker,
            host,
            batches: HashMap::new(),
            left_to_others: HashSet::new(),
            shares: Shares::new(jobs_at_once),
            permits: Arc::new(Semaphore::new(jobs_at_once)),
            tasks: JoinSet::new(),
            ended: Vec::new(),
            suspect: None,
            paused_until: Instant::now(),
            next_forgetting: Instant::now(),
        }
    }

    /// Works until the lease is lost, or the node has drained and handed back all that it had.
    pub async fn work(mut self) {
        let worker = self.worker.clone();
        let mut next_poll = Instant::now();
        let mut is_failing = false;
        while !self.host.is_lost() {
            let mut polled = Ok(());
            if Instant::now() >= next_poll {
                polled = self.poll().await;
                next_poll = Instant::now() + POLL_INTERVAL;
            }
            let stepped = self.exchange().await.and(polled);
            if let Some(error) = stepped.as_ref().err().filter(|_| !is_failing) {
                tracing::warn!("batches are held up, since {error}");
            }
            is_failing = stepped.is_err();
            let is_done = self.ended.is_empty() || worker.abort.is_cancelled();
            if worker.drain.is_cancelled() && self.tasks.is_empty() && is_done {
                return;
            }
            if is_failing {
                sleep(POLL_INTERVAL).await;
                continue;
            }
            tokio::select! {
                Some(report) = self.tasks.join_next() => {
                    self.note(report.expect("a job's task catches its panics"));
                    sleep(GATHERING_TIME).await;
                }
                () = worker.changed.notified() => {
                    sleep(GATHERING_TIME).await;
                    next_poll = Instant::now();
                }
                () = worker.drain.cancelled(), if self.tasks.is_empty() => {}
                () = sleep_until(next_poll) => {}
            }
        }
        if !self.tasks.is_empty() {
            tracing::warn!("this node has lost its lease, so its jobs are left to be taken over");
        }
        self.stop.cancel();
        self.tasks.join_all().await;
    }

    /// Frees the jobs of dead nodes, and learns which batches are running.
    async fn poll(&mut self) -> Result<(), QueueError> {
        let is_sweep_due = Instant::now() >= self.next_forgetting;
        if is_sweep_due || !self.batches.is_empty() || !self.left_to_others.is_empty() {
            let host = self.host.clone();
            let freed = self.worker.ask(move |queue| queue.free_abandoned_jobs(&host)).await?;
            if freed > 0 {
                tracing::warn!("{freed} jobs of a node that has died are taken over");
            }
        }
        let running = self.worker.ask(Queue::running).await?;
        let mut earlier = std::mem::take(&mut self.batches);
        let already_logged = std::mem::take(&mut self.left_to_others);
        for batch in running {
            if let Some(difference) = &batch.grant_difference {
                if !already_logged.contains(&batch.key) {
                    let id = &batch.id;
                    tracing::warn!("the batch {id} is left to nodes with its grants: {difference}");
                }
                self.left_to_others.insert(batch.key);
                continue;
            }
            let Some(mut active) = earlier.remove(&batch.key).or_else(|| self.activate(&batch))
            else {
                continue;
            };
            active.has_free_jobs = batch.has_free_jobs;
            active.has_free_suspect = batch.has_free_suspect;
            self.batches.insert(batch.key, active);
        }
        for ActiveBatch { runner, no_more, .. } in earlier.into_values() {
            no_more.cancel();
            let stop = runner.stop.clone();
            tokio::spawn(sleep(GRACE).map(move |()| stop.cancel()));
        }
        if is_sweep_due {
            self.next_forgetting = Instant::now() + FORGETTING_INTERVAL;
            self.worker.ask(Queue::forget_old_batches).await?;
        }
        Ok(())
    }

    /// Returns `None` for a batch whose limits this node cannot read, which is left to newer nodes.
    fn activate(&self, batch: &RunningBatch) -> Option<ActiveBatch> {
        let limits =
            toolcell_runtime::Restrictions::from_json(serde_json::from_str(&batch.limits).ok()?);
        let runner = Runner {
            cell: self.worker.cell.clone(),
            run_id_prefix: JobKey { batch: batch.key, number: 0 }.batch_prefix(),
            folder: None,
            limits: Some(limits.ok()?),
            slots: Some(self.worker.slots.clone()),
            stop: self.stop.child_token(),
        };
        Some(ActiveBatch {
            runner: Arc::new(runner),
            no_more: self.worker.drain.child_token(),
            has_free_jobs: false,
            has_free_suspect: false,
        })
    }

    fn note(&mut self, Report { job, running_time, has_backend_failed }: Report) {
        self.shares.note_end(job.key.batch, running_time);
        self.suspect.take_if(|suspect| *suspect == job.key);
        if has_backend_failed {
            self.paused_until = Instant::now() + PAUSE;
        }
        self.ended.push(job);
    }

    async fn exchange(&mut self) -> Result<(), QueueError> {
        while let Some(report) = self.tasks.try_join_next() {
            self.note(report.expect("a job's task catches its panics"));
        }
        let mut exchange =
            Exchange { ended: std::mem::take(&mut self.ended), ..Exchange::default() };
        if !self.worker.drain.is_cancelled() && Instant::now() >= self.paused_until {
            let free = self.batches.iter().filter(|(_, batch)| batch.has_free_jobs);
            exchange.wanted = self.shares.choose(free.map(|(key, _)| *key).collect());
            let mut with_suspects = self.batches.iter().filter(|(_, batch)| batch.has_free_suspect);
            exchange.suspect_of =
                with_suspects.next().map(|(key, _)| *key).filter(|_| self.suspect.is_none());
        }
        if exchange.ended.is_empty() && exchange.wanted.is_empty() && exchange.suspect_of.is_none()
        {
            return Ok(());
        }
        // Whoever claims a job next must find its run released.
        if exchange.ended.iter().any(|job| !matches!(job.outcome, Outcome::Final(_))) {
            self.worker.cell.flush().await;
        }
        let host = self.host.clone();
        let exchanging = move |queue: &Queue| Ok((queue.exchange(&host, &exchange), exchange));
        let (claimed, exchange) = self.worker.ask(exchanging).await?;
        let claimed = claimed.inspect_err(|_| self.ended = exchange.ended)?;

        for (key, batch) in &mut self.batches {
            let got = |is_suspect| {
                let of_batch = claimed.iter().filter(|job| job.key.batch == *key);
                of_batch.filter(|job| job.is_suspect == is_suspect).count()
            };
            let wanted = exchange.wanted.iter().find(|(wanted, _)| wanted == key);
            batch.has_free_jobs &= wanted.is_none_or(|(_, count)| got(false) == *count);
            batch.has_free_suspect &= exchange.suspect_of != Some(*key) || got(true) > 0;
        }
        claimed.into_iter().for_each(|job| self.start(job));
        Ok(())
    }

    fn start(&mut self, claimed: ClaimedJob) {
        let key = claimed.key;
        let batch = &self.batches[&key.batch];
        let (runner, no_more) = (batch.runner.clone(), batch.no_more.clone());
        let (worker, host, permits) =
            (self.worker.clone(), self.host.clone(), self.permits.clone());
        self.suspect = self.suspect.or(claimed.is_suspect.then_some(key));
        self.shares.note_claim(key.batch);
        let task = async move {
            let report = |outcome| Report {
                job: EndedJob { key, outcome },
                running_time: None,
                has_backend_failed: false,
            };
            let _permit = tokio::select! {
                biased;
                () = no_more.cancelled() => return report(Outcome::NotStarted),
                () = runner.stop.cancelled() => return report(Outcome::NotStarted),
                permit = permits.acquire() => permit,
            };
            let started = Instant::now();
            let running = AssertUnwindSafe(worker.run_job(&runner, host, claimed)).catch_unwind();
            match running.await.unwrap_or_else(|_| Err(Error::failed("the job panicked"))) {
                Ok(outcome) => Report { running_time: Some(started.elapsed()), ..report(outcome) },
                Err(error) => {
                    let why = worker.cell.executor.settings.secrets.mask(&error.to_string()).0;
                    let has_backend_failed = matches!(error, Error::Backend(_));
                    Report { has_backend_failed, ..report(Outcome::Postponed(why)) }
                }
            }
        };
        self.tasks.spawn(self.worker.slots.turns().clone().run(task));
    }
}
