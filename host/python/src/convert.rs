//! Turns Rust's values and errors into Python's.

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use serde::de::DeserializeOwned;
use toolcell::{Error, RunResult};
use toolcell_runtime::ResultInternals;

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

/// What Python makes a `Result` from: its JSON, the text that a model is shown, the value with its
/// tags, and the content of each file.
pub type ResultParts = (String, String, Option<String>, Vec<Option<Vec<u8>>>);

/// `whole` is the result itself, or that of the job which has it.
pub fn to_parts(whole: impl serde::Serialize, result: &RunResult) -> PyResult<ResultParts> {
    let contents = result.files.iter().map(|file| file.read().map(<[u8]>::to_vec));
    Ok((
        to_json(whole)?,
        result.for_model(),
        result.tagged_value().map(String::from),
        contents.collect(),
    ))
}
