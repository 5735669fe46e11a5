//! Tests the tools that a model calls directly, without a script.

use serde_json::json;

use super::provider::{Provider, calls, say};
use crate::support::{TestFolder, assert_has, finish};

/// These arguments choose a backend that cannot start, so that any use of a sandbox fails.
const NO_SANDBOX: [&str; 4] = ["go", "--mode=direct", "--backend=command", "--command=false"];

#[test]
fn only_a_file_or_shell_tool_starts_a_sandbox() {
    let folder = TestFolder::bank();
    let provider = Provider::playing([
        calls(&[("pay", json!({"to": "a"}))]),
        calls(&[("read_file", json!({"path": "a"}))]),
        say("Done."),
    ]);
    folder.ask(&provider, &NO_SANDBOX).exits(0);
    let seen = provider.last();
    assert_eq!(seen.results()[0], r#"{"to":"a"}"#);
    assert_has(seen.results()[1], "This call has no result");
}

#[test]
fn on_wasi_the_file_tools_need_no_guest_and_can_be_undone() {
    let folder = TestFolder::new();
    folder.write("files/a.txt", "old");
    folder.write("files/.env", "KEY=plum-7731");
    let provider = Provider::playing([
        calls(&[
            ("write_file", json!({"path": "a.txt", "content": "new"})),
            ("read_file", json!({"path": "a.txt"})),
            ("read_file", json!({"path": ".env"})),
        ]),
        say("Done."),
    ]);
    let mut agent =
        folder.agent(&provider, &["go", "--mode=direct", "--workspace=files", "--write"]);
    finish(agent.env("TOOLCELL_CACHE", folder.path("cache"))).exits(0);
    let seen = provider.last();
    assert_has(seen.results()[1], "\"new\"");
    assert!(seen.results()[2].starts_with("error: ") && !seen.results()[2].contains("7731"));
    assert!(!folder.path("cache").exists(), "a guest was compiled");
    folder.run(&["runs", "undo", "last"]).exits(0);
    assert_eq!(folder.read("files/a.txt"), "old");
}

#[test]
fn a_pending_call_goes_on_with_any_backend_and_repeats_no_write() {
    let folder = TestFolder::bank();
    let config = folder.read("home/config.toml");
    folder.write(
        "home/config.toml",
        config.replace("[effects.pay]", "[effects.pay]\nresource = 'bank'"),
    );
    let provider = Provider::playing([calls(&[
        ("pay", json!({"to": "a"})),
        ("pay", json!({"to": "b", "cents": 500})),
        ("pay", json!({"to": "c"})),
    ])]);
    folder.ask(&provider, &NO_SANDBOX).exits(75);
    assert_eq!(folder.read("paid"), "{\"to\":\"a\"}\n");

    let approved = folder.run(&["runs", "approve", "last"]).exits(0);
    assert_has(&approved.stdout, "pay: {\"to\":\"c\"}");
    assert_eq!(
        folder.read("paid"),
        "{\"to\":\"a\"}\n{\"to\":\"b\",\"cents\":500}\n{\"to\":\"c\"}\n"
    );
}

#[test]
fn a_fallback_that_needs_files_gets_a_sandbox() {
    let folder = TestFolder::new();
    folder.write("files/a.txt", "kept here");
    let tool =
        "[tool.fetch]\ncommand = ['false']\nread_only = true\ninput_schema = { type = 'object' }";
    folder.write("home/config.toml", format!("{tool}\n[effects.fetch]\nfallback = 'read_file'"));
    let steps = || [calls(&[("fetch", json!({"path": "a.txt"}))]), say("Done.")];
    let provider = Provider::playing(steps());
    folder.ask(&provider, &["go", "--mode=direct", "--workspace=files"]).exits(0);
    assert_has(provider.last().results()[0], "kept here");

    // On a backend with files of its own, the fallback must not read the host's instead.
    let provider = Provider::playing(steps());
    folder.ask(&provider, &[&NO_SANDBOX[..], &["--workspace=files"]].concat()).exits(0);
    assert_has(provider.last().results()[0], "This call has no result");
}
