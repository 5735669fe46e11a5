//! The agent and its conversations, with a method for each thing that the package's classes do.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use serde_json::{Map, Value};
use toolcell::agent::{self, ConversationOptions, Input};
use toolcell_runtime::Approver;

use crate::answer::Answer;
use crate::callbacks::approval;
use crate::cell::{Cell, Source, prepare};
use crate::convert::{from_json, invalid, to_exception};
use crate::operation::Operation;

/// The journal records this as who has answered a question.
const THE_PROGRAM: &str = "the host program";

#[pyclass(frozen)]
pub struct Agent(agent::Agent);

#[pyclass(frozen)]
pub struct Conversation(agent::Conversation);

#[pymethods]
impl Agent {
    /// Takes the same arguments as a cell.
    #[new]
    fn new(
        py: Python<'_>,
        options: &str,
        source: Option<Source>,
        home: Option<PathBuf>,
        tools: &str,
        dispatch: Py<PyAny>,
        ask: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let setup = prepare(py, options, source, home, tools, dispatch, ask)?;
        let agent = setup.config.agent_builder().and_then(|agent| agent.build(setup.builder));
        let agent = agent.map_err(to_exception)?.entrance("python");
        setup.runs.set(agent.cell());
        Ok(Self(agent))
    }

    fn cell(&self) -> Cell {
        Cell(self.0.cell().clone())
    }

    /// With `is_stored`, the conversation can be found by its id before it has a message.
    fn start(&self, options: &str, is_stored: bool) -> PyResult<Operation> {
        let options = ConversationOptions::from_json(from_json::<Map<_, _>>(options)?);
        let (agent, options) = (self.0.clone(), options.map_err(invalid)?);
        Ok(Operation::new(async move {
            let conversation = agent.start_with(options).await?;
            if is_stored {
                conversation.store().await?;
            }
            Ok(Conversation(conversation))
        }))
    }

    fn resume(&self, id: String) -> Operation {
        let agent = self.0.clone();
        Operation::new(async move { agent.resume(&id).await.map(Conversation) })
    }

    fn conversations(&self, limit: u32) -> Operation {
        let agent = self.0.clone();
        Operation::json(async move { agent.conversations(limit).await })
    }

    /// Waits for the work that is under way, and closes the cell.
    fn finish(&self) -> Operation {
        let agent = self.0.clone();
        Operation::json(async move {
            agent.finish().await;
            Ok(())
        })
    }

    /// Stops the work that is under way so that it can go on later, and closes the cell.
    fn stop(&self) -> Operation {
        let agent = self.0.clone();
        Operation::json(async move {
            agent.cell().close().await;
            Ok(())
        })
    }
}

#[pymethods]
impl Conversation {
    #[getter]
    fn id(&self) -> &str {
        self.0.id()
    }

    /// Has `ask(conversation_id, question)` answer the questions of this conversation and its
    /// children.
    fn set_approver(&self, ask: Py<PyAny>) {
        let (ask, id) = (Arc::new(ask), self.0.id().to_owned());
        let ask = move |question| approval(ask.clone(), id.clone(), question);
        self.0.set_approver(Approver::new(THE_PROGRAM, ask));
    }

    fn send(
        &self,
        text: String,
        images: Vec<Vec<u8>>,
        key: Option<String>,
        metadata: &str,
        has_events: bool,
    ) -> PyResult<Answer> {
        let mut input = images.into_iter().fold(Input::new(text), Input::image);
        input = key.into_iter().fold(input, Input::key);
        for (name, value) in from_json::<Map<String, Value>>(metadata)? {
            input = input.metadata(name, value);
        }
        let conversation = self.0.clone();
        Answer::begin(async move { conversation.send(input).await.map(Some) }, has_events)
    }

    fn go_on(&self) -> PyResult<Answer> {
        let conversation = self.0.clone();
        Answer::begin(async move { conversation.go_on().await }, false)
    }

    fn answer(&self, answer: String, digest: Option<String>) -> PyResult<Answer> {
        let answer = serde_json::from_value(answer.into()).map_err(invalid)?;
        let conversation = self.0.clone();
        let answering = async move {
            conversation.answer(answer, digest.as_deref(), THE_PROGRAM).await.map(Some)
        };
        Answer::begin(answering, false)
    }

    fn cancel(&self) -> Operation {
        let conversation = self.0.clone();
        Operation::json(async move { Ok(conversation.cancel().await?) })
    }

    fn compress(&self) -> Operation {
        let conversation = self.0.clone();
        Operation::json(async move { Ok(conversation.compress().await?) })
    }

    fn view(&self) -> Operation {
        let conversation = self.0.clone();
        Operation::json(async move { Ok(conversation.view().await?) })
    }

    fn close(&self) -> Operation {
        let conversation = self.0.clone();
        Operation::json(async move {
            conversation.close().await;
            Ok(())
        })
    }
}
