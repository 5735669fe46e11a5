//! A batch that Python feeds from its own thread, so that any iterator of jobs works.

use std::path::PathBuf;

use pyo3::prelude::*;
use tokio::sync::{Mutex, MutexGuard};
use toolcell::{Job, JobPool, PoolSettings};

use crate::convert::{ResultParts, invalid, to_exception, to_json, to_parts};
use crate::waiting::{runtime, wait, wait_uninterrupted};

#[pyclass(frozen)]
pub struct Batch {
    pool: Mutex<JobPool>,
    /// The id of each of the batch's runs starts with this.
    #[pyo3(get)]
    run_id_prefix: String,
}

impl Batch {
    pub fn open(
        py: Python<'_>,
        cell: &toolcell::Cell,
        concurrency: Option<usize>,
        results_file: Option<PathBuf>,
        resume: bool,
    ) -> PyResult<Self> {
        let settings = PoolSettings { concurrency, results_file, resume, ..Default::default() };
        wait(py, None, cell.warm_up())?.map_err(to_exception)?;
        let pool = wait(py, None, JobPool::open(cell, settings))?.map_err(to_exception)?;
        Ok(Self { run_id_prefix: pool.run_id_prefix(), pool: Mutex::new(pool) })
    }

    /// One generator owns the batch, and Python lets only one thread run a generator at a time.
    fn pool(&self) -> PyResult<MutexGuard<'_, JobPool>> {
        self.pool.try_lock().map_err(|_| invalid("another thread is using this batch"))
    }
}

#[pymethods]
impl Batch {
    fn has_room(&self) -> PyResult<bool> {
        Ok(self.pool()?.has_room())
    }

    fn has_failed(&self) -> PyResult<bool> {
        Ok(self.pool()?.has_failed())
    }

    /// Starts a job, given as a line of a batch file. One with no usable id is answered under
    /// `position`.
    fn submit(&self, job: &str, position: u64) -> PyResult<()> {
        let _in_runtime = runtime()?.enter();
        match Job::from_json(job.as_bytes()) {
            Ok(job) => self.pool()?.submit(job),
            Err(why) => self.pool()?.refuse(position.into(), why),
        }
        Ok(())
    }

    /// Answers a job that could not be written as JSON.
    fn refuse(&self, id: &str, why: String) -> PyResult<()> {
        self.pool()?.refuse(serde_json::from_str(id).map_err(invalid)?, why);
        Ok(())
    }

    /// Waits for a job to end. Returns its result, or `None` if no job is running.
    fn next(&self, py: Python<'_>) -> PyResult<Option<ResultParts>> {
        let mut pool = self.pool()?;
        let ended = wait(py, None, pool.next())?;
        ended.map(|ended| to_parts(&ended, &ended.result)).transpose()
    }

    fn progress(&self) -> PyResult<String> {
        to_json(self.pool()?.progress())
    }

    /// Ends the batch. Unless `is_complete`, running jobs are interrupted and it can be resumed.
    fn close(&self, py: Python<'_>, is_complete: bool) -> PyResult<()> {
        let mut pool = self.pool()?;
        let closing =
            async { if is_complete { pool.finish().await } else { pool.leave_unfinished().await } };
        wait_uninterrupted(py, closing)?.map_err(to_exception)
    }
}
