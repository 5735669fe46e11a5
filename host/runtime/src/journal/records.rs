//! What is kept of a run. These shapes are stored, so a change needs a migration.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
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

/// Everything besides the script that is needed to start a run again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Start {
    pub name: Option<String>,
    pub args: Vec<String>,
    pub has_input: bool,
    /// The global variables that the request set.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub inputs: Map<String, Value>,
    /// The names of the files that the request brought. Each has an [`Entry::File`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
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
    /// The reason why the run's changes to its workspace are not recorded for undo, if they are
    /// not.
    pub no_undo: Option<String>,
    /// Whether the run can be resumed by a replay. Otherwise it can only start afresh.
    pub is_replayable: bool,
    pub seed: [u8; 32],
    pub request: Restrictions,
    /// The restrictions of the run's conversation and of its ancestors.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bounds: Option<Restrictions>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Parent>,
    /// The settings that must be the same for the run to be resumed, by their names.
    pub grants: Arc<BTreeMap<String, String>>,
    /// The options from which the command line made the cell.
    pub options: Arc<Value>,
}

/// The run that started another, and the number of the call by which it did.
#[derive(Clone, Serialize, Deserialize)]
pub struct Parent {
    pub run_id: String,
    pub call: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallState {
    /// The call has not reached its tool.
    Waiting,
    /// The call reached its tool, and no answer was recorded.
    Started,
    Succeeded,
    Failed,
    Refused,
    /// The call was a write that a dry run did not make.
    Skipped,
}

#[derive(Clone)]
pub struct CallRecord {
    /// Calls are numbered from 1, in the order issued. A compensation has the negated number of its
    /// write.
    pub number: i64,
    pub tool: String,
    pub arguments: Json,
    pub scope: CallScope,
    pub may_repeat: bool,
    /// Whether the tool asks a model. Such a call is kept even when its run starts afresh.
    pub asks_model: bool,
    pub state: CallState,
    pub outcome: Option<Result<Json, CallError>>,
    pub started_at: Time,
    pub ended_at: Option<Time>,
    pub approved_by: Option<String>,
    /// The digest of the [`Question`] by which the call was approved.
    pub digest: Option<String>,
}

impl CallRecord {
    /// Returns whether a call of [`CallScope::Write`] took effect.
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
    /// Returns the request's restrictions together with its bounds.
    pub(crate) fn all_restrictions(&self) -> Restrictions {
        self.request.and(&self.bounds.clone().unwrap_or_default())
    }

    /// Returns the folder that the paths of the run's changes are relative to.
    pub fn changed_folder(&self) -> Option<&str> {
        self.workspace.as_deref().or(self.artifacts.as_deref())
    }
}

#[derive(Clone, Debug)]
pub struct FileChange {
    pub path: String,
    pub before: PathState,
    /// The state in which the run left the path. It is unknown while the run lasts, and after a
    /// crash.
    pub after: Option<PathState>,
    /// The state from which the run was about to change the path to `after` when it crashed. The
    /// path may be in either.
    pub previous: Option<PathState>,
    /// The id of another run that changed the path while this one lasted.
    pub conflict: Option<String>,
    /// Whether somebody else changed the path too, so that `before` and `after` may hold their
    /// changes.
    pub is_mixed: bool,
    /// Whether an undo has put the path back.
    pub is_restored: bool,
}

impl FileChange {
    pub fn new(path: String, before: PathState, after: PathState) -> Self {
        Self {
            path,
            before,
            after: Some(after),
            previous: None,
            conflict: None,
            is_mixed: false,
            is_restored: false,
        }
    }

    /// Returns who else changed the path, as the subject of a sentence.
    pub fn other_party(&self) -> String {
        self.conflict.as_ref().map_or("something else".into(), |run| format!("run {run}"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Undone {
    #[default]
    No,
    /// The run's files are restored, but some write is not compensated.
    Partly,
    Wholly,
}

/// One event of a run, as it is appended to the journal.
pub enum Entry {
    Started {
        at: Time,
        script: String,
        start: Box<Start>,
    },
    /// A call, which replaces any earlier record with the same number.
    Call(Box<CallRecord>),
    ReplayLog(Vec<u8>),
    /// A chunk of stdin. An empty chunk marks its end.
    Input(Vec<u8>),
    Content {
        hash: String,
        bytes: Vec<u8>,
    },
    /// A file that went into `/mnt/data` or came out of it, under a key from [`file_key`]. It
    /// replaces any earlier one, and is read back as a chunk with that key for its hash.
    File {
        key: String,
        bytes: Arc<[u8]>,
    },
    Before {
        path: String,
        state: PathState,
    },
    After {
        path: String,
        state: PathState,
    },
    /// A set is about to replace this state, in which the run itself had left the path.
    Previous {
        path: String,
        state: PathState,
    },
    /// The path is being changed once more, so the state in which the run leaves it is unknown.
    ChangedAgain {
        path: String,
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
    /// The run's proposed changes have been applied or refused, and are dropped.
    ProposalClosed,
    Asked(Question),
    /// The question with this digest is withdrawn, or its answer is used up.
    Settled(String),
    /// The run cannot be resumed, for this reason. Only the first such reason is kept.
    Final(String),
    /// The run starts again, so its result and its proposed changes are dropped.
    Reopened {
        keeps_calls: bool,
    },
    Ended {
        at: Time,
        result: Box<RunResult>,
    },
    Undone(Undone),
    /// The run has left no trace, and is removed so that another can have its id.
    Discarded,
    Released,
}

impl Entry {
    /// Returns roughly how much memory the entry takes.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Started { script, .. } => script.len(),
            Self::Call(call) => call.bytes(),
            Self::File { bytes, .. } => bytes.len(),
            Self::ReplayLog(bytes) | Self::Input(bytes) | Self::Content { bytes, .. } => {
                bytes.len()
            }
            Self::Ended { result, .. } => {
                let images = result.images.iter().map(|image| image.data.len());
                let value = result.value.iter().map(|value| value.get().len());
                let texts = result.output.len() + result.stderr.len();
                size_of::<RunResult>() + texts + images.chain(value).sum::<usize>()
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
    /// The status is unknown while the run lasts, and after a crash.
    pub status: Option<Status>,
    /// Whether a live process has claimed the run.
    pub is_claimed: bool,
    pub backend: String,
    pub is_dry_run: bool,
    pub undone: Undone,
    pub calls: u64,
    pub files: u64,
    /// The script's name or its first line that is no import, with secrets masked.
    pub title: String,
    pub has_question: bool,
    /// Whether the run has proposed changes that are stored and have not been applied.
    pub has_proposal: bool,
    /// Whether this was a dry run whose changes have since been applied.
    pub is_applied: bool,
    pub parent: Option<Parent>,
}

/// A run that another has started, directly or through its children.
pub struct Descendant {
    pub summary: Summary,
    /// How many of its own calls were writes outside the sandbox, and how many changed its files.
    pub write_calls: u64,
    pub file_calls: u64,
}

pub struct Record {
    pub summary: Summary,
    pub script: String,
    pub start: Start,
    pub result: Option<RunResult>,
    /// See [`Entry::HeldResult`].
    pub held_result: Option<RunResult>,
    /// The reason why the run cannot be resumed, from [`Entry::Final`].
    pub why_final: Option<String>,
    pub calls: Vec<CallRecord>,
    /// The run's questions, oldest first, each with its answer and who gave that.
    pub questions: Vec<(Question, Option<(Answer, String)>)>,
    /// The name and value of each secret that occurs in the record.
    pub secrets: Vec<(String, String)>,
    /// Whether a descendant has made a write that an undo would have to compensate.
    pub has_descendant_write: bool,
    /// Whether this is a dry run, and a descendant has proposed changes that are still stored.
    pub has_descendant_proposal: bool,
}

impl Record {
    pub fn open_question(&self) -> Option<&Question> {
        self.questions.iter().find(|(_, answer)| answer.is_none()).map(|(question, _)| question)
    }
}

/// Whether a file went into `/mnt/data` or came out of it.
#[derive(Clone, Copy)]
pub enum FileRole {
    Input,
    Output,
}

pub fn file_key(role: FileRole, path: &str) -> String {
    match role {
        FileRole::Input => format!("input/{path}"),
        FileRole::Output => format!("output/{path}"),
    }
}

/// Returns the key that is the same for every attempt of one call, and for no other call. A
/// compensation has the negated number of its write.
pub fn idempotency_key(run_id: &str, number: i64) -> String {
    format!("{run_id}-{}{}", if number < 0 { "undo-" } else { "" }, number.unsigned_abs())
}
