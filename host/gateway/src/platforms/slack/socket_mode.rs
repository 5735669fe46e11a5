//! One connection in Socket Mode, from Slack's `hello` to its `disconnect`.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use toolcell_runtime::journal::{Time, now};

use super::api::Api;
use super::history;
use super::incoming::Receiver;
use crate::platforms::socket::{Frame, Socket};
use crate::time::MINUTE;
use crate::{Inbox, PlatformError};

/// Slack pings every few seconds, so a connection that is silent for this long is dead.
const MAX_SILENCE: Duration = Duration::from_secs(60);
/// New messages wait this long for the missed ones, so that they keep their order.
const HEAD_START: Duration = Duration::from_secs(2);
/// The position stays this far behind, to cover Slack's retries and a clock that is a little off.
const POSITION_LAG: Time = 10 * MINUTE;

pub async fn listen(api: &Api, inbox: &dyn Inbox) -> Result<(), PlatformError> {
    let bot = api.bot().await?;
    // The position is the time up to which all messages have been received.
    let position = inbox.position().await?.and_then(|position| position.as_i64());
    let since = position.unwrap_or_else(now);
    if position.is_none() {
        inbox.save_position(since.into()).await?;
    }
    let socket = Socket::connect(&api.socket_url().await?).await?;
    let receiver = Receiver { api, bot: &bot, inbox };
    let caught_up = CancellationToken::new();
    let missed = async {
        history::catch_up(&receiver, since).await?;
        caught_up.cancel();
        std::future::pending().await
    };
    let live = async {
        timeout(HEAD_START, caught_up.cancelled()).await.ok();
        read(socket, &receiver, since, &caught_up).await
    };
    tokio::select! {
        ended = missed => ended,
        ended = live => ended,
    }
}

async fn read(
    mut socket: Socket,
    receiver: &Receiver<'_>,
    mut position: Time,
    caught_up: &CancellationToken,
) -> Result<(), PlatformError> {
    let lost = |how: &str| PlatformError::Temporary(format!("the connection to Slack {how}"));
    let mut heard_at = now();
    loop {
        let frame = timeout(MAX_SILENCE, socket.next()).await.map_err(|_| lost("is silent"))??;
        // Timers stand still while a machine sleeps, and the position must not skip that time.
        if now() - heard_at > POSITION_LAG / 2 {
            return Err(lost("has been suspended"));
        }
        heard_at = now();
        match frame {
            Frame::Closed(_) => return Err(lost("was closed")),
            Frame::Other => {}
            Frame::Json(frame) => match frame["type"].as_str() {
                Some("hello") => receiver.inbox.connected(&receiver.bot.to_string()),
                Some("disconnect") => return disconnection(&frame),
                _ => {
                    receive(receiver, &frame["payload"]["event"]).await?;
                    if let Some(id) = frame.get("envelope_id") {
                        socket.send(&json!({ "envelope_id": id })).await?;
                    }
                }
            },
        }
        if caught_up.is_cancelled() && heard_at - POSITION_LAG > position + MINUTE {
            position = heard_at - POSITION_LAG;
            receiver.inbox.save_position(position.into()).await?;
        }
    }
}

/// A mention may come as both kinds of event. They have the same `ts`, so the inbox keeps one.
async fn receive(receiver: &Receiver<'_>, event: &Value) -> Result<(), PlatformError> {
    match (event["type"].as_str(), event["channel"].as_str()) {
        // Slack sends `app_mention` again when an old message is edited.
        (Some("message" | "app_mention"), Some(chat)) if event.get("edited").is_none() => {
            receiver.receive(chat, event).await
        }
        _ => Ok(()),
    }
}

fn disconnection(frame: &Value) -> Result<(), PlatformError> {
    match frame["reason"].as_str() {
        // Slack replaces each connection after a few hours.
        Some("warning" | "refresh_requested") => Ok(()),
        Some("link_disabled") => {
            Err(PlatformError::Unauthorized("Socket Mode is off in the app's settings".into()))
        }
        _ => Err(PlatformError::Temporary(format!("Slack disconnects for {}", frame["reason"]))),
    }
}
