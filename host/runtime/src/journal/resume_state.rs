//! What a resumed run takes over from the journal.

use std::collections::HashMap;
use std::sync::Arc;

use crate::approval::Answer;
use crate::journal::{CallRecord, FileChange, Record, Recorder};
use crate::types::Script;

/// A claimed run, as far as it had come.
pub struct ResumeState {
    pub recorder: Arc<Recorder>,
    pub record: Record,
    pub changes: Vec<FileChange>,
    pub replay_log: Vec<u8>,
    pub input: Vec<Vec<u8>>,
}

impl ResumeState {
    /// Takes the state out of a script that continues an earlier run.
    pub fn take_from(script: &mut Script) -> Option<Self> {
        let state = script.resume_state.take()?.downcast();
        Some(*state.expect("only a ResumeState is ever put in a script"))
    }

    /// Takes the recorded calls, by their number. There are none unless the run is replayed, since
    /// any other run has made no write and starts afresh.
    pub fn take_calls(&mut self, is_replay: bool) -> HashMap<i64, CallRecord> {
        let calls = std::mem::take(&mut self.record.calls).into_iter();
        calls.filter(|_| is_replay).map(|call| (call.number, call)).collect()
    }

    /// Returns, by digest, the answers that still hold, and those that were used by calls that will
    /// be made again.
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
}
