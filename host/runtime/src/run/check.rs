//! Checks a script's tool calls with the type checker ty, without running the script.
//!
//! A type checker also objects to code that works. A finding therefore stops a run only if it is
//! about a tool call, and the call is wrong whatever values the script then has.

use std::collections::HashSet;
use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use serde::Serialize;
use tokio::process::Command;
use toolcell_core::BackendError;

use super::{Executor, source};
use crate::tools::{Catalog, Effect, declarations};
use crate::types::RunError;
use crate::util::{Program, clip, plain_text};

const TY: Program = Program { name: "ty", version: "1.5.0" };
const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_FINDINGS: usize = 20;
const MAX_MESSAGE_BYTES: usize = 400;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

static FINDING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^script\.py:(\d+):(\d+): error\[([a-z-]+)\] (.*)$"));
/// The stubs make each tool an object of a class, which the script's author knows nothing of.
static TOOL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:bound method |Object of type )?`_Tool_(\w+)(?:\.\w+)?`"));
static MISMATCH: LazyLock<Regex> = LazyLock::new(|| pattern(r"Expected `(.*)`, found `(.*)`$"));
static MISSING_TOOL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^Module `host_tools` has no member `(\w+)`"));

/// What checking a script has found.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct CheckReport {
    /// The mistakes in tool calls. Each would raise an error if the script came to it.
    pub errors: Vec<Problem>,
    /// What else the type checker has found, which may or may not be a mistake.
    pub warnings: Vec<Problem>,
    /// The tools with side effects whose names the script has in it.
    pub side_effects: Vec<String>,
}

/// One finding of a check.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// The line, counted from 1.
    pub line: u32,
    /// The column, counted from 1.
    pub column: u32,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "line {}: {}", self.line, self.message)
    }
}

impl Executor {
    /// Checks a Python script against the tools that the host grants.
    pub async fn check_code(&self, code: &str) -> Result<CheckReport, RunError> {
        let code = source::without_fence(code).unwrap_or(code.into());
        self.check_against(&code, &self.settings.grant.tools.complete().await).await
    }

    pub(super) async fn check_against(
        &self,
        code: &str,
        catalog: &Catalog,
    ) -> Result<CheckReport, RunError> {
        let printed = self.run_ty(code, catalog).await;
        let printed = printed.map_err(BackendError::while_trying("check the script"))?;
        let mut report =
            CheckReport { side_effects: side_effects(code, catalog), ..Default::default() };
        for found in FINDING.captures_iter(&printed) {
            let (_, [line, column, rule, message]) = found.extract();
            // ty sees neither the sandbox's packages nor that it allows `await` at the top level.
            if message.starts_with("Cannot resolve imported module")
                || message.contains("outside of a")
                || message.starts_with("Name `display` ")
            {
                continue;
            }
            let missing_tool =
                MISSING_TOOL.captures(message).and_then(|found| catalog.lookup(&found[1]).err());
            let is_error = missing_tool.is_some() || is_certain(rule, message);
            let message = missing_tool
                .map_or(TOOL.replace_all(message, "`$1`"), |error| error.message.into());
            let message = plain_text(&self.settings.secrets.mask(&message).0);
            let list = if is_error { &mut report.errors } else { &mut report.warnings };
            if list.len() < MAX_FINDINGS {
                let [line, column] =
                    [line, column].map(|number| number.parse().unwrap_or_default());
                list.push(Problem {
                    line,
                    column,
                    message: clip(&message, MAX_MESSAGE_BYTES).into(),
                });
            }
        }
        Ok(report)
    }

    async fn run_ty(&self, code: &str, catalog: &Catalog) -> Result<String, String> {
        let mut ty = Command::new(TY.find(&self.settings.packages.cache).await?);
        let folder = toolcell_core::private_folder().map_err(|error| error.to_string())?;
        let stubs = declarations::python::module(catalog);
        for (name, text) in [("script.py", code), ("host_tools.pyi", &stubs), ("ty.toml", "")] {
            std::fs::write(folder.path().join(name), text).map_err(|error| error.to_string())?;
        }
        // With no variables and its own settings, ty finds none of the host's Python environments.
        ty.env_clear().current_dir(folder.path());
        ty.args(["check", "script.py", "--config-file=ty.toml", "--python-version=3.14"]);
        ty.args(["--output-format=concise", "--color=never", "--exit-zero"]);
        let output = Program::run(ty, TIMEOUT).await?;
        if !output.status.success() {
            return Err(clip(String::from_utf8_lossy(&output.stderr).trim(), 500).into());
        }
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }
}

/// Whether a finding is about a tool call that cannot succeed.
fn is_certain(rule: &str, message: &str) -> bool {
    if rule == "missing-typed-dict-key" {
        return message.contains("`_Dict");
    }
    let mismatch = MISMATCH.captures(message);
    TOOL.is_match(message) && mismatch.is_none_or(|types| cannot_be(&types[2], &types[1]))
}

/// Whether no value of the type `found` becomes JSON of the type `expected`.
fn cannot_be(found: &str, expected: &str) -> bool {
    let item = |kind: &'_ str| Some(kind.strip_prefix("list[")?.strip_suffix(']')?.to_owned());
    if let (Some(found), Some(expected)) = (item(found), item(expected)) {
        return cannot_be(&found, &expected);
    }
    let is_literal = |kind: &str| kind.starts_with("Literal[") && !kind.contains(" | ");
    if is_literal(found) && !found.contains(", ") && expected.starts_with("Literal[") {
        return true;
    }
    let expected = Vec::from_iter(expected.split(" | ").map(json_type));
    let fits = |found: Option<&str>| {
        found.is_none() || expected.contains(&found) || expected.contains(&None)
    };
    // Passing None leaves an optional argument out.
    found != "None" && !found.split(" | ").filter(|kind| *kind != "None").map(json_type).any(fits)
}

/// Returns the JSON type of all values of a Python type, if they have one.
fn json_type(kind: &str) -> Option<&'static str> {
    let first_literal = kind.strip_prefix("Literal[").and_then(|rest| rest.chars().next());
    Some(match (kind.split(['[', '*']).next()?, first_literal) {
        ("str" | "LiteralString", _) | (_, Some('"')) => "string",
        ("int" | "float", _) | (_, Some('0'..='9' | '-')) => "number",
        ("bool", _) | (_, Some('T' | 'F')) => "boolean",
        ("list" | "tuple" | "set", _) => "array",
        ("None", _) => "null",
        (name, _) if name == "dict" || name.starts_with("_Dict") => "object",
        _ => return None,
    })
}

fn side_effects(code: &str, catalog: &Catalog) -> Vec<String> {
    let lines = code.lines().filter(|line| !line.trim_start().starts_with('#'));
    let words = lines.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '_'));
    let words = HashSet::<_>::from_iter(words);
    let is_named = |path: &str, name: &str| {
        path.split('.').all(|part| words.contains(part))
            || ['"', '\''].iter().any(|quote| code.contains(&format!("{quote}{name}{quote}")))
    };
    let writes = catalog.tools().filter(|entry| entry.tool.effects.effect() == Effect::Write);
    let named = writes.filter(|entry| is_named(&entry.path, &entry.tool.name));
    named.map(|entry| entry.tool.name.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_type_that_no_value_of_fits_is_an_error() {
        for (found, expected, is_error) in [
            ("Literal[5]", "str", true),
            ("str | None", "int | None", true),
            (r#"Literal["c"]"#, r#"Literal["a", "b"]"#, true),
            ("list[int]", "list[str]", true),
            ("str | None", "str", false),
            ("None", "str", false),
            ("str", r#"Literal["a", "b"]"#, false),
            (r#"tuple[Literal["a"]]"#, "list[str]", false),
            ("float*", "int", false),
            ("Path", "str", false),
            ("date", "str", false),
            ("dict[str, int]", "_Dict0", false),
        ] {
            assert_eq!(cannot_be(found, expected), is_error, "{found} for {expected}");
        }
    }
}
