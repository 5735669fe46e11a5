//! A child's question is asked through its root.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use toolcell::{Answer, Rule, Status};

use super::host::{Host, assert_printed, script};
use crate::support::{TestFolder, assert_has};

#[tokio::test(flavor = "multi_thread")]
async fn the_root_waits_for_the_answer_and_uses_it_once() {
    let folder = TestFolder::new();
    let host = Host::with(&folder, |builder| builder.rule(Rule::ask("pay")));
    let code = r#"ask('root'); put('log', 'root ')
inner = "add('log', 'inner '); ask('inner'); pay('a'); pay('a'); print('paid')"
print(child(f"add('log', 'outer '); print(child({inner!r}), end='')"), end='')
add('log', 'end')"#;
    let first = host.run(code).await;
    assert_eq!(first.status, Status::PendingApproval);
    assert_eq!(first.approval.as_ref().unwrap().run_id, first.run_id);
    let child_id = format!("{}-2-0", first.run_id);
    let refusal = host.cell.resumption(&child_id, []).await.unwrap_err().to_string();
    assert_has(&refusal, &format!("only as a part of run {}", first.run_id));

    let second = host.approve(&first).await;
    assert_eq!((second.status, host.calls_of("pay").len()), (Status::PendingApproval, 1));
    assert_printed(&host.approve(&second).await, "paid\n");
    assert_eq!(host.calls_of("pay"), ["a", "a"]);
    assert_eq!(host.calls_of("ask"), ["root", "inner"]);
    assert_eq!(host.files(), ["log=root outer inner end"]);

    host.cell.undo("last", false).await.unwrap();
    assert!(host.files().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn waiting_for_the_approver_of_the_root_stops_every_clock() {
    let folder = TestFolder::new();
    let asked = Arc::new(Mutex::new(Vec::new()));
    let record = asked.clone();
    let host = Host::with(&folder, |builder| {
        builder.rule(Rule::ask("pay")).on_approval(move |question| {
            let is_first = record.lock().unwrap().is_empty();
            record.lock().unwrap().push(question.run_id);
            async move {
                if !is_first {
                    return Answer::Deny;
                }
                tokio::time::sleep(Duration::from_secs(5)).await;
                Answer::Once
            }
        })
    });
    host.run("pass").await;
    let code =
        r#"print(child("""print(child("print(pay('a')); pay('b')", seconds=4))""", seconds=4))"#;
    let result = host.cell.run(script(code).timeout(Duration::from_secs(4))).await.unwrap();
    assert!(result.output.starts_with("A\n"), "{}", result.for_model());
    assert_has(&result.output, "the call was denied");
    assert_eq!(*asked.lock().unwrap(), [result.run_id.as_str(); 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_of_a_sibling_ends_before_the_root_is_suspended() {
    let folder = TestFolder::new();
    let host = Host::with(&folder, |builder| builder.rule(Rule::ask("pay").when("text", "big")));
    let code = r#"print(spawn(["print(pay('slow', delay=1))", "look('a', after='slow'); print(pay('big'))"]))"#;
    let pending = host.run(code).await;
    assert_eq!(pending.status, Status::PendingApproval);
    assert_printed(&host.approve(&pending).await, "['SLOW\\n', 'BIG\\n']\n");
    assert_eq!(host.calls_of("pay"), ["slow", "big"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_held_changes_of_a_child_are_approved_through_the_root() {
    let folder = TestFolder::new();
    folder.write("work/notes", "old");
    let host = Host::with(&folder, |builder| builder.rule(Rule::ask("write_file")));
    let code =
        r#"print(get('notes')); child("pay('a'); put('notes', 'new')"); print(get('notes'))"#;
    let pending = host.run(code).await;
    assert_has(&pending.approval.as_ref().unwrap().describe(), "+new");
    assert_has(&host.cell.diff("last").await.unwrap(), "+new");
    assert_eq!(host.files(), ["notes=old"]);

    assert_printed(&host.approve(&pending).await, "old\nnew\n");
    assert_eq!((host.files(), host.calls_of("pay")), (vec!["notes=new".into()], vec!["a".into()]));
    host.cell.undo("last", false).await.unwrap();
    assert_eq!(host.files(), ["notes=old"]);
}
