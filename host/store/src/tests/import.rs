//! A home is copied into PostgreSQL whole, or not at all.

use toolcell_runtime::Answer;

use super::*;
use crate::sql::Storage;
use crate::{check_formats, import};

fn homes(main: Storage) -> [Storage; 3] {
    [main.of_tenant("acme").of_profile("bot"), main.of_profile("other"), main]
}

fn local(place: &Place) -> Storage {
    place.storage().without_database()
}

fn place_with_runs() -> Place {
    let place = Place::postgres();
    for (number, storage) in homes(local(&place)).into_iter().enumerate() {
        check_formats(&storage).unwrap();
        let store = Store::new(storage, Retention::default());
        let run = Run::named(&store, &format!("run-{number}"));
        run.add([started(now(), "a\0b", None), asked("z"), asked("a"), Entry::ReplayLog(vec![1])]);
        block_on(store.answer(&run.id, "z", Answer::Always, "ann")).unwrap();
    }
    place
}

#[track_caller]
fn assert_refused(place: &Place, cause: &str) {
    let message = import(&place.storage()).unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
    assert!(listed(&store_in(place)).is_empty());
}

#[test]
#[ignore = "needs tests/rigs/postgres"]
fn every_home_is_copied_and_goes_on_where_it_was() {
    let place = place_with_runs();
    import(&place.storage()).unwrap();
    for (number, storage) in homes(place.storage()).into_iter().enumerate() {
        let (store, id) = (Store::new(storage, Retention::default()), format!("run-{number}"));
        block_on(store.claim(&id)).unwrap();
        Run::named(&store, &id).add([Entry::ReplayLog(vec![2]), asked("b")]);
        Run::start(&store, "new");
        assert_eq!(listed(&store), ["new", &id]);
        let record = load(&store, &id);
        let digests =
            Vec::from_iter(record.questions.iter().map(|(question, _)| &*question.digest));
        assert_eq!((&*record.script, digests), ("a\0b", vec!["z", "a", "b"]));
        assert_eq!(block_on(store.replay(&id)).unwrap().0, [1, 2]);
        assert_eq!(block_on(store.approvals()).unwrap().len(), 1);
    }
}

#[test]
#[ignore = "needs tests/rigs/postgres"]
fn data_in_the_last_home_of_the_target_stops_the_whole_copy() {
    let place = place_with_runs();
    Run::start(&Store::new(place.storage().of_profile("other"), Retention::default()), "there");
    assert_refused(&place, "(profiles/other) already has data");
}

#[test]
#[ignore = "needs tests/rigs/postgres"]
fn a_home_in_use_or_with_unknown_tables_is_refused() {
    let place = place_with_runs();
    let bot = local(&place).of_tenant("acme").of_profile("bot");
    let host = bot.host().unwrap();
    assert_refused(&place, "bot/state is in use");
    drop(host);

    let idle = bot.open(&crate::archive::ARCHIVE).unwrap();
    idle.run("CREATE TABLE unknown (text)", ()).unwrap();
    assert_refused(&place, "bot/state is in use");
    drop(idle);
    assert_refused(&place, "no place for the table unknown");
}
