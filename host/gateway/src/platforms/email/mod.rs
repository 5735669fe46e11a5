//! Email, read through IMAP and sent through SMTP. A chat is a person's address, and each thread of
//! mails has a conversation.

mod body;
mod compose;
mod imap;
mod incoming;
mod mailbox;
mod quotes;
mod sender;
mod server;
mod smtp;
mod thread;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lettre::Address;
use serde::Deserialize;
use toolcell_store::archive::deliveries::Destination;

use self::incoming::Recipient;
use self::server::Server;
use crate::{Inbox, Limits, Part, Platform, PlatformError};

const MAX_TEXT_BYTES: usize = 200_000;
/// In base64 this stays under the 25 MB that large providers take for one mail.
const MAX_ATTACHMENT_BYTES: u64 = 15 << 20;

#[derive(Deserialize)]
pub struct Settings {
    address: String,
    imap: String,
    smtp: String,
    username: Option<String>,
    password: String,
    smtp_username: Option<String>,
    smtp_password: Option<String>,
    mailbox: Option<String>,
    authserv_id: Option<String>,
    verify_senders: Option<bool>,
}

pub fn connect(settings: Settings) -> Result<Arc<dyn Platform>, String> {
    let address = sender::parse_address(&settings.address)
        .ok_or("address must be one address in ASCII, such as agent@example.org")?;
    let authserv_id = settings.authserv_id.as_deref().map(str::trim).filter(|id| !id.is_empty());
    let authserv_id = match settings.verify_senders {
        Some(false) => None,
        _ => Some(authserv_id.map(String::from).ok_or(
            "authserv_id is missing. Anybody can forge a sender, so only the verdict of your own \
             mail server counts. Give the name that starts the topmost Authentication-Results \
             header of a mail in this mailbox",
        )?),
    };
    let username = settings.username.unwrap_or_else(|| address.to_string());
    let smtp_username = settings.smtp_username.as_ref().unwrap_or(&username);
    let smtp_password = settings.smtp_password.as_ref().unwrap_or(&settings.password);
    Ok(Arc::new(Email {
        imap: Server::new(&server::IMAP, &settings.imap, &username, &settings.password)?,
        smtp: Server::new(&server::SMTP, &settings.smtp, smtp_username, smtp_password)?,
        mailbox: settings.mailbox.as_deref().unwrap_or("INBOX").trim().into(),
        recipient: Recipient { address, authserv_id },
    }))
}

/// Fails, with the reason, if no mail could be sent to this chat.
pub fn check_chat(chat: &str) -> Result<(), String> {
    compose::recipient(chat).map(drop)
}

struct Email {
    imap: Server,
    smtp: Server,
    mailbox: String,
    recipient: Recipient,
}

impl Email {
    fn address(&self) -> &Address {
        &self.recipient.address
    }
}

#[async_trait]
impl Platform for Email {
    fn limits(&self) -> Limits {
        Limits {
            max_text: MAX_TEXT_BYTES,
            char_length: char::len_utf8,
            max_file_bytes: MAX_ATTACHMENT_BYTES,
            bundles_files: true,
            chat_interval: |_| Duration::ZERO,
            interval: Duration::ZERO,
            answers_strangers: false,
        }
    }

    async fn check(&self) -> Result<String, PlatformError> {
        imap::Connection::open(&self.imap, &self.mailbox).await?.close().await;
        smtp::check(&self.smtp, self.address()).await?;
        Ok(self.address().to_string())
    }

    async fn listen(&self, inbox: &dyn Inbox) -> Result<(), PlatformError> {
        mailbox::listen(&self.imap, &self.mailbox, &self.recipient, inbox).await
    }

    async fn send(&self, to: &Destination, part: &Part) -> Result<(), PlatformError> {
        let mail = compose::mail(self.address(), to, part).map_err(PlatformError::Refused)?;
        smtp::send(&self.smtp, self.address(), &mail).await
    }
}
