//! Decodes bytes as text, and prepares text to be shown to a person.

use std::borrow::Cow;

/// Decodes bytes as UTF-8, or in the encoding that their byte order mark names. No encoding is
/// guessed, and anything that contains a NUL is refused as not being text.
pub fn decode(bytes: &[u8]) -> Result<String, &'static str> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err("it is not UTF-8 text; save it as UTF-8"),
    }
}

/// Shortens a text so that a message can quote it. A text that was cut ends in "...".
pub fn clip(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    format!("{}...", &text[..text.floor_char_boundary(max_bytes)]).into()
}

/// Escapes the characters that could control a terminal, or hide or reorder what is shown.
pub fn plain_text(text: &str) -> String {
    let is_invisible = |c| {
        matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}')
            || matches!(c, '\u{2060}'..='\u{2069}' | '\u{e0000}'..='\u{e007f}')
    };
    let mut plain = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let is_layout = matches!(c, '\n' | '\t') || text[at..].starts_with("\r\n");
        if is_invisible(c) || (c.is_control() && !is_layout) {
            plain.extend(c.escape_unicode());
        } else {
            plain.push(c);
        }
    }
    plain
}

pub fn indented(text: &str, indent: &str) -> String {
    text.lines().map(|line| format!("{indent}{line}\n")).collect()
}
