//! The tool `ask_model`, with which a script puts one question to the model.

mod schema;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use toolcell_runtime::{Call, Effects, Tool, ToolError, ToolInternals, clip};

use self::schema::ReplySchema;
use crate::events::Stage;
use crate::late::Late;
use crate::model::{Request, Stop};
use crate::run_scope::RunScope;
use crate::{Agent, Message};

const INSTRUCTIONS: &str = include_str!("../../prompts/ask_model.md");
const MAX_PROMPT_BYTES: usize = 1 << 20;
/// A reply that does not fit the schema is sent back with the reason, until there were this many.
const MAX_REPLIES: usize = 2;

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    prompt: String,
    /// A JSON Schema that the answer must fit.
    schema: Option<Map<String, Value>>,
}

pub fn tool(agent: &Late<Agent>) -> Tool {
    let agent = agent.clone();
    let description = "Ask a model, which has no tools. Returns text or, with a schema, data.";
    Tool::with_call("ask_model", description, move |arguments, call| {
        let agent = agent.get();
        async move { ask(&agent?, arguments, &call).await }
    })
    .asks_model()
    .effects(Effects::default().steers_agent(true))
}

async fn ask(agent: &Arc<Agent>, arguments: Arguments, call: &Call) -> Result<Value, ToolError> {
    let Arguments { mut prompt, schema } = arguments;
    if prompt.trim().is_empty() || prompt.len() > MAX_PROMPT_BYTES {
        let why = format!("prompt must have 1 to {MAX_PROMPT_BYTES} bytes");
        return Err(ToolError::invalid_arguments(why));
    }
    let schema = schema.map(Value::Object);
    if let Some(schema) = &schema {
        prompt += &format!("\n\nReply with only JSON that fits this schema:\n{schema}");
    }
    let schema = schema.map(ReplySchema::new).transpose().map_err(ToolError::invalid_arguments)?;

    let scope = RunScope::of(agent, call).await?;
    let _permit = scope.questions.acquire().await;
    let mut chain = agent.chain(Stage::AskModel, &scope.trace(call));
    let system = [INSTRUCTIONS.trim().to_owned()];
    let mut messages = vec![Message::user(agent.executor.settings.secrets.mask(&prompt).0)];
    let mut mistake = String::new();
    for _ in 0..MAX_REPLIES {
        let request = Request { system: &system, tools: &[], messages: &messages };
        let replied = chain.reply(&request, &|_| {}).await;
        let reply = replied.map_err(|error| ToolError::new(error.message))?;
        let text = reply.message.text().trim().to_owned();
        match reply.stop {
            Stop::Complete if reply.message.calls().is_empty() => {}
            Stop::Complete => {
                return Err(ToolError::new("the model made a call, and has no tools"));
            }
            Stop::Refused(why) => {
                return Err(ToolError::new(format!("the model refused: {}", clip(&why, 500))));
            }
            _ => return Err(ToolError::new("the model's reply was cut off").detail("text", text)),
        }
        let Some(schema) = &schema else { return Ok(text.into()) };
        match schema.read(&text) {
            Ok(value) => return Ok(value),
            Err(why) => mistake = why,
        }
        let correction = format!("That does not fit: {mistake}. Reply with only the JSON.");
        messages.extend([reply.message, Message::user(correction)]);
    }
    Err(ToolError::new(format!("the model's reply does not fit the schema: {mistake}")))
}
