//! What the Python package builds on. Everything crosses as JSON text.

use std::ffi::OsString;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;
use toolcell::{Call, Effects, Error, Script, Tool, ToolError};

const SIGNAL_CHECK: Duration = Duration::from_millis(50);

pyo3::create_exception!(
    toolcell,
    BackendError,
    PyRuntimeError,
    "The sandbox could not run the script."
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

fn raised(error: Error) -> PyErr {
    match error {
        Error::Backend(_) => BackendError::new_err(error.to_string()),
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

#[derive(Deserialize)]
struct Declared {
    name: String,
    description: String,
    input_schema: Value,
    output_schema: Value,
    effects: Effects,
}

/// `dispatch(run_id, key, name, arguments)` returns whether it worked, and the result or the message.
fn tool(declared: Declared, dispatch: Arc<Py<PyAny>>) -> Tool {
    let name = declared.name.clone();
    let handler = move |arguments: Value, call: Call| {
        let (dispatch, name) = (dispatch.clone(), name.clone());
        // It owns `call`, so that the next call on its resource waits even after a timeout.
        let in_python = move || {
            let call = call;
            let request = (&call.run_id, &call.idempotency_key, name, arguments.to_string());
            Python::try_attach(|py| dispatch.call1(py, request)?.extract::<(bool, String)>(py))
        };
        async move {
            match tokio::task::spawn_blocking(in_python).await?.transpose()? {
                Some((true, json)) => Ok(RawValue::from_string(json)?),
                Some((false, message)) => Err(ToolError::new(message)),
                None => Err(ToolError::new("Python is exiting")),
            }
        }
    };
    let tool = Tool::with_call(declared.name, declared.description, handler);
    let tool = tool.input_schema(declared.input_schema).output_schema(declared.output_schema);
    tool.effects(declared.effects)
}

#[pyclass(frozen)]
struct Cell(toolcell::Cell);

#[pymethods]
impl Cell {
    #[new]
    fn new(options: &str, tools: &str, dispatch: Py<PyAny>) -> PyResult<Self> {
        let builder = toolcell::cli::builder_from(serde_json::from_str(options).map_err(invalid)?);
        let (tools, dispatch) =
            (serde_json::from_str::<Vec<Declared>>(tools).map_err(invalid)?, Arc::new(dispatch));
        let builder = tools.into_iter().fold(builder.map_err(invalid)?, |builder, it| {
            builder.tool(tool(it, dispatch.clone()))
        });
        builder.build().map(Self).map_err(raised)
    }

    fn prepare(&self, request: &str) -> PyResult<Run> {
        let stop = CancellationToken::new();
        let script = Script::from_request(serde_json::from_str(request).map_err(invalid)?)
            .map_err(invalid)?;
        let (id, script) =
            (script.run_id().to_owned(), script.interrupt_on(stop.clone().cancelled_owned()));
        Ok(Run { id, stop, pending: Some((self.0.clone(), script)).into() })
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
    pending: std::sync::Mutex<Option<(toolcell::Cell, Script)>>,
}

impl Run {
    fn work(&self) -> PyResult<impl Future<Output = PyResult<(String, String)>> + use<>> {
        let pending = self.pending.lock().ok().and_then(|mut it| it.take());
        let (cell, script) = pending.ok_or_else(|| invalid("it has already run"))?;
        Ok(async move {
            let result = cell.run(script).await.map_err(raised)?;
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
