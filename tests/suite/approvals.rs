//! Tests rules, and the ways to answer a question. `tests/peers` covers answers over MCP and HTTP.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use toolcell::{Answer, Effects, Error, Limit, Status, Tool, ToolError};

use crate::support::{TestFolder, assert_has, cell, finish};

const THREE_PAYMENTS: &str = "from host_tools import pay
pay('a'); print('first'); pay('b', 500); pay('b', 500); print('last')";

#[test]
fn with_nobody_to_ask_a_run_is_pending_until_it_is_approved() {
    let folder = TestFolder::bank();
    let ran = folder.run(&["run", "--json", "-c", THREE_PAYMENTS]);
    let result = ran.json();
    assert_eq!((ran.code, &result["status"]), (75, &json!("pending_approval")));
    assert_eq!(result["output"], "first\n");
    assert_eq!(result["approval"]["arguments"], json!({"to": "b", "cents": 500}));
    let id = result["run_id"].as_str().unwrap();
    assert_has(&folder.run(&["runs", "list"]).stdout, "pending_approval");

    assert_eq!(folder.run(&["runs", "resume", id]).code, 75);
    assert_has(&folder.run(&["runs", "approve", id, "--digest", "0"]).stderr, "another call");
    assert_eq!(folder.read("paid").lines().count(), 1);

    // An approval works from another folder. It covers one call only, so the run stops again when
    // the script repeats that call.
    assert_eq!(finish(folder.toolcell(&["runs", "approve", id]).current_dir("/")).code, 75);
    assert_eq!(folder.read("paid").lines().count(), 2);
    let ran = folder.run(&["runs", "approve", id]);
    assert_eq!((ran.code, &*ran.stdout), (0, "first\nlast\n"));
    assert_eq!(folder.read("paid").lines().count(), 3);

    let calls = &folder.run(&["runs", "show", id, "--json"]).json()["calls"];
    assert!(calls[0]["approved_by"].is_null());
    assert_has(calls[2]["approved_by"].as_str().unwrap(), "command line");
    assert_has(&folder.run(&["runs", "approve", id]).stderr, "no call of this run waits");
}

#[test]
fn a_lasting_approval_covers_only_those_arguments_until_it_is_revoked() {
    let folder = TestFolder::bank();
    folder.run(&["run", "-c", THREE_PAYMENTS]);
    assert_eq!(folder.run(&["runs", "approve", "last", "--for", "run"]).code, 0);
    assert_eq!(folder.run(&["run", "-c", THREE_PAYMENTS]).code, 75);
    assert_eq!(folder.run(&["runs", "approve", "last", "--for", "always"]).code, 0);
    assert_eq!(folder.run(&["run", "-c", THREE_PAYMENTS]).code, 0);
    assert_eq!(folder.run(&["run", "-c", &THREE_PAYMENTS.replace("500", "501")]).code, 75);

    let saved = folder.run(&["runs", "approvals", "--json"]).json();
    assert_eq!(folder.run(&["runs", "revoke", saved[0]["digest"].as_str().unwrap()]).code, 0);
    assert_eq!(folder.run(&["run", "-c", THREE_PAYMENTS]).code, 75);
}

#[test]
fn a_denied_run_stays_denied_and_a_script_cannot_catch_its_way_past() {
    let folder = TestFolder::bank();
    let code = "from host_tools import pay\ntry: pay('b', 500)\nexcept BaseException: pay('c')";
    assert_eq!(folder.run(&["run", "-c", code]).code, 75);
    assert_eq!(folder.run(&["runs", "deny", "last"]).code, 0);
    assert_has(&folder.run(&["runs", "resume", "last"]).stderr, "it was denied");
    assert_has(&folder.run(&["runs", "show", "last"]).stdout, "was denied by");
    assert!(!folder.path("paid").exists());
}

#[test]
fn flags_add_to_the_rules_and_outlast_a_pause() {
    let folder = TestFolder::bank();
    let ran =
        folder.run(&["run", "--allow", "pay", "-c", "from host_tools import *; pay('a thief')"]);
    assert_has(&ran.stderr, "the user has a rule for pay");
    assert_has(&folder.run(&["run", "--deny", "paay", "-c", "1"]).stderr, "paay");
    assert_eq!(folder.run(&["run", "--deny", "terminal", "-c", "1"]).code, 0);

    folder.run(&["run", "--deny", "mail", "-c", "from host_tools import *; pay('b', 500); mail()"]);
    assert_has(&folder.run(&["runs", "approve", "last"]).stderr, "the user has a rule for mail");

    folder.write("home/config.toml", "[[rule]]\naction = 'permit'\ntool = 'pay'");
    assert_has(&folder.run(&["run", "-c", "1"]).stderr, "[[rule]] 1: unknown variant `permit`");
}

#[test]
fn the_terminal_is_asked_and_shows_arguments_as_text() {
    let (folder, terminal) = (TestFolder::bank(), nix::pty::openpty(None, None).unwrap());
    let code = r"from host_tools import *
name = input('name? ')
try: pay('\x1b[2J\x9b\u202e', 500)
except ToolError as error: print(error)
pay(name, 500); pay(name, 500); print('done', input())";
    let [stdin, stdout, stderr] = [(); 3].map(|()| terminal.slave.try_clone().unwrap());
    let mut host = folder
        .toolcell(&["run", "-c", code])
        .stdin(stdin)
        .stdout(stdout)
        .stderr(stderr)
        .spawn()
        .unwrap();
    drop(terminal.slave);
    let mut screen = File::from(terminal.master);
    let mut reply = |prompt: &str, line: &str| {
        let mut shown = Vec::new();
        while !shown.ends_with(prompt.as_bytes()) {
            let mut byte = [0];
            screen
                .read_exact(&mut byte)
                .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&shown)));
            shown.extend(byte);
        }
        screen.write_all(line.as_bytes()).unwrap();
        String::from_utf8(shown).unwrap()
    };
    reply("name? ", "ada\ny\n");
    assert_has(&reply("[l]ater: ", "what\n"), r"\u001b[2J\u{9b}\u{202e}");
    reply("[l]ater: ", "n\n");
    assert_has(&reply("[l]ater: ", "r\n"), "the call was denied");
    // What was typed ahead went to the script, and approved nothing.
    reply("done y", "");
    assert!(host.wait().unwrap().success());
    assert_eq!(folder.read("paid"), "{\"to\":\"ada\",\"cents\":500}\n".repeat(2));
}

fn guarded(made: &Arc<Mutex<u32>>) -> Tool {
    let made = made.clone();
    let count = move |_| {
        *made.lock().unwrap() += 1;
        async { Ok(json!("made")) }
    };
    Tool::from_schema("launch", "", json!({"type": "object"}), count)
        .effects(Effects::default().approval(true))
}

#[tokio::test]
async fn the_clock_stops_while_a_callback_thinks() {
    let made = Arc::default();
    let slow = cell().tool(guarded(&made)).on_approval(|question| async move {
        assert_eq!(question.tool, "launch");
        tokio::time::sleep(Duration::from_secs(4)).await;
        Answer::Once
    });
    let script = toolcell::Script::new("import host_tools; print(host_tools.launch())");
    let result = slow.build().unwrap().run(script.timeout(Duration::from_secs(3))).await.unwrap();
    assert_eq!((result.status, &*result.output), (Status::Success, "made\n"));
}

#[tokio::test]
async fn silence_is_no_approval_and_a_later_cell_can_go_on() {
    let made = Arc::default();
    let silent = cell().tool(guarded(&made)).on_approval(|_| std::future::pending());
    let silent = silent.approval_timeout(Duration::from_millis(50)).build().unwrap();
    let pending = silent.run("import host_tools; print(host_tools.launch())").await.unwrap();
    assert_eq!((pending.status, *made.lock().unwrap()), (Status::PendingApproval, 0));
    drop(silent);

    let wider = cell().tool(guarded(&made)).env("A", "b").build().unwrap();
    let question = pending.approval.unwrap();
    assert!(
        matches!(wider.answer(&question, Answer::Once).await, Err(Error::Unsafe(why)) if why.contains("--env"))
    );

    let same = cell().tool(guarded(&made)).build().unwrap();
    same.answer(&question, Answer::Once).await.unwrap();
    let script = same.resumption(&pending.run_id, []).await.unwrap();
    assert!(same.resumption(&pending.run_id, []).await.is_err());
    assert_eq!(same.run(script).await.unwrap().output, "made\n");
    assert_eq!(*made.lock().unwrap(), 1);
}

#[tokio::test]
async fn the_clock_runs_while_the_script_works_beside_a_question() {
    let never = cell().tool(guarded(&Arc::default())).on_approval(|_| std::future::pending());
    let hang = Tool::new("hang", "", |_: Value| std::future::pending::<Result<(), ToolError>>());
    let cell = never.tool(hang).approval_timeout(Duration::from_secs(60)).build().unwrap();
    let beside_a_question = async |work: &str| {
        let code = format!(
            "import asyncio, time; from host_tools import *
question = asyncio.ensure_future(launch.aio()); await asyncio.sleep(0.1)\n{work}"
        );
        let script = toolcell::Script::new(code).timeout(Duration::from_secs(1));
        assert_eq!(cell.run(script).await.unwrap().limit, Some(Limit::Time), "{work}");
    };
    tokio::join!(
        beside_a_question("while True: await asyncio.sleep(0.1)"),
        beside_a_question("while True: time.sleep(0.1)"),
        beside_a_question("while True: pass"),
        beside_a_question("hang()"),
    );
}

#[test]
fn an_approved_command_is_asked_about_again_in_another_sandbox() {
    let folder = TestFolder::bank();
    let run = |code: &str, flags: &[&str]| {
        let code = format!("from host_tools import *; {code}");
        let mut command = folder.toolcell(&["run", "--ask=terminal", "-c", &code]);
        finish(command.args(flags).env("PATH", "/usr/bin:/bin")).code
    };
    let approve = || {
        let mut command = folder.toolcell(&["runs", "approve", "last", "--for=always"]);
        assert_eq!(finish(command.env("PATH", "/usr/bin:/bin")).code, 0);
    };
    assert_eq!(run("terminal('true')", &["--backend=local"]), 75);
    approve();
    assert_eq!(run("terminal('true', timeout=180, workdir='.')", &["--terminal=local"]), 0);
    for elsewhere in [
        &["--backend=local", "--unconfined"][..],
        &["--backend=local", "--network"],
        &["--backend=command", "--command=sh"],
    ] {
        assert_eq!(run("terminal('true')", elsewhere), 75, "{elsewhere:?}");
    }
    let mut moved = folder.toolcell(&["runs", "approve", "last", "--command=nice sh"]);
    assert_has(&finish(&mut moved).stderr, "host or image was");

    // A tool of the host does the same wherever its script runs.
    assert_eq!(run("pay('a', 500)", &[]), 75);
    approve();
    assert_eq!(run("pay('a', 500.0)", &["--backend=local"]), 0);
}

#[test]
fn a_dry_run_refuses_an_unconfined_script_and_skips_an_unconfined_terminal() {
    let folder = TestFolder::new();
    let touch = format!("touch {}", folder.path("touched").display());
    let dry_run = |code: String, sandbox: &str| {
        let mut command =
            folder.toolcell(&["run", "--dry-run", "--unconfined", sandbox, "-c", &code]);
        finish(command.env("PATH", "/usr/bin:/bin"))
    };
    let refused = dry_run(format!("import os; os.system({touch:?})"), "--backend=local");
    assert_has(&refused.stderr, "a dry run is refused");
    let skipped =
        dry_run(format!("import host_tools; host_tools.terminal({touch:?})"), "--terminal=local");
    assert_has(&(skipped.stdout + &skipped.stderr), "Not called: terminal");
    assert!(!folder.path("touched").exists());
}
