//! Turns Rust's values and errors into Python's.

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use serde::de::DeserializeOwned;
use toolcell::Error;

pyo3::create_exception!(
    toolcell,
    BackendError,
    PyRuntimeError,
    "The sandbox could not run the script, or the journal or a batch's results cannot be written."
);

pub fn invalid(problem: impl ToString) -> PyErr {
    PyValueError::new_err(problem.to_string())
}

pub fn to_exception(error: Error) -> PyErr {
    match error {
        Error::Backend(_) | Error::Journal(_) | Error::Failed(_) => {
            BackendError::new_err(error.to_string())
        }
        _ => invalid(error),
    }
}

pub fn to_json(value: impl serde::Serialize) -> PyResult<String> {
    serde_json::to_string(&value).map_err(invalid)
}

pub fn from_json<T: DeserializeOwned>(json: &str) -> PyResult<T> {
    serde_json::from_str(json).map_err(invalid)
}
