//! Writes the agent's mails. No text of a sender's or of the model's may start a header of its own.

use lettre::message::header::{ContentTransferEncoding, ContentType, HeaderName, HeaderValue};
use lettre::message::{Attachment, Body, MultiPart, SinglePart};
use lettre::{Address, Message};
use serde::{Deserialize, Serialize};
use toolcell_runtime::clip;
use toolcell_store::archive::deliveries::Destination;

use super::{sender, thread};
use crate::Part;

const MAX_NEW_SUBJECT_BYTES: usize = 70;
const MAX_FILE_NAME_BYTES: usize = 255;

/// What a reply needs to know of the mail that it answers.
#[derive(Serialize, Deserialize)]
pub struct ReplyContext {
    pub subject: String,
    /// The last of these ids is that mail's own.
    pub references: Vec<String>,
}

pub fn recipient(chat: &str) -> Result<Address, String> {
    sender::parse_address(chat).ok_or_else(|| format!("{chat:?} is not one email address in ASCII"))
}

pub fn mail(from: &Address, to: &Destination, part: &Part) -> Result<Message, String> {
    let recipient = recipient(&to.chat)?;
    let context = ReplyContext::deserialize(&to.context).ok();
    let id = thread::own_id(&part.key, to.thread.as_deref(), from.domain());
    let header =
        |name, value: &str| HeaderValue::new(HeaderName::new_from_ascii_str(name), value.into());
    // These headers keep other programs from answering, and so two agents from an endless exchange.
    let kind = if context.is_some() { "auto-replied" } else { "auto-generated" };
    let mut mail = Message::builder()
        .raw_header(header("Auto-Submitted", kind))
        .raw_header(header("X-Auto-Response-Suppress", "All"))
        .raw_header(header("MIME-Version", "1.0"))
        .from(from.clone().into())
        .to(recipient.into())
        .message_id(Some(format!("<{id}>")))
        .subject(subject(context.as_ref(), &part.text));
    let references = context.map(|context| context.references).unwrap_or_default();
    if let Some(parent) = references.last() {
        mail = mail.in_reply_to(format!("<{parent}>"));
        mail = mail.references(format!("<{}>", references.join("> <")));
    }

    // The encodings leave no bare line break or dot that a server could take for the mail's end.
    let text = Body::new_with_encoding(part.text.clone(), ContentTransferEncoding::QuotedPrintable);
    let text = SinglePart::plain(text.map_err(|_| "the text cannot be encoded")?);
    if part.files.is_empty() {
        return mail.singlepart(text).map_err(|error| error.to_string());
    }
    let mut parts = MultiPart::mixed().singlepart(text);
    for file in &part.files {
        parts = parts.singlepart(attachment(file)?);
    }
    mail.multipart(parts).map_err(|error| error.to_string())
}

fn subject(context: Option<&ReplyContext>, text: &str) -> String {
    let first_line = text.lines().find(|line| !line.trim().is_empty()).unwrap_or("Files");
    let subject = match context.map(|context| &context.subject) {
        Some(subject) if subject.to_lowercase().starts_with("re:") => subject.clone(),
        Some(subject) => format!("Re: {subject}"),
        None => clip(first_line, MAX_NEW_SUBJECT_BYTES).into(),
    };
    one_line(&subject)
}

/// A reader would decode "=?" as the start of an encoded word, which could hold a line break.
fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ").replace("=?", "= ?").trim().into()
}

fn attachment(file: &toolcell_runtime::Attachment) -> Result<SinglePart, String> {
    let name = one_line(&clip(&file.name, MAX_FILE_NAME_BYTES)).replace(['"', '\\'], "_");
    // A part of these types must not be in base64.
    let is_container = ["message/", "multipart/"].iter().any(|kind| file.mime.starts_with(kind));
    let mime = if is_container { "application/octet-stream" } else { &file.mime };
    let mime = ContentType::parse(mime).map_err(|error| format!("{name:?}: {error}"))?;
    let content = Body::new_with_encoding(file.content.clone(), ContentTransferEncoding::Base64);
    let content = content.map_err(|_| format!("{name:?} cannot be encoded"))?;
    Ok(Attachment::new(name).body(content, mime))
}
