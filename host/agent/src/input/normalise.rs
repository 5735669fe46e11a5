//! Gives a text one form, however it was typed or saved, with nothing in it that a reader cannot see.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

/// What controls a terminal, reorders text or hides it. Joiners, the marks of direction and the
/// space of no width are not among these, since Persian, Hebrew, Thai and emoji need them.
static HIDDEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?x)
        \x{1F3F4} [\x{E0030}-\x{E0039}\x{E0061}-\x{E007A}]{3,6} \x{E007F}  # a flag, which stays
        | \x1B \[ [0-?]* [\x20-/]* [@-~]                                   # a colour or a move
        | \x1B | [\x00-\x08\x0E-\x1A\x1C-\x1F\x7F-\x9F\x{202A}-\x{202E}\x{2066}-\x{2069}\x{E0000}-\x{E007F}]+",
    )
    .expect("the pattern is valid")
});
const FLAG: char = '\u{1f3f4}';
const LINE_BREAKS: [&str; 7] = ["\r\n", "\r", "\x0b", "\x0c", "\u{85}", "\u{2028}", "\u{2029}"];
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// Returns the text in NFC with LF line ends, and whether hidden characters were taken out of it.
pub fn normalise(mut text: String) -> (String, bool) {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n' | b'\t')) {
        return (text, false);
    }
    for line_break in LINE_BREAKS {
        if text.contains(line_break) {
            text = text.replace(line_break, "\n");
        }
    }
    let text = text.replace(BYTE_ORDER_MARK, "");
    let visible =
        HIDDEN.replace_all(&text, |found: &Captures<'_>| match found[0].starts_with(FLAG) {
            true => found[0].to_owned(),
            false => String::new(),
        });
    let mut composed = String::with_capacity(visible.len());
    for line in visible.split_inclusive('\n') {
        match line.is_ascii() || is_nfc_quick(line.chars()) == IsNormalized::Yes {
            true => composed.push_str(line),
            false => composed.extend(line.nfc()),
        }
    }
    (composed, visible.len() < text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_file_gives_the_same_text_as_a_typed_one() {
        let saved = "\u{feff}cafe\u{301}\r\none\rtwo\u{2028}three\u{85}\tfour";
        assert_eq!(normalise(saved.into()), ("café\none\ntwo\nthree\n\tfour".into(), false));
    }

    #[test]
    fn what_hides_or_reorders_text_is_taken_out() {
        let hostile = "a\0\x1b[31mb\u{202e}c\u{2066}e\u{e0041}\u{301}\u{9b}\x7f";
        assert_eq!(normalise(hostile.into()), ("abcé".into(), true));
    }

    #[test]
    fn what_real_text_needs_stays() {
        let scotland = "🏴\u{e0067}\u{e0062}\u{e0073}\u{e0063}\u{e0074}\u{e007f}";
        for text in
            ["می\u{200c}خواهم", "👩\u{200d}💻", "שלום\u{200f}!", "ไป\u{200b}มา", "x² ﬁ", scotland]
        {
            assert_eq!(normalise(text.into()), (text.into(), false));
        }
    }
}
