//! Hides known secret values in what is shown or logged. A script's own data is never masked.

use std::sync::{Arc, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};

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
    values: Vec<String>,
    labels: Vec<String>,
    finder: OnceLock<AhoCorasick>,
}

impl Secrets {
    pub fn add(&mut self, name: &str, value: &str) {
        // Scripts print JSON, and strip the newline that a value read from a file ends with.
        let escaped = serde_json::Value::from(value).to_string();
        for form in [value, value.trim(), &escaped[1..escaped.len() - 1]] {
            if !form.trim().is_empty() && !self.values.iter().any(|known| known == form) {
                self.values.push(form.to_owned());
                self.labels.push(format!("[secret:{name}]"));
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
            let finder = self.finder.get_or_init(|| {
                let kind = Some(AhoCorasickKind::NoncontiguousNFA);
                AhoCorasick::builder()
                    .kind(kind)
                    .build(&self.values)
                    .expect("secrets fit in memory")
            });
            let mut found: Vec<_> =
                finder.find_overlapping_iter(bytes).filter(|hit| hit.start() < to).collect();
            found.sort_by_key(|hit| (hit.start(), std::cmp::Reverse(hit.end())));
            for hit in found {
                if hit.start() >= from {
                    out.extend_from_slice(&bytes[from..hit.start()]);
                    out.extend_from_slice(self.labels[hit.pattern()].as_bytes());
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
