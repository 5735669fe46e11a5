//! Wraps the user's Python functions as tools and as an approver.

use std::sync::{Arc, OnceLock};

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::io::{AsyncReadExt, DuplexStream};
use toolcell::{Answer, Call, Effects, Question, Tool, ToolError};
use toolcell_runtime::journal::Journal;
use toolcell_runtime::relay::unblock;
use toolcell_runtime::{CallInternals, ExactValues, tags};

use crate::convert::to_json;
use crate::thread_state;

/// This much of each stream of output may wait for its callback.
pub const OUTPUT_BUFFER_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
pub struct ToolDeclaration {
    name: String,
    description: String,
    input_schema: Value,
    output_schema: Value,
    effects: Effects,
}

/// Makes a tool that calls `dispatch(run_id, conversation_id, key, name, arguments)`. For a child's
/// call the ids are its topmost ancestor's, since Python knows only what it has started itself.
pub fn tool(py: Python<'_>, declaration: ToolDeclaration, dispatch: &Py<PyAny>) -> Tool {
    let callee = Arc::new((dispatch.clone_ref(py), PyString::new(py, &declaration.name).unbind()));
    let handler = move |arguments: Value, call: Call| {
        let callee = callee.clone();
        // The closure owns `call`, so that the next call on the same resource waits for it even
        // after a timeout.
        let in_python = move || {
            let call = call;
            let (dispatch, name) = &*callee;
            let arguments = tags::exact_json(&arguments);
            let answer = Python::try_attach(|py| {
                thread_state::keep(py);
                let (run_id, conversation) = call.root();
                let request = (run_id, conversation, &call.idempotency_key, name, arguments);
                read_answer(&dispatch.bind(py).call1(request)?)
            });
            let json =
                answer.unwrap_or_else(|| Err(ToolError::new("Python is exiting").not_made()));
            Ok(RawValue::from_string(json?)?)
        };
        async move { unblock(in_python).await? }
    };
    let tool = Tool::with_call(declaration.name, declaration.description, handler);
    let tool = tool.input_schema(declaration.input_schema).output_schema(declaration.output_schema);
    tool.effects(declaration.effects).taking(ExactValues::All)
}

/// Reads what `dispatch` returns: the result's JSON as bytes, or else the outcome of the failed call
/// and its message.
fn read_answer(answer: &Bound<'_, PyAny>) -> Result<String, ToolError> {
    if let Ok(json) = answer.cast::<PyBytes>() {
        return Ok(str::from_utf8(json.as_bytes())?.to_owned());
    }
    let (outcome, message) = answer.extract::<(String, String)>()?;
    Err(match outcome.as_str() {
        "not_made" => ToolError::new(message).not_made(),
        "made" => ToolError::new(message).made(),
        _ => ToolError::new(message),
    })
}

/// Finds a run's ancestors in a cell's journal. It is made before the cell, whose approver needs it.
#[derive(Clone, Default)]
pub struct RunTree(Arc<OnceLock<Arc<dyn Journal>>>);

impl RunTree {
    pub fn set(&self, cell: &toolcell::Cell) {
        if let Ok(journal) = cell.executor().journal() {
            self.0.get_or_init(|| journal.clone());
        }
    }

    /// Returns the id of the run's topmost ancestor, or else its own.
    pub async fn root_of(&self, run_id: &str) -> String {
        let mut root = run_id.to_owned();
        while let Some(journal) = self.0.get()
            && let Ok(record) = journal.load(&root).await
            && let Some(parent) = &record.start.parent
        {
            root.clone_from(&parent.run_id);
        }
        root
    }
}

/// Calls `ask(caller, question)`, which returns the name of an answer. Anything else leaves the run
/// pending. `caller` is the id of the run or conversation that Python has started.
pub async fn approval(ask: Arc<Py<PyAny>>, caller: String, question: Question) -> Answer {
    let in_python = move || {
        let request = (caller, to_json(&question).ok()?);
        let word =
            Python::try_attach(|py| ask.call1(py, request).ok()?.extract::<String>(py).ok())??;
        serde_json::from_value(word.into()).ok()
    };
    tokio::task::spawn_blocking(in_python).await.ok().flatten().unwrap_or(Answer::Later)
}

/// Calls `write(run_id, stream, chunk)` with what a script prints, and with an empty chunk at the
/// end. A slow callback holds the script back, and one that returns false interrupts it.
pub async fn forward_output(
    mut output: DuplexStream,
    stream: &'static str,
    run_id: String,
    write: Arc<Py<PyAny>>,
) {
    loop {
        let mut chunk = Vec::with_capacity(OUTPUT_BUFFER_BYTES);
        let is_over = !matches!(output.read_buf(&mut chunk).await, Ok(1..));
        let (write, run_id) = (write.clone(), run_id.clone());
        let in_python = move || {
            let call = |py: Python<'_>| {
                write.call1(py, (run_id, stream, PyBytes::new(py, &chunk)))?.extract(py)
            };
            Python::try_attach(call)
                .is_some_and(|goes_on: PyResult<bool>| goes_on.unwrap_or_default())
        };
        if !tokio::task::spawn_blocking(in_python).await.unwrap_or_default() || is_over {
            return;
        }
    }
}
