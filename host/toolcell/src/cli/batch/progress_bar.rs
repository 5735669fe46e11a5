//! Shows a batch's progress bar, and its summary at the end.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};

use crate::BatchProgress;
use crate::cli::printing::tell;

const BAR: &str = "{wide_bar} {human_pos}/{human_len} jobs, {msg}{rate} a second, {eta} left";
const SPINNER: &str = "{spinner} {human_pos} jobs, {msg}{rate} a second";

pub struct BatchDisplay {
    bar: ProgressBar,
    started: Instant,
    /// A client does not know how many jobs its server runs at once.
    jobs_at_once: Option<usize>,
    refused: u64,
    last_refusal: Option<Refusal>,
}

/// Lines in a row that were refused for one reason, as all those of a file in the wrong format are.
struct Refusal {
    lines: RangeInclusive<i64>,
    why: String,
}

impl BatchDisplay {
    pub fn new(jobs_at_once: Option<usize>) -> Self {
        Self {
            bar: ProgressBar::hidden(),
            started: Instant::now(),
            jobs_at_once,
            refused: 0,
            last_refusal: None,
        }
    }

    /// Shows the bar if stderr is a terminal. Only then does it call `count_lines`.
    pub fn start(&mut self, progress: BatchProgress, count_lines: impl FnOnce() -> Option<u64>) {
        self.started = Instant::now();
        let target = ProgressDrawTarget::stderr();
        if target.is_hidden() {
            return;
        }
        let total = count_lines().map(|lines| lines.saturating_sub(progress.earlier));
        let rate = |state: &ProgressState, text: &mut dyn std::fmt::Write| {
            _ = write!(text, "{:.1}", state.per_sec())
        };
        let style = ProgressStyle::with_template(if total.is_some() { BAR } else { SPINNER });
        self.bar = ProgressBar::with_draw_target(total, target)
            .with_style(style.expect("the templates are valid").with_key("rate", rate));
        self.bar.enable_steady_tick(Duration::from_millis(200));
    }

    /// Moves the bar on by one job that has ended.
    pub fn count_result(&self, progress: BatchProgress) {
        self.bar.inc(1);
        let failures = progress.finished - progress.succeeded;
        if failures > 0 {
            self.bar.set_message(format!("{failures} failed, "));
        }
    }

    pub fn tell(&self, message: &str) {
        self.bar.suspend(|| tell(message));
    }

    pub fn refuse(&mut self, line: i64, why: String) {
        self.refused += 1;
        self.bar.inc(1);
        if let Some(last) = &mut self.last_refusal
            && last.why == why
            && last.lines.end() + 1 == line
        {
            last.lines = *last.lines.start()..=line;
            return;
        }
        self.tell_repeated_refusals();
        self.tell(&format!("line {line}: {why}"));
        self.last_refusal = Some(Refusal { lines: line..=line, why });
    }

    fn tell_repeated_refusals(&self) {
        if let Some(Refusal { lines, .. }) = &self.last_refusal
            && lines.start() < lines.end()
        {
            self.tell(&format!("the same holds for each line up to line {}", lines.end()));
        }
    }

    /// A solution that was graded and has not passed is an answer, and no failure of the batch.
    pub fn has_failures(&self, progress: BatchProgress, not_passed: u64) -> bool {
        progress.finished > progress.succeeded + not_passed || self.refused > 0
    }

    pub fn finish(&self, progress: BatchProgress, is_whole: bool, can_resume: bool) {
        self.tell_repeated_refusals();
        self.bar.finish_and_clear();
        let total = progress.finished;
        let seconds = self.started.elapsed().as_secs_f64();
        let counts = [
            (progress.failed, "failed"),
            (progress.succeeded, "succeeded"),
            (progress.timed_out, "timed out"),
            (progress.pending_approval, "wait for approval"),
            (progress.earlier, "from earlier"),
            (self.refused, "lines refused"),
        ];
        let counts = counts.into_iter().filter(|(count, _)| *count > 0);
        let counts = String::from_iter(counts.map(|(count, what)| format!(", {count} {what}")));
        let rate = (total - progress.earlier) as f64 / seconds;
        let at_once = String::from_iter(self.jobs_at_once.map(|jobs| format!(", {jobs} at once")));
        tell(&format!("{total} jobs{counts}; {seconds:.1} s, {rate:.1} a second{at_once}"));
        if !is_whole {
            tell(if can_resume {
                "the batch is not finished; go on with --resume"
            } else {
                "the batch is not finished"
            });
        }
    }
}
