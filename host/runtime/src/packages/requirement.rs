//! A requirement such as `tabulate>=0.9`. It can name only a package of the index, and never a URL,
//! a path or an option of the resolver.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::LazyLock;

use pep440_rs::{Version, VersionSpecifiers};
use regex::Regex;

use crate::util::clip;

static SYNTAX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"(?x)^(?<name>[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?)\ *
           (?<extras>\[[A-Za-z0-9._,\ -]*\])?\ *
           \(?(?<versions>[<>=!~][A-Za-z0-9<>=!~.,*+\ ]*)?\)?\ *
           (?:;(?<marker>[A-Za-z0-9<>=!~.*_()'"\ -]+))?$"#,
    )
    .expect("the pattern is valid")
});

#[derive(Clone, Debug)]
pub struct Requirement {
    pub name: String,
    pub text: String,
    versions: VersionSpecifiers,
    pub has_extras: bool,
    /// Whether it has a condition, such as `python_version < "3.11"`, which only uv can judge.
    pub has_marker: bool,
}

/// Returns the spelling of a package's name that PEP 503 makes all others equal to.
pub fn normalise(name: &str) -> String {
    let parts = name.trim().split(['-', '_', '.']).filter(|part| !part.is_empty());
    Vec::from_iter(parts).join("-").to_lowercase()
}

impl FromStr for Requirement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let invalid = |why: &str| format!("{:?} is not a requirement: {why}", clip(text, 100));
        let is_file = [".whl", ".tar.gz", ".zip"].iter().any(|end| text.ends_with(end));
        let parts = SYNTAX.captures(text).filter(|_| !is_file).ok_or_else(|| {
            invalid("write a package's name, with a version if you like, as in tabulate>=0.9")
        })?;
        let versions = parts.name("versions").map_or("", |found| found.as_str().trim());
        let name = normalise(&parts["name"]);
        Ok(Self {
            // The normalised name has no dots, so uv cannot take it for the name of an archive.
            text: format!("{name}{}", &text[parts["name"].len()..]),
            name,
            versions: versions.parse().map_err(|_| invalid("its version is not valid"))?,
            has_extras: parts.name("extras").is_some(),
            has_marker: parts.name("marker").is_some(),
        })
    }
}

impl Requirement {
    /// Whether one of these versions, which are by normalised name, is good enough.
    pub fn is_met_by(&self, installed: &BTreeMap<String, String>) -> bool {
        let version = installed.get(&self.name).and_then(|text| Version::from_str(text).ok());
        version.is_some_and(|version| self.versions.contains(&version))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_on_the_index_can_be_required() {
        let installed = BTreeMap::from([("py-yaml".into(), "6.0.5".into())]);
        for (text, is_met) in [
            ("Py_YAML", true),
            ("py.yaml[fast] (>=6, <7)", true),
            ("py-yaml==6.0.*; python_version >= '3.9'", true),
            ("py-yaml<6", false),
            ("other", false),
        ] {
            assert_eq!(
                text.parse::<Requirement>().unwrap().is_met_by(&installed),
                is_met,
                "{text}"
            );
        }
        for text in
            ["", "-e .", "--index-url=x", "a @ https://a.test/a.whl", "./a", "a.whl", "a\nb", "a=1"]
        {
            assert!(text.parse::<Requirement>().is_err(), "{text}");
        }
    }
}
