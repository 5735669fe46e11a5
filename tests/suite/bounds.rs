//! Input at and past the stated limits.

use serde_json::json;
use toolcell::{Limits, Tool, ToolError};

use crate::support::{assert_has, cell};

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
