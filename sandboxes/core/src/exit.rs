//! What a sandbox reports when an execution has ended.

use std::time::Duration;

use toolcell_protocol::Completion;

use crate::Stop;

/// How an execution ended. A script that fails or reaches a limit is an outcome, not an error.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exit {
    /// Why the execution ended.
    pub ending: Ending,
    /// What the execution used.
    pub usage: Usage,
    /// What a script can do instead, if it tried something that this kind of sandbox cannot do.
    /// The model reads these.
    pub hints: Vec<String>,
    /// What the operator can change so that the script works as it is. The model is not shown these.
    pub advice: Vec<String>,
    /// Problems that did not end the execution, and that the result should report.
    pub warnings: Vec<String>,
    /// Whether the sandbox was lost because its machine was needed for something else.
    #[doc(hidden)]
    pub was_evicted: bool,
    /// Whether `/mnt/data` is known to be empty, which saves listing it.
    #[doc(hidden)]
    pub has_no_data: bool,
}

impl Exit {
    /// Creates an exit that has no hints and no warnings.
    pub fn new(ending: Ending, usage: Usage) -> Self {
        let (hints, advice, warnings) = Default::default();
        Self { ending, usage, hints, advice, warnings, was_evicted: false, has_no_data: false }
    }

    #[doc(hidden)]
    pub fn add_hints(&mut self, hints: impl IntoIterator<Item = Hint>) {
        for Hint { for_model, for_operator } in hints {
            self.hints.push(for_model);
            self.advice.extend(for_operator);
        }
    }
}

/// The two ways past an obstacle: another script, or other settings.
#[doc(hidden)]
pub struct Hint {
    pub for_model: String,
    pub for_operator: Option<String>,
}

impl Hint {
    pub fn new(for_model: impl Into<String>, for_operator: impl Into<String>) -> Self {
        Self { for_model: for_model.into(), for_operator: Some(for_operator.into()) }
    }

    pub fn for_model(text: impl Into<String>) -> Self {
        Self { for_model: text.into(), for_operator: None }
    }
}

/// Why an execution ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Ending {
    /// The script ran to its end or raised an exception, and the sandbox can run another.
    Finished(Completion),
    /// The script ended its interpreter, as with `os._exit`.
    Exited(Completion),
    /// The script was stopped from outside, as at a limit.
    Stopped(Stop),
    /// The script brought its interpreter down.
    Crashed { exit_code: u8, cause: String },
    /// The sandbox went silent or broke the protocol. What the script did is unknown.
    Lost(String),
}

/// The CPU time and memory that an execution used. The default is zero for both.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Usage {
    pub cpu_time: Duration,
    pub peak_memory_bytes: u64,
}

impl Usage {
    pub fn new(cpu_time: Duration, peak_memory_bytes: u64) -> Self {
        Self { cpu_time, peak_memory_bytes }
    }
}
