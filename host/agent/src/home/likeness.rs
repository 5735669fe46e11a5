//! Tells by their words whether two skills are duplicates, or in conflict.

use std::collections::BTreeSet;

use toolcell_store::archive::SkillState;

use super::skill_folders::is_script;
use super::{Draft, Home, front_matter};
use crate::AgentError;

/// Two skills are duplicates if they share this part of all their words.
const DUPLICATE_OVERLAP: f64 = 0.75;
/// Two descriptions claim the same tasks if they share this part of their words.
const SAME_TASKS_OVERLAP: f64 = 0.7;
/// A shorter sentence, such as "Do not guess", is too general to contradict another skill.
const MIN_RULE_WORDS: usize = 3;
const FILLERS: [&str; 22] = [
    "a", "always", "an", "and", "are", "be", "by", "do", "for", "from", "in", "is", "it", "must",
    "of", "on", "should", "t", "the", "this", "to", "with",
];
const NEGATIONS: [&str; 4] = ["never", "not", "don", "avoid"];

type Words = BTreeSet<String>;

pub enum Likeness {
    Duplicate,
    /// The reason completes a sentence whose subject is both skills.
    Conflict(String),
}

/// A sentence of a skill's body, with any negation taken out of its words.
struct Rule {
    sentence: String,
    words: Words,
    is_negated: bool,
}

/// What a skill is compared by.
pub struct Fingerprint {
    description: Words,
    all_words: Words,
    rules: Vec<Rule>,
    /// The skill's scripts, joined in the order of their text.
    code: String,
}

fn words(text: &str) -> Words {
    let text = text.to_lowercase();
    let words = text.split(|c: char| !c.is_alphanumeric());
    let words = words.filter(|word| !word.is_empty() && !FILLERS.contains(word));
    words.map(|word| word.strip_suffix('s').unwrap_or(word).to_owned()).collect()
}

fn overlap(one: &Words, other: &Words) -> f64 {
    let shared = one.intersection(other).count();
    shared as f64 / (one.len() + other.len() - shared).max(1) as f64
}

fn rule(sentence: &str) -> Option<Rule> {
    let (negations, words): (Words, Words) =
        words(sentence).into_iter().partition(|word| NEGATIONS.contains(&word.as_str()));
    let sentence = sentence.trim_matches([' ', '-', '*']).to_owned();
    let is_negated = !negations.is_empty();
    (words.len() >= MIN_RULE_WORDS).then_some(Rule { sentence, words, is_negated })
}

impl Fingerprint {
    fn new(skill_file: &str, mut scripts: Vec<String>) -> Self {
        // Skills that follow one template share their headings, and nothing else.
        let body = front_matter::body(skill_file);
        let body = Vec::from_iter(body.lines().filter(|line| !line.starts_with('#'))).join("\n");
        let description = front_matter::description(skill_file).unwrap_or_default();
        scripts.sort();
        Self {
            all_words: words(&format!("{description}\n{body}")),
            description: words(&description),
            rules: body.split(['.', '!', ';', '\n']).filter_map(rule).collect(),
            code: scripts.concat().trim().into(),
        }
    }

    pub fn likeness(&self, other: &Self) -> Option<Likeness> {
        let is_contradicted = |own: &&Rule| {
            other
                .rules
                .iter()
                .any(|rule| rule.is_negated != own.is_negated && rule.words == own.words)
        };
        if let Some(rule) = self.rules.iter().find(is_contradicted) {
            let sentence = toolcell_runtime::clip(&rule.sentence, 200);
            return Some(Likeness::Conflict(format!("disagree on {sentence:?}")));
        }
        let is_duplicate = match self.code.is_empty() || other.code.is_empty() {
            true => overlap(&self.all_words, &other.all_words) >= DUPLICATE_OVERLAP,
            false => self.code == other.code,
        };
        if is_duplicate {
            return Some(Likeness::Duplicate);
        }
        (overlap(&self.description, &other.description) >= SAME_TASKS_OVERLAP)
            .then(|| Likeness::Conflict("claim the same tasks, with different methods".into()))
    }
}

impl Home {
    /// Returns `None` for a skill that cannot be read.
    pub(super) fn fingerprint(&self, draft: &Draft) -> Option<Fingerprint> {
        let scripts = self.draft_files(draft).ok()?.into_iter().filter(|file| is_script(file));
        let scripts = scripts.filter_map(|file| self.draft_text(draft, &file).ok()).collect();
        Some(Fingerprint::new(&self.draft_text(draft, &draft.folder.main_file).ok()?, scripts))
    }

    /// Returns a warning for each skill that a draft resembles, and fails if a new skill would be a
    /// duplicate. Staged skills count too, or each conversation could propose the same one again.
    pub(super) fn compare_with_others(&self, draft: &Draft) -> Result<Vec<String>, AgentError> {
        let Some(own) = self.fingerprint(draft) else { return Ok(Vec::new()) };
        let mut others = Vec::new();
        for folder in self.skill_folders()? {
            if self.archive.skill_use(&folder.name)?.state != SkillState::Deprecated {
                others.push(Draft::of(folder));
            }
        }
        others.retain(|other| other.folder.path != draft.folder.path);
        let staged = self.staged_drafts()?.into_iter().map(|(other, _)| other);
        others.extend(staged.filter(|other| other.is_new && other.proposal != draft.proposal));

        let mut warnings = Vec::new();
        for other in others {
            let name = &other.folder.name;
            match self.fingerprint(&other).and_then(|theirs| own.likeness(&theirs)) {
                Some(Likeness::Duplicate) if draft.is_new => {
                    return Err(AgentError::Invalid(match other.proposal {
                        Some(id) => format!("that duplicates {name}, which proposal {id} has"),
                        None => format!("that duplicates the skill {name}; patch it if need be"),
                    }));
                }
                Some(Likeness::Duplicate) => {
                    warnings.push(format!("Warning: it duplicates {name}."))
                }
                Some(Likeness::Conflict(why)) => {
                    warnings.push(format!("Warning: it and {name} {why}."))
                }
                None => {}
            }
        }
        Ok(warnings)
    }
}
