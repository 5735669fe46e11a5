//! Compares and rewrites whole lines, exactly or with differences that cannot change their words.
//!
//! Nothing here matches by similarity: `timeout = 99` is never taken for `timeout = 10`.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Instant;

use similar::{DiffOp, TextDiff};

/// From strictest to loosest. Each allows what those before it do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Leniency {
    Exact,
    TrailingSpace,
    Indentation,
    Spacing,
    Punctuation,
}

impl Leniency {
    pub const ALL: [Self; 5] =
        [Self::Exact, Self::TrailingSpace, Self::Indentation, Self::Spacing, Self::Punctuation];

    /// What was ignored, for telling the caller.
    pub fn disclosure(self) -> Option<&'static str> {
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
            Self::Punctuation => {
                collapse(&line.chars().map(plain).collect::<String>()).replace('…', "...").into()
            }
        }
    }
}

/// The keyboard's version of a typographic character.
pub fn plain(character: char) -> char {
    match character {
        '‘' | '’' | '‚' => '\'',
        '“' | '”' | '„' => '"',
        '‐' | '‑' | '–' | '—' | '−' => '-',
        '\u{a0}' | '\u{202f}' => ' ',
        other => other,
    }
}

/// Makes the change from `old` to `new` on `found`, which is `old` as the file has it. Lines that
/// do not change stay as they are, and new ones take on the file's indentation. After `deadline`
/// it no longer looks for every unchanged line.
pub fn rewrite(found: &[&str], old: &[&str], new: &[&str], deadline: Instant) -> Vec<String> {
    let (mut lines, guides) = (Vec::new(), Guides::of(old));
    for step in TextDiff::configure().deadline(deadline).diff_slices(old, new).ops() {
        if let DiffOp::Equal { .. } = step {
            lines.extend(found[step.old_range()].iter().map(|line| (*line).to_owned()));
            continue;
        }
        let replaced = step.old_range();
        for (count, line) in new[step.new_range()].iter().enumerate() {
            let counterpart = (replaced.start + count).min(replaced.end.saturating_sub(1));
            lines.push(match guides.nearest(line, counterpart) {
                Some(guide) => reindent(line, indent(old[guide]), indent(found[guide])),
                None => (*line).to_owned(),
            });
        }
    }
    lines
}

fn indent(line: &str) -> &str {
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

/// The numbers of the old lines that are not blank. The nearest at a new line's depth shows how the
/// file writes that depth.
#[derive(Default)]
struct Guides<'a> {
    all: Vec<usize>,
    by_indent: HashMap<&'a str, Vec<usize>>,
}

impl<'a> Guides<'a> {
    fn of(old: &[&'a str]) -> Self {
        let mut guides = Self::default();
        for (at, line) in old.iter().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
            guides.all.push(at);
            guides.by_indent.entry(indent(line)).or_default().push(at);
        }
        guides
    }

    fn nearest(&self, line: &str, place: usize) -> Option<usize> {
        let guides = self.by_indent.get(indent(line)).unwrap_or(&self.all);
        let (before, after) = guides.split_at(guides.partition_point(|at| *at < place));
        let nearest =
            before.last().into_iter().chain(after.first()).min_by_key(|at| at.abs_diff(place));
        nearest.copied().filter(|_| !line.trim().is_empty())
    }
}

/// The patch has `written` where the file has `real`.
fn reindent(line: &str, written: &str, real: &str) -> String {
    let own = indent(line);
    let indent = match own.strip_prefix(written) {
        Some(deeper) if real.ends_with('\t') => format!("{real}{}", deeper.replace("    ", "\t")),
        Some(deeper) => format!("{real}{deeper}"),
        None => {
            real[..real.len().saturating_sub(written.len().saturating_sub(own.len()))].to_owned()
        }
    };
    format!("{indent}{}", &line[own.len()..])
}

/// The line most like one of `wanted` that the file lacks, for a message.
pub fn near_miss(lines: &[&str], wanted: &[&str]) -> String {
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
        .filter(|(likeness, ..)| *likeness > 0.4)
        .max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(&a.1)))
        .map(|(_, number, line)| format!(". The closest is line {number}: {}", start(line)))
        .unwrap_or_default()
}

pub fn split(text: &str) -> Vec<&str> {
    text.split_terminator('\n').collect()
}
