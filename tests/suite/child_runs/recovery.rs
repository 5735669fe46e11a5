//! What `recover` says of a run, and what a resumed parent does not do again.

use std::sync::Arc;

use serde_json::json;
use toolcell::{Answer, Rule, RunResult, Script, Status};
use toolcell_runtime::{DirectCall, Recovery, Restrictions, ResultInternals, ScriptInternals};

use super::host::{Host, assert_printed, script};
use super::undo::on_local;
use crate::support::{TestFolder, assert_has};

async fn recover(host: &Host, id: &str) -> Recovery {
    host.cell.executor().recover(id, 1).await.unwrap()
}

fn direct(host: &Host, calls: &[(&str, serde_json::Value)]) -> Script {
    let call = |(tool, arguments): &(&str, _)| DirectCall {
        tool: (*tool).into(),
        arguments: Clone::clone(arguments),
    };
    host.cell.executor().direct_script(&Vec::from_iter(calls.iter().map(call)), String::new)
}

/// Runs a script until `tool` is called with the text "stop".
async fn run_until_stop(host: &Arc<Host>, script: Script, tool: &'static str) -> RunResult {
    let watcher = host.clone();
    let stop = async move { watcher.wait_for_call(tool, "stop").await };
    host.cell.run(script.interrupt_on(stop)).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_that_left_no_trace_can_be_started_under_its_id() {
    let folder = TestFolder::new();
    let host = Arc::new(Host::new(&folder));
    assert!(matches!(recover(&host, "r1").await, Recovery::NeverStarted));
    run_until_stop(&host, script("look('stop', delay=600)").with_id("r1".into()), "look").await;
    assert!(matches!(recover(&host, "r1").await, Recovery::NeverStarted));
    host.cell.run(script("print(pay('a'))").with_id("r1".into())).await.unwrap();
    let Recovery::Ended(result) = recover(&host, "r1").await else { panic!("it has ended") };
    assert_printed(&result, "A\n");
    assert!(result.may_have_effects());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pending_run_is_claimed_and_keeps_its_bounds_and_session() {
    let folder = TestFolder::new();
    let host = Host::with(&folder, |builder| builder.rule(Rule::ask("pay")));
    let bounds = Restrictions::default().with_tools(vec!["pay".into(), "facts".into()]);
    let code = "kept = pay('a'); print(facts()[2]); look('a')";
    let first = script(code).within(&bounds).conversation("c1".into()).session("s");
    let pending = host.cell.run(first).await.unwrap();
    let claimed = recover(&host, &pending.run_id).await;
    assert!(
        matches!(&claimed, Recovery::Resumable { last_result: Some(last), .. } if last.approval.is_some())
    );
    assert!(matches!(recover(&host, &pending.run_id).await, Recovery::Busy));
    drop(claimed);

    host.cell.answer(pending.approval.as_ref().unwrap(), Answer::Once).await.unwrap();
    let Recovery::Resumable { script, .. } = recover(&host, &pending.run_id).await else {
        panic!("it is resumable")
    };
    let result = host.cell.run(*script).await.unwrap();
    assert_eq!(result.output, "c1\n");
    assert_has(&result.error.unwrap(), "look is not granted");
    assert_printed(&host.cell.run(Script::new("print(kept)").session("s")).await.unwrap(), "A\n");

    let later_turn = host.cell.run(Script::new("pay('b')").session("s")).await.unwrap();
    let Recovery::Stuck { why, last_result } = recover(&host, &later_turn.run_id).await else {
        panic!("it is stuck")
    };
    assert_has(&why, "earlier calls of its session");
    assert_eq!(last_result.unwrap().status, Status::PendingApproval);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_in_doubt_is_stuck() {
    let folder = TestFolder::new();
    let host = Arc::new(Host::new(&folder));
    let result = run_until_stop(&host, script("pay('stop', delay=600)"), "pay").await;
    let Recovery::Stuck { why, .. } = recover(&host, &result.run_id).await else { panic!("stuck") };
    assert_has(&why, "the outcome of a write is unknown");
}

#[tokio::test(flavor = "multi_thread")]
async fn direct_calls_go_on_beside_an_edit_and_their_answers_are_recorded() {
    let folder = TestFolder::new();
    let host = Host::with(&folder, |builder| builder.rule(Rule::ask("pay")));
    let asking = "look('a', delay=0.5); put('second', 'b'); print(pay('a'))";
    let first = direct(
        &host,
        &[
            ("spawn", json!({"codes": ["put('first', 'a')", asking]})),
            ("ask", json!({"text": "b"})),
        ],
    );
    let pending = host.cell.run(first).await.unwrap();
    folder.write("work/first", "mine");
    assert_eq!(host.approve(&pending).await.status, Status::Success);
    assert_eq!(
        (host.files(), host.calls_of("ask").len()),
        (vec!["first=mine".into(), "second=b".into()], 1)
    );

    let Recovery::Ended(mut result) = recover(&host, &pending.run_id).await else {
        panic!("ended")
    };
    assert_eq!(
        result.take_direct_answers(),
        [Some(Ok(r#"["","A\n"]"#.into())), Some(Ok("B".into()))]
    );
    assert!(result.may_have_effects());
    assert_has(&host.cell.undo("last", false).await.unwrap_err().to_string(), "first");
    host.cell.undo("last", true).await.unwrap();
    assert_eq!(host.files(), ["first=mine"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replay_finds_the_files_as_they_were_before_and_after_each_child() {
    let folder = TestFolder::new();
    folder.write("work/notes", "start");
    let host = Host::with(&folder, |builder| builder.rule(Rule::ask("pay")));
    let code = r#"print(get('notes'))
child("add('notes', ' one'); put('data', chr(0) + 'one'); look('once')"); print(get('notes'), len(get('data')))
add('notes', ' root')
spawn(["add('notes', ' two'); put('out/a', 'a')", "put('out/b', 'b'); add('data', 'two')"])
print(get('notes'), sorted(os.listdir('out')))
pay('a')"#;
    let pending = host.run(code).await;
    let files = host.files();
    assert_printed(
        &host.approve(&pending).await,
        "start\nstart one 4\nstart one root two ['a', 'b']\n",
    );
    assert_eq!((host.files(), host.calls_of("look").len()), (files, 1));
    host.cell.undo("last", false).await.unwrap();
    assert_eq!(host.files(), ["notes=start"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replay_that_diverges_puts_the_files_of_children_back() {
    let folder = TestFolder::new();
    folder.write("work/input", "a");
    let host = Host::with(&folder, |builder| builder.rule(Rule::ask("pay")));
    let pending = host.run(r#"get('input'); child("put('out', 'kept')"); pay('a')"#).await;
    folder.write("work/input", "b");
    assert_has(&host.approve(&pending).await.error.unwrap(), "the replay diverged");
    assert_eq!(host.files(), ["input=b", "out=kept"]);

    folder.write("work/input", "a");
    assert_printed(&host.resume("last").await, "");
    assert_eq!(host.files(), ["input=a", "out=kept"]);
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn a_run_that_starts_afresh_pays_for_no_answer_twice() {
    let folder = TestFolder::new();
    let host = Host::with(&folder, |builder| on_local(builder).rule(Rule::ask("pay")));
    let code = r#"import random
texts = ['a', 'b', 'c', 'a']; random.shuffle(texts)
print(sorted(ask(text) for text in texts)); put('log', 'root')
child("add('log', ' child'); look('once')"); add('log', ' end')
print(child("print(pay('a'), get('log'))"), end='')"#;
    let pending = host.run(code).await;
    assert_printed(&host.approve(&pending).await, "['A', 'A', 'B', 'C']\nA root child end\n");
    assert_eq!((host.calls_of("ask").len(), host.calls_of("look").len()), (4, 1));
    assert_eq!(host.files(), ["log=root child end"]);
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn a_run_is_not_started_afresh_after_a_write_of_its_child() {
    let folder = TestFolder::new();
    let host = Arc::new(Host::with(&folder, on_local));
    run_until_stop(&host, script(r#"child("pay('a')"); look('stop', delay=600)"#), "look").await;
    let refusal = host.cell.resumption("last", []).await.unwrap_err().to_string();
    assert_has(&refusal, "a run that it started has made a write (pay)");
}
