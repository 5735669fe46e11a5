//! Tests input at and past the stated limits.

use serde_json::json;
use toolcell::{Limits, Tool, ToolError};

use crate::support::{TestFolder, assert_has, cell};

#[tokio::test]
async fn input_past_a_limit_is_refused_and_input_below_it_is_whole() {
    let echo = Tool::from_schema("echo", "", json!({"type": "object"}), |value| async {
        Ok::<_, ToolError>(value)
    });
    let huge = Tool::from_schema("huge", "", json!({"type": "object"}), |_| async {
        Ok::<_, ToolError>("x".repeat(33 << 20).into())
    });
    let cell = cell()
        .tool(echo.read_only())
        .tool(huge.read_only())
        .limits(Limits::default().memory_bytes(256 << 20))
        .build()
        .unwrap();
    let nested =
        "import functools; deep = lambda n: functools.reduce(lambda it, _: [it], range(n), 1)";
    for (code, part) in [
        ("print(len(echo(v='x' * (8 << 20))['v']))", "8388608"),
        ("echo(v='x' * (33 << 20))", "the limit is 33,554,432"),
        ("huge()", "limit"),
        ("print(echo(v=deep(100))['v'] == deep(100))", "True"),
        ("echo(v=deep(200))", "recursion limit"),
    ] {
        assert_has(
            &cell
                .run(format!("from host_tools import *; {nested}\n{code}"))
                .await
                .unwrap()
                .for_model(),
            part,
        );
    }
    let longest = "#".repeat(4 << 20);
    assert_eq!(cell.run(&longest).await.unwrap().exit_code, 0);
    assert_has(&cell.run(longest + "#").await.unwrap_err().to_string(), "larger than the limit");
}

#[test]
fn the_size_of_the_journal_never_costs_the_latest_undo_or_preview() {
    let folder = TestFolder::bank();
    folder.write("work/a.txt", "first");
    let run = |code, flag| {
        let limited =
            ["run", "--json", "--journal-size=64KiB", "--workspace=work", flag, "-c", code];
        let result = folder.run(&limited).json();
        assert_eq!(result["status"], "success", "{result}");
        result["run_id"].as_str().unwrap().to_owned()
    };
    let older = run("open('a.txt', 'w').write('second')", "--write");
    let edit = run("open('a.txt', 'w').write('third')", "--write");
    let preview = run("open('a.txt', 'w').write('fourth')", "--dry-run");
    let payment = run("import host_tools; host_tools.pay('a' * 99_000)", "--write");
    run("1", "--write");
    run("2", "--write");
    assert_has(&folder.run(&["runs", "show", &older]).stderr, "no such run");
    assert_has(&folder.run(&["runs", "diff", &preview]).stdout, "+fourth");
    assert_eq!([payment, edit].map(|run| folder.run(&["runs", "undo", &run]).code), [0, 0]);
    assert_eq!(folder.read("work/a.txt"), "second");
}

#[test]
fn a_pending_run_outlasts_the_limits_of_the_journal() {
    let folder = TestFolder::bank();
    let pay = |code| folder.run(&["run", "--json", "-c", code]).json()["run_id"].clone();
    let pending = pay("import host_tools; host_tools.pay('a', 500); print('paid')");
    let finished = pay("import host_tools; host_tools.pay('b', 5)");
    assert_eq!(folder.run(&["run", "--journal-size=1", "--keep-runs=1ms", "-c", "1"]).code, 0);
    assert_has(&folder.run(&["runs", "show", finished.as_str().unwrap()]).stderr, "no such run");
    assert_eq!(folder.run(&["runs", "approve", pending.as_str().unwrap()]).stdout, "paid\n");
}
