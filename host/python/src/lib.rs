//! What the Python package builds on. Everything crosses as JSON text.

mod callbacks;
mod thread_state;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use serde::Deserialize;
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;
use toolcell::{Error, Finding, RunResult, Script};
use toolcell_runtime::RunError;

use crate::callbacks::{Declared, approval, tool};

const SIGNAL_CHECK: Duration = Duration::from_millis(50);

pyo3::create_exception!(
    toolcell,
    BackendError,
    PyRuntimeError,
    "The sandbox could not run the script, or the journal cannot be used."
);

/// With the process that its threads belong to.
static RUNTIME: LazyLock<(Runtime, u32)> =
    LazyLock::new(|| (Runtime::new().expect("the system has threads"), std::process::id()));

fn runtime() -> PyResult<&'static Runtime> {
    let forked = "toolcell was used before this process forked; start processes with spawn instead";
    (RUNTIME.1 == std::process::id())
        .then_some(&RUNTIME.0)
        .ok_or_else(|| PyRuntimeError::new_err(forked))
}

fn invalid(problem: impl ToString) -> PyErr {
    PyValueError::new_err(problem.to_string())
}

fn bad_arguments(why: impl std::fmt::Display) -> RunError {
    RunError::Invalid(format!("the arguments are not valid JSON: {why}"))
}

fn raised(error: Error) -> PyErr {
    match error {
        Error::Backend(_) | Error::Journal(_) => BackendError::new_err(error.to_string()),
        _ => invalid(error),
    }
}

fn to_json(value: impl serde::Serialize) -> PyResult<String> {
    serde_json::to_string(&value).map_err(invalid)
}

/// Waits without the GIL. At Ctrl-C it cancels `stop`, lets the work wind down, and then raises.
fn wait<T: Send>(
    py: Python<'_>,
    stop: Option<&CancellationToken>,
    work: impl Future<Output = T> + Send,
) -> PyResult<T> {
    let (handle, mut work) = (runtime()?.handle(), Box::pin(work));
    loop {
        let slice = py.detach(|| {
            handle.block_on(async { tokio::time::timeout(SIGNAL_CHECK, &mut work).await })
        });
        if let Ok(done) = slice {
            return Ok(done);
        }
        if let Err(signal) = py.check_signals() {
            if let Some(stop) = stop {
                stop.cancel();
                py.detach(|| drop(handle.block_on(work)));
            }
            return Err(signal);
        }
    }
}

fn from_json<T: for<'a> Deserialize<'a>>(json: &str) -> PyResult<T> {
    serde_json::from_str(json).map_err(invalid)
}

#[pyclass(frozen)]
struct Cell(toolcell::Cell);

#[pymethods]
impl Cell {
    #[new]
    fn new(
        options: &str,
        home: Option<PathBuf>,
        tools: &str,
        dispatch: Py<PyAny>,
        ask: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let mut builder = toolcell::cli::builder_from(from_json(options)?).map_err(invalid)?;
        let dispatch = Arc::new(dispatch);
        for declared in from_json::<Vec<Declared>>(tools)? {
            builder = builder.tool(tool(declared, dispatch.clone()));
        }
        if let Some(home) = home {
            builder = builder.home(home);
        }
        if let Some(ask) = ask.map(Arc::new) {
            builder = builder.on_approval(move |question| approval(ask.clone(), question));
        }
        builder.build().map(Self).map_err(raised)
    }

    /// The arguments may be a model's, so a mistake in them becomes the run's result.
    fn prepare(&self, arguments: &str) -> Run {
        let script = serde_json::from_str(arguments)
            .map_err(bad_arguments)
            .and_then(|arguments| self.0.executor().script_from_model(arguments));
        match script {
            Ok(script) => Run::new(&self.0, script, Origin::Arguments),
            Err(mistake) => Run::refused(&mistake),
        }
    }

    /// A run whose result says why its arguments could not be written as JSON.
    fn refuse(&self, why: &str) -> Run {
        Run::refused(&bad_arguments(why))
    }

    fn resumption(
        &self,
        py: Python<'_>,
        run: &str,
        done: &str,
        not_done: Vec<u64>,
    ) -> PyResult<Run> {
        let done = from_json::<Vec<_>>(done)?
            .into_iter()
            .map(|(call, result)| (call, Finding::Done(result)));
        let findings = done.chain(not_done.into_iter().map(|call| (call, Finding::NotDone)));
        let script = wait(py, None, self.0.resumption(run, findings))?.map_err(raised)?;
        Ok(Run::new(&self.0, script, Origin::Journal))
    }

    fn answer(&self, py: Python<'_>, question: &str, answer: String) -> PyResult<()> {
        let answer = serde_json::from_value(answer.into()).map_err(invalid)?;
        wait(py, None, self.0.answer(&from_json(question)?, answer))?.map_err(raised)
    }

    fn show(&self, py: Python<'_>, run: &str) -> PyResult<String> {
        to_json(wait(py, None, self.0.show(run))?.map_err(raised)?)
    }

    fn diff(&self, py: Python<'_>, run: &str) -> PyResult<String> {
        wait(py, None, self.0.diff(run))?.map_err(raised)
    }

    fn undo(&self, py: Python<'_>, run: &str, keep_edits: bool) -> PyResult<String> {
        to_json(wait(py, None, self.0.undo(run, keep_edits))?.map_err(raised)?)
    }

    fn preview_undo(&self, py: Python<'_>, run: &str, keep_edits: bool) -> PyResult<String> {
        to_json(wait(py, None, self.0.preview_undo(run, keep_edits))?.map_err(raised)?)
    }

    fn apply(&self, py: Python<'_>, run: &str) -> PyResult<String> {
        // Nothing listens to the token. With one, Ctrl-C waits until the changes are recorded.
        let uninterrupted = CancellationToken::new();
        to_json(wait(py, Some(&uninterrupted), self.0.apply(run))?.map_err(raised)?)
    }

    /// It needs no runtime, so that it works at exit and after a fork.
    fn flush(&self, py: Python<'_>) {
        py.detach(|| futures::executor::block_on(self.0.flush()));
    }

    fn definition(&self, py: Python<'_>) -> PyResult<String> {
        to_json((wait(py, None, self.0.description())?, self.0.input_schema()))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        wait(py, None, self.0.close())
    }
}

#[pyclass(frozen)]
struct Run {
    #[pyo3(get)]
    id: String,
    stop: CancellationToken,
    pending: std::sync::Mutex<Option<BoxFuture<'static, Result<RunResult, RunError>>>>,
}

/// Where a run's script came from.
#[derive(PartialEq)]
enum Origin {
    Arguments,
    Journal,
}

impl Run {
    fn new(cell: &toolcell::Cell, script: Script, origin: Origin) -> Self {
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

    fn refused(mistake: &RunError) -> Self {
        // The package tells overlapping runs apart by their ids, so even this one needs its own.
        let id = Script::new("").run_id().to_owned();
        let work = std::future::ready(Ok(mistake.to_result()));
        Self { id, stop: CancellationToken::new(), pending: Some(work.boxed()).into() }
    }

    fn work(&self) -> PyResult<impl Future<Output = PyResult<(String, String)>> + use<>> {
        let pending = self.pending.lock().ok().and_then(|mut it| it.take());
        let work = pending.ok_or_else(|| invalid("it has already run"))?;
        Ok(async move {
            let result = work.await.map_err(|error| raised(error.into()))?;
            Ok((to_json(&result)?, result.for_model()))
        })
    }
}

#[pymethods]
impl Run {
    /// Returns the result, and what a model is shown of it.
    fn finish(&self, py: Python<'_>) -> PyResult<(String, String)> {
        wait(py, Some(&self.stop), self.work()?)?
    }

    /// Calls `done` from another thread, with what `finish` would return or raise.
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

#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| toolcell::cli::main(arguments))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{BackendError, Cell, Run, main};
}
