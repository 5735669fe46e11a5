//! Counting tokens with OpenAI's `o200k_base`, which only approximates other vendors' models.

use super::{Request, ToolDefinition};
use crate::Message;

/// The tokens that a provider adds around each message, call and tool definition.
const FRAMING_TOKENS: usize = 4;
/// Text is counted in pieces of this size. The tokenizer's time grows faster than the length of a
/// word, and a tool's result can have a word of any length.
const PIECE_BYTES: usize = 8 << 10;
/// Providers scale an image down until it takes about this many tokens at most.
const IMAGE_TOKENS: usize = 1600;
/// A rough count is made in fractions of a token, of which a token has this many.
const ROUGH_UNITS: usize = 12;

pub fn of_text(mut text: &str) -> usize {
    let mut count = 0;
    while !text.is_empty() {
        let (piece, rest) = text.split_at(text.floor_char_boundary(PIECE_BYTES));
        count += tiktoken_rs::o200k_base_singleton().count_ordinary(piece);
        text = rest;
    }
    count
}

/// Returns a byte's share of a token. A token has about four letters, two digits or signs, or one
/// character of three bytes.
fn rough_units(byte: u8) -> usize {
    match byte {
        b'a'..=b'z' | b' ' => 3,
        0x80.. => 4,
        _ => 6,
    }
}

/// Estimates a text's tokens without the tokenizer, which is slow to load and to run.
pub fn rough(text: &str) -> usize {
    text.bytes().map(rough_units).sum::<usize>().div_ceil(ROUGH_UNITS)
}

/// Returns the longest start of a text that has at most this many tokens by [`rough`].
pub(crate) fn rough_start(text: &str, tokens: usize) -> &str {
    let (bytes, limit) = (text.as_bytes(), tokens.saturating_mul(ROUGH_UNITS));
    let (mut end, mut units) = (0, 0);
    while end < bytes.len() {
        units += rough_units(bytes[end]);
        if units > limit {
            break;
        }
        end += 1;
    }
    &text[..text.floor_char_boundary(end)]
}

/// Estimates the messages' images from above. The other functions leave images out, since a server
/// that counts a small one for less must not be suspected of having cut the request.
pub fn of_images(messages: &[Message]) -> usize {
    messages.iter().map(|message| message.images().len() * IMAGE_TOKENS).sum()
}

/// Measures a message with `count`, which may be [`of_text`] or an upper bound such as `str::len`.
pub fn of_message(message: &Message, count: fn(&str) -> usize) -> usize {
    let calls = message
        .calls()
        .iter()
        .map(|call| FRAMING_TOKENS + count(&call.tool) + count(&call.arguments.to_string()));
    FRAMING_TOKENS + count(message.text()) + calls.sum::<usize>()
}

/// Measures what comes before a request's messages: the system prompt and the tool definitions.
pub fn of_prefix(system: &[String], tools: &[ToolDefinition], count: fn(&str) -> usize) -> usize {
    let tools = tools.iter().map(|tool| {
        FRAMING_TOKENS
            + count(&tool.name)
            + count(&tool.description)
            + count(&tool.schema.to_string())
    });
    FRAMING_TOKENS + system.iter().map(|layer| count(layer)).chain(tools).sum::<usize>()
}

pub fn of_request(request: &Request<'_>, count: fn(&str) -> usize) -> usize {
    let messages = request.messages.iter().map(|message| of_message(message, count));
    of_prefix(request.system, request.tools, count) + messages.sum::<usize>()
}
