//! Reads a skill's description from the YAML between the `---` lines at the top of its `SKILL.md`.
//!
//! Skills are often written for other programs, and their other keys may hold any YAML. So this
//! reads the parser's events, where a deserializer would refuse odd tags, keys and numbers.

use saphyr_parser::{Event, Parser};
use toolcell_runtime::clip;

use crate::AgentError;

const MAX_DESCRIPTION_BYTES: usize = 1024;

/// Returns the description as one line. It is empty if the YAML has a list or a map in its place.
pub fn description(skill_file: &str) -> Result<String, AgentError> {
    let (yaml, _) = skill_file
        .trim_start()
        .strip_prefix("---")
        .and_then(|rest| rest.split_once("\n---"))
        .ok_or_else(|| AgentError::invalid("it has no front matter between --- lines"))?;
    // These are the keys and values of the top map in turn, with an empty text for each that is no scalar.
    let mut nodes = Vec::new();
    let mut depth = 0;
    for event in Parser::new_from_str(yaml) {
        let not_yaml =
            |error| AgentError::Invalid(format!("its front matter is not YAML: {error}"));
        match event.map_err(not_yaml)?.0 {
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
    let pair = (nodes.chunks_exact(2).find(|pair| pair[0] == "description"))
        .ok_or_else(|| AgentError::invalid("its front matter has no description"))?;
    Ok(clip(&Vec::from_iter(pair[1].split_whitespace()).join(" "), MAX_DESCRIPTION_BYTES).into())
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
    fn a_list_or_a_map_is_an_empty_description() {
        for value in ["[TODO: write it]", "{en: Text}", ""] {
            assert_eq!(description_in(&format!("description: {value}")), Ok(String::new()));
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
    fn each_fault_has_its_own_message() {
        let missing = AgentError::invalid("it has no front matter between --- lines");
        assert_eq!(description("description: Text"), Err(missing));
        for yaml in ["name: a", "A sentence.", ""] {
            assert_eq!(description_in(yaml), Err("its front matter has no description".into()));
        }
        let message = description_in("description: a: b").unwrap_err();
        assert!(message.starts_with("its front matter is not YAML: "), "{message}");
        assert!(message.contains("line 2") && !message.contains('\n'), "{message}");
    }
}
