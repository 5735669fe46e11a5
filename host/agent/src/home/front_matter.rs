//! Reads a skill's description and scope from the YAML between the `---` lines at the top of its `SKILL.md`.
//!
//! Skills are often written for other programs, which accept more than YAML does, and their other
//! keys may hold any YAML. So this reads the parser's events, where a deserializer would refuse odd
//! tags, keys and numbers, and it takes the entry as plain text if the parser refuses it.

use std::sync::LazyLock;

use regex::Regex;
use saphyr_parser::{Event, Parser, ScanError};
use toolcell_runtime::clip;

use crate::AgentError;

const MAX_DESCRIPTION_BYTES: usize = 1024;
/// This finds a `#` between words. The space before it becomes a non-breaking one, which starts no comment.
static HASH_IN_TEXT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"([\w,]) #(\w)").expect("the pattern is valid"));

/// Returns the description as one line. A skill without one is described by its first paragraph.
pub fn description(skill_file: &str) -> Result<String, AgentError> {
    if skill_file.trim().is_empty() {
        return Err(AgentError::invalid("its SKILL.md is empty"));
    }
    let from_body = || one_line(&first_paragraph(&Vec::from_iter(body(skill_file).lines())));
    Ok(field(skill_file, "description").unwrap_or_else(from_body))
}

/// Returns the value of a key as one line, unless it is missing or empty.
pub fn field(skill_file: &str, key: &str) -> Option<String> {
    // YAML would take the end of "Fix issue #12" for a comment. A real comment has a space after its mark.
    let protected = Vec::from_iter(
        split(&lines(skill_file))
            .0
            .iter()
            .map(|line| HASH_IN_TEXT.replace_all(line, "$1\u{a0}#$2")),
    );
    let front_matter = &Vec::from_iter(protected.iter().map(AsRef::as_ref));
    let given =
        from_yaml(front_matter, key).ok().flatten().or_else(|| from_lines(front_matter, key));
    given.map(|text| one_line(&text)).filter(|text| !text.is_empty())
}

/// Returns the text that follows the front matter.
pub fn body(skill_file: &str) -> String {
    split(&lines(skill_file)).1.join("\n")
}

fn lines(skill_file: &str) -> Vec<&str> {
    skill_file.trim().split(['\n', '\r']).collect()
}

fn one_line(text: &str) -> String {
    clip(&Vec::from_iter(text.split_whitespace()).join(" "), MAX_DESCRIPTION_BYTES).into()
}

/// Returns the lines of the front matter, and those of the body.
fn split<'a, 'b>(lines: &'a [&'b str]) -> (&'a [&'b str], &'a [&'b str]) {
    let is_fence = |line: &&str| line.starts_with("---") || line.trim_end() == "...";
    match lines {
        [first, rest @ ..] if is_fence(first) => match rest.iter().position(is_fence) {
            Some(end) => (&rest[..end], &rest[end + 1..]),
            None => (rest, &[]),
        },
        _ => (&[], lines),
    }
}

fn from_yaml(lines: &[&str], key: &str) -> Result<Option<String>, ScanError> {
    // These are the keys and values of the top map in turn, with an empty text for each that is no scalar.
    let mut nodes = Vec::new();
    let mut depth = 0;
    for event in Parser::new_from_str(&lines.join("\n")) {
        match event?.0 {
            Event::Scalar(text, ..) if depth == 1 => nodes.push(text.into_owned()),
            Event::Alias(_) if depth == 1 => nodes.push(String::new()),
            Event::MappingStart(..) | Event::SequenceStart(..) => {
                if depth == 1 {
                    nodes.push(String::new());
                }
                depth += 1;
            }
            Event::MappingEnd | Event::SequenceEnd => depth -= 1,
            _ => {}
        }
    }
    let pair = nodes.chunks_exact(2).find(|pair| pair[0].eq_ignore_ascii_case(key));
    Ok(pair.map(|pair| pair[1].clone()))
}

/// Reads a value from front matter that is not YAML, as after an unquoted colon.
fn from_lines(lines: &[&str], key: &str) -> Option<String> {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let outermost =
        lines.iter().filter(|line| key_of(line).is_some()).map(|line| indent(line)).min()?;
    let starts_entry = |line: &str| indent(line) == outermost && key_of(line).is_some();
    let is_wanted = |line: &str| key_of(line).is_some_and(|own| own.eq_ignore_ascii_case(key));
    let start = lines.iter().position(|line| starts_entry(line) && is_wanted(line))?;
    let more = lines[start + 1..].iter().take_while(|line| !starts_entry(line)).count();
    let entry = &lines[start..=start + more];
    if let Ok(Some(text)) = from_yaml(entry, key) {
        return Some(text);
    }
    let first = entry[0].split_once(':')?.1.trim();
    let first = if first.trim_end_matches(['+', '-']).trim_matches(['>', '|']).is_empty() {
        ""
    } else {
        first
    };
    let rest = entry[1..].iter().filter(|line| !line.starts_with('#'));
    let text = rest.fold(first.to_owned(), |text, line| text + " " + line);
    let unquoted =
        ['"', '\''].iter().find_map(|quote| text.trim().strip_prefix(*quote)?.strip_suffix(*quote));
    Some(unquoted.unwrap_or(&text).to_owned())
}

fn key_of(line: &str) -> Option<&str> {
    let key = line.split_once(':')?.0.trim();
    let is_word = key.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'));
    (is_word && !key.is_empty()).then_some(key)
}

/// Returns the first paragraph that is not a heading, or else the first heading.
fn first_paragraph(body: &[&str]) -> String {
    let is_prose = |line: &str| !line.trim().is_empty() && !line.starts_with('#');
    match body.split(|line| !is_prose(line)).find(|paragraph| !paragraph.is_empty()) {
        Some(paragraph) => paragraph.join(" "),
        None => body
            .iter()
            .find(|line| line.starts_with('#'))
            .map_or("", |line| line.trim_start_matches('#'))
            .into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn description_in(yaml: &str) -> Result<String, String> {
        description(&format!("---\n{yaml}\n---\n\nThe instructions.\n"))
            .map_err(|error| error.to_string())
    }

    #[test]
    fn any_scalar_is_a_description() {
        for (value, expected) in [
            ("Plain  text", "Plain text"),
            (r#""Quoted:\ttext""#, "Quoted: text"),
            (">\n  Folded\n  text", "Folded text"),
            ("|\n  Two\n  lines", "Two lines"),
            ("Fix issue #12 in C# code # a comment", "Fix issue #12 in C# code"),
            ("1.10", "1.10"),
            ("!!int 42", "42"),
            ("true", "true"),
            ("null", "null"),
            ("First\ndescription: Second", "First"),
        ] {
            assert_eq!(description_in(&format!("description: {value}")), Ok(expected.into()));
        }
    }

    #[test]
    fn a_list_or_a_map_is_no_description() {
        for value in ["[TODO: write it]", "{en: Text}", ""] {
            assert_eq!(
                description_in(&format!("description: {value}")),
                Ok("The instructions.".into())
            );
        }
    }

    #[test]
    fn other_keys_make_no_difference() {
        for other in [
            "metadata:\n  description: Nested",
            "tools: [read, {write: [1, ~]}]",
            "hint: {{name}}",
            "limit: .inf",
            "commit: 1e999",
            "name: a\nname: b",
            "<<: not a map",
            "1: one\n~: none\ntrue: yes",
            "[a, b]: a list as a key",
            "a: &shared [1]\nb: *shared",
            "made: !!timestamp 2026-01-31",
            "count: !!int many",
            "icon: !!binary /w==",
            "kinds: !!set {a, b}",
            "wait: !time soon",
            "own: !custom {a: 1}",
            "argument-hint: [file] [line]",
            "metadata:\n\tdescription: Tabbed",
            "when_to_use: Use when: asked",
        ] {
            for yaml in
                [format!("{other}\ndescription: Text"), format!("description: Text\n{other}")]
            {
                assert_eq!(description_in(&yaml), Ok("Text".into()), "{yaml}");
            }
        }
    }

    #[test]
    fn a_long_description_is_cut() {
        let found = description_in(&format!("description: {}", "x".repeat(5000)));
        assert_eq!(found, Ok("x".repeat(MAX_DESCRIPTION_BYTES) + "..."));
    }

    #[test]
    fn a_description_that_is_not_yaml_is_taken_as_it_was_typed() {
        for (value, expected) in [
            ("Sort. Use when: it fires", "Sort. Use when: it fires"),
            ("Sort.\n  Triggers: a, b\nname: x", "Sort. Triggers: a, b"),
            ("Sort the\nalerts of a day", "Sort the alerts of a day"),
            (r#""Say "hi" in C:\Users""#, r#"Say "hi" in C:\Users"#),
            ("'It's here'", "It's here"),
            (r#""Quick" fixes"#, r#""Quick" fixes"#),
            ("`git` help", "`git` help"),
            ("**Bold** and @you", "**Bold** and @you"),
            ("[beta] Sorts", "[beta] Sorts"),
            (">-\n  Folded: text\nhint: [a] [b]", "Folded: text"),
        ] {
            assert_eq!(description_in(&format!("description: {value}")), Ok(expected.into()));
        }
    }

    #[test]
    fn a_skill_without_a_description_is_described_by_its_text() {
        assert_eq!(description_in("name: a"), Ok("The instructions.".into()));
        assert_eq!(description("# Title\n\nTwo\nlines.\n\nMore."), Ok("Two lines.".into()));
        assert_eq!(description("# Title\n"), Ok("Title".into()));
        assert_eq!(description(" \n"), Err(AgentError::invalid("its SKILL.md is empty")));
    }
}
