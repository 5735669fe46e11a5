//! Decides from its header whether a mail gets an answer, and where that goes.

use lettre::Address;
use mail_parser::{Message, MessageParser};
use serde_json::json;
use toolcell_runtime::clip;

use super::body::Subject;
use super::compose::ReplyContext;
use super::{sender, thread};
use crate::MessageEvent;

const MAX_SUBJECT_BYTES: usize = 900;
/// Lists and out-of-office programs mark their mail with these headers.
const AUTOMATIC_HEADERS: [&str; 6] =
    ["List-Id", "List-Post", "List-Unsubscribe", "Mailing-List", "X-Autoreply", "X-Autorespond"];

/// The agent's own account.
pub struct Recipient {
    pub address: Address,
    /// The name under which the account's server writes its verdict on a sender. Without one, any
    /// `From` is believed.
    pub authserv_id: Option<String>,
}

/// What a mail's header says.
pub struct Heading {
    /// This has no text and no files yet.
    pub message: MessageEvent,
    pub subject: Subject,
}

impl Recipient {
    /// The error says why the mail gets no answer.
    pub fn read_header(&self, header: &[u8]) -> Result<Heading, String> {
        let mail = MessageParser::new().parse_headers(header).ok_or("it has no header")?;
        let values = |name| raw_values(&mail, header, name);
        if let Some(name) = automatic_mark(values) {
            return Err(format!("its {name} header shows that a program has sent it"));
        }
        let from = sender::only_address(&values("From")).ok_or("it has not exactly one sender")?;
        if from == self.address || from.user() == "mailer-daemon" {
            return Err(format!("it is from {from}"));
        }
        if let Some(authserv_id) = &self.authserv_id {
            let results = values("Authentication-Results");
            sender::verify(from.domain(), results.first().map(String::as_str), authserv_id)
                .map_err(|why| format!("its sender {from} is not verified, since {why}"))?;
        }

        let earlier = [mail.references(), mail.in_reply_to()].map(|ids| ids.as_text_list());
        let earlier: Vec<&str> = earlier.into_iter().flatten().flatten().map(|id| &**id).collect();
        let id = thread::digest(mail.message_id().map_or(header, str::as_bytes));
        let subject = clip(mail.subject().unwrap_or_default().trim(), MAX_SUBJECT_BYTES);
        let references = thread::references(earlier.iter().copied().chain(mail.message_id()));
        let message = MessageEvent {
            thread: Some(thread::of_reply(&earlier).unwrap_or_else(|| id.clone())),
            id,
            chat: from.to_string(),
            sender: from.to_string(),
            context: json!(ReplyContext { subject: subject.to_string(), references }),
            // A signature holds wherever a mail goes, so whoever has got one could send it on to here.
            problem: (!self.is_named_in(&mail))
                .then(|| format!("I act only on mail that has {} in To or Cc.", self.address)),
            ..MessageEvent::default()
        };
        let subject = Subject::new(&subject, &earlier);
        Ok(Heading { message, subject })
    }

    fn is_named_in(&self, mail: &Message<'_>) -> bool {
        // A signature covers the last header of a name, and these methods return that one.
        [mail.to(), mail.cc()]
            .into_iter()
            .flatten()
            .any(|list| list.contains(self.address.as_ref()))
    }
}

/// Returns the values of all headers of a name, from the top, with nothing decoded.
fn raw_values(mail: &Message<'_>, raw: &[u8], name: &str) -> Vec<String> {
    let headers = mail.headers().iter().filter(|header| header.name().eq_ignore_ascii_case(name));
    let values =
        headers.map(|header| raw.get(header.offset_start as usize..header.offset_end as usize));
    values.map(|value| String::from_utf8_lossy(value.unwrap_or_default()).into()).collect()
}

/// Returns the name of a header which shows that no person has written the mail.
fn automatic_mark(values: impl Fn(&'static str) -> Vec<String>) -> Option<&'static str> {
    let has = |name, is_mark: fn(&str) -> bool| {
        let mut words = values(name).into_iter().map(|value| {
            value.split([';', '(']).next().unwrap_or_default().trim().to_ascii_lowercase()
        });
        words.any(|word| is_mark(&word)).then_some(name)
    };
    has("Auto-Submitted", |word| word != "no")
        .or(has("Precedence", |word| matches!(word, "bulk" | "list" | "junk" | "auto_reply")))
        .or(has("Return-Path", |word| word == "<>"))
        .or(has("Content-Type", |word| word == "multipart/report"))
        .or(AUTOMATIC_HEADERS.into_iter().find_map(|name| has(name, |_| true)))
}
