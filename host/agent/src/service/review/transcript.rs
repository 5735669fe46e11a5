//! The record of a task that its reviewer reads.
//!
//! Each message is one line of JSON, so that no text in a tool's result can pass for the user's.

use serde_json::json;
use toolcell_runtime::clip;
use toolcell_store::archive::Task;

use crate::{Message, learning};

/// The record leaves a review most of its tokens, and is shown to the reviewer whole.
const MAX_BYTES: usize = 14_000;
const MAX_REQUEST_BYTES: usize = 3000;
const MAX_REPLY_BYTES: usize = 2000;
const MAX_RESULT_BYTES: usize = 600;

fn line(role: &str, text: &str, max_bytes: usize) -> String {
    json!({"role": role, "text": clip(text, max_bytes)}).to_string()
}

fn line_of(message: &Message) -> String {
    match message {
        Message::User { source: None, text, .. } => line("user", text, MAX_REQUEST_BYTES),
        Message::User { text, .. } => line("note", text, MAX_RESULT_BYTES),
        Message::Assistant { .. } => line("agent", &message.transcript(), MAX_REPLY_BYTES),
        Message::Tool { text, has_failed, .. } => {
            line(if *has_failed { "failed call" } else { "result" }, text, MAX_RESULT_BYTES)
        }
    }
}

/// Returns the task's request and its last steps. The answer before it comes first, since the
/// request may be a correction of that.
pub fn of_task(task: &Task, messages: &[Message], answer: &str) -> String {
    let own = learning::messages_of(task, messages);
    let earlier = messages[..messages.len() - own.len()].last();
    let earlier = earlier.filter(|message| message.role() == "assistant");
    let mut lines = Vec::from_iter(earlier.into_iter().chain(own.first()).map(line_of));
    let mut room = MAX_BYTES.saturating_sub(lines.iter().map(String::len).sum());
    let steps = own.iter().skip(1).rev().map(line_of);
    let newest_first = [line("agent", answer, MAX_REPLY_BYTES)].into_iter().chain(steps);
    let kept = Vec::from_iter(
        newest_first
            .take_while(|line| room.checked_sub(line.len()).map(|left| room = left).is_some()),
    );
    if kept.len() < own.len() {
        lines.push(json!({"messages_left_out": own.len() - kept.len()}).to_string());
    }
    lines.extend(kept.into_iter().rev());
    lines.join("\n")
}
