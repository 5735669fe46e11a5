//! Follows a mailbox, and hands on each new mail in the order of arrival.

use serde::{Deserialize, Serialize};
use serde_json::json;
use toolcell_runtime::journal::{Time, now};

use super::body;
use super::imap::Connection;
use super::incoming::{Heading, Recipient};
use super::server::Server;
use crate::time::SECOND;
use crate::{Inbox, MessageEvent, PlatformError};

/// This has room for the most that the gateway takes in files, in base64.
const MAX_MAIL_BYTES: u32 = 30 << 20;
/// A stranger has only a pairing code to send.
const MAX_STRANGERS_MAIL_BYTES: u32 = 256 << 10;
const MAX_HEADER_BYTES: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
struct Position {
    /// A position means nothing to another account or mailbox.
    mailbox: String,
    uid_validity: u32,
    next_uid: u32,
    /// When the last mail has arrived, in whole seconds. It tells old mail from new after the server
    /// has renumbered the mailbox.
    last_arrival: Time,
    /// The mails below this UID have been renumbered.
    renumbered_below: u32,
}

pub async fn listen(
    server: &Server,
    mailbox: &str,
    recipient: &Recipient,
    inbox: &dyn Inbox,
) -> Result<(), PlatformError> {
    let mut connection = Connection::open(server, mailbox).await?;
    let mut position = resume(&connection, format!("{} {mailbox}", server.username), inbox).await?;
    inbox.save_position(json!(position)).await?;
    inbox.connected(recipient.address.as_ref());
    loop {
        let uids = connection.uids_from(position.next_uid).await?;
        if uids.is_empty() {
            connection = connection.wait().await?;
        }
        for uid in uids {
            if let Some(message) =
                read(&mut connection, uid, &mut position, recipient, inbox).await?
            {
                inbox.receive(message).await?;
            }
            position.next_uid = uid.saturating_add(1);
            inbox.save_position(json!(position)).await?;
        }
    }
}

async fn resume(
    connection: &Connection<'_>,
    mailbox: String,
    inbox: &dyn Inbox,
) -> Result<Position, PlatformError> {
    let Connection { uid_validity, first_new_uid, .. } = *connection;
    let stored = inbox.position().await?.and_then(|stored| serde_json::from_value(stored).ok());
    Ok(match stored.filter(|stored: &Position| stored.mailbox == mailbox) {
        Some(stored) if stored.uid_validity == uid_validity => stored,
        Some(stored) => {
            Position { uid_validity, next_uid: 1, renumbered_below: first_new_uid, ..stored }
        }
        // What the mailbox held before the very first connection is skipped.
        None => Position {
            mailbox,
            uid_validity,
            next_uid: first_new_uid,
            last_arrival: now() / SECOND,
            renumbered_below: 0,
        },
    })
}

/// Returns a mail as a message, unless it gets no answer. Its body is fetched only if it is needed.
async fn read(
    connection: &mut Connection<'_>,
    uid: u32,
    position: &mut Position,
    recipient: &Recipient,
    inbox: &dyn Inbox,
) -> Result<Option<MessageEvent>, PlatformError> {
    let items = format!("(INTERNALDATE RFC822.SIZE BODY.PEEK[HEADER]<0.{MAX_HEADER_BYTES}>)");
    let Some(summary) = connection.fetch(uid, &items).await? else { return Ok(None) };
    let arrival = summary.internal_date().map_or(now() / SECOND, |date| date.timestamp());
    if uid >= position.renumbered_below {
        // An old mail that somebody moves here keeps its date.
        position.last_arrival = position.last_arrival.max(arrival);
    } else if arrival < position.last_arrival {
        return Ok(None);
    }

    let header = summary.header().unwrap_or_default();
    let heading = match header.len() < MAX_HEADER_BYTES {
        true => recipient.read_header(header),
        false => Err(format!("its header has {MAX_HEADER_BYTES} bytes or more")),
    };
    let Heading { mut message, subject } = match heading {
        Ok(heading) => heading,
        Err(why) => {
            tracing::warn!("the mail with the UID {uid} gets no answer: {why}");
            return Ok(None);
        }
    };
    message.sent_at = Some(arrival.saturating_mul(SECOND));

    let is_admitted = inbox.admits(&message.sender).await?;
    let limit = if is_admitted { MAX_MAIL_BYTES } else { MAX_STRANGERS_MAIL_BYTES };
    if summary.size.is_some_and(|size| size > limit) {
        message.problem = Some(format!("The mail is larger than the limit of {limit} bytes."));
    }
    if message.problem.is_some() {
        return Ok(Some(message));
    }
    let Some(mail) = connection.fetch(uid, "BODY.PEEK[]").await? else { return Ok(None) };
    let parse = move || body::parse(mail.body().unwrap_or_default(), &subject);
    let parsed = tokio::task::spawn_blocking(parse).await;
    Ok(Some(match parsed.unwrap_or_else(|_| Err(body::UNREADABLE.into())) {
        Ok(body::Body { text, quoted, files }) => MessageEvent { text, quoted, files, ..message },
        Err(problem) => MessageEvent { problem: Some(problem), ..message },
    }))
}
