//! Tests how the agent stores, resumes, searches and compresses conversations.

use std::fs::File;

use rusqlite::Connection;
use serde_json::{Value, json};

use super::APIS;
use super::provider::{Provider, Step, calls, say, script};
use crate::support::{TestFolder, assert_has, finish};

#[test]
fn a_chat_keeps_its_history_and_sessions_until_new() {
    let in_session = |code| calls(&[("execute_code", json!({"code": code, "session": "s"}))]);
    let look = || in_session("print(globals().get('n'))");
    let (folder, provider) = (
        TestFolder::new(),
        Provider::playing([in_session("n = 5"), say("A"), look(), say("B"), look(), say("C")]),
    );
    folder.write("typed", "first\r\n\r\nsecond\r\n/new\r\nthird\r\n/exit\r\nunread\r\n");
    let ran = finish(folder.agent(&provider, &[]).stdin(File::open(folder.path("typed")).unwrap()))
        .exits(0);
    assert_eq!((&*ran.stdout, ran.stderr.matches("tokens in").count()), ("A\nB\nC\n", 3));
    assert_eq!(provider.requests()[3].results(), ["(no output)", "5\n"]);
    assert_eq!(provider.last().results(), ["None\n"]);
    let listed = folder.run(&["conversations", "list", "--json"]).json();
    assert_eq!((&listed[0]["title"], &listed[1]["messages"]), (&json!("third"), &json!(8)));
    assert_has(
        &folder.ask(&provider, &["hi", "--resume", "nothing"]).exits(2).stderr,
        "no such conversation",
    );
}

#[test]
fn session_search_returns_real_messages_in_any_script() {
    let folder = TestFolder::new();
    for (prompt, answer) in [
        ("为什么支付服务超时了？", "数据库连接池太小。"),
        ("Why did the deploy fail?", "The certificates expired."),
    ] {
        folder.ask(&Provider::playing([say(answer)]), &[prompt]).exits(0);
    }
    let queries = ["超时", "连接池", "certificate", "时超", "\"NEAR( * -"];
    let searches = queries.map(|query| ("session_search", json!({"query": query})));
    let provider = Provider::playing([calls(&searches), say("Found.")]);
    folder.ask(&provider, &["look"]).exits(0);
    let texts = |result: &&str| {
        Vec::from_iter(
            serde_json::from_str::<Vec<Value>>(result)
                .unwrap()
                .iter()
                .map(|hit| hit["text"].clone()),
        )
    };
    assert_eq!(
        json!(Vec::from_iter(provider.last().results().iter().map(texts))),
        json!([
            ["为什么支付服务超时了？"],
            ["数据库连接池太小。"],
            ["The certificates expired."],
            [],
            []
        ])
    );
    assert_has(
        &folder.run(&["conversations", "search", "deploy"]).stdout,
        "Why did the deploy fail?",
    );
}

#[test]
fn compression_changes_only_what_the_model_is_shown() {
    for api in APIS {
        let turn = |number| {
            script(&format!("# {}\nprint('sheep{number} ' * 300)", "so many words ".repeat(60)))
        };
        let (folder, provider) =
            (TestFolder::new(), Provider::playing((0..25).map(turn).chain([say("Asleep.")])));
        folder
            .ask(&provider, &["Count the sheep.", "--context-tokens", "6000", "--provider", api])
            .exits(0);

        let shown = Vec::from_iter(
            provider.requests().iter().map(|request| request.messages().to_string()),
        );
        assert!(shown.iter().any(|messages| messages.contains("The earlier summary")));
        for part in [
            "Count the sheep.",
            "## Goal\\nCount sheep.\\n## Constraints\\nNone.",
            "## Files\\nsheep.txt",
            "sheep24 sheep24",
        ] {
            assert_has(shown.last().unwrap(), part);
        }
        assert!(!shown.last().unwrap().contains("sheep3 "));

        let stored = folder.run(&["conversations", "show", "last", "--json"]).json();
        assert_eq!(
            (stored["messages"].as_array().unwrap().len(), &stored["messages"][8]["text"]),
            (52, &json!("sheep3 ".repeat(300) + "\n"))
        );
        assert_eq!(
            (&stored["compressions"][0]["parent"], &stored["compressions"][2]["parent"]),
            (&Value::Null, &json!(1))
        );
        folder.ask(&provider, &["again", "--resume", "last", "--provider", api]).exits(0);
        assert!(!provider.last().body.to_string().contains("sheep3 "));
    }
}

#[test]
fn a_request_that_is_too_long_is_compressed_and_sent_again() {
    let turns = (0..4).map(|number| script(&format!("print('sheep{number} ' * 900)")));
    let provider =
        Provider::playing(turns.chain([
            Step::Refuse(400, "", "prompt is too long: 9 tokens > 8 maximum"),
            say("Fits."),
        ]));
    assert_has(
        &TestFolder::new().ask(&provider, &["count"]).exits(0).stderr,
        "compressed the history",
    );
    assert_has(provider.last().results()[1], "were cleared");
}

#[test]
fn an_archive_of_format_1_opens_whole() {
    let folder = TestFolder::new();
    std::fs::create_dir_all(folder.path("home/state")).unwrap();
    Connection::open(folder.path("home/state/agent.db"))
        .unwrap()
        .execute_batch(include_str!("agent-1.sql"))
        .unwrap();
    folder.write("home/skills/old/SKILL.md", "---\ndescription: An old one\n---\n");

    assert_has(&folder.run(&["conversations", "search", "羊"]).stdout, "数羊");
    assert_eq!(folder.run(&["skills", "list", "--json"]).json()[0]["uses"], 3);
    folder.run(&["proposals", "approve", "1"]).exits(0);
    assert_eq!(folder.read("home/MEMORY.md"), "- Sheep are counted.\n");
    let provider = Provider::playing([say("Yes.")]);
    folder.ask(&provider, &["more", "--resume", "last"]).exits(0);
    for part in ["The old prompt.", "数羊", "The old summary.", "Seven."] {
        assert_has(&provider.last().body.to_string(), part);
    }
}

#[test]
fn thoughts_of_format_1_are_kept_but_not_sent_back() {
    for api in APIS {
        let folder = TestFolder::new();
        std::fs::create_dir_all(folder.path("home/state")).unwrap();
        let archive = Connection::open(folder.path("home/state/agent.db")).unwrap();
        archive.execute_batch(include_str!("agent-1.sql")).unwrap();
        archive.execute_batch("DELETE FROM compressions").unwrap();
        let provider = Provider::playing([say("Yes.")]);
        folder.ask(&provider, &["more", "--resume", "last", "--provider", api]).exits(0);
        assert_eq!(provider.last().results(), ["7\n"]);
        assert!(!provider.last().body.to_string().contains("c2ln"));
        let stored = folder.run(&["conversations", "show", "last", "--json"]).json();
        assert_eq!(stored["messages"][1]["thoughts"][1], json!({"signature": "c2ln"}));
    }
}

#[test]
fn a_locked_archive_stops_the_agent_before_it_asks_the_model() {
    let (folder, provider) = (TestFolder::new(), Provider::playing([say("A"), say("B")]));
    folder.ask(&provider, &["first"]).exits(0);
    let listed = || folder.run(&["conversations", "list", "--json"]).json();
    let before = listed();
    let again = ["second", "--resume", before[0]["id"].as_str().unwrap()];
    let holder = Connection::open(folder.path("home/state/agent.db")).unwrap();
    holder.execute_batch("BEGIN EXCLUSIVE").unwrap();
    assert_has(&folder.ask(&provider, &again).stderr, "another program has kept it locked");
    drop(holder);
    assert_eq!((provider.requests().len(), &listed()), (1, &before));
    assert_eq!(folder.ask(&provider, &again).exits(0).stdout, "B\n");
}

/// The test's runtime has one thread, so its timer could not fire if the archive blocked that.
#[tokio::test]
async fn a_locked_archive_blocks_no_thread_of_the_runtime() {
    let folder = TestFolder::new();
    let provider = Provider::playing([say("A"), say("B")]);
    let model = toolcell::agent::Provider::openai("m").base_url(&provider.url);
    let cell = crate::support::cell().home(folder.path("home"));
    let agent = toolcell::agent::Agent::builder(model).build(cell).unwrap();
    let conversation = agent.start().await.unwrap();
    assert_eq!(conversation.ask("first").await.answer, "A");

    let holder = Connection::open(folder.path("home/state/agent.db")).unwrap();
    holder.execute_batch("BEGIN EXCLUSIVE").unwrap();
    let moment = std::time::Duration::from_millis(100);
    assert!(tokio::time::timeout(moment, conversation.ask("given up")).await.is_err());
    drop(holder);

    // The write that was given up has gone on, and the conversation still agrees with the archive.
    assert_eq!(conversation.ask("third").await.answer, "B");
    assert_has(&folder.run(&["conversations", "show", "last"]).stdout, "given up");
}
