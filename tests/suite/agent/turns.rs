//! Tests the agent's modes, its use of the gate, and what ends an answer early.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::APIS;
use super::provider::{Provider, Step, calls, say, script};
use crate::support::{TestFolder, assert_has};

#[test]
fn each_mode_offers_its_tools() {
    for (mode, has_code, has_tools) in
        [("code", true, false), ("direct", false, true), ("both", true, true)]
    {
        let provider = Provider::playing([say("Hello.")]);
        TestFolder::bank().ask(&provider, &["hi", "--mode", mode]).exits(0);
        let offers =
            ["execute_code", "pay", "memory"].map(|name| provider.last().tools().contains(&name));
        assert_eq!(offers, [has_code, has_tools, true]);
    }
}

#[test]
fn direct_calls_pass_the_gate_and_keep_their_files() {
    for api in APIS {
        let folder = TestFolder::bank();
        let turn = calls(&[
            ("pay", json!({"to": "a"})),
            ("pay", json!({"to": "a thief"})),
            ("pay", json!({"cents": "many"})),
            ("write_file", json!({"path": "n.txt", "content": "kept"})),
        ]);
        let provider = Provider::playing([
            turn,
            calls(&[("read_file", json!({"path": "n.txt"}))]),
            say("Paid."),
        ]);
        let ran = folder.ask(&provider, &["pay", "--mode", "direct", "--provider", api]).exits(0);
        let seen = provider.last();
        for (result, part) in
            seen.results().into_iter().zip(["\"to\":\"a\"", "denie", "cents", "n.txt", "\"kept\""])
        {
            assert_has(result, part);
        }
        assert_eq!(folder.read("paid").lines().count(), 1);
        assert_has(&ran.stderr, "pay {\"to\":\"a\"");
    }
}

#[test]
fn a_call_that_needs_approval_stops_the_agent_until_it_is_given() {
    for step in [
        script("import host_tools; print(host_tools.pay('a', 500))"),
        calls(&[("pay", json!({"to": "a", "cents": 500}))]),
    ] {
        let (folder, provider) = (TestFolder::bank(), Provider::playing([step, say("Paid.")]));
        folder.write("work/a.txt", "");
        let outcome = folder
            .ask(&provider, &["pay", "--mode", "both", "--json", "--workspace", "work"])
            .exits(75)
            .json();
        assert!(!folder.path("paid").exists());
        folder.run(&["runs", "approve", outcome["approval"]["run_id"].as_str().unwrap()]).exits(0);
        assert_has(&folder.read("paid"), "500");
        folder.ask(&provider, &["go on", "--resume", "last"]).exits(0);
        let seen = provider.last();
        assert!(
            matches!(seen.results()[..], [result] if result.contains("500")),
            "{:?}",
            seen.results()
        );
        assert_eq!(folder.read("paid").lines().count(), 1);
    }
}

#[test]
fn without_a_journal_the_model_learns_that_its_call_was_not_approved() {
    let turn = calls(&[
        ("execute_code", json!({"code": "import host_tools; host_tools.pay('a', 500)"})),
        ("execute_code", json!({"code": "import host_tools; host_tools.pay('b')"})),
    ]);
    let (folder, provider) = (TestFolder::bank(), Provider::playing([turn, say("I see.")]));
    folder.ask(&provider, &["pay", "--journal=false"]).exits(75);
    folder.ask(&provider, &["and?", "--resume", "last", "--journal=false"]).exits(0);
    assert!(provider.last().results().iter().all(|result| result.contains("needs approval")));
    assert!(!folder.path("paid").exists());
}

#[test]
fn many_tools_are_found_by_search() {
    let folder = TestFolder::new();
    let tool = |number| {
        format!(
            "[tool.\"shop.t{number}\"]\ndescription = 'Counts goods{number}'\ncommand = ['echo', 'found {number}']\n"
        )
    };
    folder.write("home/config.toml", String::from_iter((0..200).map(tool)));
    let search = calls(&[("search_tools", json!({"query": "goods77"}))]);
    let provider = Provider::playing([
        search,
        calls(&[("call_tool", json!({"name": "shop.t77"}))]),
        say("Found."),
    ]);
    folder.ask(&provider, &["hi", "--mode", "direct"]).exits(0);
    assert!(provider.last().tools().len() < 10);
    assert_has(provider.last().results()[0], "[{\"name\":\"shop.t77\"");
    assert_has(provider.last().results()[1], "found 77");
}

#[test]
fn turns_are_capped_and_a_repeated_failure_breaks_the_loop() {
    for (code, ending, turns) in [
        ("import random; print(random.random())", "turn_limit", 5),
        ("print(1)", "loop", 4),
        ("1 / 0", "repeated_failure", 3),
    ] {
        let provider = Provider::playing([script(code)]);
        let outcome =
            TestFolder::new().ask(&provider, &["hi", "--max-turns", "5", "--json"]).exits(1).json();
        assert_eq!((&outcome["ending"], provider.requests().len()), (&json!(ending), turns));
    }
}

fn signal(child: &Child, signal: Signal) {
    kill(Pid::from_raw(child.id() as i32), signal).unwrap();
}

#[test]
fn ctrl_c_stops_the_model_and_leaves_no_half_message() {
    for api in APIS {
        let (folder, provider) =
            (TestFolder::new(), Provider::playing([Step::Stall, say("Here.")]));
        let mut child = folder
            .agent(&provider, &["hi", "--provider", api])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // This read shows that text is printed while the reply is still open.
        child.stdout.as_mut().unwrap().read_exact(&mut [0; 4]).unwrap();
        signal(&child, Signal::SIGINT);
        let ended = child.wait_with_output().unwrap();
        assert_eq!(ended.status.code(), Some(130));
        assert_has(&String::from_utf8(ended.stderr).unwrap(), "no side effects have happened");
        folder.ask(&provider, &["again", "--resume", "last", "--provider", api]).exits(0);
        assert!(!provider.last().body.to_string().contains("Half"));
    }
}

#[test]
fn a_stopped_script_leaves_no_orphan_and_its_side_effects_are_listed() {
    let code = "import host_tools\nopen('x.txt', 'w').close()\nhost_tools.pay('a')\nhost_tools.pay('b')\nwhile True: pass";
    for (stop, told) in
        [(Signal::SIGINT, "interrupted"), (Signal::SIGKILL, "may or may not have taken effect")]
    {
        let turn =
            calls(&[("execute_code", json!({"code": code})), ("pay", json!({"to": "never"}))]);
        let (folder, provider) = (TestFolder::bank(), Provider::playing([turn, say("I see.")]));
        folder.write("work/a.txt", "");
        let mut command =
            folder.agent(&provider, &["pay", "--mode", "both", "--workspace", "work", "--write"]);
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        while !std::fs::read_to_string(folder.path("paid")).is_ok_and(|paid| paid.contains("\"b\""))
        {
            assert!(child.try_wait().unwrap().is_none());
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        signal(&child, stop);
        let report = String::from_iter(
            BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap),
        );
        if child.wait().unwrap().code() == Some(130) {
            let effects = report.split_once("side effects that have happened").unwrap().1;
            for effect in ["pay {\"to\":\"a\"", "pay {\"to\":\"b\"", "changed x.txt"] {
                assert_has(effects, effect);
            }
        } else {
            assert_eq!(stop, Signal::SIGKILL);
        }
        folder.ask(&provider, &["what happened?", "--resume", "last"]).exits(0);
        assert_has(provider.last().results()[0], told);
        assert_has(provider.last().results()[1], "not run");
        assert!(!folder.read("paid").contains("never"));
    }
}

#[test]
fn a_generous_timeout_runs_and_an_extra_field_is_explained() {
    let turn = calls(&[
        ("execute_code", json!({"code": "print(1)", "timeout": 99_999})),
        ("execute_code", json!({"code": "print(2)", "language": "python"})),
        ("execute_code", json!({"script": "print(3)"})),
    ]);
    let provider = Provider::playing([turn, say("Done.")]);
    TestFolder::new().ask(&provider, &["go"]).exits(0);
    let misnamed = "error: there is no field \"script\"; the script goes in \"code\"\n";
    assert_eq!(
        provider.last().results(),
        ["1\n", "error: there is no field \"language\"\n", misnamed]
    );
}
