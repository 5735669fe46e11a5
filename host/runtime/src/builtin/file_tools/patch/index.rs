//! Finds runs of whole lines in a text, without reading all of it for each search.

use std::cell::{Cell, OnceCell};
use std::hash::{BuildHasher, RandomState};

use super::lines::{self, Leniency};

/// Each line costs the host some tens of bytes, however short it is.
const MAX_LINES: usize = 1_000_000;
/// A few seconds of comparing. Only lines that repeat without end come near it.
const MAX_STEPS: usize = 1 << 31;
const STEPS_FOR_A_LOOK: usize = 32;

pub struct Index<'a> {
    pub lines: Vec<&'a str>,
    /// The byte at which each line starts. One more marks the end.
    pub starts: Vec<usize>,
    /// Keyed at random, so a script cannot make two lines collide.
    hasher: RandomState,
    by_leniency: [OnceCell<Hashed>; Leniency::ALL.len()],
    steps: Cell<usize>,
}

struct Hashed {
    in_order: Vec<u64>,
    /// With each line's number.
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
            by_leniency: Default::default(),
            steps: Cell::new(0),
        })
    }

    fn hashes(&self, lines: &[&str], leniency: Leniency) -> Vec<u64> {
        lines.iter().map(|line| self.hasher.hash_one(leniency.normalise(line))).collect()
    }

    /// In order, the lines from `from` on at which `wanted` starts. Then call [`Self::check`].
    pub fn find(
        &self,
        wanted: &[&str],
        leniency: Leniency,
        from: usize,
    ) -> impl DoubleEndedIterator<Item = usize> + use<'_, 'a> {
        let Hashed { in_order, sorted } = self.by_leniency[leniency as usize].get_or_init(|| {
            let in_order = self.hashes(&self.lines, leniency);
            let mut sorted = Vec::from_iter(in_order.iter().copied().zip(0..));
            sorted.sort_unstable();
            Hashed { in_order, sorted }
        });
        let wanted = self.hashes(wanted, leniency);
        let places = |(offset, hash): (usize, &u64)| {
            let [start, end] = [from + offset, usize::MAX]
                .map(|line| sorted.partition_point(|it| *it < (*hash, line)));
            (offset, &sorted[start..end])
        };
        let rarest = wanted.iter().enumerate().map(places).min_by_key(|(_, places)| places.len());
        let (offset, places) = rarest.unwrap_or_default();
        (places.iter().map(move |(_, line)| line - offset)).filter(move |first| {
            self.spend(wanted.len()) && in_order[*first..].starts_with(&wanted)
        })
    }

    /// Like [`Self::find`], for part of one line.
    pub fn containing(&self, part: &str, from: usize) -> impl DoubleEndedIterator<Item = usize> {
        (from..self.lines.len())
            .filter(move |at| self.spend(self.lines[*at].len()) && self.lines[*at].contains(part))
    }

    fn spend(&self, steps: usize) -> bool {
        self.steps.update(|spent| spent.saturating_add(steps + STEPS_FOR_A_LOOK));
        self.steps.get() <= MAX_STEPS
    }

    /// Fails if a search gave up, and so may have missed something.
    pub fn check(&self) -> Result<(), String> {
        match self.steps.get() {
            ..=MAX_STEPS => Ok(()),
            _ => {
                Err("it takes too long to place; quote lines that occur once, or split the change"
                    .into())
            }
        }
    }
}
