//! What is kept of a run. These shapes are stored, so a change needs a migration.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use toolcell_core::workspace::PathState;
use toolcell_protocol::{CallError, CallErrorKind, Json, WriteOutcome};

use crate::approval::{Answer, Question};
use crate::tools::CallScope;
use crate::types::{Restrictions, RunResult, Status};

/// Microseconds since the Unix epoch.
pub type Time = i64;

pub fn now() -> Time {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as Time
}

/// What it takes, beside the script, to start a run again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Start {
    pub name: Option<String>,
    pub args: Vec<String>,
    pub has_input: bool,
    /// Whether the script is a list of the calls that a model made directly.
    #[serde(default)]
    pub is_direct: bool,
    /// Release 0.1.0 made such calls from a script of its own, and marked its runs with this.
    #[serde(default)]
    pub is_relay: bool,
    pub session: Option<String>,
    pub backend: String,
    pub workspace: Option<String>,
    /// The folder that the files of a private workspace are kept in.
    #[serde(default)]
    pub artifacts: Option<String>,
    pub is_dry_run: bool,
    /// Why what it changed in its workspace was not kept.
    pub no_undo: Option<String>,
    /// It is played back from its tape. Otherwise it can only start afresh.
    pub is_replayable: bool,
    pub seed: [u8; 32],
    pub request: Restrictions,
    /// By name, what must be the same for it to be resumed.
    pub grants: Arc<BTreeMap<String, String>>,
    /// How the command line made the cell.
    pub options: Arc<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallState {
    /// It never reached its tool.
    Waiting,
    /// It reached its tool, and no answer was recorded.
    Started,
    Succeeded,
    Failed,
    Refused,
    /// A write in a dry run.
    Skipped,
}

#[derive(Clone)]
pub struct CallRecord {
    /// From 1, in the order issued. A compensation has the negated number of its write.
    pub number: i64,
    pub tool: String,
    pub arguments: Json,
    pub scope: CallScope,
    pub may_repeat: bool,
    pub state: CallState,
    pub outcome: Option<Result<Json, CallError>>,
    pub started_at: Time,
    pub ended_at: Option<Time>,
    pub approved_by: Option<String>,
    /// That of its [`Question`].
    pub digest: Option<String>,
}

impl CallRecord {
    /// Whether it took effect, for a call of [`CallScope::Write`].
    pub fn write_outcome(&self) -> WriteOutcome {
        match (self.state, &self.outcome) {
            (CallState::Waiting | CallState::Refused | CallState::Skipped, _) => {
                WriteOutcome::NotMade
            }
            (CallState::Succeeded, _) => WriteOutcome::Made,
            (CallState::Failed, Some(Err(error))) => {
                error.outcome.unwrap_or_else(|| outcome_of_untyped_failure(error))
            }
            (CallState::Started | CallState::Failed, _) => WriteOutcome::Unknown,
        }
    }

    pub fn bytes(&self) -> usize {
        let outcome = match &self.outcome {
            Some(Ok(result)) => result.get().len(),
            Some(Err(error)) => error.message.len(),
            None => 0,
        };
        size_of::<Self>() + self.tool.len() + self.arguments.get().len() + outcome
    }
}

/// Reads a failure that was stored without an outcome, as in a version 1 journal.
fn outcome_of_untyped_failure(error: &CallError) -> WriteOutcome {
    match error.kind {
        CallErrorKind::InvalidArguments | CallErrorKind::NotFound => WriteOutcome::NotMade,
        _ => WriteOutcome::Unknown,
    }
}

impl Start {
    /// The folder that the paths of the run's changes are in.
    pub fn changed_folder(&self) -> Option<&str> {
        self.workspace.as_deref().or(self.artifacts.as_deref())
    }
}

#[derive(Clone, Debug)]
pub struct FileChange {
    pub path: String,
    pub before: PathState,
    /// Unknown while the run goes on, and after a crash.
    pub after: Option<PathState>,
    /// Another run that changed it while this one went on.
    pub conflict: Option<String>,
    /// Somebody else was at work on it too, so its states may hold their changes.
    pub is_mixed: bool,
    /// An undo has put it back.
    pub is_restored: bool,
}

impl FileChange {
    pub fn new(path: String, before: PathState, after: PathState) -> Self {
        Self {
            path,
            before,
            after: Some(after),
            conflict: None,
            is_mixed: false,
            is_restored: false,
        }
    }

    /// Who else changed it, as the subject of a sentence.
    pub fn other_party(&self) -> String {
        self.conflict.as_ref().map_or("something else".into(), |run| format!("run {run}"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Undone {
    #[default]
    No,
    /// Its files are restored, and some write is not compensated.
    Partly,
    Wholly,
}

pub enum Entry {
    Started {
        at: Time,
        script: String,
        start: Box<Start>,
    },
    /// Replaces any of the same number.
    Call(Box<CallRecord>),
    ReplayLog(Vec<u8>),
    /// A chunk of stdin. An empty one is its end.
    Input(Vec<u8>),
    Content {
        hash: String,
        bytes: Vec<u8>,
    },
    Before {
        path: String,
        state: PathState,
    },
    After {
        path: String,
        state: PathState,
    },
    Unchanged {
        path: String,
    },
    /// Somebody else has edited the path since the run first changed it.
    EditedByOthers {
        path: String,
    },
    Restored {
        path: String,
    },
    /// A change that was made only in a shadow of the workspace, and can be applied.
    Proposed(FileChange),
    /// The result that the run will have once its proposed changes are approved.
    HeldResult(Box<RunResult>),
    /// Its proposed changes have been applied or refused, and are dropped.
    ProposalClosed,
    Asked(Question),
    /// The question with this digest is withdrawn, or its answer used up.
    Settled(String),
    /// It cannot be resumed, for this reason. The first stands.
    Final(String),
    /// It runs again: its result and its proposed changes are dropped.
    Reopened {
        keeps_calls: bool,
    },
    Ended {
        at: Time,
        result: Box<RunResult>,
    },
    Undone(Undone),
    Released,
}

impl Entry {
    /// Roughly, in memory.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Started { script, .. } => script.len(),
            Self::Call(call) => call.bytes(),
            Self::ReplayLog(bytes) | Self::Input(bytes) | Self::Content { bytes, .. } => {
                bytes.len()
            }
            Self::Ended { result, .. } => {
                size_of::<RunResult>() + result.output.len() + result.stderr.len()
            }
            _ => size_of::<Self>(),
        }
    }
}

#[derive(Clone)]
pub struct Summary {
    pub run_id: String,
    pub started_at: Time,
    pub ended_at: Option<Time>,
    /// Unknown while it goes on, and after a crash.
    pub status: Option<Status>,
    /// A live process is at work on it.
    pub is_claimed: bool,
    pub backend: String,
    pub is_dry_run: bool,
    pub undone: Undone,
    pub calls: u64,
    pub files: u64,
    /// Its name or first line, masked.
    pub title: String,
    pub has_question: bool,
    /// It has changes that are stored and have not been applied.
    pub has_proposal: bool,
    /// It was a dry run, whose changes have since been applied.
    pub is_applied: bool,
}

pub struct Record {
    pub summary: Summary,
    pub script: String,
    pub start: Start,
    pub result: Option<RunResult>,
    /// See [`Entry::HeldResult`].
    pub held_result: Option<RunResult>,
    pub why_final: Option<String>,
    pub calls: Vec<CallRecord>,
    /// Oldest first, with the answer and who gave it.
    pub questions: Vec<(Question, Option<(Answer, String)>)>,
    /// The name and value of each secret that occurs in all this.
    pub secrets: Vec<(String, String)>,
}

impl Record {
    pub fn open_question(&self) -> Option<&Question> {
        self.questions.iter().find(|(_, answer)| answer.is_none()).map(|(question, _)| question)
    }
}

/// Returns the key that is the same for every attempt of one call, and for no other call. A
/// compensation has the negated number of its write.
pub fn idempotency_key(run_id: &str, number: i64) -> String {
    format!("{run_id}-{}{}", if number < 0 { "undo-" } else { "" }, number.unsigned_abs())
}
