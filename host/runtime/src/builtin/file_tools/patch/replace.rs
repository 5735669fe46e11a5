//! The replace mode of `patch`, which finds one string in a file and replaces it with another.

use std::ops::Range;
use std::time::Instant;

use super::document::{Document, Edit, common_prefix_and_suffix};
use super::index::{Index, check_lines};
use super::lines::{self, MatchLevel};
use super::{DIFF_TIMEOUT, MAX_EDITED_BYTES};
use crate::builtin::file_tools::text::with_lf;

#[derive(Debug)]
pub struct Replaced {
    pub text: String,
    pub count: usize,
    /// The kind of difference that had to be ignored to find a match, if any.
    pub ignored: Option<&'static str>,
}

pub fn replace(original: &str, old: &str, new: &str, all: bool) -> Result<Replaced, String> {
    let old = with_lf(old);
    let new = with_lf(new);
    if old.is_empty() {
        return Err("old_string is empty; use write_file for a whole file".into());
    }
    if old == new {
        return Err("old_string and new_string are the same".into());
    }
    let document = Document::new(original);
    let text = document.text.as_str();
    let (ranges, strategy) = locate(text, &old, &new)?;
    if ranges.len() > 1 && !all {
        let line_of =
            |range: &Range<usize>| (text[..range.start].matches('\n').count() + 1).to_string();
        let places: Vec<_> = ranges.iter().take(5).map(line_of).collect();
        return Err(format!(
            "old_string matches {} places (lines {}). Add context, or pass replace_all=True",
            ranges.len(),
            places.join(", ")
        ));
    }
    let mut edits: Vec<Edit> = Vec::new();
    let mut bytes = 0;
    let deadline = Instant::now() + DIFF_TIMEOUT;
    for range in ranges {
        if edits.last().is_none_or(|previous| previous.range.end <= range.start) {
            let new = strategy.replacement(&text[range.clone()], &old, &new, deadline);
            bytes += new.len() + size_of::<Edit>();
            if bytes > MAX_EDITED_BYTES {
                return Err(format!(
                    "the replacements would take more than {MAX_EDITED_BYTES} bytes"
                ));
            }
            edits.push(Edit { range, new });
        }
    }
    Ok(Replaced {
        text: document.apply(&edits),
        count: edits.len(),
        ignored: strategy.ignored_difference(),
    })
}

/// A way to match `old_string` against the file.
#[derive(Clone, Copy)]
enum Strategy {
    Exact,
    Lines(MatchLevel),
    Unescaped,
    PlainPunctuation,
}

fn occurrences(text: &str, part: &str) -> Vec<Range<usize>> {
    text.match_indices(part).map(|(at, _)| at..at + part.len()).collect()
}

fn locate(text: &str, old: &str, new: &str) -> Result<(Vec<Range<usize>>, Strategy), String> {
    let exact = occurrences(text, old);
    if !exact.is_empty() {
        return Ok((exact, Strategy::Exact));
    }
    let index = check_lines("old_string", old)
        .and(check_lines("new_string", new))
        .and_then(|()| Index::new(text));
    let index = index.map_err(|why| format!("old_string has no exact match, and {why}"))?;
    let fallbacks = MatchLevel::ALL
        .map(Strategy::Lines)
        .into_iter()
        .chain([Strategy::Unescaped, Strategy::PlainPunctuation]);
    for strategy in fallbacks.filter(|_| !old.trim().is_empty()) {
        let ranges = strategy.find(text, &index, old);
        index.check_budget()?;
        if !ranges.is_empty() {
            return Ok((ranges, strategy));
        }
    }
    Err(format!(
        "old_string was not found{}",
        lines::closest_line_hint(&index.lines, &lines::split(old))
    ))
}

impl Strategy {
    fn find(self, text: &str, index: &Index<'_>, old: &str) -> Vec<Range<usize>> {
        let mut found = match self {
            Self::Exact => return occurrences(text, old),
            Self::Lines(level) => {
                let Index { lines, starts, .. } = index;
                let wanted = lines::split(old);
                let range = |first: usize| {
                    let last = first + wanted.len() - 1;
                    let end = if old.ends_with('\n') {
                        starts[last + 1]
                    } else {
                        starts[last] + lines[last].len()
                    };
                    starts[first]..end
                };
                return index.find(&wanted, level, 0).map(range).collect();
            }
            Self::Unescaped => occurrences(text, &unescape(old)),
            Self::PlainPunctuation => {
                let simplify =
                    |text: &str| text.chars().map(lines::ascii_punctuation).collect::<String>();
                let simple = simplify(text);
                // The two texts have the same number of characters, but not of bytes.
                let mut boundaries = simple
                    .char_indices()
                    .zip(text.char_indices())
                    .map(|((a, _), (b, _))| (a, b))
                    .peekable();
                let mut translate = |at: usize| {
                    while boundaries.next_if(|(simple, _)| *simple < at).is_some() {}
                    boundaries.peek().map_or(text.len(), |(_, original)| *original)
                };
                let found = occurrences(&simple, &simplify(old)).into_iter();
                found.map(|range| translate(range.start)..translate(range.end)).collect()
            }
        };
        // An inexact match must not start or end in the middle of a word or number.
        let splits_word = |at: usize| {
            let is_word = |c: Option<char>| c.is_some_and(|c| c.is_alphanumeric() || c == '_');
            is_word(text[..at].chars().next_back()) && is_word(text[at..].chars().next())
        };
        found.retain(|range| !splits_word(range.start) && !splits_word(range.end));
        found
    }

    fn replacement(self, found: &str, old: &str, new: &str, deadline: Instant) -> String {
        match self {
            Self::Exact => new.to_owned(),
            Self::Unescaped => unescape(new),
            Self::Lines(_) => {
                let found_lines: Vec<_> = found.split('\n').collect();
                let mut text =
                    lines::rewrite(&found_lines, &lines::split(old), &lines::split(new), deadline)
                        .join("\n");
                // A file that had no final newline does not gain one.
                if new.ends_with('\n') && (found.ends_with('\n') || !old.ends_with('\n')) {
                    text.push('\n');
                }
                text
            }
            Self::PlainPunctuation => {
                let (start, end) = common_prefix_and_suffix(old, new);
                let characters: Vec<char> = found.chars().collect();
                let kept_end = characters.len() - old[old.len() - end..].chars().count();
                let before = String::from_iter(&characters[..old[..start].chars().count()]);
                format!(
                    "{before}{}{}",
                    &new[start..new.len() - end],
                    String::from_iter(&characters[kept_end..])
                )
            }
        }
    }

    fn ignored_difference(self) -> Option<&'static str> {
        match self {
            Self::Exact => None,
            Self::Lines(level) => level.ignored_difference(),
            Self::Unescaped => Some("backslash escapes"),
            Self::PlainPunctuation => MatchLevel::Punctuation.ignored_difference(),
        }
    }
}

fn unescape(text: &str) -> String {
    let escapes = [("\\n", "\n"), ("\\t", "\t"), ("\\\"", "\""), ("\\'", "'")];
    let decode = |part: &str| {
        escapes.iter().fold(part.to_owned(), |part, (from, to)| part.replace(from, to))
    };
    text.split("\\\\").map(decode).collect::<Vec<_>>().join("\\")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn replaced(text: &str, old: &str, new: &str) -> (String, bool) {
        let done = replace(text, old, new, false).unwrap();
        (done.text, done.ignored.is_some())
    }

    #[test]
    fn inexact_matches_are_disclosed_and_keep_the_files_form() {
        for (text, old, new, expected) in [
            (
                "if a:\n\tb()  \n\tc()\n",
                "    b()\n    c()",
                "    b()\n    d()\n    e()",
                "if a:\n\tb()  \n\td()\n\te()\n",
            ),
            ("a:\n    b: 1\n", "a:\nb: 1\n", "a:\nb: 2\n", "a:\n    b: 2\n"),
            ("x  =  1", "x = 1\n", "x = 2\n", "x = 2"),
            ("a\nb\n", "a\\nb", "a\\nc", "a\nc\n"),
            ("say “it’s old” – now\n", "\"it's old\"", "\"it's new\"", "say “it’s new” – now\n"),
        ] {
            assert_eq!(replaced(text, old, new), (expected.into(), true), "{old:?}");
        }
    }

    #[test]
    fn different_text_is_never_changed() {
        for old in
            ["timeout = 99", "timeout  = 1", " timeout = 1 ", "timeout\u{a0}= 1", "Timeout = 10"]
        {
            let error = replace("timeout = 10\n", old, "timeout = 5", false).unwrap_err();
            assert!(error.contains("line 1: timeout = 10"), "{old:?}: {error}");
        }
    }

    #[test]
    fn line_ends_are_kept_even_when_mixed() {
        assert_eq!(
            replaced("a\r\nb\r\nc\nd\r\n", "b\nc\n", "b\nx\nc\n"),
            ("a\r\nb\r\nx\r\nc\nd\r\n".into(), false)
        );
    }

    proptest! {
        #[test]
        fn an_exact_replacement_is_that_of_a_plain_string(
            text in "[aé \n]{0,20}", old in "[aé \n]{1,3}", new in "[bé\n]{0,3}",
        ) {
            let done = replace(&text.replace('\n', "\r\n"), &old, &new, true);
            if text.contains(&old) && old != new {
                prop_assert_eq!(with_lf(&done.unwrap().text), text.replace(&old, &new));
            }
        }

        #[test]
        fn only_the_words_that_were_named_change(
            text in "[ab’' \t\n]{0,24}", old in "[ab’' \t\n]{1,6}", new in "[c \n]{0,4}",
        ) {
            let letters = |text: &str| text.matches(['a', 'b']).count();
            if let Ok(done) = replace(&text, &old, &new, true) {
                prop_assert_eq!(letters(&done.text), letters(&text) - done.count * letters(&old));
            }
        }
    }
}
