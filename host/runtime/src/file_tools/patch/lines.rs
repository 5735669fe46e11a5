//! Finds whole lines in a file, exactly or with differences that cannot change their words.
//!
//! Nothing here matches by similarity: `timeout = 99` is never taken for `timeout = 10`.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Duration;

use similar::{DiffOp, TextDiff};

const DIFF_TIMEOUT: Duration = Duration::from_secs(2);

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

    fn normalise(self, line: &str) -> Cow<'_, str> {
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

/// Every line number at which `wanted` starts.
pub fn find(lines: &[&str], wanted: &[&str], leniency: Leniency) -> Vec<usize> {
    // As numbers, long runs of equal lines cost little to compare.
    let mut numbers = HashMap::new();
    let wanted: Vec<usize> = (wanted.iter().enumerate())
        .map(|(next, line)| *numbers.entry(leniency.normalise(line)).or_insert(next))
        .collect();
    let number =
        |line: &&str| numbers.get(&leniency.normalise(line)).copied().unwrap_or(usize::MAX);
    let lines: Vec<usize> = lines.iter().map(number).collect();
    let windows = lines.windows(wanted.len().max(1)).enumerate();
    windows.filter(|(_, window)| *window == wanted).map(|(start, _)| start).collect()
}

/// Makes the change from `old` to `new` on `found`, which is `old` as the file has it. Lines that
/// do not change stay as they are, and new ones take on the file's indentation.
pub fn rewrite(found: &[&str], old: &[&str], new: &[&str]) -> Vec<String> {
    let mut lines = Vec::new();
    for step in TextDiff::configure().timeout(DIFF_TIMEOUT).diff_slices(old, new).ops() {
        if let DiffOp::Equal { .. } = step {
            lines.extend(found[step.old_range()].iter().map(|line| (*line).to_owned()));
            continue;
        }
        let replaced = step.old_range();
        for (count, line) in new[step.new_range()].iter().enumerate() {
            let counterpart = (replaced.start + count).min(replaced.end.saturating_sub(1));
            lines.push(reindent(line, counterpart, found, old));
        }
    }
    lines
}

fn reindent(line: &str, counterpart: usize, found: &[&str], old: &[&str]) -> String {
    fn indent(line: &str) -> &str {
        &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
    }
    let own = indent(line);
    // The nearest old line at the same depth shows how the file writes that depth.
    let guides = (0..old.len()).filter(|at| !old[*at].trim().is_empty());
    let guide = guides.min_by_key(|at| (indent(old[*at]) != own, at.abs_diff(counterpart)));
    let Some(guide) = guide.filter(|_| !line.trim().is_empty()) else { return line.to_owned() };
    let (written, real) = (indent(old[guide]), indent(found[guide]));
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

/// A text's lines without their ends, and the byte at which each starts. One more start marks the end.
pub fn split(text: &str) -> (Vec<&str>, Vec<usize>) {
    let mut starts = vec![0];
    starts.extend(text.split_inclusive('\n').scan(0, |end, line| {
        *end += line.len();
        Some(*end)
    }));
    (text.split_terminator('\n').collect(), starts)
}
