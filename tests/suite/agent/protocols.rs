//! Tests how the agent talks to providers: streams, errors, retries, fallbacks, caching and keys.

use std::time::Duration;

use serde_json::json;

use super::provider::streams::stream;
use super::provider::{Provider, Step, calls, say, script};
use super::{APIS, KEY};
use crate::support::{TestFolder, assert_has, cell, finish};

#[test]
fn a_model_writes_a_script_and_answers_from_its_output() {
    for api in APIS {
        let folder = TestFolder::new();
        folder.write("work/a.txt", "超时 is 0");
        let code = "from host_tools import read_file\nprint(read_file('a.txt')['content'])";
        let provider = Provider::playing([script(code), say("It is off: 超时。")]);
        let ran = folder
            .ask(&provider, &["is it on?", "--provider", api, "--workspace", "work"])
            .exits(0);
        assert_eq!(ran.stdout, "It is off: 超时。\n");
        assert_has(
            &ran.stderr,
            "[200 tokens in (120 cached), 14 out, 2 turns, 1 script, 1 tool call, ",
        );
        assert_eq!(provider.last().results(), ["超时 is 0\n"]);
        let header = if api == "anthropic" { "x-api-key:" } else { "authorization: Bearer" };
        assert_has(&provider.last().head, &format!("{header} {KEY}"));
    }
}

/// `tests/peers/test_model_requests.py` checks these files against the types of the official SDKs.
#[test]
fn the_mock_provider_sends_the_streams_that_are_checked_against_the_sdks() {
    let folder =
        std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/suite/agent/streams");
    let steps = [say("Hello."), calls(&[("ping", json!({}))]), Step::OutOfTokens, Step::Overloaded];
    for endpoint in ["messages", "chat/completions", "responses"] {
        let sent = String::from_iter(steps.iter().map(|step| stream(step, endpoint, 0)));
        let file = folder.join(endpoint.replace('/', "_") + ".txt");
        if std::env::var_os("TOOLCELL_TEST_RECORD").is_some() {
            std::fs::write(&file, &sent).unwrap();
        }
        let recorded = std::fs::read_to_string(&file).unwrap();
        assert_eq!(sent, recorded, "set TOOLCELL_TEST_RECORD=1 to write {file:?} again");
    }
}

#[tokio::test]
async fn the_library_runs_the_same_loop() {
    use toolcell::agent::{Agent, Ending};
    let (folder, provider) =
        (TestFolder::new(), Provider::playing([script("print(6 * 7)"), say("42")]));
    let model =
        toolcell::agent::Provider::openai("m").base_url(&provider.url).field("temperature", 0);
    let agent = Agent::builder(model).build(cell().home(folder.path("home"))).unwrap();
    let outcome = agent.start().await.unwrap().ask("six sevens?").await;
    assert_eq!((outcome.ending, &*outcome.answer, outcome.turns), (Ending::Answered, "42", 2));
    assert_eq!(
        (provider.last().results(), &provider.last().body["temperature"]),
        (vec!["42\n"], &json!(0))
    );
    assert_has(&folder.run(&["conversations", "list"]).stdout, "six sevens?");
}

#[test]
fn a_retry_waits_as_long_as_it_is_told_and_keeps_no_half_message() {
    for api in APIS {
        let busy = Step::Refuse(429, "retry-after: 2\r\n", "Slow down");
        let provider = Provider::playing([busy, Step::Overloaded, Step::BreakOff, say("Whole.")]);
        let folder = TestFolder::new();
        let ran = folder.ask(&provider, &["hi", "--json", "--provider", api]).exits(0);
        assert_eq!(ran.json()["answer"], "Whole.");
        assert_has(&ran.stderr, "HTTP 429: Slow down; trying again in 2.0 s");
        assert_has(&ran.stderr, "Overloaded");
        let seen = provider.requests();
        assert!(seen[1].at - seen[0].at >= Duration::from_secs(2));
        assert_eq!((seen.len(), &seen[3].body), (4, &seen[0].body));
        assert!(!folder.run(&["conversations", "show", "last"]).stdout.contains("Half"));
    }
}

#[test]
fn fallbacks_take_over_with_the_whole_history_and_their_own_keys() {
    for (status, attempts) in [(401, 1), (429, 2), (529, 2)] {
        let refusal = Step::Refuse(status, "retry-after: 0\r\n", "Not now");
        let first = Provider::playing([script("print('kept')"), refusal.clone()]);
        let (second, third) =
            (Provider::playing([refusal]), Provider::playing([script("print(2)"), say("Done.")]));
        let folder = TestFolder::new();
        folder.write("home/config.toml", format!(
            "[[fallback]]\nmodel = 'b'\nbase_url = '{}'\n[[fallback]]\nmodel = 'claude-c'\nbase_url = '{}'\napi_key_env = 'OTHER'",
            second.url, third.url
        ));
        let outcome =
            finish(folder.agent(&first, &["hi", "--json"]).env("OTHER", "other-key-1234"))
                .exits(0)
                .json();
        assert_eq!((&outcome["answer"], &outcome["model"]), (&json!("Done."), &json!("claude-c")));
        assert_eq!((first.requests().len(), second.requests().len()), (1 + attempts, attempts));
        assert_eq!(third.last().results(), ["kept\n", "2\n"]);
        assert!(!second.last().head.contains(KEY));
        assert_has(&third.last().head, "x-api-key: other-key-1234");
    }
}

#[test]
fn what_no_retry_can_mend_is_reported_at_once() {
    let cases = [
        (Step::Refuse(400, "", "No such field"), 125, "m: HTTP 400: No such field"),
        (Step::Refuse(429, "retry-after: 3600\r\n", "Later"), 125, "it asks to wait 3600 s"),
        (Step::OutOfTokens, 1, "cut off"),
    ];
    for (api, (step, code, message)) in
        APIS.into_iter().flat_map(|api| cases.clone().map(|case| (api, case)))
    {
        let provider = Provider::playing([step]);
        assert_has(
            &TestFolder::new().ask(&provider, &["hi", "--provider", api]).exits(code).stderr,
            message,
        );
        assert_eq!(provider.requests().len(), 1);
    }
    assert_has(
        &TestFolder::new().run(&["agent", "hi"]).exits(2).stderr,
        "OPENAI_API_KEY is not set",
    );
}

#[test]
fn an_empty_reply_is_asked_for_again_and_then_with_a_reminder() {
    for api in APIS {
        let provider = Provider::playing([say(""), say(" \n"), say("Here."), say("")]);
        let folder = TestFolder::new();
        let outcome = folder.ask(&provider, &["hi", "--json", "--provider", api]).exits(0).json();
        assert_eq!(
            (&outcome["answer"], &outcome["usage"]["input_tokens"]),
            (&json!("Here."), &json!(300))
        );
        let is_reminded =
            |seen: &super::provider::Seen| seen.body.to_string().contains("reply was empty");
        assert_eq!(
            Vec::from_iter(provider.requests().iter().map(is_reminded)),
            [false, false, true]
        );
        let ran = folder.ask(&provider, &["more", "--provider", api]).exits(125);
        assert_has(&ran.stderr, "its reply was empty 3 times");
    }
}

#[test]
fn a_malformed_call_is_explained_to_the_model() {
    let broken = Step::Calls(vec![("execute_code".into(), "{\"code\": \"print(".into())]);
    let provider = Provider::playing([broken, calls(&[("bash", json!({}))]), say("Sorry.")]);
    TestFolder::new().ask(&provider, &["hi"]).exits(0);
    assert_has(provider.last().results()[0], "not a valid JSON object");
    assert_has(provider.last().results()[1], "no such tool; call one of execute_code");
}

#[test]
fn the_prefix_is_byte_stable_and_has_breakpoints() {
    let folder = TestFolder::new();
    folder.write("work/AGENTS.md", "\u{feff}Use tabs.\r\n");
    folder.write("work/CLAUDE.md", "Use spaces.");
    folder.write("home/MEMORY.md", "- The sky is green.\n");
    let provider = Provider::playing([script("print(1)"), say("One.")]);
    let flags = ["--provider", "anthropic", "--workspace", "work"];
    folder.ask(&provider, &[&["hi"], &flags[..]].concat()).exits(0);
    folder.write("work/HERMES.md", "Changed.");
    folder.write("home/MEMORY.md", "Changed.");
    folder.ask(&provider, &[&["again", "--resume", "last"], &flags[..]].concat()).exits(0);

    let seen = provider.requests();
    let prefixes = Vec::from_iter(
        seen.iter().map(|request| format!("{}{}", request.body["tools"], request.body["system"])),
    );
    assert_eq!(prefixes, [&*prefixes[0]; 3]);
    let layers = seen[0].body["system"].as_array().unwrap();
    assert!(layers[1]["text"].as_str().unwrap().ends_with("AGENTS.md:\n\nUse tabs."));
    assert_has(layers[2]["text"].as_str().unwrap(), "The sky is green.");
    let marks = |list: &serde_json::Value| {
        Vec::from_iter(
            list.as_array().unwrap().iter().map(|it| it.to_string().contains("cache_control")),
        )
    };
    assert_eq!(marks(&seen[2].body["system"]), [false, false, true]);
    assert_eq!(marks(&seen[2].body["messages"]), [false, false, true, true, true]);
}

#[test]
fn a_failed_result_is_marked_as_an_error() {
    let provider = Provider::playing([script("1 / 0"), script("print(1)"), say("One.")]);
    TestFolder::new().ask(&provider, &["hi", "--provider", "anthropic"]).exits(0);
    let messages = &provider.last().body["messages"];
    assert_eq!([2, 4].map(|at| messages[at]["content"][0]["is_error"] == true), [true, false]);
}

#[test]
fn a_call_that_arrives_as_text_is_made_and_not_printed() {
    let call = json!({"name": "execute_code", "arguments": {"code": "print(6 * 7)"}});
    let other = "<tool_call>{\"name\": \"weather\"}</tool_call>";
    for api in APIS {
        let tagged = say(&format!("\n<tool_call>\n{call}\n</tool_call>"));
        let provider = Provider::playing([tagged, say("<b>42</b>"), say(other)]);
        let folder = TestFolder::new();
        assert_eq!(
            folder.ask(&provider, &["hi", "--provider", api]).exits(0).stdout,
            "<b>42</b>\n"
        );
        assert_eq!(provider.last().results(), ["42\n"]);
        assert_eq!(
            folder.ask(&provider, &["show one", "--provider", api]).exits(0).stdout.trim(),
            other
        );
    }
}

#[test]
fn absurd_usage_is_replaced_by_an_estimate() {
    for api in APIS {
        let provider = Provider::playing([Step::Reporting(u64::MAX, say("Hello.").into())]);
        let flags = ["hi", "--json", "--provider", api];
        let usage = &TestFolder::new().ask(&provider, &flags).exits(0).json()["usage"];
        assert!(
            usage["is_estimate"] == true && usage["input_tokens"].as_u64() < Some(5000),
            "{usage}"
        );
    }
}

#[test]
fn a_model_that_always_dies_in_mid_stream_leaves_a_failure_that_can_be_read() {
    let folder = TestFolder::new();
    let dying = Provider::playing([script("print('kept')"), Step::BreakOff]);
    let refusing = Provider::playing([Step::Refuse(401, "", "No key")]);
    folder.write("home/config.toml", format!("[[fallback]]\nbase_url = '{}'", refusing.url));
    let ran = folder.ask(&dying, &["hi", "--json"]).exits(125);
    assert_has(&ran.stderr, "its reply broke off");
    assert_eq!((&ran.json()["ending"], &ran.json()["answer"]), (&json!("failed"), &json!("")));
    assert_eq!(folder.run(&["conversations", "list", "--json"]).json()[0]["ending"], "failed");
    let provider = Provider::playing([say("Here.")]);
    folder.ask(&provider, &["go on", "--resume", "last"]).exits(0);
    assert_eq!(provider.last().results(), ["kept\n"]);
    assert!(!provider.last().body.to_string().contains("Half a thought"));
}

#[test]
fn a_key_reaches_no_sandbox_log_or_store() {
    let folder = TestFolder::new();
    folder.write("work/notes.txt", KEY);
    folder.write("work/.env", "private words");
    std::os::unix::fs::symlink(".env", folder.path("work/AGENTS.md")).unwrap();
    let echo = Step::Refuse(401, "", format!("Incorrect API key: {KEY}").leak());
    let provider = Provider::playing([
        script("import os; print(dict(os.environ), open('notes.txt').read())"),
        echo,
    ]);
    let ran = folder
        .ask(
            &provider,
            &["hi", "--workspace", "work", "--log-format", "json", "--log-level", "debug"],
        )
        .exits(125);
    assert_has(&ran.stderr, "Incorrect API key: [secret:");
    let (sent, stored) = (
        provider.last().body.to_string(),
        folder.run(&["conversations", "show", "last", "--json"]).stdout,
    );
    assert_has(&sent, "{'HOME': '/tmp'} [secret:");
    for text in [ran.stdout, ran.stderr, sent, stored] {
        assert!(!text.contains(KEY) && !text.contains("private words"), "{text}");
    }
    assert_has(
        &folder.ask(&provider, &["hi", "--env", "OPENAI_API_KEY"]).exits(2).stderr,
        "is the model's key",
    );
}
