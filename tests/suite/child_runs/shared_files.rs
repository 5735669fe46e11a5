//! Files that a parent holds open across a call, and those that the children of a fork change.

use toolcell::{CellBuilder, Rule};

use super::host::{Host, assert_printed, script};
use super::undo::on_local;
use crate::support::{TestFolder, assert_has};

/// One child appends to the parent's open log, and two put a new file in its place.
const SHARED_LOG: &str = r#"log = open('log', 'a', buffering=1); log.write('a\n')
child("add('log', 'b')"); log.write('c\n')
for text in 'df':
    child(f"put('new', get('log') + '{text}'); os.replace('new', 'log')"); log.write('e\n')
pay('a'); log.write('g\n')"#;

async fn check_shared_log(change: fn(CellBuilder) -> CellBuilder, is_resumed: bool) {
    let folder = TestFolder::new();
    folder.write("work/log", "start");
    let host = Host::with(&folder, |builder| match is_resumed {
        true => change(builder).rule(Rule::ask("pay")),
        false => change(builder),
    });
    let mut result = host.run(SHARED_LOG).await;
    if is_resumed {
        result = host.approve(&result).await;
    }
    assert_printed(&result, "");
    assert_eq!(host.files(), ["log=starta\nbc\nde\nfe\ng\n"], "{}", result.for_model());
    host.cell.undo("last", false).await.unwrap();
    assert_eq!(host.files(), ["log=start"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_open_log_gets_the_writes_of_parent_and_children() {
    check_shared_log(|builder| builder, false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_open_log_loses_nothing_in_a_resume() {
    check_shared_log(|builder| builder, true).await;
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn an_open_log_loses_nothing_in_a_native_sandbox() {
    check_shared_log(on_local, false).await;
    check_shared_log(on_local, true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_open_log_loses_nothing_while_changes_are_held() {
    check_shared_log(|builder| builder.rule(Rule::ask("write_file").when("path", "x")), false)
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_open_file_that_a_child_removes_is_named_and_stops_a_resume() {
    let folder = TestFolder::new();
    let host = Host::with(&folder, |builder| builder.rule(Rule::ask("pay")));
    let code = r#"log = open('log', 'a'); child("os.remove('log'); put('out', 'kept')"); pay('a')"#;
    let pending = host.run(code).await;
    assert_has(pending.warning.as_ref().unwrap(), "has log open for writing");
    assert_has(&host.approve(&pending).await.error.unwrap(), "has log open for writing");
    assert_eq!(host.files(), ["out=kept"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_the_parent_has_removed_or_renamed_is_not_taken_for_its_successor() {
    let folder = TestFolder::new();
    let host = Host::new(&folder);
    let code = r#"one, two = open('one', 'a'), open('two', 'a')
os.remove('one'); os.rename('two', 'three')
child("put('one', '1'); put('two', '2'); os.remove('three')")
one.write('x'); two.write('x'); one.close(); two.close()"#;
    assert_printed(&host.run(code).await, "");
    assert_eq!(host.files(), ["one=1", "two=2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fork_applies_what_only_its_children_have_changed() {
    let folder = TestFolder::new();
    let host = Host::new(&folder);
    let session = host.cell.session("s");
    session.run(script("pass")).await.unwrap();
    let fork = session.fork("f").await.unwrap();
    for code in [r#"child("put('a', '1')")"#, r#"child("pass")"#, "put('b', '2')"] {
        assert_printed(&fork.run(script(code)).await.unwrap(), "");
    }
    let twin = fork.fork("g").await.unwrap();
    assert!(host.files().is_empty());
    assert_eq!(fork.apply().await.unwrap(), ["a", "b"]);
    assert_eq!(host.files(), ["a=1", "b=2"]);
    assert!(twin.apply().await.unwrap().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fork_whose_run_did_not_see_the_change_of_a_child_applies_nothing() {
    let folder = TestFolder::new();
    let host = Host::new(&folder);
    let session = host.cell.session("s");
    session.run(script("pass")).await.unwrap();
    let fork = session.fork("f").await.unwrap();
    for code in [r#"child("put('a', '1')")"#, "put('a', '2')"] {
        assert_printed(&fork.run(script(code)).await.unwrap(), "");
    }
    assert_has(&fork.apply().await.unwrap_err().to_string(), "nothing was applied");
    assert!(host.files().is_empty());
}
