//! What goes into a batch, and what comes out.

use std::fmt;

use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use toolcell_runtime::exit_codes::BAD_USAGE;
use toolcell_runtime::{JobLabels, JobRequest, Json, ResultInternals, as_text, parse_job, tags};

use crate::{Error, RunResult, Script, Status};

/// One script of a [`Batch`](crate::Batch).
pub struct Job {
    pub(super) id: Value,
    /// The job's line, if it was read from a file.
    pub(super) line: Option<i64>,
    pub(super) labels: JobLabels,
    /// A request that cannot be run becomes the job's result, and stops no other job.
    pub(super) request: Result<JobRequest, String>,
}

impl Job {
    /// `id` is text or a whole number, which no other job of the batch has.
    ///
    /// A job may be started again, as when its pod was evicted. So a script with a session, or with a
    /// stream for its input or output, gets an error as its result.
    pub fn new(id: impl Into<Value>, script: impl Into<Script>) -> Self {
        let id = id.into();
        let request = match &id {
            Value::String(text) if !text.is_empty() => JobRequest::of(script.into()),
            Value::Number(number) if !number.is_f64() => JobRequest::of(script.into()),
            _ => Err("a job's id must be a whole number, or text that is not empty".into()),
        };
        let is_graded = request.as_ref().is_ok_and(JobRequest::is_graded);
        Self { id, line: None, labels: JobLabels { meta: None, is_graded }, request }
    }

    /// Attaches any data to the job, which its result repeats.
    pub fn meta(mut self, meta: impl Into<Value>) -> Self {
        self.labels.meta = Some(meta.into());
        self
    }

    /// Returns the job's result, with all that it repeats of the job and nothing of a run yet.
    pub(super) fn blank_result(&self, dry_run: bool) -> JobResult {
        let JobLabels { meta, is_graded } = &self.labels;
        let task = is_graded.then(|| {
            let named = meta.as_ref().and_then(|meta| meta.get("task_id")).map(as_text);
            named.or_else(|| self.request.as_ref().ok()?.grading_digest()).unwrap_or_default()
        });
        let meta =
            meta.as_ref().and_then(|meta| RawValue::from_string(tags::exact_json(meta)).ok());
        JobResult {
            id: self.id.clone(),
            meta,
            task,
            dry_run,
            ..JobResult::refused(Value::Null, String::new())
        }
    }

    /// Reads a job in the form of a line of a batch file. It fails only if there is no usable id.
    #[doc(hidden)]
    pub fn from_json(json: &[u8]) -> Result<Self, String> {
        let (id, labels, request) = parse_job(json)?;
        Ok(Self { id, line: None, labels, request })
    }

    pub fn id(&self) -> &Value {
        &self.id
    }

    /// Returns the id as text, so that `7` and `"7"` are one job, as they are one folder of artifacts.
    pub(crate) fn name(&self) -> String {
        as_text(&self.id)
    }

    pub(crate) fn asks_for_dry_run(&self) -> bool {
        self.request.as_ref().is_ok_and(|request| request.is_dry_run)
    }

    /// The error for a real job whose earlier result must not pass for its own.
    pub(crate) fn has_only_dry_result(&self) -> Error {
        Error::invalid(format!(
            "the result of job {} in --out is that of a dry run, so the job is not done; \
             give the real batch another --out",
            self.id
        ))
    }

    /// Returns why the job cannot be run, if it cannot.
    pub(crate) fn problem(&self) -> Option<String> {
        self.request.as_ref().err().map(|problem| at_line(self.line, problem))
    }
}

/// Puts a job's line, if it has one, in front of a message about that job.
pub(super) fn at_line(line: Option<i64>, problem: &str) -> String {
    match line {
        Some(line) => format!("line {line}: {problem}"),
        None => problem.to_owned(),
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Job").field("id", &self.id).finish_non_exhaustive()
    }
}

/// The outcome of one job. Its JSON is a line of a results file.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct JobResult {
    pub id: Value,
    /// The job's own [`meta`](Job::meta), as JSON text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meta: Option<Json>,
    /// For a graded job, the task that it is a solution of. See [`Batch::pass_at`](crate::Batch::pass_at).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// This writes `"verdict": null` for a graded job whose result has no verdict.
    #[serde(rename = "verdict", skip_serializing_if = "Option::is_none")]
    missing_verdict: Option<()>,
    /// Whether the job was a dry run. One whose script never started has no preview to show that.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    #[serde(flatten)]
    pub result: RunResult,
}

impl JobResult {
    pub(super) fn refused(id: Value, why: String) -> Self {
        let result = RunResult::not_run(why, BAD_USAGE);
        Self { id, meta: None, task: None, missing_verdict: None, dry_run: false, result }
    }

    pub(super) fn with_result(self, result: RunResult) -> Self {
        let missing_verdict = (self.task.is_some() && result.verdict.is_none()).then_some(());
        Self { result, missing_verdict, ..self }
    }
}

/// How far a batch has come.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct BatchProgress {
    /// The jobs that have a result, which the next four fields divide by their status.
    pub finished: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub timed_out: u64,
    pub pending_approval: u64,
    /// The finished jobs whose result was already in the file when the batch was resumed.
    pub earlier: u64,
    pub running: u64,
}

impl BatchProgress {
    pub(super) fn count(&mut self, status: Status) {
        self.finished += 1;
        match status {
            Status::Success => self.succeeded += 1,
            Status::Timeout => self.timed_out += 1,
            Status::PendingApproval => self.pending_approval += 1,
            _ => self.failed += 1,
        }
    }
}
