//! Chooses the passages of a message that are worth embedding.

use toolcell_runtime::Secrets;

use crate::Message;

/// This is about 200 tokens, which even the smallest models read whole.
const MAX_PASSAGE_BYTES: usize = 800;
/// A shorter text, such as "ok, thanks", is near to many queries and answers none.
const MIN_PASSAGE_BYTES: usize = 16;
/// The rest of a longer message is most likely pasted data, and is left to the keywords.
const MAX_PASSAGES: usize = 8;
/// A passage ends after the first of these that its second half has.
const BREAKS: [&str; 5] = ["\n\n", ". ", "。", "\n", " "];

/// Returns masked passages, each with the byte at which it starts. They are what the user has said
/// and what the model has answered, without scripts, their output, or the remarks between them.
pub fn of(message: &Message, secrets: &Secrets) -> Vec<(u32, String)> {
    if message.role() == "tool" || message.is_note() || !message.calls().is_empty() {
        return Vec::new();
    }
    let text = secrets.mask(&message.transcript()).0;
    let mut passages = Vec::new();
    let mut start = 0;
    while start < text.len() && passages.len() < MAX_PASSAGES {
        let passage = first_passage(&text[start..]);
        if passage.trim().len() >= MIN_PASSAGE_BYTES {
            passages.push((start as u32, passage.trim().to_owned()));
        }
        start += passage.len();
    }
    passages
}

pub fn first_passage(text: &str) -> &str {
    if text.len() <= MAX_PASSAGE_BYTES {
        return text;
    }
    let most = &text[..text.floor_char_boundary(MAX_PASSAGE_BYTES)];
    let mut ends = BREAKS.iter().filter_map(|mark| Some(most.rfind(mark)? + mark.len()));
    ends.find(|end| *end > MAX_PASSAGE_BYTES / 2).map_or(most, |end| &most[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passages(text: &str) -> Vec<(u32, String)> {
        let mut secrets = Secrets::default();
        secrets.add("PIN", "correct horse battery");
        of(&Message::user(text), &secrets)
    }

    #[test]
    fn a_long_text_is_split_between_sentences() {
        let text = "The tide comes in at noon. ".repeat(50);
        let found = passages(&text);
        assert_eq!(found.len(), 2);
        assert!(found.iter().all(|(start, passage)| {
            passage.ends_with("noon.") && text[*start as usize..].starts_with(passage)
        }));
        assert_eq!(passages(&"潮".repeat(9000)).len(), MAX_PASSAGES);
        assert_eq!(passages("ok, thanks"), []);
    }

    #[test]
    fn a_secret_across_the_end_of_a_passage_is_masked() {
        let found = passages(&format!("{} correct horse battery, and so on", "x".repeat(785)));
        assert!(!found.is_empty() && !format!("{found:?}").contains("horse"), "{found:?}");
    }
}
