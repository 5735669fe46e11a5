//! Many scripts, each in a sandbox of its own, with results that survive a crash.
//!
//! `pool.rs` runs jobs side by side in this process, and `worker` those of a server's queue. Both use
//! `runner.rs`, which makes each job take effect once. [`Batch`] feeds the pool from an iterator.

pub mod checkpoint;
mod job;
#[cfg(feature = "cli")]
pub mod lines;
mod pool;
pub mod results;
mod runner;
#[cfg(feature = "server")]
mod submission;
#[cfg(feature = "server")]
pub mod worker;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

pub use self::job::{BatchProgress, Job, JobResult};
pub use self::pool::{JobPool, PoolSettings};
use crate::{Cell, Error};

/// How long running jobs may go on once their batch is cancelled. One that ends by itself leaves no
/// write in doubt.
pub const GRACE: Duration = Duration::from_secs(2);

/// Jobs that run side by side, and whose results come as they end. [`Cell::batch`] makes one.
///
/// It is lazy: a job is taken from the iterator only while [`next`](Self::next) is awaited and there
/// is room for it. Dropping it interrupts the jobs that are running.
#[must_use = "a batch does nothing until `next` is awaited"]
pub struct Batch<Jobs> {
    cell: Cell,
    settings: PoolSettings,
    jobs: std::iter::Fuse<Jobs>,
    /// The pool is opened by the first call of `next`.
    pool: Option<JobPool>,
    has_ended: bool,
}

impl Cell {
    /// Runs each job in a fresh sandbox, several at once. A job that fails costs no other.
    ///
    /// ```no_run
    /// # async fn example(cell: toolcell::Cell) -> Result<(), toolcell::Error> {
    /// let jobs = (1..=1000).map(|n| toolcell::Job::new(n, format!("print({n} ** 2)")));
    /// let mut batch = cell.batch(jobs).concurrency(8);
    /// while let Some(job) = batch.next().await? {
    ///     println!("{}: {}", job.id, job.result.output);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn batch<Jobs: IntoIterator<Item = Job>>(&self, jobs: Jobs) -> Batch<Jobs::IntoIter> {
        Batch {
            cell: self.clone(),
            settings: PoolSettings::default(),
            jobs: jobs.into_iter().fuse(),
            pool: None,
            has_ended: false,
        }
    }
}

impl<Jobs: Iterator<Item = Job>> Batch<Jobs> {
    /// Sets the most jobs that run at once. By default that is the config's `jobs`, or else four for
    /// each core as far as memory allows, or eight on a remote backend.
    pub fn concurrency(mut self, jobs: usize) -> Self {
        self.settings.concurrency = Some(jobs);
        self
    }

    /// Also writes each result to this file, as `toolcell batch --out` does, so that the batch can be
    /// resumed. The file must be empty or absent, and out of the scripts' reach.
    pub fn results_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.results_file = Some(path.into());
        self
    }

    /// Continues the batch of the [`results_file`](Self::results_file). Jobs that have a result there
    /// are skipped, and one that was cut off repeats no write.
    pub fn resume(mut self, resume: bool) -> Self {
        self.settings.resume = resume;
        self
    }

    /// Returns how many jobs have ended so far, and how.
    pub fn progress(&self) -> BatchProgress {
        self.pool.as_ref().map(JobPool::progress).unwrap_or_default()
    }

    /// Estimates the chance that one of `k` solutions of a task passes, from the verdicts so far.
    /// Jobs are of one task if they have the same `task_id` in their [`meta`](Job::meta), or else
    /// the same tests or cases. It is `None` unless every task has `k` verdicts.
    pub fn pass_at(&self, k: u64) -> Option<f64> {
        self.pool.as_ref()?.scores().pass_at(k)
    }

    /// Returns the next job that ends, or `None` after the last.
    ///
    /// An `Err` means that the batch cannot go on, as when the backend has stopped working. It comes
    /// after the results of the jobs that were running, and the jobs that are left stay unfinished.
    pub async fn next(&mut self) -> Result<Option<JobResult>, Error> {
        if self.has_ended {
            return Ok(None);
        }
        let pool = match &mut self.pool {
            Some(pool) => pool,
            None => {
                self.cell.warm_up().await?;
                self.pool.insert(JobPool::open(&self.cell, self.settings.clone()).await?)
            }
        };
        while pool.has_room()
            && let Some(job) = self.jobs.next()
        {
            pool.submit(job);
        }
        if let Some(ended) = pool.next().await {
            return Ok(Some(ended));
        }
        self.has_ended = true;
        pool.finish().await.map(|()| None)
    }
}

impl<Jobs> fmt::Debug for Batch<Jobs> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Batch").finish_non_exhaustive()
    }
}
