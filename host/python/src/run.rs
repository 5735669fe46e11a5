//! One run, which Python first prepares, so that it knows the run's id before any tool is called.

use futures::FutureExt;
use futures::future::BoxFuture;
use pyo3::prelude::*;
use tokio_util::sync::CancellationToken;
use toolcell::{RunResult, Script};
use toolcell_runtime::RunError;
use toolcell_runtime::relay::Relay;

use crate::convert::{invalid, to_exception, to_json};
use crate::waiting::{runtime, wait};

#[pyclass(frozen)]
pub struct Run {
    #[pyo3(get)]
    id: String,
    stop: CancellationToken,
    pending: std::sync::Mutex<Option<BoxFuture<'static, Result<RunResult, RunError>>>>,
}

/// Where a run's script came from.
#[derive(PartialEq)]
pub enum Origin {
    Arguments,
    Journal,
}

impl Run {
    pub fn new(cell: &toolcell::Cell, script: Script, origin: Origin) -> Self {
        let id = script.run_id().to_owned();
        let stop = CancellationToken::new();
        let script = script.interrupt_on(stop.clone().cancelled_owned());
        let cell = cell.clone();
        let work = async move {
            let executor = cell.executor();
            executor.execute(script).await.or_else(|error| {
                let is_mistake =
                    origin == Origin::Arguments && executor.is_caused_by_arguments(&error);
                if is_mistake { Ok(error.to_result()) } else { Err(error) }
            })
        };
        Self { id, stop, pending: Some(work.boxed()).into() }
    }

    pub fn refused(mistake: &RunError) -> Self {
        // The package tells overlapping runs apart by their ids, so even this one needs its own.
        let id = Script::new("").run_id().to_owned();
        let work = std::future::ready(Ok(mistake.to_result()));
        Self { id, stop: CancellationToken::new(), pending: Some(work.boxed()).into() }
    }

    fn work(&self) -> PyResult<impl Future<Output = PyResult<(String, String)>> + use<>> {
        let pending = self.pending.lock().ok().and_then(|mut pending| pending.take());
        let work = pending.ok_or_else(|| invalid("it has already run"))?;
        Ok(async move {
            let result = Relay::new(work).await.map_err(|error| to_exception(error.into()))?;
            Ok((to_json(&result)?, result.for_model()))
        })
    }
}

#[pymethods]
impl Run {
    /// Waits for the run to end. Returns its result as JSON, and the text that a model is shown.
    fn finish(&self, py: Python<'_>) -> PyResult<(String, String)> {
        wait(py, Some(&self.stop), self.work()?)?
    }

    /// Starts the run and returns at once. When the run ends, another thread calls `done` with what
    /// `finish` would return or raise.
    fn start(&self, done: Py<PyAny>) -> PyResult<()> {
        let work = self.work()?;
        runtime()?.spawn(async move {
            let outcome = work.await;
            let report = move |py: Python<'_>| match outcome {
                Ok(result) => done.call1(py, (result,)),
                Err(error) => done.call1(py, (error.into_value(py),)),
            };
            // Waiting for the GIL must not hold up other runs.
            tokio::task::spawn_blocking(move || {
                Python::try_attach(|py| drop(report(py))).map(drop)
            });
        });
        Ok(())
    }

    fn interrupt(&self) {
        self.stop.cancel();
    }
}
