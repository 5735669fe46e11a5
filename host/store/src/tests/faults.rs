//! Leases, fencing and broken connections, against a real PostgreSQL.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::proxy::{Fault, Proxy};
use super::statements::{COUNTS, INCREMENT, count};
use super::*;
use crate::sql::Error;

const LEASE: Duration = Duration::from_secs(30);
const SHORT_LEASE: Duration = Duration::from_secs(3);

#[track_caller]
fn eventually(holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
fn assert_fenced(outcome: Result<(), JournalError>) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains("lease on the database ran out"), "{message}");
}

#[test]
#[ignore = "needs tests/rigs/postgres"]
fn a_node_past_its_lease_stores_no_more_of_its_runs_and_rejoins() {
    let place = Place::postgres();
    let (store, other) = (store_in(&place), store_in(&place));
    let (first, second) = (Run::start(&store, "first"), Run::start(&store, "second"));
    let old = store.storage().host().unwrap();
    place.end_lease(&old);
    block_on(other.claim("first")).unwrap();

    Run::start(&store, "new").add([write(1, CallState::Started)]);
    assert!(old.is_lost() && store.storage().host().unwrap().fence() > old.fence());
    // Nobody has taken the second run over, and it is fenced all the same.
    for run in [&first, &second] {
        assert_fenced(run.try_add([write(1, CallState::Started)]));
        assert!(load(&other, &run.id).calls.is_empty());
    }

    assert!(matches!(block_on(store.claim("second")), Err(JournalError::Claimed)));
    for id in ["first", "second"] {
        Run::named(&store, id).add([Entry::Released]);
    }
    assert!(load(&other, "first").summary.is_claimed);
    block_on(store.claim("second")).unwrap();
    Run::named(&store, "second").add([write(1, CallState::Started)]);
}

#[test]
#[ignore = "needs tests/rigs/postgres"]
fn a_job_that_was_claimed_under_an_old_lease_cannot_start_or_resume() {
    let place = Place::postgres();
    let store = store_in(&place);
    Run::start(&store, "job-1").add([Entry::Released]);
    let host = store.storage().host().unwrap();
    let reservation = store.reserve("job-", host.clone());
    place.end_lease(&host);
    assert_fenced(Run::named(&store, "job-2").try_add([started(now(), "1", None)]));
    assert_fenced(block_on(store.claim("job-1")));
    Run::start(&store, "other");
    drop(reservation);
    Run::start(&store, "job-2");
}

#[test]
#[ignore = "needs tests/rigs/postgres"]
fn only_work_that_was_claimed_under_the_old_lease_is_refused() {
    let place = Place::postgres();
    let storage = place.storage();
    let (database, host) = (storage.open(&COUNTS).unwrap(), storage.host().unwrap());
    place.end_lease(&host);
    let fenced = database.write_as(&host, true, || database.run(INCREMENT, ()));
    assert!(matches!(fenced, Err(Error::LeaseLost)));
    place.end_lease(&storage.host().unwrap());
    database.write(true, || database.run(INCREMENT, ())).unwrap();
    // A statement cannot get round the fence by posing as a query.
    assert!(database.first(&format!("{INCREMENT} RETURNING 1"), (), |_| Ok(())).is_err());
    assert_eq!(count(&database), 1);
}

#[test]
#[ignore = "needs tests/rigs/postgres"]
fn a_node_that_is_found_dead_within_a_transaction_commits_nothing() {
    let place = Place::postgres();
    let (storage, other) = (place.storage(), place.storage().host().unwrap());
    let (database, host) = (storage.open(&COUNTS).unwrap(), storage.host().unwrap());
    let outcome = database.write_concurrently(&host, true, || {
        database.run(INCREMENT, ())?;
        place.end_lease(&host);
        eventually(|| !other.is_alive(Some(&host.name)));
        Ok(())
    });
    assert!(matches!(outcome, Err(Error::LeaseLost)), "{outcome:?}");
    assert_eq!(count(&database), 0);
}

#[test]
#[ignore = "needs tests/rigs/postgres"]
fn a_stalled_transaction_blocks_others_no_longer_than_its_lease() {
    let place = Place::postgres();
    let other = place.storage().open(&COUNTS).unwrap();
    let (has_lock, stalled) = mpsc::channel();
    let (has_written, written) = mpsc::channel::<()>();
    let storage = place.storage_at(place.url.as_ref().unwrap(), SHORT_LEASE);
    let staller = std::thread::spawn(move || {
        let database = storage.open(&COUNTS).unwrap();
        database.write(true, || {
            database.run("UPDATE counts SET number = 100", ())?;
            has_lock.send(()).unwrap();
            Ok(written.recv().is_ok())
        })
    });
    stalled.recv().unwrap();
    other.run(INCREMENT, ()).unwrap();
    drop(has_written);
    assert!(staller.join().unwrap().is_err());
    assert_eq!(count(&other), 1);
}

#[test]
#[ignore = "needs tests/rigs/postgres"]
fn a_commit_whose_outcome_is_unknown_is_neither_lost_nor_doubled() {
    let place = Place::postgres();
    let proxy = Proxy::new(&place);
    let store = Store::new(proxy.storage(&place, LEASE), Retention::default());
    let run = Run::start(&store, "one");
    for (byte, fault) in [(1, Fault::ReplyLost), (2, Fault::RequestLost), (3, Fault::ReplyLost)] {
        proxy.arm(fault);
        run.add([Entry::ReplayLog(vec![byte])]);
        assert!(proxy.has_fired());
    }
    assert_eq!(block_on(store.replay("one")).unwrap().0, [1, 2, 3]);

    // Work that cannot be repeated is told truly whether it was stored.
    let database = store.storage().open(&COUNTS).unwrap();
    for (fault, is_stored) in [(Fault::ReplyLost, true), (Fault::RequestLost, false)] {
        proxy.arm(fault);
        assert_eq!(database.write(true, || database.run(INCREMENT, ())).is_ok(), is_stored);
        assert_eq!(count(&database), 1);
    }
}

#[test]
#[ignore = "needs tests/rigs/postgres"]
fn a_call_is_recorded_in_one_round_trip() {
    let place = Place::postgres();
    let proxy = Proxy::new(&place);
    let store = Store::new(proxy.storage(&place, LEASE), Retention::default());
    let run = Run::start(&store, "one");
    let record = |number| run.add([write(number, CallState::Started), Entry::ReplayLog(vec![1])]);
    record(1);
    proxy.arm(Fault::RepliesWait);
    record(2);
    assert!(proxy.has_fired());
}

#[test]
#[ignore = "needs tests/rigs/postgres"]
fn a_short_cut_is_waited_out() {
    let place = Place::postgres();
    let proxy = Proxy::new(&place);
    let store = Store::new(proxy.storage(&place, LEASE), Retention::default());
    let run = Run::start(&store, "one");
    proxy.set_down(true);
    let mut appended = store.append(run.batch([Entry::ReplayLog(vec![1])]), Durability::Committed);
    std::thread::sleep(Duration::from_millis(300));
    assert!(futures::FutureExt::now_or_never(&mut appended).is_none());
    proxy.set_down(false);
    block_on(appended).unwrap();
    assert_eq!(block_on(store.replay("one")).unwrap().0, [1]);
}

#[test]
#[ignore = "needs tests/rigs/postgres"]
fn a_long_cut_fails_the_run_and_frees_it_and_the_node_comes_back() {
    let place = Place::postgres();
    let (proxy, other) = (Proxy::new(&place), store_in(&place));
    let store = Store::new(proxy.storage(&place, SHORT_LEASE), Retention::default());
    let run = Run::start(&store, "one");
    proxy.set_down(true);
    assert!(run.try_add([write(1, CallState::Started)]).is_err());
    eventually(|| block_on(other.claim("one")).is_ok());
    proxy.set_down(false);
    Run::start(&store, "two").add([write(1, CallState::Started)]);
    assert!(load(&store, "one").calls.is_empty());
}

#[test]
#[ignore = "needs tests/rigs/postgres"]
fn a_deadlock_is_run_again() {
    let place = Place::postgres();
    let database = place.storage().open(&COUNTS).unwrap();
    database.run("INSERT INTO more VALUES (0)", ()).unwrap();
    let both_have_one_lock = std::sync::Barrier::new(2);
    let add_to = |[first, second]: [&str; 2]| {
        let storage = place.storage();
        let (database, host) = (storage.open(&COUNTS).unwrap(), storage.host().unwrap());
        let mut barrier = Some(&both_have_one_lock);
        database.write_concurrently(&host, true, || {
            database.run(&INCREMENT.replace("counts", first), ())?;
            barrier.take().map(std::sync::Barrier::wait);
            database.send(&INCREMENT.replace("counts", second), ())
        })
    };
    std::thread::scope(|scope| {
        scope.spawn(|| add_to(["counts", "more"]).unwrap());
        add_to(["more", "counts"]).unwrap();
    });
    assert_eq!(count(&database), 2);
}
