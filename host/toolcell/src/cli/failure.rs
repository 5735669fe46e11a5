use std::io;

use toolcell_runtime::ResultInternals;
use toolcell_runtime::RunError;
use toolcell_runtime::exit_codes::{BAD_USAGE, FAILED};
use toolcell_runtime::journal::JournalError;

use super::printing::{print_json, tell};
use crate::{Error, RunResult};

/// Why a command could not do its job.
pub struct Failure {
    pub message: String,
    exit_code: u8,
}

impl Failure {
    pub fn usage(message: impl ToString) -> Self {
        Self { message: message.to_string(), exit_code: BAD_USAGE }
    }

    pub fn internal(message: impl ToString) -> Self {
        Self { message: message.to_string(), exit_code: FAILED }
    }

    /// Whoever asked for a JSON result gets one even now. Returns the exit code.
    pub fn report(self, as_result: bool) -> u8 {
        tell(&self.message);
        if as_result {
            print_json(&RunResult::not_run(self.message, self.exit_code)).ok();
        }
        self.exit_code
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Backend(_) | Error::Unsafe(_) | Error::Journal(_) => Self::internal(error),
            _ => Self::usage(error),
        }
    }
}

impl From<RunError> for Failure {
    fn from(error: RunError) -> Self {
        Error::from(error).into()
    }
}

impl From<JournalError> for Failure {
    fn from(error: JournalError) -> Self {
        RunError::from(error).into()
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::internal(error)
    }
}
