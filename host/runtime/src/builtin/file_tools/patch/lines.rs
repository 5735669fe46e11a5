//! Compares and rewrites whole lines, exactly or with differences that cannot change their words.
//!
//! Nothing here matches by similarity: `timeout = 99` is never taken for `timeout = 10`.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Instant;

use similar::{DiffOp, TextDiff};

/// How loosely lines are compared, from strictest to loosest. Each level also ignores what the
/// levels before it ignore.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MatchLevel {
    Exact,
    TrailingSpace,
    Indentation,
    Spacing,
    Punctuation,
}

impl MatchLevel {
    pub const ALL: [Self; 5] =
        [Self::Exact, Self::TrailingSpace, Self::Indentation, Self::Spacing, Self::Punctuation];

    /// Describes what this level ignores, so that the tool can report an inexact match.
    pub fn ignored_difference(self) -> Option<&'static str> {
        match self {
            Self::Exact => None,
            Self::TrailingSpace => Some("trailing whitespace"),
            Self::Indentation => Some("indentation"),
            Self::Spacing => Some("the amount of whitespace"),
            Self::Punctuation => Some("typographic quotes, dashes and spaces"),
        }
    }

    pub fn normalise(self, line: &str) -> Cow<'_, str> {
        let collapse = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        match self {
            Self::Exact => line.into(),
            Self::TrailingSpace => line.trim_end().into(),
            Self::Indentation => line.trim().into(),
            Self::Spacing => collapse(line).into(),
            Self::Punctuation => collapse(&line.chars().map(ascii_punctuation).collect::<String>())
                .replace('…', "...")
                .into(),
        }
    }
}

/// Returns the ASCII form of a typographic quote, dash or space. Other characters are unchanged.
pub fn ascii_punctuation(character: char) -> char {
    match character {
        '‘' | '’' | '‚' => '\'',
        '“' | '”' | '„' => '"',
        '‐' | '‑' | '–' | '—' | '−' => '-',
        '\u{a0}' | '\u{202f}' => ' ',
        other => other,
    }
}

/// Applies the change from `old` to `new` to `found`, which is the file's version of `old`. Lines
/// that do not change stay as they are, and new lines take on the file's indentation. After
/// `deadline`, the diff may treat some unchanged lines as changed.
pub fn rewrite(found: &[&str], old: &[&str], new: &[&str], deadline: Instant) -> Vec<String> {
    let mut lines = Vec::new();
    let examples = IndentExamples::of(old);
    for step in TextDiff::configure().deadline(deadline).diff_slices(old, new).ops() {
        if let DiffOp::Equal { .. } = step {
            lines.extend(found[step.old_range()].iter().map(|line| (*line).to_owned()));
            continue;
        }
        let replaced = step.old_range();
        for (count, line) in new[step.new_range()].iter().enumerate() {
            let counterpart = (replaced.start + count).min(replaced.end.saturating_sub(1));
            lines.push(match examples.nearest(line, counterpart) {
                Some(example) => reindent(line, indent(old[example]), indent(found[example])),
                None => (*line).to_owned(),
            });
        }
    }
    lines
}

fn indent(line: &str) -> &str {
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

/// The indexes of the old lines that are not blank. The nearest one with the same indentation as a
/// new line shows how the file writes that indentation.
#[derive(Default)]
struct IndentExamples<'a> {
    all: Vec<usize>,
    by_indent: HashMap<&'a str, Vec<usize>>,
}

impl<'a> IndentExamples<'a> {
    fn of(old: &[&'a str]) -> Self {
        let mut examples = Self::default();
        for (at, line) in old.iter().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
            examples.all.push(at);
            examples.by_indent.entry(indent(line)).or_default().push(at);
        }
        examples
    }

    fn nearest(&self, line: &str, position: usize) -> Option<usize> {
        let examples = self.by_indent.get(indent(line)).unwrap_or(&self.all);
        let (before, after) = examples.split_at(examples.partition_point(|at| *at < position));
        let nearest =
            before.last().into_iter().chain(after.first()).min_by_key(|at| at.abs_diff(position));
        nearest.copied().filter(|_| !line.trim().is_empty())
    }
}

/// Gives a line the file's indentation, given that the patch has `patch_indent` where the file has
/// `file_indent`.
fn reindent(line: &str, patch_indent: &str, file_indent: &str) -> String {
    let line_indent = indent(line);
    let indent = match line_indent.strip_prefix(patch_indent) {
        Some(deeper) if file_indent.ends_with('\t') => {
            format!("{file_indent}{}", deeper.replace("    ", "\t"))
        }
        Some(deeper) => format!("{file_indent}{deeper}"),
        None => {
            let dedent = patch_indent.len().saturating_sub(line_indent.len());
            file_indent[..file_indent.len().saturating_sub(dedent)].to_owned()
        }
    };
    format!("{indent}{}", &line[line_indent.len()..])
}

/// Finds the first line of `wanted` that the file lacks, and returns the end of an error message
/// that quotes the file's most similar line. Returns an empty string if there is none.
pub fn closest_line_hint(lines: &[&str], wanted: &[&str]) -> String {
    const COMPARED_BYTES: usize = 200;
    const COMPARED_LINES: usize = 50_000;
    fn start(line: &str) -> &str {
        line[..line.floor_char_boundary(COMPARED_BYTES)].trim()
    }
    let present: std::collections::HashSet<_> = lines.iter().map(|line| line.trim()).collect();
    let Some(missing) = wanted.iter().find(|line| !present.contains(line.trim())) else {
        return String::new();
    };
    (lines.iter().zip(1..).take(COMPARED_LINES))
        .map(|(line, number)| (strsim::sorensen_dice(start(missing), start(line)), number, line))
        .filter(|(similarity, ..)| *similarity > 0.4)
        .max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(&a.1)))
        .map(|(_, number, line)| format!(". The closest is line {number}: {}", start(line)))
        .unwrap_or_default()
}

pub fn split(text: &str) -> Vec<&str> {
    text.split_terminator('\n').collect()
}
