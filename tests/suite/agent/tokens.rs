//! Tests `toolcell bench tokens`.

use serde_json::{Value, json};

use super::provider::{Provider, calls, say, script};
use crate::support::{TestFolder, assert_has, repository};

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
    assert_eq!((&report["moves"], cases.len()), (&json!("scripted"), 11));
    for figures in cases.iter().flat_map(|case| case["strategies"].as_object().unwrap().values()) {
        assert_eq!(figures["successes"], 1);
    }
    let turns = ["sequential", "parallel", "expert", "code"]
        .map(|strategy| &cases[0]["strategies"][strategy]["turns"]);
    assert_eq!(turns, [5.0, 3.0, 2.0, 2.0]);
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
