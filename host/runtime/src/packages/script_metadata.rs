//! Reads the `# /// script` block of PEP 723, in which a script lists the packages that it needs.

use pep440_rs::VersionSpecifiers;
use serde::Deserialize;

use super::Requirement;

const OPENING: &str = "# /// script";
const MAX_DEPENDENCIES: usize = 100;

pub struct ScriptMetadata {
    pub dependencies: Vec<Requirement>,
    pub requires_python: Option<VersionSpecifiers>,
}

/// Tables such as `[tool.uv]` are ignored, so that a script cannot choose an index.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Fields {
    #[serde(default)]
    dependencies: Vec<String>,
    requires_python: Option<VersionSpecifiers>,
}

impl ScriptMetadata {
    /// Returns `None` for a script that has no block, or one that is never closed.
    pub fn of(code: &str) -> Result<Option<Self>, String> {
        if !code.contains(OPENING) {
            return Ok(None);
        }
        let invalid = |why: &str| format!("the script's `{OPENING}` block is not valid: {why}");
        let lines = Vec::from_iter(code.trim_start_matches('\u{feff}').lines().map(str::trim_end));
        let comments = lines.split(|line| *line != "#" && !line.starts_with("# "));
        let mut blocks = comments.filter_map(|comment| {
            let rest = &comment[comment.iter().position(|line| *line == OPENING)? + 1..];
            Some(&rest[..rest.iter().rposition(|line| *line == "# ///")?])
        });
        let Some(block) = blocks.next() else { return Ok(None) };
        if blocks.next().is_some() || block.contains(&OPENING) {
            return Err(invalid("there is more than one"));
        }
        let text = Vec::from_iter(block.iter().map(|line| line.get(2..).unwrap_or_default()));
        let fields: Fields =
            toml::from_str(&text.join("\n")).map_err(|error| invalid(error.message()))?;
        if fields.dependencies.len() > MAX_DEPENDENCIES {
            return Err(invalid(&format!("it has more than {MAX_DEPENDENCIES} dependencies")));
        }
        let dependencies = fields.dependencies.iter().map(|text| text.parse::<Requirement>());
        let dependencies = dependencies.collect::<Result<_, _>>().map_err(|why| invalid(&why))?;
        Ok(Some(Self { dependencies, requires_python: fields.requires_python }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(code: &str) -> Result<Option<Vec<String>>, String> {
        let names = |found: ScriptMetadata| {
            found.dependencies.into_iter().map(|requirement| requirement.name).collect()
        };
        Ok(ScriptMetadata::of(code)?.map(names))
    }

    #[test]
    fn a_block_is_read_as_editors_save_it() {
        let block = "# /// script\n# dependencies = [\n#   \"Rich>=13\",\n#\n# ]\n# ///\n";
        let expected = Ok(Some(vec!["rich".to_owned()]));
        assert_eq!(names(&format!("#!/usr/bin/env python\n{block}# more\nimport rich")), expected);
        assert_eq!(names(&format!("\u{feff}{}", block.replace('\n', " \r\n"))), expected);
        assert_eq!(names("# /// script\n# dependencies = ['rich']\nimport rich"), Ok(None));
        assert!(names(&format!("{block}\n{block}")).unwrap_err().contains("more than one"));
        assert!(names(&block.replace("Rich>=13", "a @ file:///a")).is_err());
    }
}
