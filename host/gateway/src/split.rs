//! Splits a long text into parts that a platform takes.

const FENCE: &str = "```";
/// A fence's line is repeated in each part of its block, so a longer one counts as plain text.
const MAX_FENCE_BYTES: usize = 40;

/// Splits `text` into parts of at most `max_length`, where each character counts as `char_length`
/// says. It cuts between lines and outside code blocks where it can. A block that is longer than a
/// part is closed at each cut, and opened again after it.
pub fn split(text: &str, max_length: usize, char_length: fn(char) -> usize) -> Vec<String> {
    let mut splitter = Splitter { max_length, char_length, parts: Vec::new(), length: 0 };
    if splitter.measure(text) <= max_length && !text.trim().is_empty() {
        return vec![text.trim_matches('\n').into()];
    }
    let mut lines = text.trim_matches('\n').split('\n');
    while let Some(line) = lines.next() {
        let Some(fence) = opening_fence(line) else {
            splitter.add_line(line);
            continue;
        };
        let is_closing = |line: &&str| {
            line.trim().starts_with(fence) && line.trim().bytes().all(|byte| byte == b'`')
        };
        let code = Vec::from_iter(lines.by_ref().take_while(|line| !is_closing(line)));
        splitter.add_block(line, &code.join("\n"), fence);
    }
    splitter.parts.retain(|part| !part.trim().is_empty());
    splitter.parts
}

/// Returns the backticks with which a line opens a code block.
fn opening_fence(line: &str) -> Option<&str> {
    let trimmed = line.trim_start();
    let (ticks, language) = trimmed.split_at(trimmed.len() - trimmed.trim_start_matches('`').len());
    (ticks.starts_with(FENCE) && !language.contains('`') && line.len() <= MAX_FENCE_BYTES)
        .then_some(ticks)
}

struct Splitter {
    max_length: usize,
    char_length: fn(char) -> usize,
    parts: Vec<String>,
    /// The length of the last part.
    length: usize,
}

impl Splitter {
    fn measure(&self, text: &str) -> usize {
        text.chars().map(self.char_length).sum()
    }

    /// Adds lines that fit in one part, to the last part if they fit there.
    fn add_whole(&mut self, lines: &str) {
        let length = self.measure(lines);
        let joined = self.length + self.measure("\n") + length;
        match self.parts.last_mut().filter(|_| joined <= self.max_length) {
            Some(last) => {
                last.extend(["\n", lines]);
                self.length = joined;
            }
            None => {
                self.parts.push(lines.into());
                self.length = length;
            }
        }
    }

    fn add_line(&mut self, line: &str) {
        for piece in self.pieces(line, self.max_length, ' ') {
            self.add_whole(piece);
        }
    }

    fn add_block(&mut self, opening: &str, code: &str, closing: &str) {
        let frame = self.measure(&format!("{opening}\n\n{closing}"));
        for piece in self.pieces(code, self.max_length.saturating_sub(frame), '\n') {
            self.add_whole(&format!("{opening}\n{piece}\n{closing}"));
        }
    }

    /// Cuts a text into pieces of at most `room`, each at its last `separator` if it has one.
    fn pieces<'t>(&self, mut text: &'t str, room: usize, separator: char) -> Vec<&'t str> {
        let mut pieces = Vec::new();
        loop {
            let mut length = 0;
            let overflow = text.char_indices().find(|(at, c)| {
                length += (self.char_length)(*c);
                length > room && *at > 0
            });
            let Some((end, _)) = overflow else {
                pieces.push(text);
                return pieces;
            };
            let (piece, rest) = match text[..end].rfind(separator) {
                Some(at @ 1..) => (&text[..at], &text[at + separator.len_utf8()..]),
                _ => text.split_at(end),
            };
            pieces.push(piece);
            text = rest;
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn in_chars(text: &str, max_length: usize) -> Vec<String> {
        split(text, max_length, |_| 1)
    }

    #[test]
    fn a_short_text_stays_as_it_is() {
        let text = "Look:\n\n```py\nprint(1)\n\n```\nDone.";
        assert_eq!(in_chars(text, 100), [text]);
        assert!(in_chars(" \n", 100).is_empty());
    }

    #[test]
    fn a_block_that_fits_in_a_part_is_never_cut() {
        let parts = in_chars("some words here\n```\none\ntwo\n```\nend", 22);
        assert_eq!(parts, ["some words here", "```\none\ntwo\n```\nend"]);
    }

    #[test]
    fn a_long_block_is_closed_and_opened_again() {
        let parts = in_chars("```py\none\ntwo\nthree\n```", 18);
        assert_eq!(parts, ["```py\none\ntwo\n```", "```py\nthree\n```"]);
    }

    #[test]
    fn every_part_fits_and_no_character_is_lost() {
        let words = ["\n", "\n```\n", "\n````py\n", " ", "a", "word", "😀", &"x".repeat(70)];
        let content = |text: &str| text.replace(['\n', ' ', '`', 'p', 'y'], "");
        let mut random = SmallRng::seed_from_u64(1);
        for _ in 0..500 {
            let text =
                String::from_iter((0..60).map(|_| words[random.random_range(0..words.len())]));
            let parts = split(&text, 50, char::len_utf16);
            assert!(parts.iter().all(|part| part.encode_utf16().count() <= 50), "{parts:?}");
            assert_eq!(content(&parts.concat()), content(&text));
        }
    }
}
