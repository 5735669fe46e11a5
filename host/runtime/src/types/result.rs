//! The result of a run, and the text of it that a model is shown.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolcell_core::{Enforcement, Limit};

use toolcell_protocol::Json;

use crate::approval::Question;
use crate::types::{Image, OutputFile, Verdict};
use crate::util::output::Bounded;
use crate::util::tags::exact_json;

const MAX_WRITES_LISTED: usize = 25;
/// A model is shown this much of the stderr of a run that has succeeded.
const MAX_SHOWN_STDERR_BYTES: usize = 1000;

/// A run's status says how it ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// The script ended with exit code 0.
    Success,
    /// The script failed, reached a limit other than time, or could not be run.
    #[default]
    Error,
    /// The wall time or the CPU time ran out.
    Timeout,
    /// The run was stopped from outside before its script ended.
    Interrupted,
    /// A call needs an approval that nobody was there to give.
    PendingApproval,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Queued,
    Running,
    Finished,
    /// The run's host went away before the run ended.
    Crashed,
}

/// What a model is shown of one call that it made directly: its result, or why it failed.
pub type DirectAnswer = Result<String, String>;

/// The outcome of one run. Its JSON is the same from every entry point.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunResult {
    /// The status says how the run ended.
    pub status: Status,
    /// The script's stdout, whatever the outcome. Secrets are masked, terminal escapes are removed,
    /// and the middle is cut out if it passes the limit on output.
    pub output: String,
    /// The script's own exit code, or else 124 for a time limit, 137 for another limit, 130 when
    /// the run was interrupted, and 75 when an approval is pending.
    pub exit_code: u8,
    /// The traceback, or another reason why the run did not succeed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Facts that the model must know, such as failed calls that the script ignored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// Advice on how to correct a common mistake, or on what to do next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// What whoever operates toolcell could change so that the script works. A model is not shown it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
    /// How a graded script did. It is `None` for any other, and if toolcell or the tests failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// The value of the script's last expression, unless that has no form in JSON or is over 1 MiB.
    /// It is kept as text so that no integer is rounded. Secrets are masked.
    pub value: Option<Json>,
    /// The start of that value's `repr`.
    pub value_text: Option<String>,
    /// The files that the script made or changed in `/mnt/data`.
    #[serde(default)]
    pub files: Vec<OutputFile>,
    /// The images that the script showed.
    #[serde(default)]
    pub images: Vec<Image>,
    /// The limit that ended the run, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
    /// The script's stderr, masked and cut as its stdout is, but at a fixed size.
    pub stderr: String,
    /// The number of calls that reached a tool. Refused calls are not counted.
    pub tool_calls_made: u64,
    /// The wall time of the run, without any wait for its session or in a server's queue.
    pub duration_seconds: f64,
    /// Whether a part of stdout was cut out of [`output`](Self::output).
    pub stdout_truncated: bool,
    /// The number of bytes of stdout that were kept.
    pub stdout_bytes_captured: u64,
    /// The number of bytes of stdout in all, whether kept or cut out.
    pub stdout_bytes_total: u64,
    /// The number of bytes of stdout that were cut out.
    pub stdout_bytes_omitted: u64,
    /// The id under which the journal records the run.
    pub run_id: String,
    /// The name of the backend that ran the script.
    pub backend: String,
    /// The receipt counts what the run did and used.
    pub receipt: Receipt,
    /// The state of the run's session, if the script named one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<SessionState>,
    /// The question that a pending run waits to have answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Question>,
    /// The preview shows what a dry run would have changed. Other runs have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<Preview>,
    #[serde(skip)]
    pub(crate) tagged_value: Option<String>,
    #[serde(skip)]
    pub(crate) writes_made: u64,
    #[serde(skip)]
    pub(crate) child_effects: ChildEffects,
    #[serde(skip)]
    pub(crate) may_run_again: bool,
    /// For a run of direct calls, the answer to each call that has one.
    #[serde(skip)]
    pub(crate) direct_answers: Vec<Option<DirectAnswer>>,
    /// Whether the error is the script's own, and has already gone to its stderr.
    #[serde(skip)]
    pub(crate) error_is_on_stderr: bool,
}

/// What the descendants of a run have done.
#[derive(Clone, Copy, Debug, Default)]
pub struct ChildEffects {
    pub writes: u64,
    pub files: u64,
    /// Whether they may have done more, which only the journal knows.
    pub is_incomplete: bool,
}

impl ChildEffects {
    pub fn are_possible(&self) -> bool {
        self.writes + self.files > 0 || self.is_incomplete
    }
}

/// A preview shows what a dry run would have changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Preview {
    /// The changes to files as a unified diff, with secrets masked, and cut at the limit on output.
    pub diff: String,
    /// The calls that would have written outside the sandbox, and were not made.
    pub skipped_writes: Vec<SkippedWrite>,
    /// Whether the preview shows all that a real run would do. It is false if the diff was cut, if
    /// the script failed, or if the script got a placeholder for a write's result and so may act
    /// otherwise in a real run.
    pub is_complete: bool,
}

/// A call that a dry run did not make, because it would have written outside the sandbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SkippedWrite {
    /// The exact name of the tool.
    pub tool: String,
    /// The call's arguments, with secrets masked. Long arguments are cut, and are then a string.
    pub arguments: Value,
}

impl fmt::Display for Preview {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let files = if self.diff.is_empty() {
            "No file would change."
        } else {
            "These files would change:"
        };
        write!(formatter, "Dry run: nothing was kept. {files}\n{}", self.diff)?;
        let writes = &self.skipped_writes;
        for SkippedWrite { tool, arguments } in writes.iter().take(MAX_WRITES_LISTED) {
            writeln!(formatter, "Not called: {tool} {}", exact_json(arguments))?;
        }
        if writes.len() > MAX_WRITES_LISTED {
            writeln!(
                formatter,
                "Not called: {} more, which runs show lists.",
                writes.len() - MAX_WRITES_LISTED
            )?;
        }
        Ok(())
    }
}

/// What became of the session that a run named.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SessionState {
    /// The name that the script gave its session.
    pub name: String,
    /// Whether this run started the session, and so found no earlier state.
    pub is_new: bool,
    /// Whether the session's state is still there for the next run.
    pub is_alive: bool,
}

/// A receipt counts what a run did and used.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Receipt {
    /// The number of calls that reached their tool and failed.
    pub calls_failed: u64,
    /// The number of calls that were refused before they reached a tool.
    pub calls_refused: u64,
    /// The bytes of tool results, which the script saw and the model did not.
    pub tool_bytes: u64,
    /// The CPU time that the sandbox used.
    pub cpu_seconds: f64,
    /// The most memory that the sandbox used at one time.
    pub peak_memory_bytes: u64,
    /// The number of files that the run created, changed or removed.
    pub files_changed: u64,
    /// The number of secrets that were masked in stdout and stderr.
    pub secrets_masked: u64,
    /// How strictly the backend enforced each limit.
    pub enforcement: BTreeMap<Limit, Enforcement>,
}

impl RunResult {
    /// Returns the text that a model is shown: the output or, if there is none, the last
    /// expression's value. Whichever of the preview, error, warning and hint the result has follow,
    /// as does the start and the end of a successful run's stderr.
    pub fn for_model(&self) -> String {
        let mut text = match &self.value_text {
            Some(value) if self.output.is_empty() => format!("{value}\n"),
            _ => self.output.clone(),
        };
        let mut notes = self.preview.as_ref().map(Preview::to_string).unwrap_or_default();
        if self.status == Status::Success && !self.stderr.trim().is_empty() {
            let mut stderr = Bounded::new(MAX_SHOWN_STDERR_BYTES);
            stderr.push(self.stderr.trim());
            notes += &format!("stderr: {}\n", stderr.finish().text);
        }
        notes += &self.notes(true);
        if !(notes.is_empty() || text.is_empty() || text.ends_with('\n')) {
            text.push('\n');
        }
        text + &notes
    }

    pub(crate) fn notes(&self, with_error: bool) -> String {
        let error = self.error.as_ref().filter(|_| with_error);
        [("error", error), ("warning", self.warning.as_ref()), ("hint", self.hint.as_ref())]
            .iter()
            .filter_map(|(label, text)| Some(format!("{label}: {}\n", text.as_ref()?.trim_end())))
            .collect()
    }
}
