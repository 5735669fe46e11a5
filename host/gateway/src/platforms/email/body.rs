//! Takes the text and the files out of a mail.

use std::sync::LazyLock;

use mail_parser::decoders::base64::base64_decode;
use mail_parser::decoders::quoted_printable::quoted_printable_decode;
use mail_parser::parsers::fields::thread::thread_name;
use mail_parser::{Encoding, MessageParser, MessagePart, MimeHeaders, PartType};
use regex::bytes::Regex;
use toolcell_runtime::clip;

use super::quotes::{self, Split};
use super::thread;
use crate::command::Command;
use crate::pairing::code_in;
use crate::{FileContent, IncomingFile};

pub const UNREADABLE: &str = "The mail cannot be read.";
/// The parser recurses for mails within mails, so thousands of those would overflow its stack.
const MAX_PARTS: usize = 200;
/// Each reply repeats its whole thread, which the conversation has already.
const MAX_HISTORY_BYTES: usize = 8_000;
const SIGNATURE_TYPES: [&str; 3] = ["pgp-signature", "pkcs7-signature", "x-pkcs7-signature"];
const ENCRYPTED_TYPES: [&str; 3] = ["encrypted", "pkcs7-mime", "x-pkcs7-mime"];

/// The parser overlooks blanks within a header's name.
static CONTENT_TYPE: LazyLock<Regex> = LazyLock::new(|| {
    let letters: Vec<_> = "content-type:".chars().map(String::from).collect();
    Regex::new(&format!("(?i-u){}", letters.join(r"\s*"))).expect("the pattern is valid")
});

pub enum Subject {
    /// The sender has typed it.
    Own(String),
    /// It has come with somebody else's mail, which the sender forwards or answers.
    Inherited(String),
    /// The mail answers one of the agent's, whose subject is known.
    Known,
}

impl Subject {
    /// `earlier` has the ids that the mail refers to, and ends with the one that it answers.
    pub fn new(subject: &str, earlier: &[&str]) -> Self {
        let is_forward =
            ["fw:", "fwd:"].iter().any(|start| subject.to_lowercase().starts_with(start));
        match earlier.last() {
            // The library takes off "Re:" and "Fwd:" in many languages, and tags in brackets too.
            None if subject.starts_with('[') || subject.starts_with(thread_name(subject)) => {
                Self::Own(subject.into())
            }
            Some(id) if thread::is_own(id) && !is_forward => Self::Known,
            _ => Self::Inherited(subject.into()),
        }
    }
}

pub struct Body {
    pub text: String,
    pub quoted: Option<String>,
    pub files: Vec<IncomingFile>,
}

/// The error tells the sender why the mail cannot be used.
pub fn parse(raw: &[u8], subject: &Subject) -> Result<Body, String> {
    if CONTENT_TYPE.find_iter(raw).nth(MAX_PARTS).is_some() {
        return Err(format!("The mail has more than the limit of {MAX_PARTS} parts."));
    }
    let mail = MessageParser::new().parse(raw).ok_or(UNREADABLE)?;
    if has_subtype(mail.root_part(), &ENCRYPTED_TYPES) {
        return Err("Encrypted mail is not supported.".into());
    }
    let texts: Vec<_> = mail.text_bodies().filter_map(plain_text).collect();
    let Split { mut text, mut quoted } = quotes::split(&texts.join("\n"));
    match subject {
        Subject::Known => quoted = clip(&quoted, MAX_HISTORY_BYTES).into(),
        Subject::Own(subject) | Subject::Inherited(subject) if subject.is_empty() => {}
        Subject::Own(subject) if text.is_empty() => text.clone_from(subject),
        // A command or a pairing code must stay on the first line.
        Subject::Own(subject) if Command::parse(&text).is_none() && code_in(&text).is_none() => {
            text = format!("Subject: {subject}\n\n{text}");
        }
        Subject::Own(subject) | Subject::Inherited(subject) => {
            quoted = format!("Subject: {subject}\n\n{quoted}").trim_end().into();
        }
    }
    let attachments = mail.attachments().filter(|part| !has_subtype(part, &SIGNATURE_TYPES));
    let files = attachments.map(|part| file(raw, part)).collect();
    Ok(Body { text, quoted: Some(quoted).filter(|quoted| !quoted.is_empty()), files })
}

fn has_subtype(part: &MessagePart<'_>, subtypes: &[&str]) -> bool {
    part.content_type()
        .and_then(|kind| kind.subtype())
        .is_some_and(|subtype| subtypes.contains(&subtype))
}

fn plain_text(part: &MessagePart<'_>) -> Option<String> {
    let says = |name, value: &str| {
        let given = part.content_type().and_then(|kind| kind.attribute(name));
        given.is_some_and(|given| given.eq_ignore_ascii_case(value))
    };
    match &part.body {
        PartType::Html(html) => Some(quotes::from_html(html)),
        PartType::Text(text) if says("format", "flowed") => {
            Some(join_flowed_lines(text, if says("delsp", "yes") { "" } else { " " }))
        }
        PartType::Text(text) => Some(text.to_string()),
        _ => None,
    }
}

/// Undoes the wrapping of RFC 3676, in which a line that ends in a space goes on in the next.
fn join_flowed_lines(text: &str, joint: &str) -> String {
    let mut joined = String::new();
    for line in text.lines() {
        let is_own_line = line.starts_with('>') || line == "-- ";
        if is_own_line && !joined.is_empty() && !joined.ends_with('\n') {
            joined.push('\n');
        }
        let line = line.strip_prefix(' ').unwrap_or(line);
        match line.strip_suffix(' ').filter(|_| !is_own_line) {
            Some(start) => joined.extend([start, joint]),
            None => joined.extend([line, "\n"]),
        }
    }
    joined
}

fn file(raw: &[u8], part: &MessagePart<'_>) -> IncomingFile {
    // The parser converts a text to UTF-8, but a file must arrive with the bytes that it had.
    let encoded = raw.get(part.offset_body as usize..part.offset_end as usize);
    let original = encoded.filter(|_| part.is_text()).and_then(|encoded| match part.encoding {
        Encoding::Base64 => base64_decode(encoded),
        Encoding::QuotedPrintable => quoted_printable_decode(encoded),
        Encoding::None => Some(encoded.to_vec()),
    });
    let content = original.unwrap_or_else(|| part.contents().to_vec());
    let subtype = part.content_type().and_then(|kind| kind.subtype()).unwrap_or("bin");
    let extension = if part.is_message() { "eml" } else { subtype };
    IncomingFile {
        name: part
            .attachment_name()
            .map_or_else(|| format!("attachment.{extension}"), String::from),
        size: Some(content.len() as u64),
        content: FileContent::Bytes(content),
    }
}
