//! The Tokio runtime, and how a Python thread waits for work on it.

use std::sync::LazyLock;
use std::time::Duration;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;

/// A waiting thread checks this often whether Ctrl-C was pressed.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);

/// The runtime is kept with the id of its process, since a forked child has none of its threads.
static RUNTIME: LazyLock<(Runtime, u32)> =
    LazyLock::new(|| (Runtime::new().expect("the system has threads"), std::process::id()));

pub fn runtime() -> PyResult<&'static Runtime> {
    let forked = "toolcell was used before this process forked; start processes with spawn instead";
    let (runtime, process_id) = &*RUNTIME;
    if *process_id != std::process::id() {
        return Err(PyRuntimeError::new_err(forked));
    }
    Ok(runtime)
}

/// Waits without the GIL. At Ctrl-C it cancels `stop`, lets the work wind down, and then raises.
pub fn wait<T: Send>(
    py: Python<'_>,
    stop: Option<&CancellationToken>,
    work: impl Future<Output = T> + Send,
) -> PyResult<T> {
    let handle = runtime()?.handle();
    let mut work = Box::pin(work);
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

/// Waits for work that must not be left half done. Ctrl-C is raised only once the work has ended.
pub fn wait_uninterrupted<T: Send>(
    py: Python<'_>,
    work: impl Future<Output = T> + Send,
) -> PyResult<T> {
    wait(py, Some(&CancellationToken::new()), work)
}
