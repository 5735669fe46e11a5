//! Finds runs of whole lines in a text, without reading all of it for each search.

use std::cell::{Cell, OnceCell};
use std::hash::{BuildHasher, RandomState};

use super::lines::{self, MatchLevel};

/// The number of lines is limited because each costs the host some tens of bytes, however short it
/// is.
const MAX_LINES: usize = 1_000_000;
/// The budget for all searches of one text, which is a few seconds of comparing. Only a text with a
/// huge number of repeated lines comes near it.
const MAX_STEPS: usize = 1 << 31;
const STEPS_PER_CANDIDATE: usize = 32;

pub struct Index<'a> {
    pub lines: Vec<&'a str>,
    /// The byte offset at which each line starts. One extra entry marks the end of the text.
    pub starts: Vec<usize>,
    /// The hasher has a random key, so a script cannot make two lines collide.
    hasher: RandomState,
    hashes_by_level: [OnceCell<LineHashes>; MatchLevel::ALL.len()],
    steps: Cell<usize>,
}

struct LineHashes {
    in_order: Vec<u64>,
    /// Each hash with the index of its line, sorted for binary search.
    sorted: Vec<(u64, usize)>,
}

pub fn check_lines(what: &str, text: &str) -> Result<(), String> {
    match text.lines().nth(MAX_LINES) {
        Some(_) => Err(format!("{what} has more than the limit of {MAX_LINES} lines")),
        None => Ok(()),
    }
}

impl<'a> Index<'a> {
    pub fn new(text: &'a str) -> Result<Self, String> {
        check_lines("the file", text)?;
        let ends = text.split_inclusive('\n').scan(0, |end, line| {
            *end += line.len();
            Some(*end)
        });
        Ok(Self {
            lines: lines::split(text),
            starts: [0].into_iter().chain(ends).collect(),
            hasher: RandomState::new(),
            hashes_by_level: Default::default(),
            steps: Cell::new(0),
        })
    }

    fn hashes(&self, lines: &[&str], level: MatchLevel) -> Vec<u64> {
        lines.iter().map(|line| self.hasher.hash_one(level.normalise(line))).collect()
    }

    /// Returns, in order, the lines at or after `from` where `wanted` starts. Call
    /// [`Self::check_budget`] afterwards, because the search finds nothing more once the budget is
    /// spent.
    pub fn find(
        &self,
        wanted: &[&str],
        level: MatchLevel,
        from: usize,
    ) -> impl DoubleEndedIterator<Item = usize> + use<'_, 'a> {
        let LineHashes { in_order, sorted } =
            self.hashes_by_level[level as usize].get_or_init(|| {
                let in_order = self.hashes(&self.lines, level);
                let mut sorted = Vec::from_iter(in_order.iter().copied().zip(0..));
                sorted.sort_unstable();
                LineHashes { in_order, sorted }
            });
        let wanted = self.hashes(wanted, level);
        let candidates = |(offset, hash): (usize, &u64)| {
            let start = sorted.partition_point(|entry| *entry < (*hash, from + offset));
            let end = sorted.partition_point(|entry| *entry < (*hash, usize::MAX));
            (offset, &sorted[start..end])
        };
        let rarest = wanted
            .iter()
            .enumerate()
            .map(candidates)
            .min_by_key(|(_, candidates)| candidates.len());
        let (offset, candidates) = rarest.unwrap_or_default();
        (candidates.iter().map(move |(_, line)| line - offset)).filter(move |first| {
            self.spend(wanted.len()) && in_order[*first..].starts_with(&wanted)
        })
    }

    /// Returns the lines at or after `from` that contain `part`. It spends from the same budget as
    /// [`Self::find`].
    pub fn containing(&self, part: &str, from: usize) -> impl DoubleEndedIterator<Item = usize> {
        (from..self.lines.len())
            .filter(move |at| self.spend(self.lines[*at].len()) && self.lines[*at].contains(part))
    }

    fn spend(&self, steps: usize) -> bool {
        self.steps.update(|spent| spent.saturating_add(steps + STEPS_PER_CANDIDATE));
        self.steps.get() <= MAX_STEPS
    }

    /// Fails if a search gave up, and so may have missed something.
    pub fn check_budget(&self) -> Result<(), String> {
        match self.steps.get() {
            ..=MAX_STEPS => Ok(()),
            _ => {
                Err("it takes too long to place; quote lines that occur once, or split the change"
                    .into())
            }
        }
    }
}
