//! Grades a solution, by tests or by cases.
//!
//! A solution must never be able to decide its own verdict. Its sandbox holds neither the tests nor
//! the expected output, and it passes only if the tests' sandbox, or the host's comparison, says so.

mod cases;
mod tests_sandbox;

use toolcell_core::{Ending, Limit, Stop};

pub use self::tests_sandbox::RUNS_WITH_TESTS;
use crate::run::report::Report;
use crate::run::{Executor, LiveSandbox, RunRecording};
use crate::types::{Grading, Interrupt, RunError, RunGrant, RunResult, Script, Status, Verdict};
use crate::util::exit_codes::TIMED_OUT;

pub struct Grade {
    /// There is none if the fault is not the solution's.
    verdict: Option<Verdict>,
    /// Why the solution has not passed, unless its own run says so.
    explanation: Option<String>,
}

impl Grade {
    fn new(verdict: impl Into<Option<Verdict>>, explanation: impl Into<String>) -> Self {
        Self { verdict: verdict.into(), explanation: Some(explanation.into()) }
    }

    fn passed() -> Self {
        Self { verdict: Some(Verdict::Passed), explanation: None }
    }

    /// Returns the grade for a run that has not come to a good end, and `None` for one that has.
    fn of_failed_run(report: &Report) -> Option<Self> {
        let verdict = match &report.exit.ending {
            Ending::Stopped(Stop::Limit(Limit::Time | Limit::Cpu)) => Some(Verdict::Timeout),
            Ending::Stopped(Stop::Limit(Limit::Memory)) => Some(Verdict::Memory),
            Ending::Stopped(Stop::Limit(_)) | Ending::Crashed { .. } => Some(Verdict::Error),
            Ending::Finished(end) | Ending::Exited(end) => match &end.exception {
                _ if end.exit_code == 0 => return None,
                Some(exception) if exception.kind == "MemoryError" => Some(Verdict::Memory),
                _ => Some(Verdict::Error),
            },
            _ => None,
        };
        Some(Self { verdict, explanation: None })
    }

    /// Sets the verdict, and makes sure that only a solution that has passed counts as a success.
    pub fn apply(self, result: &mut RunResult) {
        result.verdict = self.verdict;
        if let Some(explanation) = self.explanation {
            let own = result.error.take().map(|error| format!("\n{error}")).unwrap_or_default();
            result.error = Some(explanation + &own);
            result.error_is_on_stderr = false;
        }
        if result.status == Status::Success && self.verdict != Some(Verdict::Passed) {
            (result.status, result.exit_code) = match self.verdict {
                Some(Verdict::Timeout) => (Status::Timeout, TIMED_OUT),
                _ => (Status::Error, 1),
            };
        }
    }
}

impl Executor {
    /// Runs a solution in `sandbox`, and returns its report with its grade.
    pub(super) async fn grade(
        &self,
        grading: Grading,
        sandbox: &mut LiveSandbox,
        solution: Script,
        interrupt: &mut Interrupt,
        grant: &RunGrant,
        recording: &RunRecording,
    ) -> Result<Report, RunError> {
        match grading {
            Grading::Cases(cases) => {
                self.run_cases(cases, sandbox, solution, interrupt, grant).await
            }
            Grading::Tests { code, entry_point } => {
                let mut tests = Script::new(code).name("tests.py");
                tests.files = solution.files.clone();
                tests
                    .inputs
                    .extend(entry_point.map(|name| ("__entry_point__".into(), name.into())));
                self.run_with_tests(tests, sandbox, solution, interrupt, grant, recording).await
            }
        }
    }
}
