//! Tests searching by meaning.

use serde_json::json;

use super::super::KEY;
use super::endpoint::{Behaviour, Endpoint};
use super::*;

const DOG: &str = "The dog sleeps in the hall.";
const CAR: &str = "The car needs new tyres.";

fn configure(folder: &TestFolder, endpoint: &Endpoint, model: &str, more: &str) {
    let table = format!("[embeddings]\nmodel = '{model}'\nbase_url = '{}'\n{more}", endpoint.url);
    folder.write("home/config.toml", table);
}

/// Returns a home with one conversation, from before it had an embedding model.
fn with_backlog() -> (TestFolder, Endpoint) {
    let (folder, endpoint) = (TestFolder::new(), Endpoint::start());
    talk(&folder, DOG, CAR);
    configure(&folder, &endpoint, "first", "");
    (folder, endpoint)
}

fn index(folder: &TestFolder, flags: &[&str]) -> Finished {
    folder.run(&[&["conversations", "index", "--json"], flags].concat())
}

#[test]
fn a_paraphrase_is_found_and_each_passage_is_embedded_once() {
    let (folder, endpoint) = with_backlog();
    assert_eq!(search(&folder, &["puppy", "--by", "keywords"]).json(), json!([]));
    assert_eq!(index(&folder, &[]).json(), json!({"embedded": 2}));
    assert_eq!(index(&folder, &[]).json(), json!({"embedded": 0}));

    let queries = [
        json!({"query": "puppy", "limit": 1}),
        json!({"query": "puppy tyres"}),
        json!({"query": "puppy", "role_filter": "assistant"}),
        json!({"query": "puppy AND hall"}),
        json!({"query": "\"vehicle\""}),
    ];
    let (results, _) = searched(&folder, &["Where is my puppy today?"], &queries);
    let texts = Value::from_iter(results.iter().map(|hits| field(hits, "text")));
    assert_eq!(texts, json!([[DOG], [CAR, DOG, "Where is my puppy today?"], [CAR], [], []]));
    assert_eq!((endpoint.count(DOG), endpoint.count("Where is")), (1, 1));
    assert!(!endpoint.heads().contains(KEY) && !endpoint.heads().contains("authorization"));
}

#[test]
fn a_hanging_endpoint_holds_up_no_answer_and_loses_no_passage() {
    let (folder, endpoint) = with_backlog();
    endpoint.set(Behaviour::Hangs);
    talk(&folder, "Will there be rain tomorrow?", "No.");
    assert_eq!(endpoint.count(DOG), 1);
    let slow = search(&folder, &["dog"]).exits(0);
    assert_eq!(field(&slow.json(), "text"), json!([DOG]));
    assert_has(&slow.stderr, "did not answer within 5s");

    endpoint.set(Behaviour::Works);
    assert_eq!(index(&folder, &[]).json(), json!({"embedded": 3}));
    assert_has(&search(&folder, &["weather", "-n", "1"]).stdout, "rain tomorrow");
}

#[test]
fn keywords_answer_when_the_endpoint_does_not_and_say_so() {
    let (folder, endpoint) = with_backlog();
    for (behaviour, cause) in [
        (Behaviour::Refuses, "answered 401"),
        (Behaviour::Sends("<html>"), "something else than a list"),
        (Behaviour::Sends(r#"{"data": [{"embedding": [1]}]}"#), "1 usable vectors for 2"),
        (Behaviour::Sends(r#"{"data": [{"embedding": [0]}, {"embedding": []}]}"#), "0 usable"),
    ] {
        endpoint.set(behaviour);
        let ran = search(&folder, &["dog"]).exits(0);
        assert_eq!(field(&ran.json(), "text"), json!([DOG]));
        assert_has(&ran.stderr, "only keywords were used");
        assert_has(&ran.stderr, cause);
    }
    let (results, ran) = searched(&folder, &["look"], &[json!({"query": "dog"})]);
    assert_eq!(field(&results[0]["results"], "text"), json!([DOG]));
    assert_has(&results[0]["note"].to_string(), "only keywords were used");
    assert_has(&ran.stderr, "only keywords were used");
    assert_ne!(search(&folder, &["dog", "--by", "meaning"]).code, 0);
    assert_ne!(index(&folder, &[]).code, 0);
}

#[test]
fn the_vectors_of_two_models_are_never_compared() {
    let (folder, endpoint) = with_backlog();
    index(&folder, &[]).exits(0);
    endpoint.set(Behaviour::Swapped);
    let changed = search(&folder, &["vehicle"]).exits(0);
    assert_eq!(changed.json(), json!([]));
    assert_has(&changed.stderr, "has changed");

    endpoint.set(Behaviour::Refuses);
    assert_ne!(index(&folder, &["--rebuild"]).code, 0);
    endpoint.set(Behaviour::Works);
    assert_eq!(index(&folder, &[]).json(), json!({"embedded": 0}));

    endpoint.set(Behaviour::Swapped);
    for (model, flags) in [("second", &[][..]), ("first", &["--rebuild"])] {
        configure(&folder, &endpoint, model, "");
        assert_eq!(index(&folder, flags).json(), json!({"embedded": 2}));
        assert_eq!(search(&folder, &["vehicle"]).json()[0]["text"], CAR);
    }
}

#[test]
fn a_refused_passage_does_not_hold_up_the_others() {
    let (folder, _endpoint) = with_backlog();
    talk(&folder, "☠ is how this message starts", "There will be rain, and at the very end a ☠");
    assert_eq!(index(&folder, &["--rebuild"]).json(), json!({"embedded": 3}));
    assert_has(&search(&folder, &["weather", "-n", "1"]).stdout, "will be rain");
}

#[test]
fn secrets_are_not_embedded_and_the_key_goes_only_to_its_endpoint() {
    let (own_key, pin) = ("ek-7d1f0b93c6a24e58", "plum-7731-quince");
    let (folder, endpoint) = (TestFolder::new(), Endpoint::start());
    // Neither is known to be a secret when it is stored.
    talk(&folder, &format!("The dog's chip is {pin}."), &format!("The car's code is {own_key}."));
    configure(&folder, &endpoint, "first", "api_key_env = 'VECTORS'");
    assert_has(&search(&folder, &["dog"]).exits(2).stderr, "api_key_env names is not set");

    let provider = Provider::playing([
        calls(&[("session_search", json!({"query": format!("puppy vehicle {pin}")}))]),
        say("Done."),
    ]);
    let variables = [("VECTORS", own_key), ("CHIP_PASSWORD", pin)];
    finish(folder.agent(&provider, &["look"]).envs(variables)).exits(0);
    finish(folder.toolcell(&["conversations", "index", "--rebuild"]).envs(variables)).exits(0);
    assert_eq!([pin, own_key, "dog's chip"].map(|part| endpoint.count(part)), [0, 0, 2]);
    assert!(endpoint.heads().contains(own_key) && !endpoint.heads().contains(KEY));
    let last = provider.last();
    assert_has(last.results()[0], "car's code");
    assert!(!format!("{} {}", last.head, last.body).contains(own_key));

    endpoint.set(Behaviour::Refuses);
    let refused = finish(folder.toolcell(&["conversations", "index", "--rebuild"]).envs(variables));
    assert!(refused.stderr.contains("Bearer") && !refused.stderr.contains(own_key));
    let passed = finish(folder.agent(&provider, &["hi", "--env", "VECTORS"]).envs(variables));
    assert_has(&passed.exits(2).stderr, "no sandbox may have");
}

#[test]
fn a_bad_table_is_refused_with_its_cause() {
    let folder = TestFolder::new();
    for (table, cause) in [
        ("", "there is no embedding model"),
        ("[embeddings]\nmodel = 'm'", "missing field `base_url`"),
        ("[embeddings]\nmodel = 'm'\nbase_url = 'localhost'", "must start with http"),
        ("[embeddings]\nmodle = 'm'", "unknown field `modle`"),
    ] {
        folder.write("home/config.toml", table);
        assert_has(&index(&folder, &[]).exits(2).stderr, cause);
    }
}
