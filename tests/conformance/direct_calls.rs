//! Tests a model's direct calls of the file tools and the terminal, for which a sandbox only stands
//! by.

#[allow(dead_code, reason = "the agent's own suite uses the rest")]
#[path = "../suite/agent/provider.rs"]
mod provider;

use std::fs;

use libtest_mimic::Trial;
use serde_json::json;

use self::provider::{Provider, calls, say};
use crate::rig::{Rig, RunFolder, stdout_of};
use crate::trial;

pub fn trials(rig: &Rig) -> Vec<Trial> {
    let mut trials =
        vec![trial(rig, "direct_calls::share_their_files_and_bring_them_back", share_their_files)];
    if rig.is("terminal") {
        trials.push(trial(rig, "direct_calls::commands_of_one_reply_run_in_order", run_in_order));
    }
    trials
}

fn run_in_order(rig: &Rig) {
    let run_folder = RunFolder::new(rig);
    let provider = Provider::playing([
        calls(&[
            ("terminal", json!({"command": "mkdir sub && sleep 0.2 && cd sub"})),
            ("terminal", json!({"command": "sleep 0.2; echo in order > here.txt"})),
            ("read_file", json!({"path": "sub/here.txt"})),
        ]),
        say("Done."),
    ]);
    let mut agent = run_folder.toolcell();
    stdout_of(agent.args([
        "agent",
        "go",
        "--mode=direct",
        "--model=m",
        "--base-url",
        &provider.url,
    ]));
    let seen = provider.last();
    assert!(seen.results()[2].contains("in order"), "{:?}", seen.results());
}

fn share_their_files(rig: &Rig) {
    let run_folder = RunFolder::new(rig);
    let second_call = match rig.is("terminal") {
        true => ("terminal", json!({"command": "cp a.txt b.txt"})),
        false => ("write_file", json!({"path": "b.txt", "content": "from the model"})),
    };
    let provider = Provider::playing([
        calls(&[("write_file", json!({"path": "a.txt", "content": "from the model"}))]),
        calls(&[second_call]),
        calls(&[("read_file", json!({"path": "b.txt"}))]),
        say("Done."),
    ]);
    let mut agent = run_folder.toolcell();
    agent.args(["agent", "go", "--mode=direct", "--workspace=workspace", "--write"]);
    stdout_of(agent.args(["--model=m", "--base-url", &provider.url]));

    let seen = provider.last();
    assert!(seen.results()[2].contains("from the model"), "{:?}", seen.results());
    for name in ["workspace/a.txt", "workspace/b.txt"] {
        assert_eq!(fs::read_to_string(run_folder.path(name)).unwrap(), "from the model");
    }
    run_folder.assert_no_folder_is_left();
}
