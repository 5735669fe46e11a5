//! A child has no more than its parent: its grants, budgets, slots and time.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use toolcell::{Limit, Limits, Rule, Status};
use toolcell_runtime::{
    DirectCall, Restrictions, ResultInternals, RunContext, ScriptInternals, Slots,
};

use super::host::{Host, assert_printed, script};
use crate::support::{TestFolder, assert_has};

fn bounds(fields: Value) -> Restrictions {
    Restrictions::from_json(fields.as_object().unwrap().clone()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tool_knows_the_run_that_calls_it() {
    let folder = TestFolder::new();
    let host = Host::new(&folder);
    let context = RunContext::default();
    context.set(Arc::new(7u32)).unwrap();
    let root = script("look('a'); print(facts()); print(child('print(facts())'), end='')");
    let result = host.cell.run(root.conversation("c1".into()).context(context)).await.unwrap();
    assert_printed(&result, "[0, 2, 'c1', 7, 'c1']\n[1, 1, None, None, 'c1']\n");
    assert!(!result.may_have_effects());

    host.cell.flush().await;
    let shown = folder.run(&["runs", "show", "last", "--json"]).json();
    assert_eq!((&shown["run_id"], &shown["conversation"]), (&json!(result.run_id), &json!("c1")));
    let child = &shown["children"][0];
    assert_eq!((&child["parent_run"], &child["parent_call"]), (&shown["run_id"], &json!(3)));
    let child_id = child["run_id"].as_str().unwrap();
    assert_has(&folder.run(&["runs", "show", "last"]).stdout, &format!("call 3: {child_id}"));
    let of_child = folder.run(&["runs", "show", child_id]).stdout;
    assert_has(&of_child, &format!("call 3 of run {}", result.run_id));
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_a_request_nor_a_child_can_widen_the_bounds() {
    let folder = TestFolder::new();
    let host = Host::new(&folder);
    let within = bounds(json!({"write": false, "tools": ["spawn", "look", "todo"]}));
    let code = r#"from host_tools import spawn
print(spawn(["print(look('a')); pay('b')", "put('a', 'b')", "import host_tools; host_tools.todo('c')"]))"#;
    let request = json!({"code": code, "write": true, "tools": ["spawn", "look", "pay"]});
    let widened = host.cell.executor().script_from_model(request).unwrap().within(&within);
    let output = host.cell.run(widened).await.unwrap().output;
    for part in ["A\\n", "pay is not granted", "Read-only", "todo is not granted"] {
        assert_has(&output, part);
    }
    assert!(host.files().is_empty() && host.calls_of("pay").is_empty());

    let tools = host.cell.executor().grant_within(&within).unwrap().tools;
    assert_eq!(tools.summary(), "look, spawn");
    assert_eq!(tools.for_model().summary(), "look, spawn, todo");
    assert!(host.cell.executor().grant_within(&bounds(json!({"tools": ["nope"]}))).is_err());
}

#[tokio::test]
async fn a_star_grants_what_is_granted_by_default() {
    let folder = TestFolder::new();
    let granted = |names: &[&str]| {
        let host = Host::with(&folder, |builder| builder.only_tools(names.iter().copied()));
        host.cell.executor().settings.grant.tools.summary()
    };
    let by_default = Host::new(&folder).cell.executor().settings.grant.tools.summary();
    assert_eq!(granted(&["*"]), by_default);
    assert!(!by_default.contains("todo"));
    assert_eq!(granted(&["*", "todo"]).replace(" todo,", ""), by_default);
    assert_has(&granted(&["*", "todo"]), "todo");
}

#[tokio::test(flavor = "multi_thread")]
async fn children_spend_the_budgets_of_the_root() {
    let folder = TestFolder::new();
    let limits = Limits::default().max_tool_calls(8).max_writes(4);
    let host = Host::with(&folder, |builder| builder.limits(limits));
    let result =
        host.run(r#"print(child("""print(child("for _ in range(9): look('a')"))"""))"#).await;
    assert_has(&result.output, "tool call limit of 8");
    assert_eq!(host.calls_of("look").len(), 6);

    let code = "pay('a'); put('a', ''); child('put(\"b\", \"\")')
print(child('pay(\"b\"); put(\"c\", \"\")')); pay('c')";
    let result = host.run(code).await;
    assert_eq!(result.limit, Some(Limit::Writes));
    assert_has(&result.output, "write limit of 4");
    assert_eq!(host.calls_of("pay"), ["a", "b"]);
    assert_eq!(host.files(), ["a=", "b="]);
    let warning = result.warning.unwrap();
    assert_has(&warning, "stopped by --max-writes, which they share");
    assert_has(&warning, "have made writes or changed files:\n  pay {\"text\":\"b\"}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_resumed_tree_has_exactly_the_budget_that_was_left() {
    let folder = TestFolder::new();
    let limits = Limits::default().max_tool_calls(12);
    let host = Host::with(&folder, |builder| builder.limits(limits).rule(Rule::ask("pay")));
    let code = r#"child("look('first'); look('first')")
child("""look('second'); child("look('third'); pay('a')")""")
for _ in range(20): look('rest')"#;
    let result = host.approve(&host.run(code).await).await;
    assert_eq!(result.limit, Some(Limit::ToolCalls));
    let looked = host.calls_of("look");
    assert_eq!(looked, ["first", "first", "second", "third", "rest", "rest", "rest", "rest"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tree_finishes_with_one_slot_and_keeps_to_it() {
    let folder = TestFolder::new();
    let host = Host::new(&folder);
    let code = r#"leaf = "look('in', delay=0.02); look('out'); print(1)"
middle = f"print(len(spawn([{leaf!r}] * 2)))"
async def main():
    print(await asyncio.gather(spawn.aio([middle]), spawn.aio([middle]), ask.aio('a')))
asyncio.run(main())"#;
    let running = host.cell.run(script(code).slots(Slots::new(1)));
    let result = tokio::time::timeout(Duration::from_secs(120), running).await.unwrap().unwrap();
    assert_printed(&result, "[['2\\n'], ['2\\n'], 'A']\n");
    assert_eq!(host.calls_of("look"), ["in", "out"].repeat(4));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stop_reaches_every_child_before_the_parent_ends() {
    let folder = TestFolder::new();
    let host = Arc::new(Host::new(&folder));
    let watcher = host.clone();
    let code = r#"child("""child("pay('a'); look('stop'); look('wait', delay=600)")""")"#;
    let root =
        script(code).interrupt_on(async move { watcher.wait_for_call("look", "wait").await });
    let result = host.cell.run(root).await.unwrap();
    assert_eq!(result.status, Status::Interrupted);
    assert!(result.may_have_effects());
    let runs = host.cell.executor().journal().unwrap().list(9).await.unwrap();
    let statuses = Vec::from_iter(runs.iter().map(|run| run.status));
    assert_eq!(statuses, [Some(Status::Interrupted); 3]);
    assert!(runs.is_sorted_by_key(|run| run.ended_at));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_that_hangs_is_wound_up_in_time_for_its_answer() {
    let folder = TestFolder::new();
    let host = Host::new(&folder);
    let hanging = r#""print('so far', flush=True); look('a', delay=600)""#;
    let expected = "so far\nThe script was interrupted.\n";
    assert_printed(&host.run(&format!("print(child({hanging}, seconds=2))")).await, expected);
    let near_deadline = script(&format!("print(child({hanging}))")).timeout(Duration::from_secs(5));
    assert_printed(&host.cell.run(near_deadline).await.unwrap(), expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_chosen_time_limit_holds_for_direct_calls_of_a_model() {
    let folder = TestFolder::new();
    let host = Host::new(&folder);
    let call = DirectCall { tool: "ask".into(), arguments: json!({"text": "a", "delay": 600}) };
    let direct = host.cell.executor().direct_script(&[call], String::new);
    let result = host.cell.run(direct.timeout(Duration::from_millis(200))).await.unwrap();
    assert_eq!(result.status, Status::Timeout);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_children_of_a_dry_run_change_nothing_and_show_in_its_preview() {
    let folder = TestFolder::new();
    let host = Host::new(&folder);
    let code = r#"ask('a'); child("""put('near', 'b'); child("put('deep', 'new'); pay('a')")""")"#;
    let result = host.cell.run(script(code).dry_run(true)).await.unwrap();
    assert!(host.files().is_empty() && host.calls_of("pay").is_empty());
    assert_eq!(host.calls_of("ask"), ["a"]);
    let text = result.for_model();
    assert_has(&text, "Not called: pay");
    assert_has(&text, "+new");
    assert_has(&host.cell.diff("last").await.unwrap(), "+new");
    assert!(host.cell.executor().side_effects(&result.run_id).await.is_empty());

    host.cell.apply("last").await.unwrap();
    assert_eq!(host.files(), ["deep=new", "near=b"]);
    host.cell.undo("last", false).await.unwrap();
    assert!(host.files().is_empty());

    let at_odds = script(r#"put('a', 'one'); put('b', ''); child("put('a', 'two')")"#);
    host.cell.run(at_odds.dry_run(true)).await.unwrap();
    assert_has(
        &host.cell.apply("last").await.unwrap_err().to_string(),
        "change a in different ways",
    );
    assert!(host.files().is_empty());
}
