//! The gate's side of the journal: it numbers the calls, records them, and knows those that a
//! resumed run made before.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use futures::FutureExt;
use tokio_util::task::TaskTracker;
use toolcell_core::ReplayLog;
use toolcell_protocol::{CallError, Json};

use crate::journal::{CallRecord, CallState, Durability, Entry, Pending, Recorder};

pub struct CallLog {
    pub(super) run_id: String,
    /// The recorder is absent if the journal is off.
    pub(super) recorder: Option<Arc<Recorder>>,
    pub(super) replay_log: Arc<ReplayLog>,
    /// The calls that the run made before it was resumed, by their number.
    pub(super) recorded: HashMap<i64, CallRecord>,
    /// The writes that have reached their tool and are not yet recorded as ended. A run that is
    /// suspended waits for them, so that none is left in doubt.
    pub(super) writes_in_flight: TaskTracker,
    calls_issued: AtomicI64,
}

impl CallLog {
    pub fn new(run_id: &str, recorder: Option<Arc<Recorder>>) -> Self {
        Self {
            run_id: run_id.to_owned(),
            recorder,
            replay_log: Arc::default(),
            recorded: HashMap::new(),
            writes_in_flight: TaskTracker::new(),
            calls_issued: AtomicI64::new(0),
        }
    }

    /// Gives the log its script's replay log, and the calls that the journal is to answer.
    pub fn follow(&mut self, replay_log: Arc<ReplayLog>, recorded: HashMap<i64, CallRecord>) {
        self.replay_log = replay_log;
        self.recorded = recorded;
    }

    pub(super) fn next_number(&self) -> i64 {
        self.calls_issued.fetch_add(1, Relaxed) + 1
    }

    /// Returns a call and its answer, if it had one before the run was resumed.
    pub(super) fn recorded_answer(
        &self,
        number: i64,
    ) -> Option<(&CallRecord, &Result<Json, CallError>)> {
        let call = self.recorded.get(&number)?;
        Some((call, call.outcome.as_ref()?))
    }

    /// Whether this call had reached its tool before the run was resumed.
    pub(super) fn was_started(&self, number: i64) -> bool {
        self.recorded.get(&number).is_some_and(|call| call.state != CallState::Waiting)
    }

    pub(super) fn note(&self, entry: Entry) {
        if let Some(recorder) = &self.recorder {
            recorder.note(entry);
        }
    }

    pub(super) fn flush(&self, durability: Durability) -> Pending<()> {
        let flushed = self.recorder.as_ref().map(|recorder| recorder.flush(durability));
        flushed.unwrap_or_else(|| std::future::ready(Ok(())).boxed())
    }
}
