//! Work that Python can wait for on a thread or on an event loop, whichever its caller uses.

use std::sync::Mutex;

use futures::FutureExt;
use futures::future::BoxFuture;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use serde::Serialize;
use tokio_util::sync::CancellationToken;
use toolcell::Error;

use crate::convert::{invalid, to_exception};
use crate::waiting::{runtime, wait};

/// Makes the Python value of a result, once the GIL is held.
type Ready = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

#[pyclass(frozen)]
pub struct Operation {
    work: Mutex<Option<BoxFuture<'static, Ready>>>,
    abandoned: CancellationToken,
}

impl Operation {
    /// `work` is dropped at Ctrl-C, or when its caller is cancelled.
    pub fn new<T>(work: impl Future<Output = Result<T, Error>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let work = work.map(|result| -> Ready {
            Box::new(move |py| result.map_err(to_exception)?.into_py_any(py))
        });
        Self { work: Some(work.boxed()).into(), abandoned: CancellationToken::new() }
    }

    /// Makes an operation whose result is JSON text.
    pub fn json<T: Serialize>(
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Self {
        Self::new(work.map(|result| Ok(serde_json::json!(result?).to_string())))
    }

    fn take(&self) -> PyResult<BoxFuture<'static, Ready>> {
        let work = self.work.lock().ok().and_then(|mut work| work.take());
        work.ok_or_else(|| invalid("it has already been waited for"))
    }
}

#[pymethods]
impl Operation {
    fn wait(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        wait(py, None, self.take()?)?(py)
    }

    /// Returns at once. Another thread later calls `done` with what `wait` would return or raise.
    fn start(&self, done: Py<PyAny>) -> PyResult<()> {
        let (work, abandoned) = (self.take()?, self.abandoned.clone());
        runtime()?.spawn(async move {
            let Some(ready) = abandoned.run_until_cancelled(work).await else { return };
            let report = move |py: Python<'_>| {
                let value = ready(py).unwrap_or_else(|error| error.into_value(py).into_any());
                drop(done.call1(py, (value,)));
            };
            // Waiting for the GIL must not hold up other work.
            tokio::task::spawn_blocking(move || Python::try_attach(report));
        });
        Ok(())
    }

    fn abandon(&self) {
        self.abandoned.cancel();
    }
}
