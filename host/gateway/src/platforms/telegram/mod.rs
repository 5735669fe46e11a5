//! The adapter for Telegram's Bot API. It receives by long polling, so it needs no open port.

mod api;
mod incoming;
mod outgoing;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};
use toolcell_store::archive::deliveries::Destination;

use self::api::Api;
use crate::{Inbox, Limits, Part, Platform, PlatformError};

const POLL_SECONDS: u32 = 50;
const MAX_UPDATES: usize = 100;
/// The files of an album come as separate messages, within about this time.
const ALBUM_WAIT: Duration = Duration::from_secs(1);
const HAS_WEBHOOK: &str = "the bot has a webhook, which takes all its messages: remove it with the \
                           Bot API's deleteWebhook, or make a new bot for the gateway";

#[derive(Deserialize)]
pub struct Settings {
    token: String,
    api_url: Option<String>,
}

pub fn connect(settings: Settings) -> Result<Arc<dyn Platform>, String> {
    let url = settings.api_url.as_deref().unwrap_or("https://api.telegram.org");
    Ok(Arc::new(Telegram { api: Api::new(url, &settings.token)? }))
}

struct Telegram {
    api: Api,
}

/// The bot's own account.
#[derive(Deserialize)]
struct Bot {
    id: i64,
    username: String,
    #[serde(default)]
    can_read_all_group_messages: bool,
}

#[derive(Deserialize)]
struct Update {
    update_id: i64,
    /// This is parsed later, so that one odd message cannot block the others.
    #[serde(default)]
    message: Value,
}

impl Update {
    fn album(&self) -> Option<&str> {
        self.message["media_group_id"].as_str()
    }
}

impl Telegram {
    /// Confirms the updates below `offset`, and returns the next ones, with each album whole.
    async fn poll(&self, offset: i64, seconds: u32) -> Result<Vec<Update>, PlatformError> {
        let request = json!({
            "offset": offset,
            "limit": MAX_UPDATES,
            "timeout": seconds,
            "allowed_updates": ["message"],
        });
        let mut updates: Vec<Update> = self.api.call("getUpdates", &request).await?;
        if updates.len() < MAX_UPDATES && updates.iter().any(|update| update.album().is_some()) {
            tokio::time::sleep(ALBUM_WAIT).await;
            updates = self.api.call("getUpdates", &request).await?;
        }
        // A full answer may end inside an album, which is then left for the next poll.
        if let Some(album) = updates.get(MAX_UPDATES - 1).and_then(Update::album)
            && let Some(first @ 1..) =
                updates.iter().position(|update| update.album() == Some(album))
        {
            updates.truncate(first);
        }
        Ok(updates)
    }
}

#[async_trait]
impl Platform for Telegram {
    fn limits(&self) -> Limits {
        Limits {
            max_text: 4096,
            char_length: char::len_utf16,
            max_file_bytes: 50_000_000,
            bundles_files: false,
            // A group, whose id is negative, takes 20 messages a minute.
            chat_interval: |chat| Duration::from_secs(if chat.starts_with('-') { 3 } else { 1 }),
            interval: Duration::from_secs(1) / 30,
            answers_strangers: true,
        }
    }

    async fn check(&self) -> Result<String, PlatformError> {
        let bot: Bot = self.api.call("getMe", &json!({})).await?;
        let webhook: Value = self.api.call("getWebhookInfo", &json!({})).await?;
        if webhook["url"].as_str().is_some_and(|url| !url.is_empty()) {
            return Err(PlatformError::Unauthorized(HAS_WEBHOOK.into()));
        }
        let note = match bot.can_read_all_group_messages {
            true => "",
            false => " (in privacy mode, which hides mentions in groups from it)",
        };
        Ok(format!("@{}{note}", bot.username))
    }

    async fn listen(&self, inbox: &dyn Inbox) -> Result<(), PlatformError> {
        let bot: Bot = self.api.call("getMe", &json!({})).await?;
        // Telegram remembers what is confirmed, and the offset 0 asks for all the rest. A stored
        // offset could skip messages, since the ids start anew after a quiet week.
        let mut updates = self.poll(0, 0).await?;
        inbox.connected(&format!("@{}", bot.username));
        loop {
            let offset = updates.last().map_or(0, |update| update.update_id.saturating_add(1));
            for event in incoming::events(&updates, &bot) {
                inbox.receive(event).await?;
            }
            updates = self.poll(offset, POLL_SECONDS).await?;
        }
    }

    async fn send(&self, to: &Destination, part: &Part) -> Result<(), PlatformError> {
        outgoing::send(&self.api, to, part).await
    }

    async fn download(&self, file: &Value, max_bytes: u64) -> Result<Vec<u8>, PlatformError> {
        let file: Value = self.api.call("getFile", &json!({ "file_id": file })).await?;
        let missing = || PlatformError::Refused("Telegram does not offer the file".into());
        self.api.download(file["file_path"].as_str().ok_or_else(missing)?, max_bytes).await
    }
}
