//! What a solution is graded against, and the verdict that it gets.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::util::as_text;

/// How a solution did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    Passed,
    /// An assertion failed, or the output differed from the expected one.
    Wrong,
    /// The solution raised an exception, ended too soon or lacked a name that the tests use.
    Error,
    /// It reached its limit on time or on CPU time.
    Timeout,
    /// It reached its limit on memory.
    Memory,
}

/// One input for a program that reads stdin, and what the program must print for it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    #[serde(default, deserialize_with = "any_as_text")]
    pub(crate) input: String,
    #[serde(deserialize_with = "any_as_text")]
    pub(crate) expected_output: String,
    pub(crate) tolerance: Option<f64>,
}

impl Case {
    /// Makes a case. White space at the ends of lines and of the output does not count.
    pub fn new(input: impl Into<String>, expected_output: impl Into<String>) -> Self {
        Self { input: input.into(), expected_output: expected_output.into(), tolerance: None }
    }

    /// Lets each number differ by this much, absolutely or relatively. By default none may.
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance: Some(tolerance), ..self }
    }
}

/// Data sets often have a number where a text is meant, and exported tables have null for none.
fn any_as_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let value = Value::deserialize(deserializer)?;
    Ok(if value.is_null() { String::new() } else { as_text(&value) })
}

#[derive(Clone, Debug)]
pub enum Grading {
    /// Python code, and the name of the function that it tests, if the job gives that.
    Tests {
        code: String,
        entry_point: Option<String>,
    },
    Cases(Vec<Case>),
}

impl Grading {
    /// Refuses what every solution would pass.
    pub(crate) fn check(&self) -> Result<(), String> {
        let is_bad = |case: &Case| {
            case.tolerance.is_some_and(|tolerance| !(0.0..f64::MAX).contains(&tolerance))
        };
        match self {
            Self::Tests { code, .. } if code.trim().is_empty() => Err("the tests are empty".into()),
            Self::Cases(cases) if cases.is_empty() => Err("there are no cases".into()),
            Self::Cases(cases) if cases.iter().any(is_bad) => {
                Err("a tolerance must be zero or more".into())
            }
            _ => Ok(()),
        }
    }

    /// Returns a text that is equal for the solutions of one problem.
    pub(crate) fn digest(&self) -> String {
        blake3::hash(format!("{self:?}").as_bytes()).to_hex()[..16].into()
    }
}
