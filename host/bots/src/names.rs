//! The names of bots and rooms, and how a post mentions a bot.

use std::collections::BTreeSet;

use toolcell_agent::AgentError;

const MAX_NAME_BYTES: usize = 64;
/// A post that mentions one of these is for every member.
const EVERYBODY: [&str; 2] = ["all", "everyone"];
/// A bot with one of these names could be taken for the one who is meant by it.
const RESERVED: [&str; 3] = ["owner", "user", "toolcell"];

fn is_name_char(character: char) -> bool {
    character.is_alphanumeric() || "-_".contains(character)
}

/// Returns a name without the blanks and the `@` with which people type it.
pub fn bare(name: &str) -> &str {
    name.trim().trim_start_matches('@')
}

/// `what` is "bot" or "room", and `also_allowed` has the characters that only that kind may have.
fn check(what: &str, name: &str, also_allowed: &str) -> Result<(), AgentError> {
    let is_good = name.starts_with(char::is_alphanumeric)
        && name.len() <= MAX_NAME_BYTES
        && name.chars().all(|c| is_name_char(c) || also_allowed.contains(c));
    is_good.then_some(()).ok_or_else(|| {
        AgentError::Invalid(format!(
            "a {what} cannot be called {name:?}; use up to {MAX_NAME_BYTES} bytes of letters, \
             digits, - and _, and begin with a letter or a digit"
        ))
    })
}

pub fn check_bot(name: &str) -> Result<(), AgentError> {
    if EVERYBODY.iter().chain(&RESERVED).any(|word| word.eq_ignore_ascii_case(name)) {
        return Err(AgentError::Invalid(format!("the name {name:?} is reserved")));
    }
    check("bot", name, "")
}

pub fn check_room(name: &str) -> Result<(), AgentError> {
    check("room", name, " ")
}

/// Returns each `NAME` that a text has as `@NAME`. A mail address has none.
fn mentions(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices('@').filter_map(|(at, _)| {
        let follows_word = text[..at].ends_with(|c: char| c.is_ascii_alphanumeric());
        let word = text[at + 1..].split(|c| !is_name_char(c)).next();
        word.filter(|word| !follows_word && !word.is_empty())
    })
}

/// Returns the members that a text mentions.
pub fn mentioned(text: &str, members: &[String]) -> Vec<String> {
    let words = Vec::from_iter(mentions(text));
    let is_said = |name: &str| words.iter().any(|word| word.eq_ignore_ascii_case(name));
    let is_for_all = EVERYBODY.iter().any(|word| is_said(word));
    members.iter().filter(|member| is_for_all || is_said(member)).cloned().collect()
}

/// Returns the names that a text mentions although no member has them.
pub fn unknown_mentions<'a>(text: &'a str, members: &[String]) -> BTreeSet<&'a str> {
    let known = || members.iter().map(String::as_str).chain(EVERYBODY);
    mentions(text).filter(|word| !known().any(|name| name.eq_ignore_ascii_case(word))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mention_is_a_whole_name_in_any_case() {
        let members = ["ada", "ada-2", "Bob"].map(String::from);
        assert_eq!(mentioned("@bob, and (@ADA-2)?", &members), ["ada-2", "Bob"]);
        assert_eq!(mentioned("@all: hello", &members), members);
        assert!(mentioned("mail me@ada.test or @adam, ada @", &members).is_empty());
        let unknown = unknown_mentions("@bobb @BOB @All me@x.test @ @bobb", &members);
        assert_eq!(Vec::from_iter(unknown), ["bobb"]);
    }

    #[test]
    fn a_name_can_be_neither_a_path_nor_somebody_elses() {
        for name in ["", "..", "a/b", "-a", "a b", "Owner", "toolcell", "all", &"a".repeat(65)] {
            assert!(check_bot(name).is_err(), "{name}");
        }
        assert_eq!(check_bot("Zoë_2"), Ok(()));
        assert_eq!(check_room("launch plan"), Ok(()));
    }
}
