//! Runs a solution's tests in a second sandbox, which is connected to the solution's.

use futures::FutureExt;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use toolcell_core::{Ending, Stop};
use toolcell_protocol::{Completion, Role};

use super::Grade;
use crate::gate::Peer;
use crate::run::live_sandbox::SandboxUse;
use crate::run::report::Report;
use crate::run::{Executor, LiveSandbox, RunRecording};
use crate::types::{Interrupt, RunError, RunGrant, Script, Verdict};

const ENDED_EARLY: &str = "The solution ended before its tests did.";

/// A run with tests holds one sandbox while it waits for another. If such runs could take all of an
/// engine's sandboxes, they would wait for each other for ever.
pub static RUNS_WITH_TESTS: Semaphore = Semaphore::const_new(256);

impl Executor {
    pub(super) async fn run_with_tests(
        &self,
        tests: Script,
        sandbox: &mut LiveSandbox,
        solution: Script,
        interrupt: &mut Interrupt,
        grant: &RunGrant,
        recording: &RunRecording,
    ) -> Result<Report, RunError> {
        let settings = &self.settings;
        // The tests get no workspace, since the solution may have changed what is in it.
        let tests_grant = grant.isolated();
        let unrecorded = RunRecording::default();
        let mut tests_sandbox = LiveSandbox::new(
            &*self.backend,
            SandboxUse::Script,
            settings,
            &tests_grant,
            &unrecorded,
        )
        .await?;
        let one_has_ended = CancellationToken::new();
        let [to_tests, to_solution] = Peer::pair(&one_has_ended);
        sandbox.peer = Some((Role::Solution, to_tests));
        tests_sandbox.peer = Some((Role::Tests, to_solution));

        let mut solution_has_ended = one_has_ended.clone().cancelled_owned().boxed().fuse();
        let running_solution = sandbox.run(solution, None, interrupt, settings, grant, recording);
        let running_tests = tests_sandbox.run(
            tests,
            None,
            &mut solution_has_ended,
            settings,
            &tests_grant,
            &unrecorded,
        );
        let (report, tests_report) = tokio::join!(
            running_solution.inspect(|_| one_has_ended.cancel()),
            running_tests.inspect(|_| one_has_ended.cancel()),
        );
        tests_sandbox.discard().await;
        let (mut report, tests_report) = (report?, tests_report?);
        let grade = Grade::of_failed_run(&report);
        report.grade = Some(grade.unwrap_or_else(|| grade_by_tests(&tests_report, grant)));
        Ok(report)
    }
}

/// Grades a solution whose own run has ended well. `toolcell_guest/grading/tests.py` wraps each
/// exception that comes from the solution, so the kinds below are the tests' own.
fn grade_by_tests(tests: &Report, grant: &RunGrant) -> Grade {
    let Some(Grade { verdict, .. }) = Grade::of_failed_run(tests) else { return Grade::passed() };
    match &tests.exit.ending {
        Ending::Stopped(Stop::Interrupted) => Grade::new(Verdict::Error, ENDED_EARLY),
        Ending::Stopped(Stop::Limit(limit)) => {
            let limit = grant.limits.describe(*limit);
            Grade::new(verdict, format!("The tests were stopped at their {limit}."))
        }
        Ending::Finished(Completion { exception: Some(exception), .. }) => {
            let traceback = exception.traceback.trim_end();
            let could_not_compile = !traceback.starts_with("Traceback");
            let unusable = || Grade::new(None, format!("The tests could not be run.\n{traceback}"));
            match exception.kind.as_str() {
                "SolutionEnded" => Grade::new(Verdict::Error, ENDED_EARLY),
                "AssertionError" | "Failed" | "SystemExit" => {
                    let report = format!("{traceback}\n{}", unit_test_report(tests));
                    Grade::new(Verdict::Wrong, report.trim_end())
                }
                "BadTests" | "ModuleNotFoundError" => unusable(),
                "SyntaxError" | "IndentationError" | "TabError" if could_not_compile => unusable(),
                _ => Grade::new(verdict, traceback),
            }
        }
        Ending::Finished(Completion { exit_code, .. }) => {
            let stderr = tests.stderr.kept.text.trim_end();
            Grade::new(Verdict::Wrong, format!("The tests exited with code {exit_code}.\n{stderr}"))
        }
        ending => Grade::new(verdict, format!("The tests did not get to their end: {ending:?}")),
    }
}

/// Returns what `unittest` has printed about its failures, which the traceback does not repeat.
fn unit_test_report(tests: &Report) -> &str {
    let stderr = tests.stderr.kept.text.as_str();
    stderr.find("\nFAILED (").map_or("", |end| &stderr[..end])
}
