//! The WeCom adapter, for an AI bot in long-connection mode. One WebSocket carries the messages in
//! both directions, so the gateway needs no public address.

mod connection;
mod markdown;
mod media;
mod message;
mod quota;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use backon::{ExponentialBuilder, Retryable};
use reqwest::Client;
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use toolcell_runtime::journal::now;
use toolcell_store::archive::deliveries::Destination;
use url::Url;

use self::connection::{Connection, new_request_id};
use self::quota::Quota;
use super::http;
use crate::time::SECOND;
use crate::{Inbox, Limits, Part, Platform, PlatformError};

const SOCKET_URL: &str = "wss://openws.work.weixin.qq.com";
const HTTP_URL: &str = "https://qyapi.weixin.qq.com";
/// WeCom's own command-line tool logs in here. Subscribing would cut off a gateway that runs.
const LOGIN_PATH: &str = "/cgi-bin/aibot/cli/get_cli_config";
/// This many messages can wait in memory while the files of an earlier one are fetched.
const MAX_UNSTORED: usize = 256;

#[derive(Deserialize)]
pub struct Settings {
    bot_id: String,
    secret: String,
    /// The bot's name in chats, by which its mention is found.
    name: Option<String>,
    api_url: Option<String>,
}

pub fn connect(settings: Settings) -> Result<Arc<dyn Platform>, String> {
    let socket_url =
        http::secure_url("api_url", settings.api_url.as_deref().unwrap_or(SOCKET_URL))?;
    let http_url = match socket_url.as_str().strip_prefix("ws") {
        None => return Err("api_url must be the address of a WebSocket, with wss".into()),
        Some(_) if socket_url.as_str().trim_end_matches('/') == SOCKET_URL => HTTP_URL.into(),
        Some(rest) => format!("http{rest}"),
    };
    let mut login_url = http::secure_url("api_url", &http_url)?;
    login_url.set_path(LOGIN_PATH);
    Ok(Arc::new(WeCom {
        bot_id: http::credential("bot_id", &settings.bot_id)?,
        secret: http::credential("secret", &settings.secret)?,
        name: settings.name.map(|name| name.trim().trim_start_matches('@').into()),
        socket_url,
        login_url,
        client: http::client()?,
        connection: Connection::new(),
        messages: Quota::default(),
        uploads: Quota::default(),
    }))
}

struct WeCom {
    bot_id: String,
    secret: String,
    name: Option<String>,
    socket_url: Url,
    login_url: Url,
    client: Client,
    connection: Connection,
    messages: Quota,
    uploads: Quota,
}

#[async_trait]
impl Platform for WeCom {
    fn limits(&self) -> Limits {
        Limits {
            max_text: 20_480,
            char_length: markdown::char_length,
            max_file_bytes: 20 << 20,
            bundles_files: false,
            // WeCom counts by the minute and the hour, so `Quota` lets a few parts go at once.
            chat_interval: |_| Duration::ZERO,
            interval: Duration::ZERO,
            answers_strangers: true,
        }
    }

    async fn check(&self) -> Result<String, PlatformError> {
        let (time, nonce) = (now() / SECOND, new_request_id("cli"));
        let signed = format!("{}{}{time}{nonce}", self.secret, self.bot_id);
        let hash = digest(&SHA256, signed.as_bytes());
        let signature: String = hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        let login = json!({
            "bot_id": self.bot_id, "time": time, "nonce": nonce, "signature": signature,
            "bind_source": 1,
        });
        let response = self.client.post(self.login_url.clone()).json(&login).send().await?;
        if !response.status().is_success() {
            return Err(http::failure(response.status(), None, "WeCom has not checked the secret"));
        }
        connection::outcome(&http::json(response).await?)?;
        Ok(self.bot_id.clone())
    }

    async fn listen(&self, inbox: &dyn Inbox) -> Result<(), PlatformError> {
        let (callbacks, mut unstored) = mpsc::channel(MAX_UNSTORED);
        let credentials = json!({ "bot_id": self.bot_id, "secret": self.secret });
        let subscribed = || inbox.connected(&self.bot_id);
        let reading = self.connection.run(&self.socket_url, credentials, subscribed, callbacks);
        // WeCom delivers nothing again, so what has been read is stored also after a disconnection.
        let storing = async {
            while let Some(callback) = unstored.recv().await {
                let attempts = (|| self.receive(&callback, inbox)).retry(ExponentialBuilder::new());
                if let Err(error) = attempts.sleep(tokio::time::sleep).await {
                    let id = &callback["body"]["msgid"];
                    tracing::error!(
                        "WeCom's message {id} is lost, as it cannot be stored: {error}"
                    );
                }
            }
        };
        tokio::join!(reading, storing).0
    }

    async fn send(&self, to: &Destination, part: &Part) -> Result<(), PlatformError> {
        let sending = async {
            let body = match part.files.first() {
                None => markdown::body(&part.text),
                Some(file) => {
                    self.uploads.spend(&self.bot_id, media::upload(&self.connection, file)).await?
                }
            };
            self.reply_or_push(to, body).await
        };
        self.messages.spend(&to.chat, sending).await
    }
}

impl WeCom {
    async fn receive(&self, callback: &Value, inbox: &dyn Inbox) -> Result<(), PlatformError> {
        let Some((mut event, files)) = message::event(callback, self.name.as_deref()) else {
            tracing::warn!("a message from WeCom has no id, chat or sender, and is skipped");
            return Ok(());
        };
        // Files are fetched at once, since an address lasts five minutes and only the download has
        // the file's name.
        if !files.is_empty() && inbox.admits(&event.sender).await? {
            match media::download_all(&self.client, &self.socket_url, &files).await {
                Ok(files) => event.files = files,
                Err(error) => event.problem = Some(format!("its file cannot be fetched: {error}")),
            }
        }
        inbox.receive(event).await.map(drop)
    }

    /// A reply needs the request id of the message that it answers, which expires. What cannot be
    /// sent as a reply is pushed to the chat.
    async fn reply_or_push(&self, to: &Destination, mut body: Value) -> Result<(), PlatformError> {
        if let Some(id) = to.context["req_id"].as_str() {
            match self.connection.request_as(id.into(), "aibot_respond_msg", body.clone()).await {
                Err(PlatformError::Refused(_)) => {}
                answer => return answer.map(drop),
            }
        }
        let group = to.chat.strip_prefix(message::GROUP_PREFIX);
        body["chatid"] = group.unwrap_or(&to.chat).into();
        body["chat_type"] = if group.is_some() { 2 } else { 1 }.into();
        self.connection.request("aibot_send_msg", body).await.map(drop)
    }
}
