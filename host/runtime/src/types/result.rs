use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolcell_core::{Enforcement, Limit};

use crate::approval::Question;

const MAX_WRITES_LISTED: usize = 25;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    Success,
    #[default]
    Error,
    /// The wall time or the CPU time ran out.
    Timeout,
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
    /// Its host went away before it ended.
    Crashed,
}

/// What a model is shown of one call that it made directly: its result, or why it failed.
pub type DirectAnswer = Result<String, String>;

/// The outcome of one run. Its JSON is the same from every entry point.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunResult {
    pub status: Status,
    /// Stdout, whatever the outcome: masked, without terminal escapes, and bounded.
    pub output: String,
    /// The script's own, or 124 for a time limit, 137 for another limit, 130 when interrupted, 75
    /// when an approval is pending.
    pub exit_code: u8,
    /// The traceback, or why else the run did not succeed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What the model must know, such as failed calls that the script ignored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// How to mend a common mistake.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// The limit that ended the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
    pub stderr: String,
    /// Calls that reached a tool. Refused ones are not counted.
    pub tool_calls_made: u64,
    pub duration_seconds: f64,
    pub stdout_truncated: bool,
    pub stdout_bytes_captured: u64,
    pub stdout_bytes_total: u64,
    pub stdout_bytes_omitted: u64,
    pub run_id: String,
    pub backend: String,
    pub receipt: Receipt,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<SessionState>,
    /// The call that a pending run waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Question>,
    /// What a dry run would have changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<Preview>,
    #[serde(skip)]
    pub(crate) writes_made: u64,
    #[serde(skip)]
    pub(crate) may_run_again: bool,
    /// For a run of direct calls, the answer to each call that has one.
    #[serde(skip)]
    pub(crate) direct_answers: Vec<Option<DirectAnswer>>,
    /// The error is the script's own, and has already gone to its stderr.
    #[serde(skip)]
    pub(crate) error_is_on_stderr: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Preview {
    /// Unified, masked, and cut at the limit on output.
    pub diff: String,
    pub skipped_writes: Vec<SkippedWrite>,
    /// False if the diff was cut, the script failed, or it got a placeholder for a write's result
    /// and so may act otherwise in a real run.
    pub is_complete: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SkippedWrite {
    pub tool: String,
    /// Masked. Long ones are cut, and are then text.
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
            writeln!(formatter, "Not called: {tool} {arguments}")?;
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
    pub name: String,
    /// This run started it, and so found no earlier state.
    pub is_new: bool,
    /// Its state is there for the next run.
    pub is_alive: bool,
}

/// What a run did and used.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Receipt {
    pub calls_failed: u64,
    pub calls_refused: u64,
    /// The bytes of tool results, which the script saw and the model did not.
    pub tool_bytes: u64,
    pub cpu_seconds: f64,
    pub peak_memory_bytes: u64,
    pub files_changed: u64,
    pub secrets_masked: u64,
    pub enforcement: BTreeMap<Limit, Enforcement>,
}

impl RunResult {
    /// What a model is shown: the output, then the preview, error, warning and hint where set.
    pub fn for_model(&self) -> String {
        let preview = self.preview.as_ref().map(Preview::to_string).unwrap_or_default();
        let notes = preview + &self.notes(true);
        let separator = if notes.is_empty() || self.output.is_empty() || self.output.ends_with('\n')
        {
            ""
        } else {
            "\n"
        };
        format!("{}{separator}{notes}", self.output)
    }

    pub(crate) fn notes(&self, with_error: bool) -> String {
        let error = self.error.as_ref().filter(|_| with_error);
        [("error", error), ("warning", self.warning.as_ref()), ("hint", self.hint.as_ref())]
            .iter()
            .filter_map(|(label, text)| Some(format!("{label}: {}\n", text.as_ref()?.trim_end())))
            .collect()
    }
}
