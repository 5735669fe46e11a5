//! The native module that the Python package builds on. It only translates, and everything crosses
//! between the two languages as JSON text. It must never hold the GIL while it waits for a run,
//! since the run's tools need the GIL too.

mod agent;
mod answer;
mod batch;
mod callbacks;
mod cell;
mod convert;
mod operation;
mod run;
mod thread_state;
mod waiting;

use std::ffi::OsString;

use pyo3::prelude::*;

#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| toolcell::cli::main(arguments))
}

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    /// Lets a hosted backend find the SDK that an extra has installed beside this package.
    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        let python: Option<String> = module.py().import("sys")?.getattr("executable")?.extract()?;
        if let Some(python) = python.filter(|python| !python.is_empty()) {
            toolcell::set_own_python(python.into());
        }
        Ok(())
    }

    #[pymodule_export]
    use super::{
        agent::Agent, agent::Conversation, answer::Answer, batch::Batch, cell::Cell,
        convert::BackendError, main, operation::Operation, run::Run,
    };
}
