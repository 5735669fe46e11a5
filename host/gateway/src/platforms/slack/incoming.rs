//! Turns Slack's messages into events, whether they come from the socket or from a chat's history.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use toolcell_runtime::journal::Time;

use super::api::{Api, Bot};
use super::markup::{mentions, plain, split_quotes};
use crate::time::SECOND;
use crate::{FileContent, Inbox, IncomingFile, MessageEvent, PlatformError};

/// The other subtypes are edits, joins, posts of integrations and the like.
const TYPED_SUBTYPES: [&str; 3] = ["file_share", "thread_broadcast", "me_message"];
/// Slack wants an event acknowledged within 3 s, so a slow look-up is given up.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    subtype: Option<String>,
    /// The time of the message, which is also its id in the chat.
    ts: String,
    thread_ts: Option<String>,
    /// The author of the thread's first message.
    parent_user_id: Option<String>,
    channel_type: Option<String>,
    user: Option<String>,
    bot_id: Option<String>,
    text: String,
    files: Vec<File>,
    /// These hold shared messages and the previews of links.
    attachments: Vec<Value>,
}

#[derive(Deserialize)]
struct File {
    id: String,
    name: Option<String>,
    size: Option<u64>,
}

/// Reads a `ts`, which is seconds with six decimals.
pub fn time_of(ts: &str) -> Option<Time> {
    ts.replace('.', "").parse().ok()
}

pub fn ts_of(time: Time) -> String {
    format!("{}.{:06}", time / SECOND, time % SECOND)
}

pub struct Receiver<'a> {
    pub api: &'a Api,
    pub bot: &'a Bot,
    pub inbox: &'a dyn Inbox,
}

impl Receiver<'_> {
    /// Hands a message to the inbox, unless nobody has typed it.
    pub async fn receive(&self, chat: &str, json: &Value) -> Result<(), PlatformError> {
        let message = Message::deserialize(json)
            .inspect_err(|error| tracing::warn!("a message from Slack is unreadable: {error}"));
        let Some(mut event) = message.ok().and_then(|message| self.event(chat, message)) else {
            return Ok(());
        };
        let is_for_agent = !event.is_bot && (event.is_mention || !event.is_group);
        // Strangers must not be able to use up the API's rate.
        if is_for_agent && self.inbox.admits(&event.sender).await? {
            tokio::time::timeout(LOOKUP_TIMEOUT, self.complete(&mut event)).await.ok();
        }
        self.inbox.receive(event).await.map(drop)
    }

    fn event(&self, chat: &str, message: Message) -> Option<MessageEvent> {
        let is_typed = message.subtype.as_deref().is_none_or(|kind| TYPED_SUBTYPES.contains(&kind));
        let sender = message.user.filter(|_| is_typed && !message.ts.is_empty())?;
        let bot_id = &self.bot.user_id;
        let is_group =
            !chat.starts_with('D') || message.channel_type.is_some_and(|kind| kind != "im");
        let (own, mut quoted) = split_quotes(&message.text);
        let is_message = |attachment: &&Value| {
            attachment["is_share"] == true || attachment["is_msg_unfurl"] == true
        };
        for shared in message.attachments.iter().filter(is_message) {
            quoted = format!("{quoted}\n\n{}", shared["text"].as_str().unwrap_or_default());
        }
        let file = |file: File| IncomingFile {
            name: file.name.unwrap_or_else(|| file.id.clone()),
            size: file.size,
            content: FileContent::Remote(file.id.into()),
        };
        Some(MessageEvent {
            chat: chat.into(),
            // In a channel the answer opens a thread, so a mention belongs with its replies. The
            // history gives a message with replies its own `ts` as `thread_ts`, unlike the socket.
            thread: match message.thread_ts.filter(|thread| *thread != message.ts) {
                None if is_group => Some(message.ts.clone()),
                thread => thread,
            },
            is_group,
            is_mention: mentions(&own, bot_id) || message.parent_user_id.as_ref() == Some(bot_id),
            is_bot: message.bot_id.is_some() || sender == *bot_id || sender == "USLACKBOT",
            sender,
            text: plain(&own, bot_id),
            quoted: Some(plain(&quoted, bot_id)).filter(|quoted| !quoted.is_empty()),
            files: message.files.into_iter().map(file).collect(),
            sent_at: time_of(&message.ts),
            id: message.ts,
            ..MessageEvent::default()
        })
    }

    /// Looks up what Slack leaves out of an event. The message is usable without it.
    async fn complete(&self, event: &mut MessageEvent) {
        // In a channel that is shared with another organisation, a file comes as a bare id.
        for file in event.files.iter_mut().filter(|file| file.size.is_none()) {
            if let FileContent::Remote(Value::String(id)) = &file.content
                && let Ok(info) = self.api.call("files.info", &[("file", id)]).await
                && let Ok(File { name: Some(name), size, .. }) = File::deserialize(&info["file"])
            {
                (file.name, file.size) = (name, size);
            }
        }
        if let Some(thread) = event.thread.as_deref().filter(|thread| *thread != event.id)
            && let Some(first) = self.unseen_first_message(&event.chat, thread).await
        {
            let others = event.quoted.take().unwrap_or_default();
            event.quoted = Some(format!("{first}\n\n{others}").trim_end().into());
        }
    }

    /// Returns the text that a thread is about, such as a job's report, unless the thread's
    /// conversation has started with that message.
    async fn unseen_first_message(&self, chat: &str, thread: &str) -> Option<String> {
        let form = [("channel", chat), ("latest", thread), ("inclusive", "true"), ("limit", "1")];
        let history = self.api.call("conversations.history", &form).await.ok()?;
        let first = &history["messages"][0];
        let text =
            first["text"].as_str().filter(|text| first["ts"] == thread && !text.is_empty())?;
        let is_seen = !chat.starts_with('D') && mentions(text, &self.bot.user_id);
        (!is_seen).then(|| plain(text, &self.bot.user_id))
    }
}
