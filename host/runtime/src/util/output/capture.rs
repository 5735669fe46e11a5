//! Turns one stream of raw output into the text that a model is shown.

use std::sync::{Arc, LazyLock};

use encoding_rs::{Decoder, UTF_8};
use regex::Regex;

use super::bounded::{Bounded, BoundedText};
use crate::util::Secrets;
use crate::util::mask::StreamMask;

/// An escape sequence that is still unfinished after this many bytes is taken for ordinary text,
/// and is kept.
const MAX_ESCAPE_BYTES: usize = 1024;

// Escape sequences are matched by pattern, because a terminal parser would drop every control
// character and all that follows a stray opener. A stray ESC is removed too: once the sequence
// after it is gone, it could begin another one.
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-B]|[78=>McDE])?")
        .expect("the pattern is valid")
});
static UNFINISHED_ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\x1b(?:\[[0-?]*[ -/]*|\][^\x07\x1b\n]*\x1b?|[()])?$")
        .expect("the pattern is valid")
});

/// Decodes a stream, strips its terminal escapes, masks its secrets and cuts it to a limit. The
/// order matters, because a secret is found only while it is in one piece.
pub struct Capture {
    decoder: Decoder,
    unfinished_escape: String,
    mask: StreamMask,
    bounded: Bounded,
    /// A second copy of the text under a much larger limit, for a later script to read.
    pub(super) whole: Option<Bounded>,
    had_invalid_bytes: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Captured {
    /// The text that fits in a run's result.
    pub kept: BoundedText,
    /// The same text under a much larger limit, if a second copy was asked for.
    pub whole: Option<BoundedText>,
    pub secrets_masked: u64,
    pub had_invalid_bytes: bool,
}

impl Capture {
    pub fn new(max_bytes: usize, secrets: Arc<Secrets>) -> Self {
        Self {
            decoder: UTF_8.new_decoder_without_bom_handling(),
            unfinished_escape: String::new(),
            mask: StreamMask::new(secrets),
            bounded: Bounded::new(max_bytes),
            whole: None,
            had_invalid_bytes: false,
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.process(bytes, false);
    }

    fn process(&mut self, bytes: &[u8], is_last: bool) {
        let mut text = std::mem::take(&mut self.unfinished_escape);
        text.reserve(self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        self.had_invalid_bytes |= self.decoder.decode_to_string(bytes, &mut text, is_last).2;
        if text.contains('\x1b') {
            let tail = text.floor_char_boundary(text.len().saturating_sub(MAX_ESCAPE_BYTES));
            if let Some(unfinished) = UNFINISHED_ESCAPE.find_at(&text, tail).filter(|_| !is_last) {
                self.unfinished_escape = text.split_off(unfinished.start());
            }
            text = ESCAPE.replace_all(&text, "").into_owned();
        }
        let masked = self.mask.push(text.as_bytes(), is_last);
        let masked = String::from_utf8_lossy(&masked);
        if let Some(whole) = &mut self.whole {
            whole.push(&masked);
        }
        self.bounded.push(&masked);
    }

    pub fn finish(mut self) -> Captured {
        self.process(b"", true);
        Captured {
            kept: self.bounded.finish(),
            whole: self.whole.as_mut().map(Bounded::finish),
            secrets_masked: self.mask.count,
            had_invalid_bytes: self.had_invalid_bytes,
        }
    }

    /// Captures a text that is already complete, in one step.
    pub fn whole(text: &str, max_bytes: usize, secrets: &Arc<Secrets>) -> Captured {
        let mut capture = Self::new(max_bytes, secrets.clone());
        capture.push(text.as_bytes());
        capture.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn characters_escapes_and_secrets_may_arrive_a_byte_at_a_time() {
        let mut secrets = Secrets::default();
        secrets.add("T", "plüm-7731");
        let mut capture = Capture::new(100, Arc::new(secrets));
        for byte in "\x1b]0;title\x1b\\é plü\x1b[1;31mm-7731\x1b[0m\0\x1b]no end\nkept".bytes() {
            capture.push(&[byte]);
        }
        assert_eq!(capture.finish().kept.text, "é [secret:T]\0]no end\nkept");
    }
}
