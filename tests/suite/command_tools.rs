//! Tests the tools that the config file defines as commands.

use crate::support::{TestFolder, assert_has};

const CONFIG: &str = r#"
[tool.show]
description = "Shows its arguments."
command = ["printf", "<%s>", "{text}", "--count={count}", "{more}", "{literal}"]
input_schema = { type = "object", required = ["text"], properties = { text = { type = "string" }, count = { type = "integer" }, more = { type = "array" } } }

[tool.mirror]
command = ["cat"]
input_schema = { type = "object" }
read_only = true

[tool.variables]
command = ["env"]
env = { GIVEN = "${FROM_HOST}" }

[tool.fails]
command = ["sh", "-c", "echo no such order >&2; exit 3"]

[tool.hangs]
command = ["sleep", "600"]
timeout = "200ms"
"#;

fn call(expression: &str) -> String {
    let folder = TestFolder::new();
    folder.write("home/config.toml", CONFIG);
    let code = format!("from host_tools import *; print({expression})");
    let ran =
        crate::support::finish(folder.toolcell(&["run", "-c", &code]).env("FROM_HOST", "yes"));
    ran.stdout + &ran.stderr
}

#[test]
fn arguments_stay_text() {
    assert_has(&call("show('$(id); {count} é')"), "<$(id); {count} é><{literal}>\n");
    assert_has(&call("show('a', 2, ['b c', -1])"), "<a><--count=2><b c><-1><{literal}>\n");
    assert_has(&call("show('--help')"), "would be read as an option");
    assert_has(&call("show(7)"), "Usage: show(text: str");
}

#[test]
fn stdin_has_the_arguments_and_json_is_parsed() {
    assert_has(&call("mirror(rows=[1, 'x' * 10**6])['rows'][0] + 1"), "2\n");
}

#[test]
fn a_command_gets_only_its_own_environment() {
    assert_has(
        &call("[line.split('=')[0] for line in variables().split()]"),
        "['GIVEN', 'TOOLCELL_IDEMPOTENCY_KEY']",
    );
}

#[test]
fn failures_name_their_cause() {
    assert_has(&call("fails()"), "exit status: 3: no such order");
    assert_has(&call("hangs()"), "no answer within 200ms");
    let folder = TestFolder::new();
    folder.write("home/config.toml", "[mcp.git]\ncomand = 'x'");
    assert_has(&folder.run(&["tools"]).stderr, "[mcp.git]: there is no setting \"comand\"");
}
