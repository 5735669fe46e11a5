//! Finds the runs that start and end within one commit, and only read. Such a run's rows are written
//! once, as they finally are, which saves most of its statements.

use std::collections::HashMap;

use toolcell_runtime::RunResult;
use toolcell_runtime::journal::{Batch, CallScope, Entry, Time};

/// A batch to store. If it starts a short run, it comes with that run's ending.
pub struct Step<'a> {
    pub batch: &'a Batch,
    pub ending: Option<Ending<'a>>,
}

/// All that a short run records after its start. The run is also released.
#[derive(Clone, Copy)]
pub struct Ending<'a> {
    pub reads: &'a [Entry],
    pub why_final: &'a str,
    pub at: Time,
    pub result: &'a RunResult,
}

/// Returns the batches in their order, except that a short run's second joins its first.
pub fn steps<'a>(batches: &[&'a Batch]) -> Vec<Step<'a>> {
    let mut steps = Vec::<Step<'_>>::with_capacity(batches.len());
    let mut only_started = HashMap::<&str, usize>::new();
    for batch in batches {
        if let Some(place) = only_started.remove(&*batch.run_id)
            && let Some(ending) = ending_in(&batch.entries)
        {
            steps[place].ending = Some(ending);
            continue;
        }
        if let [Entry::Started { .. }, input @ ..] = &batch.entries[..]
            && input.iter().all(|entry| matches!(entry, Entry::Input(_)))
        {
            only_started.insert(&batch.run_id, steps.len());
        }
        steps.push(Step { batch, ending: None });
    }
    steps
}

fn ending_in(entries: &[Entry]) -> Option<Ending<'_>> {
    let [reads @ .., Entry::Final(why_final), Entry::Ended { at, result }, Entry::Released] =
        entries
    else {
        return None;
    };
    let is_read =
        |entry: &Entry| matches!(entry, Entry::Call(call) if call.scope == CallScope::Read);
    reads.iter().all(is_read).then_some(Ending { reads, why_final, at: *at, result })
}
