//! Counting tokens with OpenAI's `o200k_base`, which only approximates other vendors' models.

use crate::Message;
use crate::model::{Request, ToolDefinition};

/// The marks around each message and call.
const FRAMING: usize = 4;
/// The tokenizer's time grows faster than the length of one word, which a tool's result can choose.
const PIECE_BYTES: usize = 8 << 10;

pub fn of_text(mut text: &str) -> usize {
    let mut count = 0;
    while !text.is_empty() {
        let (piece, rest) = text.split_at(text.floor_char_boundary(PIECE_BYTES));
        count += tiktoken_rs::o200k_base_singleton().count_ordinary(piece);
        text = rest;
    }
    count
}

/// By `count`, which may be [`of_text`] or an upper bound such as `str::len`.
pub fn of_message(message: &Message, count: fn(&str) -> usize) -> usize {
    let (Message::User { text } | Message::Assistant { text, .. } | Message::Tool { text, .. }) =
        message;
    let calls = message
        .calls()
        .iter()
        .map(|call| FRAMING + count(&call.tool) + count(&call.arguments.to_string()));
    FRAMING + count(text) + calls.sum::<usize>()
}

/// All of a request but its messages.
pub fn of_prefix(system: &[String], tools: &[ToolDefinition], count: fn(&str) -> usize) -> usize {
    let tools = tools.iter().map(|it| {
        FRAMING + count(&it.name) + count(&it.description) + count(&it.schema.to_string())
    });
    FRAMING + system.iter().map(|layer| count(layer)).chain(tools).sum::<usize>()
}

pub fn of_request(request: &Request<'_>, count: fn(&str) -> usize) -> usize {
    let messages = request.messages.iter().map(|message| of_message(message, count));
    of_prefix(request.system, request.tools, count) + messages.sum::<usize>()
}
