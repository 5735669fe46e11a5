//! Tests what the agent's requests cost, and `toolcell bench tokens`.

use serde_json::{Value, json};
use toolcell_agent::tokens;

use super::provider::{Provider, calls, say, script};
use crate::support::{TestFolder, assert_has, repository};

/// The agent's first request had this many tokens before it could plan or delegate.
const PLAIN_FIRST_REQUEST: usize = 781;

#[test]
fn a_short_task_pays_little_for_tools_that_it_does_not_use() {
    let provider = Provider::playing([say("Hello.")]);
    TestFolder::new().ask(&provider, &["hi"]).exits(0);
    let [request] = &provider.requests()[..] else { panic!("one request is enough") };
    // Each message and tool is counted as the benchmark counts it, with 4 tokens of framing.
    let count = |parts: &[&Value]| {
        let texts = parts.iter().map(|part| part.as_str().map_or(part.to_string(), String::from));
        4 + texts.map(|text| tokens::of_text(&text)).sum::<usize>()
    };
    let messages = request.messages().as_array().unwrap().iter();
    let messages = messages.map(|message| (&message["role"], count(&[&message["content"]])));
    let tools = request.body["tools"].as_array().unwrap().iter().map(|tool| {
        let tool = &tool["function"];
        (&tool["name"], count(&[&tool["name"], &tool["description"], &tool["parameters"]]))
    });
    let parts = Vec::from_iter(messages.chain(tools));
    let total: usize = parts.iter().map(|(_, tokens)| tokens).sum();
    assert!(total <= PLAIN_FIRST_REQUEST * 115 / 100, "{total} tokens: {parts:?}");
}

/// The schema does not explain `fork_from`, and a small model fills in every argument.
#[test]
fn a_made_up_fork_from_is_explained() {
    let arguments = json!({"code": "1", "session": "a", "fork_from": "parent"});
    let provider = Provider::playing([calls(&[("execute_code", arguments)]), say("Sorry.")]);
    TestFolder::new().ask(&provider, &["hi"]).exits(0);
    assert_has(provider.last().results()[0], "hint: Leave out fork_from");
}

#[test]
fn every_task_is_solved_by_every_strategy() {
    let folder = TestFolder::new();
    let report = folder
        .run(&["bench", "tokens", "--items", "3", "--json", "--svg", "chart.svg"])
        .exits(0)
        .json();
    let cases = Vec::from_iter(
        report["cases"].as_array().unwrap().iter().filter(|case| case["is_probe"] == false),
    );
    assert_eq!((&report["moves"], cases.len()), (&json!("scripted"), 13));
    for figures in cases.iter().flat_map(|case| case["strategies"].as_object().unwrap().values()) {
        assert_eq!(figures["successes"], 1);
    }
    let turns = ["sequential", "parallel", "expert", "code"]
        .map(|strategy| &cases[0]["strategies"][strategy]["turns"]);
    assert_eq!(turns, [5.0, 3.0, 2.0, 2.0]);
    let strategies =
        |task: &str| &cases.iter().find(|case| case["task"] == task).unwrap()["strategies"];
    let number = |figures: &Value, name: &str| figures[name].as_f64().unwrap();

    // Each of the three messages has over 40 tokens, and only `ask_model` reads them.
    let mapped = &strategies("sort_mail")["code"];
    let own = number(mapped, "input_tokens") + number(mapped, "output_tokens")
        - number(mapped, "inner_tokens");
    assert!(number(mapped, "inner_tokens") > 3.0 * 40.0, "{mapped}");
    assert!(own > number(mapped, "largest_request"), "{mapped}");
    assert_eq!([&mapped["tool_calls"], &mapped["turns"]], [3.0, 2.0]);

    let written = |strategy| number(&strategies("unpaid_invoices")[strategy], "output_tokens");
    assert!(written("skill") < written("code") / 2.0);
    assert_eq!(strategies("one_file").get("skill"), None);
    assert_has(&folder.read("chart.svg"), "at 3 items, scripted moves");
}

#[test]
fn a_script_saves_most_of_an_audit_and_less_than_doubles_one_lookup() {
    let command =
        "bench tokens config_audit one_lookup --items 100 --strategy parallel,code --json";
    let report = TestFolder::new().run(&Vec::from_iter(command.split(' '))).exits(0).json();
    let cases = report["cases"].as_array().unwrap();
    let [.., audit, lookup] = &cases[..] else { panic!("{report}") };
    let saved = |case: &Value| case["savings"]["parallel"].as_f64().unwrap();
    assert!(saved(audit) >= 0.95, "{audit}");
    assert!((-1.0..0.0).contains(&saved(lookup)), "{lookup}");
    assert_eq!(report["break_even"], json!({"config_audit": {"parallel": 1}}));
}

#[test]
fn a_users_task_runs_and_a_wrong_answer_fails() {
    let folder = TestFolder::new();
    let task = std::fs::read_to_string(repository().join("examples/token_task_stock.py")).unwrap();
    folder.write("a<b.py", format!("\u{feff}{}", task.replace('\n', "\r\n")));
    let table = folder
        .run(&["bench", "tokens", "a<b.py", "--items", "20", "--svg", "chart.svg"])
        .exits(0)
        .stdout;
    for part in ["Scripted:", "a<b, 20 items", "% fewer", "from this many items on"] {
        assert_has(&table, part);
    }
    assert_has(&folder.read("chart.svg"), "a&lt;b");

    folder.write("wrong.py", task.replace("check=naming(", "check=lambda _: False and naming("));
    assert_has(
        &folder.run(&["bench", "tokens", "wrong.py", "--items", "1"]).exits(1).stdout,
        "the answer is wrong",
    );
    let stray = "code=code, skill=code, skills={'../stray.md': ''}";
    folder.write("stray.py", task.replace("code=code", stray));
    let refused = folder.run(&["bench", "tokens", "stray.py", "--items=1", "--strategy=skill"]);
    assert_has(&refused.exits(2).stderr, "../stray.md is not under skills/");
    folder.write("broken.py", "def build(items, rng):\n    return 1 / 0");
    assert_has(&folder.run(&["bench", "tokens", "broken.py"]).exits(2).stderr, "ZeroDivisionError");
    assert_has(&folder.run(&["bench", "tokens", "nothing"]).exits(2).stderr, "config_audit");
}

#[test]
fn a_live_run_reports_the_providers_usage_and_success_rates() {
    let folder = TestFolder::new();
    folder.write("task.py", include_str!("../scripts/fixed_task.py"));
    let attempt = |step, answer| [step, say(answer)];
    let direct = || calls(&[("ping", json!({}))]);
    let steps = [attempt(direct(), "pong"), attempt(direct(), "no idea")].concat();
    let in_code = attempt(script("import host_tools; print(host_tools.ping())"), "pong");
    let provider = Provider::playing([&steps[..], &steps, &steps, &in_code, &in_code].concat());
    let flags = [
        "bench",
        "tokens",
        "task.py",
        "--live",
        "--trials",
        "2",
        "--json",
        "--model",
        "m",
        "--base-url",
        &provider.url,
    ];
    let report = folder.run(&flags).exits(0).json();
    let Value::Object(figures) = &report["cases"][0]["strategies"] else { panic!() };
    assert_eq!(
        Vec::from_iter(figures.values().map(|strategy| &strategy["successes"])),
        [1, 1, 1, 2]
    );
    assert_eq!(
        (&report["moves"], &figures["code"]["input_tokens"]),
        (&json!("live"), &json!(200.0))
    );
    let cost = (80.0 + 120.0 * 0.1) * 3e-6 + 14.0 * 15e-6;
    assert!((figures["code"]["cost_with_caching"].as_f64().unwrap() - cost).abs() < 1e-12);
    assert_eq!(
        (provider.last().tools(), provider.last().results()),
        (vec!["execute_code"], vec!["pong\n"])
    );
}
