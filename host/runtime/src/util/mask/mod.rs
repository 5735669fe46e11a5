//! Hides known secret values in what is shown or logged. A script's own data is never masked.

mod escapes;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind, Match};
use serde_json::Value;

use crate::util::clip;

/// A shorter value of a secret-like variable is too likely to be an ordinary word or number.
const MIN_GUESSED_CHARS: usize = 8;
const SECRET_WORDS: [&str; 11] = [
    "KEY",
    "TOKEN",
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "CREDENTIAL",
    "CREDS",
    "AUTH",
    "DSN",
    "WEBHOOK",
    "BEARER",
];
const HARMLESS_WORDS: [&str; 6] =
    ["AUTHOR_", "AUTHORITY", "AUTH_SOCK", "KEYBOARD", "KEYMAP", "TOKENIZER"];

/// Whether an environment variable should be masked though nobody named it as a secret.
pub fn looks_secret(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase() + "_";
    let name = HARMLESS_WORDS.iter().fold(name, |name, word| name.replace(word, "_"));
    value.chars().count() >= MIN_GUESSED_CHARS
        && SECRET_WORDS.iter().any(|word| name.contains(word))
}

#[derive(Default)]
pub struct Secrets {
    /// Every spelling of every secret. These are the patterns of `finder`.
    values: Vec<String>,
    /// For each spelling, the name of its secret and the value as it was given.
    sources: Vec<Arc<(String, String)>>,
    finder: OnceLock<AhoCorasick>,
}

impl Secrets {
    pub fn add(&mut self, name: &str, value: &str) {
        if value.trim().is_empty() {
            return;
        }
        let source = Arc::new((name.to_owned(), value.to_owned()));
        // Scripts strip the newline that a value read from a file ends with.
        for spelling in
            BTreeSet::from([value, value.trim()]).into_iter().flat_map(escapes::spellings)
        {
            if !self.values.contains(&spelling) {
                self.values.push(spelling);
                self.sources.push(source.clone());
            }
        }
        self.finder = OnceLock::new();
    }

    /// Adds a configured header or variable, if it looks like a credential. Of "Bearer x", x is one.
    pub fn add_setting(&mut self, name: &str, value: &str) {
        if looks_secret(name, value) || name.eq_ignore_ascii_case("cookie") {
            let schemes = ["bearer", "basic", "token"];
            let credential = value
                .split_once(' ')
                .filter(|(scheme, _)| schemes.contains(&&*scheme.to_lowercase()));
            self.add(name, credential.map_or(value, |(_, credential)| credential));
        }
    }

    /// Returns the masked text and the number of secrets in it.
    pub fn mask(&self, text: &str) -> (String, u64) {
        let (masked, count) = self.mask_bytes(text.as_bytes());
        (String::from_utf8_lossy(&masked).into_owned(), count)
    }

    /// These, and some more by name and value.
    pub(crate) fn with(&self, more: &[(String, String)]) -> Self {
        let (values, sources) = (self.values.clone(), self.sources.clone());
        let mut all = Self { values, sources, finder: OnceLock::new() };
        for (name, value) in more {
            all.add(name, value);
            // Journals of format 1 have a secret as it was spelled in a call's JSON.
            if let Ok(unescaped) = serde_json::from_str::<String>(&format!("\"{value}\"")) {
                all.add(name, &unescaped);
            }
        }
        all
    }

    /// The name and value of each that occurs, in whatever spelling.
    pub fn found_in(&self, bytes: &[u8]) -> BTreeSet<(&str, &str)> {
        let hits = (!self.values.is_empty()).then(|| self.finder().find_overlapping_iter(bytes));
        let named = |hit: Match| {
            let (name, value) = &*self.sources[hit.pattern()];
            (name.as_str(), value.as_str())
        };
        hits.into_iter().flatten().map(named).collect()
    }

    pub(crate) fn mask_value(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.mask(&text).0.into(),
            Value::Array(items) => items.into_iter().map(|it| self.mask_value(it)).collect(),
            Value::Object(fields) => fields
                .into_iter()
                .map(|(key, it)| (self.mask(&key).0, self.mask_value(it)))
                .collect(),
            other => match self.mask(&other.to_string()) {
                (_, 0) => other,
                (masked, _) => masked.into(),
            },
        }
    }

    /// It becomes text, and is cut, if it has more than `max_bytes`.
    pub(crate) fn mask_json(&self, json: &str, max_bytes: usize) -> Value {
        let parsed = (json.len() <= max_bytes).then(|| serde_json::from_str(json).ok()).flatten();
        parsed.map_or_else(|| clip(&self.mask(json).0, max_bytes).into(), |it| self.mask_value(it))
    }

    fn finder(&self) -> &AhoCorasick {
        self.finder.get_or_init(|| {
            let kind = Some(AhoCorasickKind::NoncontiguousNFA);
            AhoCorasick::builder().kind(kind).build(&self.values).expect("secrets fit in memory")
        })
    }

    pub(crate) fn mask_bytes(&self, bytes: &[u8]) -> (Vec<u8>, u64) {
        let mut masked = Vec::with_capacity(bytes.len());
        let (count, _) = self.mask_up_to(bytes, 0, bytes.len(), &mut masked);
        (masked, count)
    }

    /// Copies `bytes[from..to]`, masking secrets that start before `to`. Overlapping secrets make
    /// one mask. Returns their number and where the copy ended, which is past `to` inside a secret.
    fn mask_up_to(
        &self,
        bytes: &[u8],
        mut from: usize,
        to: usize,
        out: &mut Vec<u8>,
    ) -> (u64, usize) {
        let mut count = 0;
        if !self.values.is_empty() {
            let mut found: Vec<_> =
                self.finder().find_overlapping_iter(bytes).filter(|hit| hit.start() < to).collect();
            found.sort_by_key(|hit| (hit.start(), std::cmp::Reverse(hit.end())));
            for hit in found {
                if hit.start() >= from {
                    out.extend_from_slice(&bytes[from..hit.start()]);
                    out.extend(
                        ["[secret:", &self.sources[hit.pattern()].0, "]"]
                            .iter()
                            .flat_map(|it| it.bytes()),
                    );
                    count += 1;
                }
                from = from.max(hit.end());
            }
        }
        out.extend_from_slice(bytes.get(from..to).unwrap_or_default());
        (count, from.max(to))
    }

    /// Where the longest tail of `bytes` begins that more bytes could turn into a secret.
    fn undecided_from(&self, bytes: &[u8]) -> usize {
        let starts = self.values.iter().filter_map(|value| {
            let earliest = (bytes.len() + 1).saturating_sub(value.len());
            (earliest..bytes.len()).find(|start| value.as_bytes().starts_with(&bytes[*start..]))
        });
        starts.min().unwrap_or(bytes.len())
    }
}

/// Masks a stream, also where a secret is split between writes.
pub struct StreamMask {
    secrets: Arc<Secrets>,
    undecided: Vec<u8>,
    /// How much of `undecided` belongs to a secret that was already masked.
    covered: usize,
    pub count: u64,
}

impl StreamMask {
    pub fn new(secrets: Arc<Secrets>) -> Self {
        Self { secrets, undecided: Vec::new(), covered: 0, count: 0 }
    }

    pub fn push(&mut self, bytes: &[u8], is_last: bool) -> Vec<u8> {
        self.undecided.extend_from_slice(bytes);
        let pending = &self.undecided;
        let cut = if is_last { pending.len() } else { self.secrets.undecided_from(pending) };
        let mut masked = Vec::with_capacity(cut);
        let (count, end) = self.secrets.mask_up_to(pending, self.covered, cut, &mut masked);
        self.count += count;
        self.covered = end - cut;
        self.undecided.drain(..cut);
        masked
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn names_are_judged_with_their_values() {
        assert!(looks_secret("demo_Token", "plum-7731"));
        assert!(looks_secret("AUTHORIZATION", "plum-7731"));
        assert!(!looks_secret("DEMO_TOKEN", "true"));
        assert!(!looks_secret("GIT_AUTHOR_NAME", "A Long Name"));
    }

    proptest! {
        #[test]
        fn where_writes_are_split_makes_no_difference(
            values in prop::collection::vec("[ab]{2,5}", 1..4),
            writes in prop::collection::vec("[abx]{0,6}", 0..12),
        ) {
            let mut secrets = Secrets::default();
            values.iter().for_each(|value| secrets.add("N", value));
            let whole = secrets.mask(&writes.concat());
            prop_assert!(values.iter().all(|value| !whole.0.contains(value)));

            let mut stream = StreamMask::new(Arc::new(secrets));
            let mut masked: Vec<u8> =
                writes.iter().flat_map(|write| stream.push(write.as_bytes(), false)).collect();
            masked.extend(stream.push(b"", true));
            prop_assert_eq!((String::from_utf8(masked).unwrap(), stream.count), whole);
        }
    }
}
