//! A message that is too long for one request. It is stored whole; the model is shown its first
//! part, and reads the others in order with the tool `read_input`.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use toolcell_runtime::{Call, CallInternals, Effects, Tool, ToolError};

use crate::history::History;
use crate::late::Late;
use crate::message::as_data;
use crate::model::tokens;
use crate::{Agent, Message};

pub const TOOL: &str = "read_input";
const DESCRIPTION: &str = "Read the next part of a long message, from a byte offset.";
/// The model is also shown this much of the end, since people often put their question there.
const ENDING_BYTES: usize = 400;
/// A result needs this much beside its part, to say where that lies and whose it is.
const FRAME_BYTES: usize = 700;
const MIN_PART_BYTES: usize = 100;

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// The default is the latest long one.
    message: Option<usize>,
    offset: usize,
}

/// Returns the window that parts are cut for. A fallback must be able to go on with the same parts.
fn window(agent: &Agent) -> usize {
    let usual = agent.settings.context_tokens;
    let windows = agent.models.main().iter().map(|model| model.context_tokens().unwrap_or(usual));
    windows.min().unwrap_or(usual)
}

/// Whether the agent has this module's tool. A user's tool of the same name takes its place.
pub fn has_tool(agent: &Agent) -> bool {
    let tools = agent.executor.settings.grant.tools.for_model().now();
    tools.describe(TOOL).is_ok_and(|tool| tool.description == DESCRIPTION)
}

/// Whether a message is read in parts, since it would take more than half of the window.
pub fn is_long(agent: &Agent, message: &Message) -> bool {
    let Message::User { text, .. } = message else { return false };
    let limit = window(agent) / 2;
    text.len() > limit && tokens::rough_start(text, limit).len() < text.len() && has_tool(agent)
}

/// Returns the part that starts at `offset`, with a last line that says how to go on.
fn part(
    agent: &Agent,
    message: &Message,
    number: usize,
    offset: usize,
    max_bytes: usize,
) -> String {
    let text = message.text();
    let offset = text.floor_char_boundary(offset);
    let mut part = tokens::rough_start(&text[offset..], window(agent) / 8);
    let labelled =
        |part: &str| message.source().map_or(part.into(), |source| as_data(source, part));
    while labelled(part).len() + FRAME_BYTES > max_bytes && part.len() > MIN_PART_BYTES {
        part = &part[..part.floor_char_boundary(part.len() / 8 * 7)];
    }
    if offset + part.len() < text.len()
        && let Some(last) = part.rfind('\n').or(part.rfind(' ')).filter(|at| *at > part.len() / 2)
    {
        part = &part[..=last];
    }
    let (end, total) = (offset + part.len(), text.len());
    let next = match end < total {
        true => {
            format!("Note what matters in them, then call {TOOL}(message={number}, offset={end}).")
        }
        false => "That is its end.".into(),
    };
    format!(
        "{}\n[Those were bytes {offset} to {end} of {total} in message {number}. {next}]",
        labelled(part)
    )
}

/// Returns what the model is shown of a long message.
pub fn first_part(agent: &Agent, message: &Message, number: usize) -> String {
    let text = message.text();
    let ending = &text[text.ceil_char_boundary(text.len().saturating_sub(ENDING_BYTES))..];
    format!(
        "{}\n[The message is too long to show at once. Read all of it before you answer. It ends:]\n{}",
        part(agent, message, number, 0, usize::MAX),
        message.source().map_or(ending.into(), |source| as_data(source, ending))
    )
}

/// Returns how many bytes of the message with this number the model has not been shown.
pub fn unread_bytes(agent: &Agent, all: &[Message], number: usize) -> usize {
    let range = |result: &str| -> Option<(usize, usize)> {
        let words = Vec::from_iter(result.rsplit_once("\n[Those were bytes ")?.1.split([' ', '.']));
        let [start, "to", end, "of", _, "in", "message", message, ..] = words[..] else {
            return None;
        };
        Some((start.parse().ok()?, end.parse().ok()?)).filter(|_| message.parse() == Ok(number))
    };
    let first = part(agent, &all[number], number, 0, usize::MAX);
    let later = all[number..].iter().filter(|message| is_part(message)).map(Message::text);
    let mut ranges = Vec::from_iter(later.chain([&*first]).filter_map(range));
    ranges.sort_unstable();
    let (mut unread, mut reached) = (0, 0);
    for (start, end) in ranges {
        unread += start.saturating_sub(reached);
        reached = end.max(reached);
    }
    unread + all[number].text().len().saturating_sub(reached)
}

/// Whether a message is a part that the model has read.
pub fn is_part(message: &Message) -> bool {
    matches!(message, Message::Tool { tool, has_failed: false, .. } if tool == TOOL)
}

pub fn tools(agent: &Late<Agent>) -> Vec<Tool> {
    let agent = agent.clone();
    let tool = Tool::with_call(TOOL, DESCRIPTION, move |arguments, call| {
        let agent = agent.get();
        async move { read(&agent?, arguments, &call).await }
    });
    vec![tool.effects(Effects::default().read_only(true).steers_agent(true))]
}

async fn read(agent: &Arc<Agent>, arguments: Arguments, call: &Call) -> Result<String, ToolError> {
    let Arguments { message, offset } = arguments;
    let id = call.conversation().ok_or_else(|| ToolError::new("only a conversation has input"))?;
    let history = History::load(&agent.home, id).await?;
    let all = &history.messages;
    let number = message.or_else(|| all.iter().rposition(|message| is_long(agent, message)));
    let Some(number) = number.filter(|number| all.get(*number).is_some_and(Message::is_request))
    else {
        return Err(ToolError::invalid_arguments("there is no such long message"));
    };
    let total = all[number].text().len();
    if offset >= total {
        return Err(ToolError::invalid_arguments(format!("the message ends at offset {total}")));
    }
    let max_bytes = agent.executor.grant_within(&call.restrictions())?.limits.max_output_bytes;
    Ok(part(agent, &all[number], number, offset, max_bytes))
}
