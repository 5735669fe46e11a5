//! What the host asks a guest to run, and the guest's account of how it ended.

use serde::{Deserialize, Serialize};

use crate::Json;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Language {
    #[default]
    #[serde(alias = "py")]
    Python,
    #[serde(alias = "js")]
    JavaScript,
    #[serde(alias = "ts")]
    TypeScript,
    /// A compiled WASI command, whose source is its bytes in base64.
    Wasm,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Program {
    pub language: Language,
    pub source: String,
    /// The name in tracebacks and `argv[0]`, relative to the working directory.
    pub name: String,
    pub args: Vec<String>,
    /// Modules may be imported from the working directory.
    pub local_imports: bool,
    /// Nothing will run after it, so the guest does what an interpreter does on exit.
    pub last: bool,
    /// Whether the working directory is `/mnt/data`, because the run has no workspace.
    pub works_in_data: bool,
    /// An object whose fields become global variables before the source runs.
    pub inputs: Option<Json>,
    #[doc(hidden)]
    pub role: Role,
}

/// What a program is run for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    #[default]
    Script,
    /// Once the source has run, the guest lets tests in another sandbox use its top-level names.
    Solution,
    /// The source uses the names of a solution in another sandbox.
    Tests,
}

/// A script can forge this, so it decides nothing but the wording of its own result.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Completion {
    pub exit_code: u8,
    pub exception: Option<Exception>,
    /// The value of the script's last expression, if it ended with one that has a value.
    #[doc(hidden)]
    pub value: Option<LastValue>,
}

/// The value of a script's last expression.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastValue {
    /// The value as JSON text, unless it has no such form or is too large.
    pub json: Option<String>,
    /// The start of the value's `repr`.
    pub text: String,
}

impl Completion {
    pub fn new(exit_code: u8) -> Self {
        Self { exit_code, ..Self::default() }
    }
}

/// An exception that nothing caught.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Exception {
    /// The class name, such as `KeyError`.
    pub kind: String,
    pub message: String,
    /// As written to stderr.
    pub traceback: String,
}
