use std::io::Write;

use toolcell_runtime::sharing::{OutputStore, WholeOutput};

use super::*;
use crate::testing::Place;

fn nodes(place: &Place) -> [SharedSessions; 2] {
    [(); 2].map(|()| SharedSessions::new(&place.storage()).unwrap())
}

fn lock(name: &str, number: i64) -> SessionLock {
    SessionLock { name: name.into(), number }
}

fn locked(node: &SharedSessions, lock: &SessionLock) -> SessionRecord {
    match node.lock(lock, None).unwrap() {
        Locking::Locked(record) => record,
        _ => panic!("the session is not free"),
    }
}

fn store(
    node: &SharedSessions,
    lock: &SessionLock,
    content: &[u8],
    seconds: u64,
) -> io::Result<()> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(content).unwrap();
    let (state, idle_timeout) = (NewState::File(&mut file), Duration::from_secs(seconds));
    node.store(lock, SessionUpdate { state, grants: "g", is_unapplied_fork: true, idle_timeout })
}

#[test]
#[ignore = "needs tests/rigs/postgres"]
fn a_holder_that_seemed_dead_cannot_store_on_postgres() {
    let place = Place::postgres();
    let [stopped, other] = nodes(&place);
    let content = Vec::from_iter((0..PART_BYTES + 9).map(|at| (at % 251) as u8));
    locked(&stopped, &lock("s", 1));
    store(&stopped, &lock("s", 1), &content, 60).unwrap();
    locked(&stopped, &lock("s", 2));
    assert!(matches!(other.lock(&lock("s", 3), None), Ok(Locking::Held)));

    place.end_lease(&stopped.storage.host().unwrap());
    let record = locked(&other, &lock("s", 3));
    assert_eq!((record.version, record.was_cut_off), (Some(1), true));
    // The first try shows the node that its lease is over, and the second is under a new one.
    for _ in 0..2 {
        assert!(store(&stopped, &lock("s", 2), b"stale", 60).is_err());
    }
    stopped.unlock(&lock("s", 2), false).unwrap();
    let mut read = Vec::new();
    SessionStore::read(&other, &lock("s", 3), &mut read).unwrap();
    assert!(read == content);
}

#[test]
#[ignore = "needs tests/rigs/postgres"]
fn only_sessions_with_a_state_count_and_an_expired_fork_stays_one_on_postgres() {
    let [first, second] = nodes(&Place::postgres());
    for (name, seconds) in [("kept", 60), ("expired", 0)] {
        locked(&first, &lock(name, 1));
        store(&first, &lock(name, 1), b"state", seconds).unwrap();
    }
    assert!(matches!(second.lock(&lock("new", 2), Some(1)), Ok(Locking::NoRoom)));
    assert_eq!(
        Vec::from_iter(second.list().unwrap().into_iter().map(|session| session.name)),
        ["kept"]
    );
    assert!(matches!(second.lock(&lock("kept", 2), Some(1)), Ok(Locking::Locked(_))));
    let record = locked(&second, &lock("expired", 2));
    assert_eq!((record.place, record.is_unapplied_fork), (SessionPlace::Expired, true));
}

#[test]
#[ignore = "needs tests/rigs/postgres"]
fn cut_output_is_read_through_another_node_on_postgres() {
    let [first, second] = nodes(&Place::postgres());
    first.keep("run", &WholeOutput { content: "a\0b".into(), truncated: true }).unwrap();
    let read = |id| OutputStore::read(&second, id).unwrap().map(|output| output.content);
    assert_eq!([read("run"), read("other")], [Some("a\0b".into()), None]);
}
