//! The journal's tests, most of which run on both databases.

#[cfg(feature = "postgres")]
mod faults;
#[cfg(feature = "postgres")]
mod import;
mod journal;
#[cfg(feature = "postgres")]
mod proxy;
mod retention;
#[cfg(feature = "postgres")]
mod server;
mod statements;

use std::sync::{Arc, OnceLock};

use futures::executor::block_on;
use serde_json::json;
use serde_json::value::to_raw_value;
use toolcell_runtime::journal::{
    Batch, CallRecord, CallScope, CallState, Durability, Entry, Journal, JournalError, Parent,
    Record, Start, Time, now,
};
use toolcell_runtime::{Question, ResultInternals, RunResult, Secrets};

use crate::testing::Place;
use crate::{Retention, Store};

const SECRET: &str = "plum-7731-secret";

fn store_in(place: &Place) -> Store {
    Store::new(place.storage(), Retention::default())
}

/// Appends to one run, as the runtime's recorder does.
struct Run<'a> {
    store: &'a Store,
    id: Arc<str>,
    secrets: Arc<Secrets>,
    failure: Arc<OnceLock<JournalError>>,
}

impl<'a> Run<'a> {
    fn named(store: &'a Store, id: &str) -> Self {
        let mut secrets = Secrets::default();
        secrets.add("PIN", SECRET);
        Self { store, id: id.into(), secrets: Arc::new(secrets), failure: Arc::default() }
    }

    fn start(store: &'a Store, id: &str) -> Self {
        let run = Self::named(store, id);
        run.add([started(now(), "print(1)", None)]);
        run
    }

    fn batch(&self, entries: impl IntoIterator<Item = Entry>) -> Batch {
        Batch {
            run_id: self.id.clone(),
            entries: Vec::from_iter(entries),
            secrets: self.secrets.clone(),
            failure: self.failure.clone(),
        }
    }

    fn try_add(&self, entries: impl IntoIterator<Item = Entry>) -> Result<(), JournalError> {
        self.store.append_and_wait(self.batch(entries), Durability::Committed)
    }

    #[track_caller]
    fn add(&self, entries: impl IntoIterator<Item = Entry>) {
        self.try_add(entries).unwrap();
    }

    #[track_caller]
    fn end(&self) {
        self.add(ending(now()));
    }
}

fn load(store: &Store, run_id: &str) -> Record {
    block_on(store.load(run_id)).unwrap()
}

fn listed(store: &Store) -> Vec<String> {
    block_on(store.list(usize::MAX)).unwrap().into_iter().map(|run| run.run_id).collect()
}

fn started(at: Time, script: &str, parent: Option<&str>) -> Entry {
    let mut start: Box<Start> = serde_json::from_value(json!({
        "args": [], "has_input": false, "backend": "wasi", "workspace": "/work", "is_dry_run": false,
        "is_replayable": true, "seed": vec![0; 32], "request": {}, "grants": {}, "options": null,
    }))
    .unwrap();
    start.parent = parent.map(|run_id| Parent { run_id: run_id.into(), call: 1 });
    Entry::Started { at, script: script.into(), start }
}

fn ending(at: Time) -> [Entry; 3] {
    let result = Box::new(RunResult::not_run("the\0end", 1));
    [Entry::Final("it has ended".into()), Entry::Ended { at, result }, Entry::Released]
}

fn write(number: i64, state: CallState) -> Entry {
    Entry::Call(Box::new(CallRecord {
        number,
        tool: "pay".into(),
        arguments: to_raw_value(&json!({"to": "ann"})).unwrap(),
        scope: CallScope::Write,
        may_repeat: false,
        asks_model: false,
        state,
        outcome: (state == CallState::Succeeded).then(|| Ok(to_raw_value("paid").unwrap())),
        started_at: now(),
        ended_at: None,
        approved_by: None,
        digest: None,
    }))
}

fn asked(digest: &str) -> Entry {
    let question =
        json!({"run_id": "", "tool": "pay", "arguments": {}, "reason": "", "digest": digest});
    Entry::Asked(serde_json::from_value::<Question>(question).unwrap())
}

/// Returns text that does not compress, as PostgreSQL would do to fit it into an index or a page.
fn noise(bytes: usize) -> String {
    use rand::{RngExt, SeedableRng};
    let letters = rand::rngs::StdRng::seed_from_u64(7).sample_iter(rand::distr::Alphanumeric);
    letters.take(bytes).map(char::from).collect()
}
