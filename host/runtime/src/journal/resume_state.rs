//! What a resumed run takes over from the journal.

use std::collections::HashMap;
use std::sync::Arc;

use crate::approval::Answer;
use crate::journal::{CallRecord, CallState, FileChange, Record, Recorder};
use crate::types::Script;

/// A claimed run, as far as it had come.
pub struct ResumeState {
    pub recorder: Arc<Recorder>,
    pub record: Record,
    pub changes: Vec<FileChange>,
    pub replay_log: Vec<u8>,
    pub input: Vec<Vec<u8>>,
    /// The runs that it had started, in the order in which they ended.
    pub children: Vec<ChildRun>,
}

/// A child of a resumed run. The counts and the changes include those of its own descendants.
#[derive(Clone)]
pub struct ChildRun {
    pub run_id: String,
    /// The number of the call that started the child.
    pub call: i64,
    pub calls: u64,
    pub writes: u64,
    pub changes: Vec<FileChange>,
    /// Whether the child has changes to files that it has only proposed.
    pub has_proposal: bool,
}

impl ResumeState {
    /// Takes the state out of a script that continues an earlier run.
    pub fn take_from(script: &mut Script) -> Option<Self> {
        let state = script.resume_state.take()?.downcast();
        Some(*state.expect("only a ResumeState is ever put in a script"))
    }

    /// Takes the recorded calls, by their number. A run that is not replayed has made no write and
    /// starts afresh, so it keeps only the calls that have reached a model.
    pub fn take_calls(&mut self, is_replay: bool) -> HashMap<i64, CallRecord> {
        let is_kept = |call: &CallRecord| {
            is_replay
                || (call.asks_model
                    && !matches!(call.state, CallState::Waiting | CallState::Refused))
        };
        let calls = std::mem::take(&mut self.record.calls).into_iter();
        calls.filter(is_kept).map(|call| (call.number, call)).collect()
    }

    /// Returns, by digest, the answers that still hold, and those that were used by calls that will
    /// be made again.
    pub fn approvals(&self) -> Vec<(String, (Answer, String))> {
        let again = |call: &&CallRecord| {
            call.outcome.is_none() || !(self.record.start.is_replayable || call.asks_model)
        };
        let approval = |call: &CallRecord| {
            Some((call.digest.clone()?, (Answer::Once, call.approved_by.clone()?)))
        };
        let questions = self.record.questions.iter();
        let answered = questions
            .filter_map(|(question, given)| Some((question.digest.clone(), given.clone()?)));
        self.record.calls.iter().filter(again).filter_map(approval).chain(answered).collect()
    }
}
