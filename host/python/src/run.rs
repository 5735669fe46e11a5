//! One run, which Python first prepares, so that it knows the run's id before any tool is called.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use pyo3::prelude::*;
use tokio_util::sync::CancellationToken;
use toolcell::{RunResult, Script};
use toolcell_runtime::RunError;
use toolcell_runtime::relay::Relay;

use crate::callbacks::{OUTPUT_BUFFER_BYTES, forward_output};
use crate::convert::{ResultParts, invalid, to_exception, to_parts};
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
    /// `write` gets the script's output as it is printed.
    pub fn new(
        cell: &toolcell::Cell,
        script: Script,
        origin: Origin,
        write: Option<Py<PyAny>>,
    ) -> Self {
        let id = script.run_id().to_owned();
        let stop = CancellationToken::new();
        let mut script = script.interrupt_on(stop.clone().cancelled_owned());
        let mut forwarding = Vec::new();
        if let Some(write) = write.map(Arc::new) {
            let [stdout, stderr] = ["stdout", "stderr"].map(|stream| {
                let (writer, reader) = tokio::io::duplex(OUTPUT_BUFFER_BYTES);
                forwarding.push(forward_output(reader, stream, id.clone(), write.clone()));
                writer
            });
            script = script.stream_to(stdout, stderr);
        }
        let cell = cell.clone();
        let work = async move {
            let executor = cell.executor();
            let (outcome, _) =
                tokio::join!(executor.execute(script), futures::future::join_all(forwarding));
            outcome.or_else(|error| {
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

    fn work(&self) -> PyResult<impl Future<Output = PyResult<ResultParts>> + use<>> {
        let pending = self.pending.lock().ok().and_then(|mut pending| pending.take());
        let work = pending.ok_or_else(|| invalid("it has already run"))?;
        Ok(async move {
            let result = Relay::new(work).await.map_err(|error| to_exception(error.into()))?;
            to_parts(&result, &result)
        })
    }
}

#[pymethods]
impl Run {
    /// Waits for the run to end.
    fn finish(&self, py: Python<'_>) -> PyResult<ResultParts> {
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
