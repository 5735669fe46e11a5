//! A recorded run as people and clients see it, with its secrets masked.

use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde_json::Value;
use toolcell_protocol::WriteOutcome;

use super::{CallRecord, CallState, FileChange, Record, Summary, Time, Undone};
use crate::approval::Question;
use crate::tools::CallScope;
use crate::types::{RunResult, RunState, Status};
use crate::util::{Secrets, clip};

#[derive(Serialize)]
pub struct RunView {
    pub run_id: String,
    pub state: RunState,
    pub status: Option<Status>,
    pub created_at: String,
    pub ended_at: Option<String>,
    pub backend: String,
    pub title: String,
    pub dry_run: bool,
    /// Whether this was a dry run whose changes have since been applied.
    pub applied: bool,
    pub undone: Undone,
    pub tool_calls: u64,
    pub paths_changed: u64,
    pub awaits_approval: bool,
    /// The run that started this one, and the number of the call by which it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_run: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_call: Option<i64>,
    #[serde(flatten)]
    pub details: Option<Details>,
}

#[derive(Serialize)]
pub struct Details {
    pub script: String,
    pub args: Vec<String>,
    pub workspace: Option<String>,
    pub session: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<String>,
    /// The runs that this one has started, with the oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<RunView>,
    pub calls: Vec<CallView>,
    pub files: Vec<String>,
    /// The question that waits for an answer, if there is one.
    pub approval: Option<Question>,
    pub result: Option<RunResult>,
    pub cannot_resume: Option<String>,
    /// Whether the run has stored changes that `runs apply` would commit, if no file has changed
    /// since.
    pub can_apply: bool,
}

#[derive(Serialize)]
pub struct CallView {
    pub number: u64,
    /// Whether this is the compensation of the call with that number.
    pub undoes: bool,
    pub tool: String,
    pub effect: CallScope,
    pub state: &'static str,
    pub arguments: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// For a write that failed, whether it took effect all the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<WriteOutcome>,
    pub started_at: String,
    pub ended_at: Option<String>,
    /// The time from the start of the run to the start of the call.
    pub offset_seconds: f64,
    pub duration_seconds: Option<f64>,
    pub approved_by: Option<String>,
    pub idempotency_key: String,
}

/// Writes a time in the form of RFC 3339.
pub fn timestamp(time: Time) -> String {
    let time = SystemTime::UNIX_EPOCH + Duration::from_micros(time.max(0) as u64);
    humantime::format_rfc3339_micros(time).to_string()
}

impl From<Summary> for RunView {
    fn from(run: Summary) -> Self {
        Self {
            state: match (run.status, run.is_claimed) {
                (Some(_), _) => RunState::Finished,
                (None, true) => RunState::Running,
                (None, false) => RunState::Crashed,
            },
            run_id: run.run_id,
            status: run.status,
            created_at: timestamp(run.started_at),
            ended_at: run.ended_at.map(timestamp),
            backend: run.backend,
            title: run.title,
            dry_run: run.is_dry_run,
            applied: run.is_applied,
            undone: run.undone,
            tool_calls: run.calls,
            paths_changed: run.files,
            awaits_approval: run.has_question,
            parent_call: run.parent.as_ref().map(|parent| parent.call),
            parent_run: run.parent.map(|parent| parent.run_id),
            details: None,
        }
    }
}

impl RunView {
    /// Makes the detailed view of a run. A call's arguments or result become text, and are cut, if
    /// they pass `max_bytes`.
    pub fn of(
        record: Record,
        changes: Vec<FileChange>,
        children: Vec<Summary>,
        known: &Secrets,
        max_bytes: usize,
    ) -> Self {
        let secrets = known.with(&record.secrets);
        let mask = |text: &str| secrets.mask(text).0;
        let call = |call| CallView::of(call, &record.summary, &secrets, max_bytes);
        let mut calls = Vec::from_iter(record.calls.iter().map(call));
        calls.sort_by_key(|call| call.undoes.then(|| call.started_at.clone()));
        let details = Details {
            script: match record.start.request.lang {
                Some(toolcell_protocol::Language::Wasm) => "(a compiled program)".into(),
                _ => mask(&record.script),
            },
            args: record.start.args.iter().map(|argument| mask(argument)).collect(),
            calls,
            files: changes.iter().map(|change| mask(&change.path)).collect(),
            approval: record.open_question().cloned(),
            can_apply: record.why_not_applicable().is_none() && !record.summary.is_claimed,
            cannot_resume: record.why_not_resumable(),
            workspace: record.start.workspace,
            session: record.start.session,
            conversation: record.start.conversation,
            children: children.into_iter().map(Self::from).collect(),
            result: record.result,
        };
        Self { details: Some(details), ..record.summary.into() }
    }
}

impl CallView {
    fn of(call: &CallRecord, run: &Summary, secrets: &Secrets, max_bytes: usize) -> Self {
        let seconds = |from: Time, to: Time| (to - from) as f64 / 1e6;
        let shown = |json: &toolcell_protocol::Json| secrets.mask_json(json.get(), max_bytes);
        let outcome = call.outcome.as_ref().map(Result::as_ref);
        let error = outcome.and_then(Result::err);
        Self {
            number: call.number.unsigned_abs(),
            undoes: call.number < 0,
            tool: clip(&secrets.mask(&call.tool).0, 300).into_owned(),
            effect: call.scope,
            state: match call.state {
                CallState::Waiting => "not_started",
                CallState::Started if run.is_claimed => "running",
                CallState::Started if call.scope == CallScope::Read => "abandoned",
                CallState::Started => "unknown",
                CallState::Succeeded => "succeeded",
                CallState::Failed => "failed",
                CallState::Refused => "refused",
                CallState::Skipped => "skipped",
            },
            arguments: shown(&call.arguments),
            result: outcome.and_then(Result::ok).map(shown),
            error: error.map(|error| clip(&secrets.mask(&error.message).0, max_bytes).into_owned()),
            outcome: (call.state == CallState::Failed && call.scope == CallScope::Write)
                .then(|| call.write_outcome()),
            started_at: timestamp(call.started_at),
            ended_at: call.ended_at.map(timestamp),
            offset_seconds: seconds(run.started_at, call.started_at),
            duration_seconds: call.ended_at.map(|end| seconds(call.started_at, end)),
            approved_by: call.approved_by.clone(),
            idempotency_key: super::idempotency_key(&run.run_id, call.number),
        }
    }
}
