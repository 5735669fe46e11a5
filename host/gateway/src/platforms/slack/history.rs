//! Fetches the messages that were sent while no socket was open. Slack offers an event again for
//! about five minutes only.

use std::time::Duration;

use serde_json::Value;
use toolcell_runtime::journal::{Time, now};

use super::api::Api;
use super::incoming::{Receiver, time_of, ts_of};
use crate::PlatformError;
use crate::time::DAY;

/// An older message is not acted on any more.
const MAX_AGE: Time = DAY;
/// A history lists a thread under its first message, which is looked for this far back.
const MAX_THREAD_AGE: Time = 7 * DAY;
/// This bounds each list: of chats, of a chat's messages, and of a thread's replies.
const MAX_ITEMS: usize = 2000;
const RETRY_PAUSE: Duration = Duration::from_secs(10);

/// Receives what was said after `since` in all chats of the bot. The inbox drops what it knows.
pub async fn catch_up(receiver: &Receiver<'_>, since: Time) -> Result<(), PlatformError> {
    let oldest = now() - MAX_AGE;
    if since < oldest {
        tracing::warn!("missed messages on Slack that are over 24 hours old are not fetched");
    }
    let since = since.max(oldest);
    let form = [("types", "im,mpim,private_channel,public_channel"), ("exclude_archived", "true")];
    let chats = list(receiver.api, "users.conversations", &form, "channels").await?;
    for chat in chats.iter().filter_map(|chat| chat["id"].as_str()) {
        for message in missed(receiver.api, chat, since).await? {
            receiver.receive(chat, &message).await?;
        }
    }
    Ok(())
}

/// Returns a chat's messages after `since`, with those in threads, oldest first.
async fn missed(api: &Api, chat: &str, since: Time) -> Result<Vec<Value>, PlatformError> {
    let time = |ts: &Value| ts.as_str().and_then(time_of);
    let oldest = ts_of(since - MAX_THREAD_AGE);
    // With `latest`, the pages start at the newest message, so it is the old ones that are cut off.
    let latest = ts_of(now() + DAY);
    let form = [("channel", chat), ("oldest", &oldest), ("latest", &latest)];
    let mut messages = list(api, "conversations.history", &form, "messages").await?;
    let mut replies = Vec::new();
    let oldest = ts_of(since);
    for first in messages.iter().filter(|first| time(&first["latest_reply"]) > Some(since)) {
        let thread = first["ts"].as_str().unwrap_or_default();
        let form = [("channel", chat), ("ts", thread), ("oldest", &oldest)];
        replies.extend(list(api, "conversations.replies", &form, "messages").await?);
    }
    messages.extend(replies);
    messages.retain(|message| time(&message["ts"]) > Some(since));
    messages.sort_by_key(|message| time(&message["ts"]));
    messages.dedup_by_key(|message| time(&message["ts"]));
    Ok(messages)
}

/// Returns the items under `key` in a method's pages. It waits out rate limits and outages, but
/// only logs a refusal, so that one closed chat does not hide the others.
async fn list(
    api: &Api,
    method: &str,
    form: &[(&str, &str)],
    key: &str,
) -> Result<Vec<Value>, PlatformError> {
    let (mut items, mut cursor) = (Vec::new(), String::new());
    loop {
        let page_form = [form, &[("limit", "200"), ("cursor", &cursor)]].concat();
        match api.call(method, &page_form).await {
            Ok(page) => {
                items.extend(page[key].as_array().into_iter().flatten().cloned());
                match page["response_metadata"]["next_cursor"].as_str() {
                    None | Some("") => break,
                    Some(next) if items.len() < MAX_ITEMS => cursor = next.into(),
                    Some(_) => {
                        tracing::warn!("Slack's {method} is read for {MAX_ITEMS} items only");
                        break;
                    }
                }
            }
            Err(PlatformError::RateLimited(pause)) => tokio::time::sleep(pause).await,
            Err(PlatformError::Temporary(why)) => {
                tracing::warn!("missed messages on Slack have to wait: {method}: {why}");
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            Err(PlatformError::Refused(why)) => {
                tracing::warn!("missed messages on Slack cannot be fetched: {method}: {why}");
                break;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(items)
}
