//! Reads a skill's description from the YAML between the `---` lines at the top of its `SKILL.md`.
//!
//! Skills are often written for other programs, so the parser is set to tolerate odd YAML.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, DeserializeOwned, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::{DuplicateKeyPolicy, MergeKeyPolicy, NonFiniteFloatPolicy};
use toolcell_runtime::clip;

use crate::AgentError;

const MAX_DESCRIPTION_BYTES: usize = 1024;
/// These directives make every tag an unknown one, which the parser ignores. It would otherwise
/// refuse a value such as `!!timestamp 2026-01-31`, even under a key that nobody reads.
const IGNORE_TAGS: &str = "%TAG ! tag:toolcell:\n%TAG !! tag:toolcell:\n---\n";

/// A derived `Deserialize` would refuse front matter in which some other key is a list or a map.
struct FrontMatter<T> {
    description: T,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for FrontMatter<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(FrontMatterVisitor(PhantomData))
    }
}

struct FrontMatterVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for FrontMatterVisitor<T> {
    type Value = FrontMatter<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut description = None;
        while let Some(key) = map.next_key::<serde_json::Value>()? {
            if key == "description" {
                description = Some(map.next_value()?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        let description = description.ok_or_else(|| de::Error::missing_field("description"))?;
        Ok(FrontMatter { description })
    }
}

/// Returns the description as one line. It is empty if the YAML has a list or a map in its place.
pub fn description(skill_file: &str) -> Result<String, AgentError> {
    let (yaml, _) = skill_file
        .trim_start()
        .strip_prefix("---")
        .and_then(|rest| rest.split_once("\n---"))
        .ok_or_else(|| AgentError::invalid("it has no front matter between --- lines"))?;
    if let Ok(FrontMatter { description }) = parse::<FrontMatter<String>>(yaml) {
        let line = Vec::from_iter(description.split_whitespace()).join(" ");
        return Ok(clip(&line, MAX_DESCRIPTION_BYTES).into());
    }
    if parse::<FrontMatter<IgnoredAny>>(yaml).is_ok() {
        return Ok(String::new());
    }
    Err(match parse::<IgnoredAny>(yaml) {
        Ok(_) => AgentError::invalid("its front matter has no description"),
        Err(error) => AgentError::Invalid(format!("its front matter is not YAML: {error}")),
    })
}

fn parse<T: DeserializeOwned>(yaml: &str) -> Result<T, String> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::FirstWins,
        merge_keys: MergeKeyPolicy::AsOrdinary,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        null_as_string: true,
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(yaml, options.clone()).or_else(|error| {
        // The first error is the one to report, because the directives shift the line numbers.
        serde_saphyr::from_str_with_options(&format!("{IGNORE_TAGS}{yaml}"), options)
            .map_err(|_| error.to_string())
    })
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
