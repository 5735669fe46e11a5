//! Turns WeCom's message callbacks into events.

use serde_json::{Value, json};

use crate::MessageEvent;
use crate::time::SECOND;

/// A group's chat id starts with this, since WeCom must be told whether an id is a person's.
pub const GROUP_PREFIX: &str = "group:";

#[derive(Default)]
struct Content<'a> {
    texts: Vec<&'a str>,
    /// Each has the `url` and the `aeskey` of a file.
    files: Vec<&'a Value>,
    has_unknown_kind: bool,
}

impl<'a> Content<'a> {
    fn of(message: &'a Value) -> Self {
        let items = match message["mixed"]["msg_item"].as_array() {
            Some(items) => items.as_slice(),
            None => std::slice::from_ref(message),
        };
        let mut content = Self::default();
        for item in items {
            match item["msgtype"].as_str() {
                // WeCom gives a voice message as its transcript.
                Some(kind @ ("text" | "voice")) => {
                    content.texts.extend(item[kind]["content"].as_str())
                }
                Some(kind @ ("image" | "file" | "video")) => content.files.push(&item[kind]),
                _ => content.has_unknown_kind = true,
            }
        }
        content
    }
}

/// Returns the event of a callback, and its files, which are still to be fetched.
pub fn event<'a>(
    callback: &'a Value,
    bot_name: Option<&str>,
) -> Option<(MessageEvent, Vec<&'a Value>)> {
    let message = &callback["body"];
    let sender = message["from"]["userid"].as_str()?;
    let is_group = message["chattype"] != "single";
    let (own, quote) = (Content::of(message), Content::of(&message["quote"]));
    let text = own.texts.join("\n");
    let event = MessageEvent {
        id: message["msgid"].as_str()?.into(),
        chat: match is_group {
            true => format!("{GROUP_PREFIX}{}", message["chatid"].as_str()?),
            false => sender.into(),
        },
        sender: sender.into(),
        is_group,
        // In a group, WeCom gives a bot only the messages that mention it.
        is_mention: is_group,
        text: if is_group { without_mention(&text, bot_name) } else { text },
        quoted: (!quote.texts.is_empty()).then(|| quote.texts.join("\n")),
        sent_at: message["create_time"].as_i64().and_then(|time| time.checked_mul(SECOND)),
        context: json!({ "req_id": callback["headers"]["req_id"] }),
        problem: (own.has_unknown_kind && own.texts.is_empty() && own.files.is_empty())
            .then(|| "this kind of message cannot be read, only text, voice and files".into()),
        ..MessageEvent::default()
    };
    Some((event, [own.files, quote.files].concat()))
}

/// WeCom does not tell a bot its name. Without the setting, the first word that starts with `@` is
/// taken for the mention.
fn without_mention(text: &str, bot_name: Option<&str>) -> String {
    let mention = match bot_name {
        Some(name) => format!("@{name}"),
        None => {
            text.split_whitespace().find(|word| word.starts_with('@')).unwrap_or_default().into()
        }
    };
    let is_whole =
        |at: &usize| text[at + mention.len()..].chars().next().is_none_or(char::is_whitespace);
    match text.match_indices(&mention).map(|(at, _)| at).find(is_whole) {
        Some(at) => [&text[..at], &text[at + mention.len()..]].concat().trim().into(),
        None => text.trim().into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mention_is_removed_wherever_it_is() {
        for (text, name, expected) in [
            ("@助手\u{2005}/stop", None, "/stop"),
            ("/stop @Bot", None, "/stop"),
            ("@Bot mail li@example.com and @Li", None, "mail li@example.com and @Li"),
            ("@Ops Bots and @Ops Bot", Some("Ops Bot"), "@Ops Bots and"),
            ("no mention", None, "no mention"),
        ] {
            assert_eq!(without_mention(text, name), expected);
        }
    }
}
