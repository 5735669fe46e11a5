//! Finds out what has become of a run whose id was stored before it was started.

use std::sync::Arc;

use crate::journal::{
    CallScope, CallState, Durability, Entry, JournalError, Record, Recorder, Time,
};
use crate::run::{Executor, recorded_answers};
use crate::types::{RunError, RunResult, Script, Status};

/// What has become of a run, and how whoever started it can go on.
#[derive(Debug)]
pub enum Recovery {
    /// Nothing has happened, and a script with this id can be started.
    NeverStarted,
    Ended(Box<RunResult>),
    /// The run stays claimed until the script has run or is dropped. `last_result` is absent after
    /// a crash.
    Resumable {
        script: Box<Script>,
        last_result: Option<Box<RunResult>>,
    },
    /// The run may have had effects, and can neither go on nor be started again.
    Stuck {
        why: String,
        last_result: Option<Box<RunResult>>,
    },
    /// A live process is at work on the run.
    Busy,
}

impl Executor {
    /// Says what has become of a run. `issued_at` is a time before the run can have started.
    pub async fn recover(&self, run_id: &str, issued_at: Time) -> Result<Recovery, RunError> {
        let unknown = |why: &str| Ok(Recovery::Stuck { why: why.into(), last_result: None });
        let Some(journal) = &self.settings.journal else {
            return unknown("the journal is off, so what the run did is unknown");
        };
        match journal.claim(run_id).await {
            Err(JournalError::Claimed) => return Ok(Recovery::Busy),
            Err(JournalError::NotFound(_)) if journal.has_forgotten_since(issued_at).await? => {
                return unknown(
                    "the journal may have forgotten the run, so what it did is unknown",
                );
            }
            Err(JournalError::NotFound(_)) => return Ok(Recovery::NeverStarted),
            claimed => claimed?,
        }
        let recorder =
            Arc::new(Recorder::new(journal.clone(), run_id, self.settings.secrets.clone()));
        let record = journal.load(run_id).await?;
        if record.was_interrupted_unharmed() {
            recorder.note(Entry::Discarded);
            recorder.release(Durability::Committed).await?;
            return Ok(Recovery::NeverStarted);
        }
        let last_result = self.recorded_result(&record).await?;
        let is_pending = record.summary.status == Some(Status::PendingApproval);
        let is_final = record.why_final.is_some() && !is_pending;
        let last_result = match last_result {
            Some(result) if is_final => return Ok(Recovery::Ended(result)),
            unfinished => unfinished,
        };
        let session = record.start.session.clone();
        let resumed = match self.check_resumable(&record) {
            Ok(()) => self.script_to_resume(recorder, record).await,
            Err(error) => Err(error),
        };
        match resumed {
            // Only a session's first run can be resumed, and it makes the session anew.
            Ok(script) => Ok(Recovery::Resumable {
                script: Box::new(Script { reset: session.is_some(), session, ..script }),
                last_result,
            }),
            Err(error @ RunError::Journal(_)) => Err(error),
            Err(error) => Ok(Recovery::Stuck { why: error.to_string(), last_result }),
        }
    }

    /// Returns a run's stored result, with the parts that are not stored worked out again.
    async fn recorded_result(&self, record: &Record) -> Result<Option<Box<RunResult>>, RunError> {
        let Some(mut result) = record.result.clone() else { return Ok(None) };
        let secrets = self.settings.secrets.with(&record.secrets);
        let restrictions = record.start.all_restrictions();
        let host_limit = self.settings.grant.limits.max_output_bytes;
        let max_bytes = restrictions.max_output.map_or(host_limit, |bytes| bytes as usize);
        result.direct_answers = recorded_answers(record, &secrets, max_bytes);
        let has_reached_tool =
            |state| matches!(state, CallState::Started | CallState::Succeeded | CallState::Failed);
        let writes = (record.calls.iter())
            .filter(|call| call.scope != CallScope::Read && has_reached_tool(call.state));
        result.writes_made = writes.count() as u64;
        if record.calls.iter().any(|call| call.asks_model) {
            for run in self.journal()?.descendants(&record.summary.run_id).await? {
                if !run.summary.is_dry_run {
                    result.child_effects.writes += run.write_calls + run.file_calls;
                    result.child_effects.files += run.summary.files;
                }
            }
        }
        Ok(Some(Box::new(result)))
    }
}
