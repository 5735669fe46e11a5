//! Makes up messages whose words follow Zipf's law, as those of real text do, and queries for them.

use std::ops::Range;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

const VOCABULARY: usize = 100_000;
/// A letter stands here about as often as it does in English.
const CONSONANTS: &[u8] = b"ttttnnnssshhhrrrddllccmmwfgpbvk";
const VOWELS: &[u8] = b"eeeaaooiiu";
/// This share of the messages is as long as a script's output.
const LONG_SHARE: f64 = 0.02;

pub struct Corpus {
    /// The commonest word comes first.
    words: Vec<String>,
    /// Each entry is the sum of the frequencies up to that of its word.
    sums: Vec<f64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    RareWord,
    CommonWord,
    Question,
    Phrase,
    Prefix,
    Operators,
}

pub struct Question {
    pub query: String,
    /// The same query in FTS5's syntax.
    pub expression: String,
    /// The index of the message that the words are from.
    pub source: u32,
}

impl Kind {
    pub const ALL: [(Self, &str); 6] = [
        (Self::RareWord, "a rare word"),
        (Self::CommonWord, "a very common word"),
        (Self::Question, "8 words of a message"),
        (Self::Phrase, "a phrase of 2 or 3"),
        (Self::Prefix, "a prefix of 2 to 5"),
        (Self::Operators, "a AND b NOT c"),
    ];
}

impl Corpus {
    pub fn new() -> Self {
        let mut random = StdRng::seed_from_u64(0);
        let word = |rank: usize| {
            let length = 2 + rank.ilog10() as usize + random.random_range(0..3);
            let letters = [CONSONANTS, VOWELS].into_iter().cycle().take(length);
            String::from_iter(letters.flat_map(|set| set.choose(&mut random)).map(|c| *c as char))
        };
        let add = |sum: &mut f64, rank: usize| {
            *sum += 1.0 / rank as f64;
            Some(*sum)
        };
        Self {
            words: (1..=VOCABULARY).map(word).collect(),
            sums: (1..=VOCABULARY).scan(0.0, add).collect(),
        }
    }

    /// Returns the words of a message, which depend only on its index.
    pub fn message(&self, index: u32) -> Vec<&str> {
        let mut random = StdRng::seed_from_u64(index.into());
        let lengths = if random.random_bool(LONG_SHARE) { 100..400 } else { 8..32 };
        let length = random.random_range(lengths);
        let word = |_| {
            let point = random.random_range(0.0..self.sums[VOCABULARY - 1]);
            self.words[self.sums.partition_point(|sum| *sum < point)].as_str()
        };
        (0..length).map(word).collect()
    }

    /// Most kinds take their words from a message, so that common ones are as common in queries.
    pub fn question(&self, kind: Kind, messages: u32, random: &mut StdRng) -> Question {
        let source = random.random_range(0..messages);
        let mut words = self.message(source);
        if kind != Kind::Phrase {
            words.shuffle(random);
        }
        let query = match kind {
            Kind::RareWord => self.ranked(5000..VOCABULARY, random).into(),
            Kind::CommonWord => self.ranked(0..20, random).into(),
            Kind::Question => words[..8].join(" "),
            Kind::Phrase => format!("\"{}\"", words[..random.random_range(2..=3)].join(" ")),
            Kind::Prefix => format!("{:.1$}*", words[0], random.random_range(2..=5)),
            Kind::Operators => {
                format!("{} AND {} NOT {}", words[0], words[1], self.ranked(0..1000, random))
            }
        };
        let expression =
            if kind == Kind::Question { words[..8].join(" OR ") } else { query.clone() };
        Question { query, expression, source }
    }

    fn ranked(&self, ranks: Range<usize>, random: &mut StdRng) -> &str {
        &self.words[random.random_range(ranks)]
    }
}
