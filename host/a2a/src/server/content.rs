//! Reads what a peer's message holds. Nothing in it is a command, and no URL in it is fetched.

use a2a::{A2AError, Message, Part, PartContent, error_code};
use toolcell_agent::Input;
use toolcell_runtime::{clip, text};

use crate::HOPS;

pub const INPUT_MODES: [&str; 6] =
    ["text/plain", "application/json", "image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_PARTS: usize = 100;
const MAX_NAME_BYTES: usize = 200;

/// A message as the agent takes it.
pub struct Content {
    pub input: Input,
    /// This is the same for a message that is sent again.
    pub digest: String,
}

fn unsupported(what: &str) -> A2AError {
    let modes = INPUT_MODES.join(", ");
    let why = format!("this agent cannot take {what}; send text, data or a raw part of {modes}");
    A2AError::new(error_code::CONTENT_TYPE_NOT_SUPPORTED, why)
}

/// Returns the media type of a part without its parameters, in lower case.
fn media_type(part: &Part) -> String {
    let given = part.media_type.as_deref().unwrap_or_default();
    given.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

fn file_name(part: &Part) -> String {
    format!("{:?}", clip(part.filename.as_deref().unwrap_or("unnamed"), MAX_NAME_BYTES))
}

/// Protocol buffers have only floating-point numbers, so the count may come as `1.0`.
fn hops(message: &Message) -> Result<u32, A2AError> {
    let Some(given) = message.metadata.as_ref().and_then(|fields| fields.get(HOPS)) else {
        return Ok(0);
    };
    let count = given.as_f64().filter(|count| *count >= 0.0 && count.fract() == 0.0);
    let wrong = || A2AError::invalid_params(format!("{HOPS} must be a whole number from 0"));
    count.map(|count| count as u32).ok_or_else(wrong)
}

pub fn read(message: &Message) -> Result<Content, A2AError> {
    if !(1..=MAX_PARTS).contains(&message.parts.len()) {
        return Err(A2AError::invalid_params(format!(
            "a message must have 1 to {MAX_PARTS} parts"
        )));
    }
    let (mut texts, mut images) = (Vec::new(), Vec::new());
    for part in &message.parts {
        match (&part.content, &*media_type(part)) {
            (PartContent::Text(text), _) => texts.push(text.clone()),
            (PartContent::Data(value), _) => texts.push(value.to_string()),
            (PartContent::Url(_), _) => return Err(unsupported("a file by its URL")),
            (PartContent::Raw(bytes), kind)
                if kind.starts_with("text/") || kind.ends_with("json") =>
            {
                let text =
                    text::decode(bytes).map_err(|_| unsupported("text that is not UTF-8"))?;
                texts.push(format!("The file {}:\n{text}", file_name(part)));
            }
            (PartContent::Raw(bytes), kind) if INPUT_MODES.contains(&kind) => images.push(bytes),
            (PartContent::Raw(_), kind) => {
                return Err(unsupported(&format!("the type {:?}", clip(kind, MAX_NAME_BYTES))));
            }
        }
    }
    let text = texts.join("\n\n");
    if text.len() > MAX_TEXT_BYTES || (text.trim().is_empty() && images.is_empty()) {
        let why = format!("a message's text must have 1 to {MAX_TEXT_BYTES} bytes");
        return Err(A2AError::invalid_params(why));
    }
    let mut digest = blake3::Hasher::new();
    let named = [message.message_id.as_bytes(), text.as_bytes()];
    for bytes in named.into_iter().chain(images.iter().map(|image| &image[..])) {
        digest.update(blake3::hash(bytes).as_bytes());
    }
    let input = images.into_iter().fold(Input::new(text), Input::image).hops(hops(message)?);
    Ok(Content { input, digest: digest.finalize().to_string() })
}

/// Returns a message as a task's history has it. Its files are only named, since the conversation
/// has them.
pub fn for_history(message: &Message) -> Message {
    let shown = |part: &Part| match &part.content {
        PartContent::Raw(bytes) => {
            Part::text(format!("[the file {}, {} bytes]", file_name(part), bytes.len()))
        }
        _ => Part { metadata: None, filename: None, ..part.clone() },
    };
    let parts = message.parts.iter().map(shown).collect();
    Message { message_id: message.message_id.clone(), ..Message::new(message.role.clone(), parts) }
}
