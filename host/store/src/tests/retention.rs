//! Old runs are forgotten, but none that somebody still needs.

use std::time::Duration;

use super::*;
use crate::database::Database;
use crate::testing::on_both_databases;

on_both_databases!(
    a_new_run_sets_retention_off,
    old_runs_go_unless_they_are_live_or_wait_for_a_person,
    a_full_journal_loses_only_as_much_as_it_must,
    only_the_newest_thousand_runs_without_effects_stay,
);

/// Applies retention now, which a store does only from time to time.
fn sweep(place: &Place, retention: Retention) {
    let database = Database::open(&place.storage(), Default::default()).unwrap();
    database.write(false, || database.forget(retention, true)).unwrap();
}

fn store_that_keeps_all(place: &Place) -> Store {
    Store::new(place.storage(), Retention { max_age: Duration::MAX, max_bytes: u64::MAX })
}

fn a_new_run_sets_retention_off(place: &Place) {
    let store = store_in(place);
    let old = Run::named(&store, "old");
    drop(store.append(
        old.batch([started(100, "1", None)].into_iter().chain(ending(200))),
        Durability::Soon,
    ));
    Run::start(&store, "new").end();
    drop(store);
    assert_eq!(listed(&store_in(place)), ["new"]);
}

fn old_runs_go_unless_they_are_live_or_wait_for_a_person(place: &Place) {
    let store = store_that_keeps_all(place);
    block_on(store.begin_batch("b-".into())).unwrap();
    let old = |id, parent| {
        let run = Run::named(&store, id);
        run.add([started(100, "1", parent), write(1, CallState::Started)]);
        run
    };
    old("b-done", None).add(ending(200));
    old("child", Some("b-done")).add(ending(200));
    old("live", None);
    old("asks", None).add([asked("a"), Entry::Released]);
    assert!(!block_on(store.has_forgotten_since(100)).unwrap());

    sweep(place, Retention::default());
    assert_eq!(listed(&store), ["asks", "live"]);
    assert!(block_on(store.has_forgotten_since(100)).unwrap());
    assert!(!block_on(store.has_forgotten_since(101)).unwrap());
    let was_harmless =
        |id: &str| block_on(store.was_forgotten_without_effects("b-".into(), id.into()));
    assert!(!was_harmless("b-done").unwrap() && was_harmless("b-other").unwrap());
}

fn a_full_journal_loses_only_as_much_as_it_must(place: &Place) {
    let store = store_that_keeps_all(place);
    let bytes = noise(1 << 20).into_bytes();
    for id in ["unfinished", "1", "2", "3", "4"] {
        let run = Run::start(&store, id);
        run.add([
            write(1, CallState::Started),
            Entry::Content { hash: "h".into(), bytes: bytes.clone() },
        ]);
        if id == "unfinished" { run.add([Entry::Released]) } else { run.end() }
    }
    // The second sweep must not take the space that the first has freed for space in use.
    for _ in 0..2 {
        sweep(place, Retention { max_bytes: 7 << 19, ..Retention::default() });
        assert_eq!(listed(&store), ["4", "3", "unfinished"]);
    }
}

fn only_the_newest_thousand_runs_without_effects_stay(place: &Place) {
    let store = store_that_keeps_all(place);
    Run::start(&store, "wrote").add([write(1, CallState::Started), Entry::Released]);
    for number in 0..1005 {
        let run = Run::named(&store, &number.to_string());
        drop(store.append(run.batch([started(now(), "1", None)]), Durability::Soon));
        drop(store.append(run.batch(ending(now())), Durability::Soon));
    }
    block_on(store.flush()).unwrap();
    sweep(place, Retention::default());
    let runs = listed(&store);
    assert_eq!((runs.len(), &*runs[999], &*runs[1000]), (1001, "5", "wrote"));
}
