//! A file being edited. Edits see plain `\n` line ends, and the text around them keeps its own.

use std::ops::Range;

use crate::builtin::file_tools::text;

/// Replaces a range of [`Document::text`].
pub struct Edit {
    pub range: Range<usize>,
    pub new: String,
}

pub struct Document<'a> {
    original: &'a str,
    pub text: String,
}

impl<'a> Document<'a> {
    pub fn new(original: &'a str) -> Self {
        Self { original, text: text::with_lf(original) }
    }

    /// The edits must be in order and must not overlap.
    pub fn apply(&self, edits: &[Edit]) -> String {
        // These are the positions in `text` of the newlines that lost their carriage return.
        let shortened: Vec<usize> = self
            .original
            .match_indices("\r\n")
            .enumerate()
            .map(|(count, (at, _))| at - count)
            .collect();
        let locate = |at: usize| at + shortened.partition_point(|newline| *newline < at);
        let uses_crlf = text::mostly_uses_crlf(self.original);

        let mut edited = String::with_capacity(self.original.len());
        let mut copied = 0;
        for Edit { range, new } in edits {
            // Only the part that differs is replaced, so unchanged lines keep their line ends.
            let (same_start, same_end) = common_prefix_and_suffix(&self.text[range.clone()], new);
            edited += &self.original[copied..locate(range.start + same_start)];
            let new = &new[same_start..new.len() - same_end];
            edited += &if uses_crlf { new.replace('\n', "\r\n") } else { new.to_owned() };
            copied = locate(range.end - same_end);
        }
        edited + &self.original[copied..]
    }
}

/// Returns the lengths in bytes of the common prefix of two texts, and of the common suffix of what
/// follows it.
pub fn common_prefix_and_suffix(one: &str, other: &str) -> (usize, usize) {
    fn shared(pairs: impl Iterator<Item = (char, char)>) -> usize {
        pairs.take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
    }
    let start = shared(one.chars().zip(other.chars()));
    (start, shared(one[start..].chars().rev().zip(other[start..].chars().rev())))
}
