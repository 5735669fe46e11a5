//! Runs a program once for each case, and compares what it prints on the host.

use std::sync::Arc;

use toolcell_core::OutputStream;

use super::Grade;
use crate::run::live_sandbox::SandboxUse;
use crate::run::report::Report;
use crate::run::{Executor, LiveSandbox, RunRecording};
use crate::types::{Case, Interrupt, RunError, RunGrant, Script, ScriptInternals, Stdin, Verdict};
use crate::util::clip;
use crate::util::output::{MAX_RAW_BYTES, RawOutput};

const MAX_QUOTED_BYTES: usize = 200;

impl Executor {
    /// Returns the report of the first case that fails, or else of the last. Each case after the
    /// first gets a fresh sandbox, so that none can leave anything for the next.
    pub(super) async fn run_cases(
        &self,
        cases: Vec<Case>,
        first_sandbox: &mut LiveSandbox,
        solution: Script,
        interrupt: &mut Interrupt,
        grant: &RunGrant,
    ) -> Result<Report, RunError> {
        let settings = &self.settings;
        // A program for cases has no tools and cannot write, so there is nothing to record.
        let unrecorded = RunRecording::default();
        let total = cases.len();
        for (number, case) in (1..).zip(cases) {
            let output = Arc::new(RawOutput::default());
            let mut script = solution.again(solution.id.clone()).raw_output(output.clone());
            script.stdin = Stdin::Whole(case.input.replace("\r\n", "\n").into_bytes());
            let mut later_sandbox = None;
            if number > 1 {
                let starting = LiveSandbox::new(
                    &*self.backend,
                    SandboxUse::Script,
                    settings,
                    grant,
                    &unrecorded,
                );
                later_sandbox = Some(starting.await?);
            }
            let sandbox = later_sandbox.as_mut().unwrap_or(first_sandbox);
            let mut report =
                sandbox.run(script, None, interrupt, settings, grant, &unrecorded).await?;
            if let Some(sandbox) = later_sandbox {
                sandbox.discard().await;
            }

            let failed = format!("Case {number} of {total} failed");
            let mask = |text: &str| settings.secrets.mask(text).0;
            report.grade = match (Grade::of_failed_run(&report), output.take(OutputStream::Stdout))
            {
                (Some(grade), _) => Some(Grade::new(grade.verdict, format!("{failed}."))),
                (None, None) => Some(Grade::new(
                    Verdict::Wrong,
                    format!("{failed}: it printed more than {MAX_RAW_BYTES} bytes."),
                )),
                (None, Some(printed)) => {
                    first_difference(&printed, &case, &mask).map(|difference| {
                        Grade::new(Verdict::Wrong, format!("{failed}: {difference}."))
                    })
                }
            };
            if report.grade.is_some() || number == total {
                report.grade.get_or_insert_with(Grade::passed);
                return Ok(report);
            }
        }
        Err(RunError::Invalid("there are no cases".into()))
    }
}

fn first_difference(printed: &str, case: &Case, mask: &dyn Fn(&str) -> String) -> Option<String> {
    let [mut printed, mut expected] = [printed, &case.expected_output]
        .map(|text| text.trim_start_matches('\u{feff}').trim_end().lines().map(str::trim_end));
    let quote = |line: Option<&str>| match line {
        Some(line) => format!("{:?}", clip(&mask(line), MAX_QUOTED_BYTES)),
        None => "nothing".into(),
    };
    for number in 1.. {
        match (printed.next(), expected.next()) {
            (None, None) => break,
            (Some(line), Some(wanted)) if lines_agree(line, wanted, case.tolerance) => {}
            (line, wanted) => {
                return Some(format!(
                    "line {number} has {}, and not {}",
                    quote(line),
                    quote(wanted)
                ));
            }
        }
    }
    None
}

fn lines_agree(line: &str, wanted: &str, tolerance: Option<f64>) -> bool {
    let Some(tolerance) = tolerance else { return line == wanted };
    let words_agree = |(word, wanted): (&str, &str)| {
        let is_close = match (word.parse::<f64>(), wanted.parse::<f64>()) {
            (Ok(number), Ok(wanted)) if wanted.is_finite() => {
                (number - wanted).abs() <= tolerance * wanted.abs().max(1.0)
            }
            _ => false,
        };
        // An integer is exact, so two that differ are never close.
        let is_integer =
            |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
        word == wanted || (is_close && !(is_integer(word) && is_integer(wanted)))
    };
    let [words, wanted] = [line, wanted].map(str::split_whitespace);
    words.clone().count() == wanted.clone().count() && words.zip(wanted).all(words_agree)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agrees(printed: &str, case: Case) -> bool {
        first_difference(printed, &case, &str::to_owned).is_none()
    }

    #[test]
    fn only_white_space_at_the_ends_of_lines_is_ignored() {
        assert!(agrees("a b \n1\n\n", Case::new("", "a b\r\n1")));
        for printed in ["a  b\n1", " a b\n1", "A b\n1", "a b\n\n1", "a b", "a b\n1\n2", "a b\n1.0"]
        {
            assert!(!agrees(printed, Case::new("", "a b\n1")), "{printed:?}");
        }
    }

    #[test]
    fn a_tolerance_is_absolute_for_small_numbers_and_relative_for_large_ones() {
        let case = || Case::new("", "x 0.5 1000000").tolerance(1e-3);
        assert!(agrees("x 0.5009 1000900.0", case()));
        for printed in [
            "x 0.5 1000001",
            "x 0.502 1000000",
            "y 0.5 1000000",
            "x nan 1000000",
            "x 0.5 inf",
            "x 0.5",
        ] {
            assert!(!agrees(printed, case()), "{printed:?}");
        }
    }
}
