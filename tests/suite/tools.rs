//! Tests tools that are written as Rust functions.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Barrier, Notify};
use toolcell::{Limit, Limits, Script, Status, Tool, ToolError};

use crate::support::{assert_has, cell};

#[derive(Deserialize, JsonSchema)]
struct Number {
    /// Any whole number.
    value: i64,
}

fn hangs() -> Tool {
    Tool::new("hang", "Never answers.", |_: Value| std::future::pending::<Result<(), ToolError>>())
}

#[tokio::test]
async fn calls_overlap_on_the_host() {
    // No call is answered until all eight have arrived.
    let everyone = Arc::new(Barrier::new(8));
    let meet = Tool::new("meet", "Waits for the others.", move |number: Number| {
        let everyone = everyone.clone();
        async move {
            everyone.wait().await;
            Ok(number.value)
        }
    });
    let cell = cell().tool(meet).build().unwrap();
    let result = cell.run(include_str!("scripts/overlap.py")).await.unwrap();
    assert_eq!(result.for_model(), "[0, 1, 2, 3, 4, 5, 6, 7]\n".repeat(3));
}

#[tokio::test]
async fn a_typed_function_becomes_a_documented_stub() {
    let double =
        Tool::blocking("maths.double-it", "Doubles.", |number: Number| Ok(number.value * 2));
    let cell = cell().tool(double.read_only()).build().unwrap();
    assert_has(&cell.description().await, "maths.double_it(value: int) -> int");
    let result = cell.run(include_str!("scripts/typed_tool.py")).await.unwrap();
    assert_has(&result.output, "42 42\n");
    assert_has(&result.output, "Any whole number.");
    assert_has(&result.error.unwrap(), "double_it(value: int)");
    assert_eq!((result.tool_calls_made, result.receipt.calls_refused), (2, 1));
}

#[tokio::test]
async fn a_hung_tool_ends_at_the_time_limit_and_the_next_run_works() {
    let limits = Limits::default().timeout(Duration::from_secs(2));
    let cell = cell().single_run(false).tool(hangs()).limits(limits).build().unwrap();
    let result = cell.run("import host_tools; print('step 1'); host_tools.hang()").await.unwrap();
    assert_eq!((result.limit, result.output.as_str()), (Some(Limit::Time), "step 1\n"));
    assert_has(&result.warning.unwrap(), "may or may not have taken effect");
    assert_eq!(cell.run("print(2)").await.unwrap().output, "2\n");
}

#[tokio::test]
async fn a_slow_or_panicking_tool_fails_only_its_call() {
    let broken =
        Tool::from_schema("broken", "", json!({"type": "object"}), |_| async { panic!("a bug") });
    let cell =
        cell().tool(hangs().timeout(Duration::from_millis(10))).tool(broken).build().unwrap();
    for (tool, cause) in [("hang", "no answer within"), ("broken", "panicked")] {
        let result = cell.run(format!("import host_tools; host_tools.{tool}()")).await.unwrap();
        assert_has(&result.error.unwrap(), cause);
    }
}

#[tokio::test]
async fn an_interrupt_keeps_what_was_printed() {
    let stop = Arc::new(Notify::new());
    let notify = stop.clone();
    let ring = Tool::blocking("ring", "", move |_: Value| {
        notify.notify_one();
        Ok(())
    });
    let script =
        Script::new("import host_tools; print('so far'); host_tools.ring(); host_tools.hang()");
    let script = script.interrupt_on(async move { stop.notified().await });
    let result = cell().tool(ring).tool(hangs()).build().unwrap().run(script).await.unwrap();
    assert_eq!(
        (result.status, result.exit_code, &*result.output),
        (Status::Interrupted, 130, "so far\n")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_reaches_the_next_run_of_a_warm_host() {
    let cell = cell().single_run(false).build().unwrap();
    for _ in 0..5 {
        let runs = (0..4).map(|_| cell.run(include_str!("scripts/leave_traces.py")));
        for result in futures::future::try_join_all(runs).await.unwrap() {
            assert_eq!(result.output, "False False False\n");
        }
    }
}

#[test]
fn two_tools_cannot_share_a_name() {
    assert_has(&cell().tool(hangs()).tool(hangs()).build().unwrap_err().to_string(), "two tools");
}

#[tokio::test]
async fn a_tool_does_not_hide_those_named_under_it() {
    let named = |name: &'static str| Tool::blocking(name, "", move |_: Value| Ok(name));
    let tools = ["db", "db.query", "mail.send", "mail"].map(named);
    let cell = tools.into_iter().fold(cell(), |cell, tool| cell.tool(tool)).build().unwrap();
    let script = "import host_tools as t; print(t.db(), t.db_query(), t.mail.send(), t.mail_())";
    assert_eq!(cell.run(script).await.unwrap().for_model(), "db db.query mail.send mail\n");
}
