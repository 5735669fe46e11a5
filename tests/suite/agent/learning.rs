//! Tests how the agent learns: `skill_manage`, the gate, the curator and the review.

mod changes;
mod curator;
mod gate;
mod review;

use serde_json::{Value, json};

use super::provider::{Provider, Step, calls, say, script};
use crate::support::{TestFolder, assert_has, finish};

fn without_gate() -> TestFolder {
    let folder = TestFolder::new();
    folder
        .write("home/config.toml", "memory.write_approval = false\nskills.write_approval = false");
    folder
}

fn skill_file(description: &str, body: &str) -> String {
    format!("---\ndescription: {description}\n---\n\n{body}\n")
}

fn arguments(name: &str, action: &str, mut more: Value) -> Value {
    (more["name"], more["action"]) = (name.into(), action.into());
    more
}

fn manage(name: &str, action: &str, more: Value) -> Step {
    calls(&[("skill_manage", arguments(name, action, more))])
}

fn remember(entry: &str) -> Step {
    calls(&[("memory", json!({"entry": entry}))])
}

/// Has the model take these steps and then answer. Returns the results that it was given.
fn results_of(
    folder: &TestFolder,
    flags: &[&str],
    steps: impl IntoIterator<Item = Step>,
) -> Vec<String> {
    let provider = Provider::playing(steps.into_iter().chain([say("Done.")]));
    folder.ask(&provider, &[&["do it"], flags].concat()).exits(0);
    provider.last().results().into_iter().map(str::to_owned).collect()
}

fn first_request(folder: &TestFolder) -> String {
    let provider = Provider::playing([say("Hello.")]);
    folder.ask(&provider, &["hi"]).exits(0);
    provider.last().body.to_string()
}

fn shown(folder: &TestFolder, name: &str) -> Value {
    folder.run(&["skills", "show", name, "--json"]).json()
}

fn proposals(folder: &TestFolder) -> Value {
    folder.run(&["proposals", "list", "--json"]).json()
}

fn states(folder: &TestFolder) -> Vec<Value> {
    proposals(folder).as_array().unwrap().iter().map(|it| it["state"].clone()).collect()
}
