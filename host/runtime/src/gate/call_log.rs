//! The gate's side of the journal: it numbers the calls, records them, and knows those that a
//! resumed run made before.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use futures::FutureExt;
use parking_lot::Mutex;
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
    /// If the run has started afresh, the numbers of the recorded calls that it has yet to repeat,
    /// by their tool and arguments.
    unrepeated: Option<Mutex<HashMap<blake3::Hash, VecDeque<i64>>>>,
}

fn digest(tool: &str, arguments: &Json) -> blake3::Hash {
    blake3::Hasher::new()
        .update(tool.as_bytes())
        .update(b"\0")
        .update(arguments.get().as_bytes())
        .finalize()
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
            unrepeated: None,
        }
    }

    pub fn follow(&mut self, replay_log: Arc<ReplayLog>) {
        self.replay_log = replay_log;
    }

    /// Gives the log the calls that the journal is to answer. A replay makes them in the same order.
    /// A script that starts afresh need not, so its calls are found by their tool and arguments.
    pub fn recall(&mut self, recorded: HashMap<i64, CallRecord>, is_replay: bool) {
        self.recorded = recorded;
        if is_replay {
            return;
        }
        let mut calls = Vec::from_iter(self.recorded.values());
        calls.sort_by_key(|call| call.number);
        let mut unrepeated = HashMap::<_, VecDeque<_>>::new();
        for call in calls {
            unrepeated
                .entry(digest(&call.tool, &call.arguments))
                .or_default()
                .push_back(call.number);
        }
        self.unrepeated = (!unrepeated.is_empty()).then(|| Mutex::new(unrepeated));
    }

    /// Returns the number of a script's next call.
    pub(super) fn number_for(&self, tool: &str, arguments: &Json) -> i64 {
        let next = || self.calls_issued.fetch_add(1, Relaxed) + 1;
        let Some(unrepeated) = &self.unrepeated else { return next() };
        let earlier =
            unrepeated.lock().get_mut(&digest(tool, arguments)).and_then(VecDeque::pop_front);
        let unused =
            || std::iter::repeat_with(next).find(|number| !self.recorded.contains_key(number));
        earlier.or_else(unused).expect("the numbers never run out")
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
