//! What the host asks a guest to run, and the guest's account of how it ended.

use serde::{Deserialize, Serialize};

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
}

/// A script can forge this, so it decides nothing but the wording of its own result.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Completion {
    pub exit_code: u8,
    pub exception: Option<Exception>,
}

impl Completion {
    pub fn new(exit_code: u8) -> Self {
        Self { exit_code, exception: None }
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
