//! Tests searching earlier conversations.

mod embeddings;
mod endpoint;

use serde_json::{Value, json};

use super::provider::{Provider, calls, say, script};
use crate::support::{Finished, TestFolder, assert_has, finish};

/// Holds a conversation of one question and its answer.
fn talk(folder: &TestFolder, question: &str, answer: &str) {
    folder.ask(&Provider::playing([say(answer)]), &[question]).exits(0);
}

/// Has the model call `session_search` with each of these arguments, and returns what it is told.
fn searched(folder: &TestFolder, command: &[&str], searches: &[Value]) -> (Vec<Value>, Finished) {
    let searches = Vec::from_iter(searches.iter().map(|each| ("session_search", each.clone())));
    let provider = Provider::playing([calls(&searches), say("Done.")]);
    let ran = folder.ask(&provider, command).exits(0);
    let read = |result: &&str| serde_json::from_str(result).unwrap_or_else(|_| json!(result));
    (provider.last().results().iter().map(read).collect(), ran)
}

fn search(folder: &TestFolder, arguments: &[&str]) -> Finished {
    folder.run(&[&["conversations", "search", "--json"], arguments].concat())
}

#[track_caller]
fn field(hits: &Value, name: &str) -> Value {
    let hits = hits.as_array().unwrap_or_else(|| panic!("{hits} is no list"));
    hits.iter().map(|hit| hit[name].clone()).collect()
}

#[test]
fn the_tool_searches_scrolls_reads_and_lists() {
    let folder = TestFolder::new();
    let typed = String::from_iter((0..18).map(|number| format!("sheep number{number}\n")));
    folder.write("typed", typed);
    let mut chat = folder.agent(&Provider::playing([say("Counted a sheep.")]), &[]);
    finish(chat.stdin(std::fs::File::open(folder.path("typed")).unwrap())).exits(0);
    let id = search(&folder, &[]).json()[0]["conversation"].clone();
    talk(&folder, "One more sheep?", "No.");

    let (results, _) = searched(
        &folder,
        &["look", "--events", "events.jsonl"],
        &[
            json!({"query": "sheep NOT number0", "sort": "oldest", "role_filter": "user", "limit": 2}),
            json!({"session_id": id, "around_message_id": 1, "window": 2}),
            json!({"session_id": id}),
            json!({}),
            json!({"query": "sheep", "session_id": id, "sort": "newest", "limit": 1}),
            json!({"query": "number3", "session_id": "", "around_message_id": 0, "role_filter": ""}),
            json!({"session_id": id, "around_message_id": 36}),
            json!({"query": "sheep", "role_filter": "user,robot"}),
        ],
    );
    assert_eq!(field(&results[0], "text"), json!(["sheep number1", "sheep number2"]));
    assert_eq!(field(&results[1], "number"), json!([0, 1, 2, 3]));
    let numbers = Value::from_iter((0..20).chain(26..36));
    assert_eq!(field(&results[2]["results"], "number"), numbers);
    assert_has(&results[2]["note"].to_string(), "messages 20 to 25 are left out");
    assert_eq!(field(&results[3], "title"), json!(["One more sheep?", "sheep number0"]));
    assert_eq!(field(&results[4], "number"), json!([35]));
    assert_eq!(field(&results[5], "number"), json!([6]));
    assert_has(&results[6].to_string(), "has 36 messages");
    assert_has(&results[7].to_string(), "the roles are user, assistant, tool");

    let events = folder.read("events.jsonl");
    let events = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let retrieved = events.filter(|event| event["type"] == "MemoryRetrieved");
    let mut hits = Vec::from_iter(retrieved.filter_map(|event| event["metadata"]["hits"].as_u64()));
    hits.sort();
    assert_eq!(hits, [1, 1, 2, 2, 4, 30]);

    let id = id.as_str().unwrap();
    let around = search(&folder, &["--conversation", id, "--around", "35", "--window", "1"]);
    assert_eq!(field(&around.json(), "number"), json!([34, 35]));
    let answers = search(&folder, &["she*", "--role", "assistant", "--sort", "oldest", "-n", "2"]);
    assert_eq!(field(&answers.json(), "number"), json!([1, 3]));
    assert_has(&search(&folder, &["NOT", "sheep"]).exits(0).stderr, "no word to look for");
    assert_has(&search(&folder, &["--conversation", "nothing"]).exits(2).stderr, "no such");
}

#[test]
fn the_asking_conversation_gets_only_the_places_that_are_left() {
    let folder = TestFolder::new();
    talk(&folder, "Hello.", "I once saw a walrus on a long beach in the far north.");
    let queries = [1, 5].map(|limit| json!({"query": "walrus", "limit": limit}));
    let (results, _) = searched(&folder, &["walrus"], &queries);
    assert_eq!(field(&results[0], "role"), json!(["assistant"]));
    assert_eq!(field(&results[1], "role"), json!(["assistant", "user"]));
}

#[test]
fn a_long_message_is_shown_around_its_match_and_whole_by_scrolling() {
    let folder = TestFolder::new();
    let long =
        format!("{}The Certificate expired. {}End.", "the sea ".repeat(600), "é ".repeat(900));
    talk(&folder, "Hello.", &long);
    let hits = search(&folder, &["the", "certificates"]).json();
    let text = hits[0]["text"].as_str().unwrap();
    assert!(text.len() < 2100 && text.contains("Certificate expired"), "{text}");
    assert_eq!(
        search(&folder, &["--conversation", "last", "--around", "1"]).json()[1]["text"],
        long
    );
}

#[test]
fn a_childs_conversation_is_hidden() {
    let folder = TestFolder::new();
    let delegate = calls(&[("delegate_task", json!({"goal": "Look about."}))]);
    let steps = [delegate, script("print('nar' + 'whal')"), say("Nothing."), say("Done.")];
    folder.ask(&Provider::playing(steps), &["Go."]).exits(0);
    let archive = rusqlite::Connection::open(folder.path("home/state/agent.db")).unwrap();
    let sql = "SELECT conversation FROM messages WHERE message LIKE '%narwhal%'";
    let child: String = archive.query_row(sql, (), |row| row.get(0)).unwrap();

    assert_eq!(search(&folder, &["narwhal", "narw*"]).json(), json!([]));
    assert_eq!(field(&search(&folder, &[]).json(), "title"), json!(["Go."]));
    assert_has(&search(&folder, &["--conversation", &child]).exits(2).stderr, "a child's");
}

#[test]
fn a_script_always_gets_a_list() {
    let folder = TestFolder::new();
    let code = "from host_tools import session_search\nprint(session_search(query='NOT x'))";
    let provider = Provider::playing([script(code), say("Done.")]);
    folder.ask(&provider, &["Go.", "--tools", "session_search"]).exits(0);
    assert_eq!(provider.last().results(), ["[]\n"]);
}

#[test]
fn the_benchmark_finds_what_it_looks_for() {
    let sizes = ["--messages", "300", "--passages", "100"];
    let ran = TestFolder::new().run(&[&["bench", "recall", "--json"], &sizes[..]].concat());
    let found = field(&ran.exits(0).json()["figures"], "found");
    assert_eq!(found, json!([null, null, 1.0, null, null, null, 1.0]));
}
