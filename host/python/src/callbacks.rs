//! Wraps the user's Python functions as tools and as an approver.

use std::sync::Arc;

use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use toolcell::{Answer, Call, Effects, Question, Tool, ToolError};
use toolcell_runtime::relay::unblock;

use crate::convert::to_json;
use crate::thread_state;

#[derive(Deserialize)]
pub struct ToolDeclaration {
    name: String,
    description: String,
    input_schema: Value,
    output_schema: Value,
    effects: Effects,
}

/// Makes a tool that calls `dispatch(run_id, key, name, arguments)`. That returns `"result"` and
/// the result's JSON, or else the outcome of the failed call and its message.
pub fn tool(declaration: ToolDeclaration, dispatch: Arc<Py<PyAny>>) -> Tool {
    let name = declaration.name.clone();
    let handler = move |arguments: Value, call: Call| {
        let dispatch = dispatch.clone();
        let name = name.clone();
        // The closure owns `call`, so that the next call on the same resource waits for it even
        // after a timeout.
        let in_python = move || {
            let call = call;
            let request = (&call.run_id, &call.idempotency_key, name, arguments.to_string());
            Python::try_attach(|py| {
                thread_state::keep(py);
                dispatch.call1(py, request)?.extract::<(String, String)>(py)
            })
        };
        async move {
            let Some((outcome, text)) = unblock(in_python).await?.transpose()? else {
                return Err(ToolError::new("Python is exiting").not_made());
            };
            match outcome.as_str() {
                "result" => Ok(RawValue::from_string(text)?),
                "not_made" => Err(ToolError::new(text).not_made()),
                "made" => Err(ToolError::new(text).made()),
                _ => Err(ToolError::new(text)),
            }
        }
    };
    let tool = Tool::with_call(declaration.name, declaration.description, handler);
    let tool = tool.input_schema(declaration.input_schema).output_schema(declaration.output_schema);
    tool.effects(declaration.effects)
}

/// Calls `ask(run_id, question)`, which returns the name of an answer. Anything else leaves the run
/// pending.
pub async fn approval(ask: Arc<Py<PyAny>>, question: Question) -> Answer {
    let in_python = move || {
        let request = (&question.run_id, to_json(&question).ok()?);
        let word =
            Python::try_attach(|py| ask.call1(py, request).ok()?.extract::<String>(py).ok())??;
        serde_json::from_value(word.into()).ok()
    };
    tokio::task::spawn_blocking(in_python).await.ok().flatten().unwrap_or(Answer::Later)
}
