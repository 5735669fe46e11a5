//! What a request gets back, and how much of each message.

use std::cmp::Reverse;

use regex::RegexBuilder;
use serde::Serialize;
use toolcell_runtime::{Secrets, clip};
use toolcell_store::archive::recall::FoundMessage;

use crate::Message;
use crate::text::timestamp;

const MAX_TEXT_BYTES: usize = 2000;
/// The message that is scrolled to gets more room, so that a hit can be read in full.
const MAX_CENTRE_BYTES: usize = 16_000;
/// A word is found by its stem, so its last letters may differ in the message.
const MIN_STEM_CHARS: usize = 3;
const MAX_ENDING_CHARS: usize = 5;

pub struct Recalled {
    pub found: Found,
    /// Each note says how the answer falls short of what was asked for.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Found {
    Messages(Vec<SearchHit>),
    Conversations(Vec<RecentConversation>),
}

#[derive(Serialize)]
pub struct SearchHit {
    pub conversation: String,
    pub number: u32,
    pub at: String,
    pub role: &'static str,
    /// As it was said. Of a long message, the part around the match.
    pub text: String,
}

#[derive(Serialize)]
pub struct RecentConversation {
    pub conversation: String,
    pub updated_at: String,
    pub messages: u32,
    pub title: String,
}

impl Found {
    pub fn count(&self) -> usize {
        match self {
            Self::Messages(hits) => hits.len(),
            Self::Conversations(conversations) => conversations.len(),
        }
    }
}

impl SearchHit {
    /// The text is masked before `cut` gets it, since half of a secret would not be recognised.
    fn new(found: FoundMessage<Message>, secrets: &Secrets, cut: impl Fn(&str) -> String) -> Self {
        Self {
            text: cut(&secrets.mask(&found.message.transcript()).0),
            role: found.message.role(),
            at: timestamp(found.at),
            number: found.number,
            conversation: found.conversation,
        }
    }

    pub(super) fn from_start(
        found: FoundMessage<Message>,
        secrets: &Secrets,
        is_centre: bool,
    ) -> Self {
        let max_bytes = if is_centre { MAX_CENTRE_BYTES } else { MAX_TEXT_BYTES };
        Self::new(found, secrets, |text| clip(text, max_bytes).into())
    }

    /// Shows a short message whole. Of a long one it shows the part around the passage that starts
    /// at this byte, or else around one of the terms.
    pub(super) fn around(
        found: FoundMessage<Message>,
        secrets: &Secrets,
        passage: Option<u32>,
        terms: &[&str],
    ) -> Self {
        Self::new(found, secrets, |text| {
            if text.len() <= MAX_TEXT_BYTES {
                return text.into();
            }
            let at = passage.map(|start| start as usize).or_else(|| position(text, terms));
            let start =
                text.floor_char_boundary(at.unwrap_or(0).saturating_sub(MAX_TEXT_BYTES / 4));
            format!(
                "{}{}",
                if start > 0 { "..." } else { "" },
                clip(&text[start..], MAX_TEXT_BYTES)
            )
        })
    }
}

/// Returns where the text has the longest of the terms, which is likely to be the most telling.
fn position(text: &str, terms: &[&str]) -> Option<usize> {
    let mut terms = terms.to_vec();
    terms.sort_by_key(|term| Reverse(term.len()));
    let lower = text.to_ascii_lowercase();
    let find = |term: &str| {
        if term.chars().all(|c| c.is_ascii_alphanumeric()) {
            let shortest = term.len().saturating_sub(MAX_ENDING_CHARS).max(MIN_STEM_CHARS);
            let term = term.to_ascii_lowercase();
            let mut lengths = (shortest.min(term.len())..=term.len()).rev();
            return lengths.find_map(|length| start_of_word(&lower, &term[..length]));
        }
        let words = term.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let pattern = Vec::from_iter(words).join(r"[\W_]+");
        let pattern = RegexBuilder::new(&pattern).case_insensitive(true).build().ok()?;
        Some(pattern.find(text)?.start())
    };
    terms.into_iter().find_map(find)
}

fn start_of_word(text: &str, start: &str) -> Option<usize> {
    let mut places = text.match_indices(start).map(|(at, _)| at);
    places.find(|at| !text[..*at].ends_with(|c: char| c.is_ascii_alphanumeric()))
}

#[cfg(test)]
mod tests {
    use super::position;

    #[test]
    fn the_most_telling_term_is_found_as_the_message_spells_it() {
        let text = "The rerun: a Certificate, Über-All, run";
        assert_eq!(position(text, &["the", "certificates"]), text.find("Cert"));
        assert_eq!(position(text, &["über all"]), text.find('Ü'));
        assert_eq!(position(text, &["running"]), text.rfind("run"));
        assert_eq!(position(text, &["walrus"]), None);
    }
}
