//! The SQL layer behaves alike on both engines.

use crate::sql::{Component, Connection, Error};
use crate::testing::{Place, on_both_databases};

on_both_databases!(
    writers_take_turns,
    a_failed_transaction_leaves_nothing,
    a_read_sees_one_snapshot,
    processes_that_start_together_migrate_once,
    a_newer_format_is_refused,
    the_layer_works_within_a_runtime,
);

const MIGRATIONS: &[&str] = &[
    "CREATE TABLE counts (number BIGINT PRIMARY KEY)",
    "INSERT INTO counts VALUES (0); CREATE TABLE more (number BIGINT)",
];
pub const COUNTS: Component =
    Component { name: "counts", title: "the counts", sqlite: MIGRATIONS, postgres: MIGRATIONS };
const OLDER: &[&str] = &[MIGRATIONS[0]];
pub const INCREMENT: &str = "UPDATE counts SET number = number + 1";

pub fn count(database: &Connection) -> i64 {
    database
        .first("SELECT sum(1) * max(number) FROM counts", (), |row| row.get(0))
        .unwrap()
        .unwrap()
}

fn in_four_processes(place: &Place, work: impl Fn(&Connection) + Sync) {
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| work(&place.storage().open(&COUNTS).unwrap()));
        }
    });
}

fn writers_take_turns(place: &Place) {
    in_four_processes(place, |database| {
        for _ in 0..10 {
            let add = || database.send("UPDATE counts SET number = ?", [count(database) + 1]);
            database.write(false, add).unwrap();
        }
    });
    assert_eq!(count(&place.storage().open(&COUNTS).unwrap()), 40);
}

fn a_failed_transaction_leaves_nothing(place: &Place) {
    let storage = place.storage();
    let (database, host) = (storage.open(&COUNTS).unwrap(), storage.host().unwrap());
    let refused = database.write(false, || {
        database.run(INCREMENT, ())?;
        Err::<(), _>(Error::Refused("no".into()))
    });
    let doubled = database.write_concurrently(&host, false, || {
        database.send(INCREMENT, ())?;
        database.send("INSERT INTO counts VALUES (?)", [1])?;
        database.send(INCREMENT, ())
    });
    let panicked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        database.write(false, || database.run(INCREMENT, ()).map(|_| panic!("on purpose")))
    }));
    assert!(matches!((refused, doubled), (Err(Error::Refused(_)), Err(Error::Sql(_)))));
    assert!(panicked.is_err());
    assert_eq!(database.run(INCREMENT, ()).unwrap(), 1);
    assert_eq!(count(&database), 1);
}

fn a_read_sees_one_snapshot(place: &Place) {
    let [reader, writer] = [(); 2].map(|()| place.storage().open(&COUNTS).unwrap());
    let seen = reader.read(|| Ok((count(&reader), writer.run(INCREMENT, ())?, count(&reader))));
    assert_eq!((seen.unwrap(), count(&reader)), ((0, 1, 0), 1));
}

fn processes_that_start_together_migrate_once(place: &Place) {
    place
        .storage()
        .of_tenant("old")
        .open(&Component { sqlite: OLDER, postgres: OLDER, ..COUNTS })
        .unwrap();
    in_four_processes(place, |database| {
        assert_eq!(count(database), 0);
        assert_eq!(count(&place.storage().of_tenant("old").open(&COUNTS).unwrap()), 0);
    });
}

fn a_newer_format_is_refused(place: &Place) {
    place.storage().open(&COUNTS).unwrap();
    let error = place.storage().open(&Component { sqlite: OLDER, postgres: OLDER, ..COUNTS }).err();
    let message = error.unwrap().explain(&place.storage(), &COUNTS);
    assert!(message.ends_with("a newer toolcell wrote it (format 2; this one reads up to 1)"));
}

fn the_layer_works_within_a_runtime(place: &Place) {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let work = async { count(&place.storage().open(&COUNTS).unwrap()) };
    assert_eq!(runtime.block_on(async { futures::executor::block_on(work) }), 0);
}
