//! The stored form of a compression.

mod engine;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub(crate) use self::engine::EngineHost;
pub use self::engine::{Compression, ContextEngine, PluginError, Shown, WindowUse};
use crate::Message;

/// A view of format 1 leaves tool output of up to this size as it is.
const SHORT_OUTPUT_BYTES: usize = 200;

/// One compression of a conversation. It refers to messages by their number, counted from 0. Views
/// are stored in the archive, so any change to this type but a new optional field needs a
/// migration.
///
/// A view with `entries` is made of those alone, and its other fields only describe it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct View {
    /// The number of the compression that this one builds on.
    pub parent: Option<usize>,
    /// Long tool output is left out of the messages before this number.
    pub cleared_before: usize,
    /// `summary` replaces the messages after the first one and before this number.
    pub summarised_before: usize,
    pub summary: String,
    /// This is set if the latest turn was too long for the window by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shortened: Option<Shortened>,
    pub tokens_before: usize,
    pub tokens_after: usize,
    /// Format 1 had no entries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entries: Option<Entries>,
    /// The number of messages when the view was made. The usage that earlier replies have reported
    /// says nothing about its size.
    #[serde(default)]
    pub made_after: usize,
    /// What the model is reminded of after the entries, such as the open steps of its plan.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reminder: String,
    /// What stands for the images that a model has refused, by the number of their message.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub refused_images: BTreeMap<usize, RefusedImages>,
}

/// What the model is shown of the messages before the number `before`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entries {
    pub before: usize,
    pub shown: Vec<Shown>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusedImages {
    Described(String),
    /// This model gets a note in their place. Another one gets the images.
    HiddenFrom(String),
}

/// Tool output in the messages before the number `before` loses its middle, down to `max_bytes`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Shortened {
    pub before: usize,
    pub max_bytes: usize,
}

pub(crate) fn without_middle(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.into();
    }
    let head = &text[..text.floor_char_boundary(max_bytes / 2)];
    let tail = &text[text.ceil_char_boundary(text.len() - max_bytes / 2)..];
    let left_out = text.len() - head.len() - tail.len();
    format!("{head}\n[{left_out} bytes do not fit your context window; print less]\n{tail}")
}

impl View {
    /// Returns what the model is shown of `all`.
    pub(crate) fn shown(&self, all: &[Message]) -> Vec<Shown> {
        let Some(Entries { before, shown }) = &self.entries else {
            return self.shown_in_format_1(all);
        };
        shown.iter().cloned().chain((*before..all.len()).map(Shown::Whole)).collect()
    }

    fn shown_in_format_1(&self, all: &[Message]) -> Vec<Shown> {
        let entry = |(number, message): (usize, &Message)| match message {
            Message::Tool { text, .. }
                if number < self.cleared_before && text.len() > SHORT_OUTPUT_BYTES =>
            {
                Shown::Shortened(
                    number,
                    format!("[{} bytes of old output were cleared]", text.len()),
                )
            }
            Message::Tool { text, .. }
                if let Some(Shortened { before, max_bytes }) = self.shortened
                    && number < before
                    && text.len() > max_bytes =>
            {
                Shown::Shortened(number, without_middle(text, max_bytes))
            }
            _ => Shown::Whole(number),
        };
        let mut shown = Vec::new();
        if self.summarised_before > 1 {
            shown.extend([Shown::Whole(0), Shown::Summary(self.summary.clone())]);
            // The request that is being worked on stays word for word.
            let latest = all.iter().rposition(Message::is_request);
            shown.extend(
                latest
                    .filter(|number| (1..self.summarised_before).contains(number))
                    .map(Shown::Whole),
            );
        }
        shown.extend(all.iter().enumerate().skip(self.summarised_before).map(entry));
        shown
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::ToolCall;

    #[test]
    fn a_view_of_format_1_shows_what_it_did() {
        let call = ToolCall::new("1".into(), "t".into(), json!({}));
        let turn = [
            Message::assistant("m", String::new(), vec![call.clone()], None),
            call.answered("x".repeat(300), false, Vec::new()),
        ];
        let all =
            [&[Message::user("first"), Message::user("latest")][..], &turn, &turn, &turn].concat();
        let stored = json!({
            "parent": null, "cleared_before": 6, "summarised_before": 4, "summary": "So far.",
            "shortened": {"before": 8, "max_bytes": 4}, "tokens_before": 9, "tokens_after": 5,
        });
        let expected = [
            Shown::Whole(0),
            Shown::Summary("So far.".into()),
            Shown::Whole(1),
            Shown::Whole(4),
            Shown::Shortened(5, "[300 bytes of old output were cleared]".into()),
            Shown::Whole(6),
            Shown::Shortened(
                7,
                "xx\n[296 bytes do not fit your context window; print less]\nxx".into(),
            ),
        ];
        assert_eq!(View::deserialize(stored).unwrap().shown(&all), expected);
    }
}
