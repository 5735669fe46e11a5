//! Turns Telegram's messages into events.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Bot, Update};
use crate::command::Command;
use crate::time::SECOND;
use crate::{FileContent, IncomingFile, MessageEvent};

/// The fields that may hold a file, each with a name for a file that has none.
const FILE_KINDS: [(&str, &str); 6] = [
    ("document", "document"),
    ("photo", "photo.jpg"),
    ("video", "video.mp4"),
    ("video_note", "video.mp4"),
    ("audio", "audio.mp3"),
    ("voice", "voice.ogg"),
];
/// People send these on purpose, unlike the notices of joins and pins, so they get an answer.
const UNREADABLE_KINDS: [&str; 8] =
    ["sticker", "location", "contact", "poll", "dice", "story", "checklist", "paid_media"];

#[derive(Deserialize)]
struct Message {
    message_id: i64,
    date: i64,
    chat: Chat,
    from: Option<User>,
    /// A channel or an anonymous admin has sent it, and `from` is an account that all those share.
    sender_chat: Option<Chat>,
    message_thread_id: Option<i64>,
    #[serde(default)]
    is_topic_message: bool,
    #[serde(default, alias = "caption")]
    text: String,
    #[serde(default, alias = "caption_entities")]
    entities: Vec<Entity>,
    forward_origin: Option<IgnoredAny>,
    via_bot: Option<IgnoredAny>,
    reply_to_message: Option<RepliedMessage>,
    quote: Option<Quote>,
}

#[derive(Deserialize)]
struct Chat {
    id: i64,
    #[serde(rename = "type")]
    kind: String,
}

#[derive(Deserialize)]
struct User {
    id: i64,
    is_bot: bool,
}

#[derive(Deserialize)]
struct RepliedMessage {
    from: Option<User>,
    #[serde(alias = "caption")]
    text: Option<String>,
    forum_topic_created: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Quote {
    text: String,
}

/// A marked piece of a text. Its position counts UTF-16 units.
#[derive(Deserialize)]
struct Entity {
    #[serde(rename = "type")]
    kind: String,
    offset: usize,
    length: usize,
    url: Option<String>,
    user: Option<User>,
}

/// Returns the events of these updates. The messages of an album become one event.
pub fn events(updates: &[Update], bot: &Bot) -> Vec<MessageEvent> {
    let mut events: Vec<MessageEvent> = Vec::new();
    let mut albums = HashMap::new();
    for update in updates {
        let Some(event) = event(&update.message, bot) else { continue };
        let Some(album) = update.album() else {
            events.push(event);
            continue;
        };
        match albums.entry((album, event.chat.clone(), event.sender.clone())) {
            Entry::Vacant(entry) => {
                entry.insert(events.len());
                events.push(event);
            }
            Entry::Occupied(entry) => {
                let first = &mut events[*entry.get()];
                first.text = format!("{}\n{}", first.text, event.text).trim().into();
                first.quoted = first.quoted.take().or(event.quoted);
                first.is_mention |= event.is_mention;
                first.files.extend(event.files);
            }
        }
    }
    events
}

fn event(json: &Value, bot: &Bot) -> Option<MessageEvent> {
    let message = Option::<Message>::deserialize(json)
        .inspect_err(|error| tracing::warn!("a message from Telegram is unreadable: {error}"))
        .ok()??;
    let own_file = file(json);
    let unreadable = UNREADABLE_KINDS.iter().find(|kind| json.get(kind).is_some());
    if message.text.is_empty() && own_file.is_none() && unreadable.is_none() {
        return None;
    }
    let (sender, is_bot) = match (&message.sender_chat, &message.from) {
        (Some(chat), _) => (chat.id, true),
        (None, Some(user)) => (user.id, user.is_bot),
        (None, None) => return None,
    };
    let mut words = match message.forward_origin.or(message.via_bot) {
        Some(_) => Words { quotes: vec![message.text], ..Words::default() },
        None => Words::read(&message.text, &message.entities, bot)?,
    };
    // Each message in a topic counts as a reply to the notice that has opened the topic.
    let replied = message.reply_to_message.filter(|replied| replied.forum_topic_created.is_none());
    let (author, replied_text) =
        replied.map_or((None, None), |replied| (replied.from, replied.text));
    words.quotes.extend(message.quote.map(|quote| quote.text).or(replied_text));
    let is_reply_to_bot = author.is_some_and(|user| user.id == bot.id);
    // People point to a file by replying to it. A command has no use for one.
    let points_to_file = !is_reply_to_bot && Command::parse(&words.text).is_none();
    let file = own_file.or_else(|| file(&json["reply_to_message"]).filter(|_| points_to_file));
    Some(MessageEvent {
        id: message.message_id.to_string(),
        chat: message.chat.id.to_string(),
        // Outside a forum the field marks a chain of replies, which people see as part of the chat.
        thread: message
            .message_thread_id
            .filter(|_| message.is_topic_message)
            .map(|id| id.to_string()),
        sender: sender.to_string(),
        is_group: message.chat.kind != "private",
        is_mention: words.is_mention || is_reply_to_bot,
        is_bot,
        text: words.text.trim().into(),
        quoted: Some(words.quotes.join("\n\n")).filter(|quoted| !quoted.is_empty()),
        files: file.into_iter().collect(),
        sent_at: Some(message.date.saturating_mul(SECOND)),
        problem: unreadable.map(|kind| format!("only text and files can be read, not a {kind}")),
        ..MessageEvent::default()
    })
}

fn file(message: &Value) -> Option<IncomingFile> {
    let (file, usual_name) =
        FILE_KINDS.iter().find_map(|(kind, name)| Some((message.get(kind)?, name)))?;
    // A photo comes in several sizes.
    let file = match file.as_array() {
        Some(sizes) => sizes.iter().max_by_key(|size| size["width"].as_u64())?,
        None => file,
    };
    let numbered = || format!("{}-{usual_name}", message["message_id"]);
    Some(IncomingFile {
        name: file["file_name"].as_str().map_or_else(numbered, String::from),
        size: file["file_size"].as_u64(),
        content: FileContent::Remote(file["file_id"].clone()),
    })
}

/// A message's text, divided into the sender's own words and those of others.
#[derive(Default)]
struct Words {
    text: String,
    quotes: Vec<String>,
    is_mention: bool,
}

impl Words {
    /// Returns `None` for a command to another bot.
    fn read(text: &str, entities: &[Entity], bot: &Bot) -> Option<Self> {
        let units: Vec<u16> = text.encode_utf16().collect();
        let is_ours = |name: &str| name.eq_ignore_ascii_case(&bot.username);
        let (mut words, mut copied) = (Self::default(), 0);
        for entity in entities {
            let end = entity.offset.saturating_add(entity.length);
            let Some(piece) = units.get(entity.offset..end).filter(|_| entity.offset >= copied)
            else {
                continue;
            };
            let piece = String::from_utf16_lossy(piece);
            let replacement = match (entity.kind.as_str(), piece.split_once('@')) {
                ("mention" | "bot_command", Some((command, name))) if is_ours(name) => {
                    words.is_mention = true;
                    command.into()
                }
                ("bot_command", Some(_)) if entity.offset == 0 => return None,
                ("text_mention", _)
                    if entity.user.as_ref().is_some_and(|user| user.id == bot.id) =>
                {
                    words.is_mention = true;
                    String::new()
                }
                ("text_link", _) => format!("{piece} ({})", entity.url.as_deref().unwrap_or("")),
                ("blockquote" | "expandable_blockquote", _) => {
                    words.quotes.push(piece);
                    String::new()
                }
                _ => continue,
            };
            words.text += &String::from_utf16_lossy(&units[copied..entity.offset]);
            words.text += &replacement;
            copied = end;
        }
        words.text += &String::from_utf16_lossy(&units[copied..]);
        Some(words)
    }
}
