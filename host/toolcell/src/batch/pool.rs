//! Runs the jobs of one batch side by side, and keeps their results.
//!
//! The pool does not read jobs itself. The command line, Rust and Python each get theirs in another
//! way, and submit one whenever the pool has room.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use toolcell_runtime::Scores;
use toolcell_store::{BatchIndex, Entered};

use super::checkpoint::{Checkpoint, Earlier, key_of};
use super::results::ResultsFile;
use super::runner::Runner;
use super::{BatchProgress, Job, JobResult};
use crate::builder::grant::paths_inside;
use crate::{Cell, Error};

#[derive(Clone, Default)]
pub struct PoolSettings {
    pub concurrency: Option<usize>,
    pub results_file: Option<PathBuf>,
    pub resume: bool,
    /// The folder that a job's `file` starts from.
    pub script_folder: PathBuf,
}

pub struct JobPool {
    runner: Arc<Runner>,
    batch_index: Arc<BatchIndex>,
    checkpoint: Arc<Checkpoint>,
    concurrency: usize,
    /// A job that was interrupted ends with no result.
    running: JoinSet<Result<Option<JobResult>, Error>>,
    /// The answers to jobs that were refused without a place in the results file.
    refused: VecDeque<JobResult>,
    results: Option<ResultsFile>,
    progress: BatchProgress,
    scores: Scores,
    jobs_seen: i64,
    /// Why the batch cannot go on. The jobs that are running still get to their end.
    failure: Option<Error>,
}

impl JobPool {
    /// Opens the results file, and takes over from an earlier start of the batch if it resumes.
    pub async fn open(cell: &Cell, settings: PoolSettings) -> Result<Self, Error> {
        let PoolSettings { concurrency, results_file, resume, script_folder } = settings;
        let concurrency =
            concurrency.or(cell.batch_concurrency).unwrap_or_else(|| jobs_that_fit(cell));
        if concurrency == 0 {
            return Err(Error::invalid("a batch's concurrency must be at least 1"));
        }
        let earlier = match &results_file {
            None if resume => {
                return Err(Error::invalid("a batch can be resumed only from a results file"));
            }
            _ if resume => Earlier::Resume,
            Some(path) if path.exists() => Earlier::MustBeHarmless,
            _ => Earlier::StartOver,
        };
        let batch_index = Arc::new(BatchIndex::new().map_err(Error::failed)?);
        let mut progress = BatchProgress::default();
        let mut scores = Scores::default();
        let mut results = None;
        if let Some(path) = &results_file {
            check_out_of_reach(cell, path)?;
            results = Some(ResultsFile::open(
                path,
                resume,
                None,
                &batch_index,
                (&mut progress, &mut scores),
            )?);
        }
        let mut checkpoint = Checkpoint::new(results_file.as_deref(), cell);
        checkpoint.begin(earlier, cell, &batch_index).await?;
        let runner = Runner {
            cell: cell.clone(),
            run_id_prefix: checkpoint.prefix(),
            folder: Some(script_folder),
            limits: None,
            slots: None,
            stop: CancellationToken::new(),
        };
        Ok(Self {
            runner: Arc::new(runner),
            batch_index,
            checkpoint: Arc::new(checkpoint),
            concurrency,
            running: JoinSet::new(),
            refused: VecDeque::new(),
            results,
            progress,
            scores,
            jobs_seen: 0,
            failure: None,
        })
    }

    /// Returns the files beside the results that no script may change, whether or not they exist yet.
    pub fn own_files(results_file: &Path) -> [PathBuf; 2] {
        [results_file.to_owned(), Checkpoint::path_beside(results_file)]
    }

    pub fn concurrency(&self) -> usize {
        self.concurrency
    }

    /// Returns what the id of each of the batch's runs starts with.
    pub fn run_id_prefix(&self) -> String {
        self.checkpoint.prefix()
    }

    pub fn progress(&self) -> BatchProgress {
        BatchProgress { running: self.running.len() as u64, ..self.progress }
    }

    pub(crate) fn scores(&self) -> &Scores {
        &self.scores
    }

    pub fn has_room(&self) -> bool {
        !self.has_failed() && self.running.len() + self.refused.len() < self.concurrency
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Takes no more jobs. [`finish`](Self::finish) returns the first such failure.
    pub fn fail(&mut self, failure: Error) {
        self.failure.get_or_insert(failure);
    }

    /// Cancelling this token interrupts the running jobs, which then get no result.
    pub fn stop_token(&self) -> CancellationToken {
        self.runner.stop.clone()
    }

    /// Starts a job, unless it has a result already. One whose id is taken is answered with an error.
    pub fn submit(&mut self, job: Job) {
        let id = job.id.clone();
        if let Err(first) = self.try_submit(job) {
            let why = format!("duplicate id {id}, which job {first} of the batch has");
            self.refuse(id, why);
        }
    }

    /// Answers a job that has no id of its own, and so can have no line in the results file.
    pub fn refuse(&mut self, shown_id: Value, why: String) {
        self.refused.push_back(JobResult::refused(shown_id, why));
    }

    /// Like [`submit`](Self::submit), but for an id that is taken it returns the line, or else the
    /// position from 1, of the job that has it.
    pub fn try_submit(&mut self, job: Job) -> Result<(), i64> {
        self.jobs_seen += 1;
        match self.batch_index.enter(&job.name(), job.line.unwrap_or(self.jobs_seen)) {
            Ok(Entered::New) => {
                let (runner, checkpoint) = (self.runner.clone(), self.checkpoint.clone());
                let (batch_index, name) = (self.batch_index.clone(), job.name());
                self.running.spawn(async move {
                    let earlier = batch_index.take_run(&key_of(&name)).map_err(Error::failed)?;
                    runner.run(job, earlier, || checkpoint.new_run_id(&name)).await
                });
            }
            Ok(Entered::Finished { is_dry_run: true }) if !self.runner.is_dry_run(&job) => {
                self.fail(job.has_only_dry_result());
            }
            Ok(Entered::Finished { .. }) => {}
            Ok(Entered::Duplicate(first)) => return Err(first),
            Err(error) => self.fail(Error::failed(error)),
        }
        Ok(())
    }

    /// Waits for the next job that ends, and writes its result. Returns `None` if no job is running.
    /// Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Option<JobResult> {
        if let Some(refused) = self.refused.pop_front() {
            self.progress.count(refused.result.status);
            return Some(refused);
        }
        loop {
            let ended = self.running.join_next().await?;
            match ended.map_err(Error::failed).flatten().and_then(|ended| self.keep(ended)) {
                Ok(Some(ended)) => return Some(ended),
                Ok(None) => {}
                Err(failure) => self.fail(failure),
            }
        }
    }

    fn keep(&mut self, ended: Option<JobResult>) -> Result<Option<JobResult>, Error> {
        if let Some(ended) = &ended {
            if let Some(results) = &mut self.results {
                results.add(ended)?;
            }
            self.progress.count(ended.result.status);
            if let Some(task) = &ended.task {
                self.scores.count(task, ended.result.verdict);
            }
        }
        Ok(ended)
    }

    /// Ends a batch whose jobs have all been submitted and have ended. It cannot be resumed after that.
    pub async fn finish(&mut self) -> Result<(), Error> {
        self.leave_unfinished().await?;
        self.checkpoint.end(&self.runner.cell, &self.batch_index).await
    }

    /// Ends a batch so that it can be resumed. The jobs that are still running are interrupted.
    pub async fn leave_unfinished(&mut self) -> Result<(), Error> {
        self.runner.stop.cancel();
        while self.next().await.is_some() {}
        // The file is closed here, since its lock would keep the batch from being resumed.
        let synced = self.results.take().map_or(Ok(()), |results| results.sync());
        self.failure.take().map_or(synced, Err)
    }
}

/// The jobs are interrupted and not aborted, so that the journal records how each of them ended.
impl Drop for JobPool {
    fn drop(&mut self) {
        self.runner.stop.cancel();
        self.running.detach_all();
    }
}

/// Returns how many jobs to run at once on this machine. Scripts also wait for tools, so that is more
/// than the cores, as far as the free memory holds jobs that all use their whole limit.
fn jobs_that_fit(cell: &Cell) -> usize {
    let system = System::new_with_specifics(
        RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()),
    );
    let free_bytes = system.map_or(0, |system| {
        // What a container has cached can be given back, so only its resident memory counts as used.
        let in_container =
            system.cgroup_limits().map(|own| own.total_memory.saturating_sub(own.rss));
        in_container.unwrap_or(u64::MAX).min(system.available_memory())
    });
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let job_bytes = cell.executor.settings.grant.limits.memory_bytes.max(1);
    ((free_bytes / job_bytes) as usize).clamp(1, 4 * cores)
}

/// Refuses a results file that a job could change, since it could then forge another job's result.
fn check_out_of_reach(cell: &Cell, results_file: &Path) -> Result<(), Error> {
    let settings = &cell.executor.settings;
    let writable = [&settings.grant.workspace].into_iter().chain(&settings.artifacts);
    for grant in writable.filter(|grant| grant.writable) {
        let Some(folder) = &grant.folder else { continue };
        let is_device = results_file.exists() && !results_file.is_file();
        let mut ways = JobPool::own_files(results_file)
            .into_iter()
            .flat_map(|file| paths_inside(folder, &file));
        if !is_device && ways.any(|inside| grant.rules.check_write(&inside).is_ok()) {
            return Err(Error::invalid(format!(
                "jobs could change {}, since they may write to {}; keep the results elsewhere",
                results_file.display(),
                folder.display()
            )));
        }
    }
    Ok(())
}
