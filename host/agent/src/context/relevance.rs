//! Says which old turns and lines bear on the present request, by the rare words that they share.

use std::collections::BTreeSet;

use toolcell_runtime::clip;

const MAX_REQUEST_BYTES: usize = 2000;
const MAX_TERMS: usize = 48;
const MIN_WORD_BYTES: usize = 3;
const MAX_LINE_BYTES: usize = 120;
/// From this character on, most scripts are written without spaces between their words.
const FIRST_UNSPACED: char = '\u{2e80}';

pub struct Relevance {
    /// The request's words that fewer than half of the turns have, each with its weight.
    terms: Vec<(String, f64)>,
    /// The score of each turn. One that shares no rare word with the request has 0.
    pub scores: Vec<f64>,
}

fn terms_of(request: &str) -> BTreeSet<String> {
    let request = request[..request.floor_char_boundary(MAX_REQUEST_BYTES)].to_lowercase();
    let mut terms = BTreeSet::new();
    for word in request.split(|c: char| !c.is_alphanumeric() && c != '_') {
        if word.contains(|c| c >= FIRST_UNSPACED) {
            let pairs = word.chars().zip(word.chars().skip(1));
            terms.extend(pairs.map(|(one, next)| format!("{one}{next}")).take(MAX_TERMS));
        } else if word.len() >= MIN_WORD_BYTES {
            terms.insert(word.into());
        }
        if terms.len() >= MAX_TERMS {
            break;
        }
    }
    terms
}

impl Relevance {
    pub fn new(request: &str, turns: impl Iterator<Item = String>) -> Self {
        let turns = Vec::from_iter(turns.map(|text| text.to_lowercase()));
        let mut relevance = Self { terms: Vec::new(), scores: vec![0.0; turns.len()] };
        for term in terms_of(request) {
            let holders =
                Vec::from_iter((0..turns.len()).filter(|turn| turns[*turn].contains(&term)));
            if !holders.is_empty() && holders.len() * 2 <= turns.len() {
                let weight = (turns.len() as f64 / holders.len() as f64).ln();
                holders.into_iter().for_each(|turn| relevance.scores[turn] += weight);
                relevance.terms.push((term, weight));
            }
        }
        relevance
    }

    /// Returns up to `count` lines of a text, in their order. The most relevant lines are chosen, and
    /// after those the first and the last.
    pub fn excerpt(&self, text: &str, count: usize) -> String {
        let lines = Vec::from_iter(text.lines().filter(|line| !line.trim().is_empty()));
        let mut scored = Vec::from_iter(lines.iter().enumerate().filter_map(|(at, line)| {
            let line = line.to_lowercase();
            let shared = self.terms.iter().filter(|(term, _)| line.contains(term));
            let score: f64 = shared.map(|(_, weight)| weight).sum();
            (score > 0.0 || at == 0 || at + 1 == lines.len()).then_some((at, score))
        }));
        scored.sort_by(|(_, one), (_, other)| other.total_cmp(one));
        let chosen = BTreeSet::from_iter(scored.into_iter().take(count).map(|(at, _)| at));
        Vec::from_iter(chosen.into_iter().map(|at| clip(lines[at], MAX_LINE_BYTES))).join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rare_words_count_in_any_script_and_common_ones_do_not() {
        let turns = ["the cat", "the Billing log", "the 支付服务超时", "the dog"].map(String::from);
        let relevance =
            Relevance::new("Is the billing service down? 为什么超时", turns.into_iter());
        let is_relevant = relevance.scores.iter().map(|score| *score > 0.0);
        assert_eq!(Vec::from_iter(is_relevant), [false, true, true, false]);
        assert_eq!(relevance.excerpt("a\nb\nbilling: 30 s\nc\nd", 3), "a\nbilling: 30 s\nd");
    }
}
