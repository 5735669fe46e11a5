//! How a node connects to a real PostgreSQL.

use std::net::TcpListener;
use std::time::Duration;

use super::statements::{COUNTS, INCREMENT, count};
use crate::DatabaseReport;
use crate::testing::Place;

const LEASE: Duration = Duration::from_secs(30);

fn report(url: &str) -> Result<DatabaseReport, String> {
    DatabaseReport::of(&url.parse().unwrap(), LEASE).map_err(|error| error.to_string())
}

#[test]
#[ignore = "needs tests/rigs/postgres"]
fn tls_is_used_and_checked_as_sslmode_says() {
    let url = Place::postgres().url.unwrap();
    let named = url.replace("127.0.0.1", "localhost") + "&hostaddr=127.0.0.1";
    let roots = format!("&sslrootcert={}", std::env::var("TOOLCELL_TEST_POSTGRES_CA").unwrap());
    assert!(report(&url).unwrap().is_encrypted);
    assert!(!report(&format!("{url}&sslmode=disable")).unwrap().is_encrypted);
    assert!(report(&format!("{named}&sslmode=verify-full{roots}")).unwrap().checks_certificate);
    for (url, cause) in [
        (format!("{named}&sslmode=verify-full"), "UnknownIssuer"),
        (format!("{url}&sslmode=verify-full{roots}"), "not valid for name"),
        (format!("{url}&sslmode=require{roots}"), "not valid for name"),
        (format!("{url}&sslrootcert=/no/such/file"), "/no/such/file"),
    ] {
        let message = report(&url).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
#[ignore = "needs tests/rigs/postgres"]
fn a_wrong_password_is_reported_and_not_shown() {
    let place = Place::postgres();
    let url = place.url.as_ref().unwrap().replace('@', "hunter@");
    let storage = place.storage_at(&url, LEASE);
    let message = storage.open(&COUNTS).err().unwrap().explain(&storage, &COUNTS);
    assert!(message.contains("password authentication failed"), "{message}");
    assert!(!format!("{message} {storage:?}").contains("hunter"));
}

#[test]
fn a_server_that_never_answers_is_given_up() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://ann@{}/work?connect_timeout=1", silent.local_addr().unwrap());
    assert_eq!(report(&url).unwrap_err(), "the server has not answered for 1s");
}

#[test]
#[ignore = "needs tests/rigs/postgres"]
fn many_tenants_share_a_few_connections() {
    let place = Place::postgres();
    let storage = place.storage();
    let tenants: Vec<_> = std::thread::scope(|scope| {
        let work = |number: i64| {
            let database = storage.of_tenant(&number.to_string()).open(&COUNTS).unwrap();
            (0..number % 3).for_each(|_| assert_eq!(database.run(INCREMENT, ()).unwrap(), 1));
            database
        };
        let threads = Vec::from_iter((0..30).map(|number| scope.spawn(move || work(number))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert!(tenants.iter().map(count).eq((0..30).map(|number| number % 3)));
    let sql = "SELECT count(*) FROM pg_stat_activity JOIN node_leases
               ON starts_with(application_name, node)";
    let sessions = tenants[0].first(sql, (), |row| row.get::<_, i64>(0)).unwrap().unwrap();
    assert!((2..=11).contains(&sessions), "{sessions}");
}
