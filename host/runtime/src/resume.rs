//! Going on with a run that crashed, was stopped or waits for an approval.

use std::collections::HashMap;
use std::sync::Arc;

use toolcell_core::workspace::OnConflict;
use toolcell_protocol::{Json, Language, WriteOutcome};

use crate::ResultInternals;
use crate::changes::{self, Reversal, Rewound};
use crate::journal::{
    self, CallRecord, CallScope, CallState, Durability, Entry, FileChange, Record, Recorder, Stdin,
    Undone,
};
use crate::{Answer, Executor, RunError, RunResult, Script, Settings, Status};

pub(crate) const CHANGED_NOTHING: &str = "it changed nothing, so run it again";

/// What the user has found out about a write whose outcome is unknown.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Finding {
    /// It took effect, and the script gets this as its result.
    Done(serde_json::Value),
    /// It did not, so it is made again.
    NotDone,
}

/// A claimed run, as far as it had come.
pub struct ResumeState {
    pub recorder: Arc<Recorder>,
    pub record: Record,
    pub changes: Vec<FileChange>,
    pub replay_log: Vec<u8>,
    pub input: Vec<Vec<u8>>,
}

impl CallRecord {
    fn is_unknown_write(&self) -> bool {
        self.state == CallState::Started && self.scope == CallScope::Write && !self.may_repeat
    }
}

impl Record {
    /// It was interrupted before it changed anything, or its script never started.
    pub fn left_no_trace(&self) -> bool {
        let never_started = |it: &RunResult| {
            !it.had_a_sandbox() && self.calls.is_empty() && self.summary.files == 0
        };
        let was_harmless = |it: &RunResult| {
            it.status == Status::Interrupted && self.why_final.as_deref() == Some(CHANGED_NOTHING)
        };
        self.result.as_ref().is_some_and(|it| never_started(it) || was_harmless(it))
    }

    /// Whether a host with the same grants could go on with it.
    pub fn check_resumable(&self) -> Result<(), RunError> {
        self.why_not_resumable().map(refusal).map_or(Ok(()), Err)
    }

    pub(crate) fn why_not_resumable(&self) -> Option<String> {
        let has_written = |call: &&CallRecord| {
            call.scope == CallScope::Write && call.write_outcome() != WriteOutcome::NotMade
        };
        match (&self.why_final, self.calls.iter().find(has_written)) {
            _ if self.summary.undone != Undone::No => Some("it was undone".into()),
            // Its script has ended, and to go on is only to apply its changes.
            _ if self.held_result.is_some() => None,
            (Some(why), _) => Some(why.clone()),
            (None, Some(call)) if !self.start.is_replayable => Some(format!(
                "it has made a write (call {}, {}), and only a run on wasi without a terminal can be \
                 replayed; starting afresh would repeat that write",
                call.number, call.tool
            )),
            _ => None,
        }
    }
}

fn refusal(why: impl std::fmt::Display) -> RunError {
    RunError::Unsafe(format!("the run cannot be resumed: {why}"))
}

impl Executor {
    /// Whether this host could go on with the run.
    pub fn check_resumable(&self, record: &Record) -> Result<(), RunError> {
        record.check_resumable()?;
        // Only the grants that both know are compared, since another version may list others.
        for (name, then) in record.start.grants.iter() {
            if let Some(now) = self.settings.grants.get(name).filter(|now| *now != then) {
                let change = format!("{name} was {then} and is {now} now");
                return Err(refusal(format!("its grants must be the same, and {change}")));
            }
        }
        if record.start.is_replayable != self.backend.capabilities().is_replayable {
            return Err(refusal("its grants must be the same, and --terminal differs"));
        }
        Ok(())
    }

    /// The script that goes on with a run. Nobody else can until it has run or is dropped.
    pub async fn resumption(
        &self,
        id: &str,
        findings: Vec<(u64, Finding)>,
    ) -> Result<Script, RunError> {
        let journal = self.journal()?;
        let recorder = Arc::new(Recorder::claim(journal, id, &self.settings.secrets).await?);
        let mut record = journal.load(&recorder.run_id).await?;
        self.check_resumable(&record)?;
        let settled = settle(&mut record, findings)?;
        recorder.save(settled, Durability::Synced).await?;
        let in_doubt = record.calls.iter().find(|call| call.is_unknown_write());
        if let Some(call) = in_doubt.filter(|_| record.held_result.is_none()) {
            let secrets = self.settings.secrets.with(&record.secrets);
            let unknown = record.calls.iter().filter(|call| call.is_unknown_write()).map(|call| {
                let arguments = secrets.mask_json(call.arguments.get(), 500);
                format!("\n  call {}: {} {arguments}", call.number, call.tool)
            });
            return Err(refusal(format!(
                "the outcome of a write is unknown, so it may or may not have taken effect:{}\nFind out, \
                 then pass --done {1} (or --done {1}=RESULT, in JSON) or --not-done {1}",
                String::from_iter(unknown),
                call.number
            )));
        }
        let (replay_log, input) = journal.replay(&recorder.run_id).await?;
        let changes = journal.changes(&recorder.run_id).await?;
        let start = &record.start;
        let script = Script {
            id: recorder.run_id.to_string(),
            name: start.name.clone(),
            args: start.args.clone(),
            stdin: if start.has_input { Stdin::Gone } else { Stdin::Whole(Vec::new()) },
            restrictions: start.request.clone(),
            is_relay: start.is_relay,
            is_compiled: start.request.lang == Some(Language::Wasm),
            ..Script::new(std::mem::take(&mut record.script))
        };
        Ok(Script {
            resume_state: Some(Box::new(ResumeState {
                recorder,
                record,
                changes,
                replay_log,
                input,
            })),
            ..script
        })
    }
}

fn settle(record: &mut Record, findings: Vec<(u64, Finding)>) -> Result<Vec<Entry>, RunError> {
    let settle_one = |(number, finding): (u64, Finding)| {
        let call = record
            .calls
            .iter_mut()
            .find(|it| it.number == number as i64 && it.state == CallState::Started);
        let call = call.ok_or_else(|| {
            RunError::Invalid(format!("the outcome of call {number} is not in doubt"))
        })?;
        if let Finding::Done(result) = finding {
            let result: Json = serde_json::value::to_raw_value(&result).expect("a value is JSON");
            (call.state, call.outcome, call.ended_at) =
                (CallState::Succeeded, Some(Ok(result)), Some(journal::now()));
        } else {
            call.state = CallState::Waiting;
        }
        Ok(Entry::Call(Box::new(call.clone())))
    };
    findings.into_iter().map(settle_one).collect()
}

impl ResumeState {
    /// A run with no tape starts afresh, having made no write.
    pub fn take_calls(&mut self, is_replay: bool) -> HashMap<i64, CallRecord> {
        let calls = std::mem::take(&mut self.record.calls).into_iter();
        calls.filter(|_| is_replay).map(|call| (call.number, call)).collect()
    }

    /// The answers that still hold, and those used by calls that will be made again, by digest.
    pub fn approvals(&self) -> Vec<(String, (Answer, String))> {
        let again = |call: &&CallRecord| !self.record.start.is_replayable || call.outcome.is_none();
        let approval = |call: &CallRecord| {
            Some((call.digest.clone()?, (Answer::Once, call.approved_by.clone()?)))
        };
        let questions = self.record.questions.iter();
        let answered = questions
            .filter_map(|(question, given)| Some((question.digest.clone(), given.clone()?)));
        self.record.calls.iter().filter(again).filter_map(approval).chain(answered).collect()
    }

    /// Puts the workspace back as the run found it. Returns what the journal still has of its files,
    /// and what it had left. `is_job` says that it is a job of a batch.
    pub async fn rewind(
        &mut self,
        settings: &Settings,
        is_job: bool,
    ) -> Result<(Vec<FileChange>, Option<Rewound>), RunError> {
        let mut changed = std::mem::take(&mut self.changes);
        let start = &self.record.start;
        let mut rewound = None;
        if let Some(folder) = start.changed_folder().filter(|_| !changed.is_empty()) {
            let workspace = changes::open_folder(folder, settings).map_err(refusal)?;
            let (recorder, changes) = (self.recorder.clone(), changed.clone());
            let shares_folders = is_job && start.is_replayable && start.workspace.is_some();
            let rewind = move || {
                Reversal::new(&workspace, &recorder, &changes, OnConflict::Refuse)?
                    .rewind(shares_folders)
            };
            let outcome = tokio::task::spawn_blocking(rewind).await.map_err(refusal)?;
            let done =
                outcome.map_err(|error| refusal(settings.secrets.mask(&error.to_string()).0))?;
            changed.retain(|change| done.kept_folders.contains(&change.path));
            rewound = Some(done);
        }
        let reopened = Entry::Reopened { keeps_calls: start.is_replayable };
        self.recorder.save(vec![reopened], Durability::Committed).await?;
        Ok((changed, rewound))
    }
}
