//! Undoing and resuming runs over HTTP.

use serde_json::{Value, json};

use super::server::{APPROVAL_TOKEN, Reply, Server, TOKEN, eventually, request};
use crate::support::{TestFolder, assert_has};

const WRITABLE: [&str; 3] = ["--workspace", "work", "--write"];
const EDIT_AND_PAY: &str = "import host_tools\n\
    open('notes', 'w').write('new\\n')\n\
    open('made', 'w').write('x')\n\
    host_tools.pay(to='ada', cents=5)";
/// `wire` is a write that adds a line to `wired`, and `wait` is a read. Neither answers until the
/// file `go` exists, or the test's folder is gone.
const SLOW_TOOLS: &str = r#"
[tool.wire]
command = ["sh", "-c", "echo >>wired; while [ ! -e go -a -e wired ]; do sleep 0.05; done; printf 7"]

[tool.wait]
command = ["sh", "-c", "echo >>waited; while [ ! -e go -a -e waited ]; do sleep 0.05; done"]

[effects.wait]
read_only = true

[effects.mail]
compensate = { tool = "wire" }
"#;

fn start(flags: &[&str]) -> Server {
    let folder = TestFolder::bank();
    folder.write("home/config.toml", folder.read("home/config.toml") + SLOW_TOOLS);
    folder.write("work/notes", "old\n");
    Server::start_in(folder, flags)
}

/// Runs a script to its end, and returns the run's id.
fn execute(server: &Server, code: &str) -> String {
    let result = Reply::read(&server.begin(json!({"code": code}))).json();
    assert_eq!(result["status"], "success", "{result}");
    result["run_id"].as_str().unwrap().to_owned()
}

fn post(server: &Server, run_id: &str, action: &str, token: &str, body: &str) -> Reply {
    server.ask(&format!("POST /v1/runs/{run_id}/{action}"), token, body)
}

fn show(server: &Server, run_id: &str) -> Value {
    server.ask(&format!("GET /v1/runs/{run_id}"), TOKEN, "").json()
}

/// How many calls a tool has noted in `file`.
fn calls_in(server: &Server, file: &str) -> usize {
    std::fs::read_to_string(server.folder.path(file)).unwrap_or_default().lines().count()
}

fn wait_for_calls(server: &Server, file: &str, count: usize) {
    eventually(|| (calls_in(server, file) == count).then_some(()));
}

/// Returns the refusal's message.
#[track_caller]
fn assert_refused(reply: Reply, status: u16, cause: &str) -> String {
    assert_eq!(reply.status, status, "{}", reply.body);
    let message = reply.json()["error"].as_str().unwrap().to_owned();
    assert_has(&message, cause);
    message
}

/// Kills the server while `code` is in the tool that writes `file`, and returns the run's id.
fn crash_during(server: &mut Server, code: &str, file: &str) -> String {
    let _client = server.begin(json!({"code": code}));
    wait_for_calls(server, file, 1);
    server.kill_and_restart();
    server.wait_for_runs("crashed", 1).remove(0)
}

#[test]
fn an_undo_restores_files_and_compensates_writes_and_its_preview_changes_nothing() {
    let server = start(&WRITABLE);
    let run = execute(&server, EDIT_AND_PAY);

    let preview = post(&server, &run, "undo", APPROVAL_TOKEN, r#"{"dry_run": true}"#).json();
    assert_eq!(preview["dry_run"], true);
    assert_has(preview["diff"].as_str().unwrap(), "-new\n+old\n");
    assert_eq!(server.folder.read("work/notes"), "new\n");
    assert_eq!(calls_in(&server, "refunded"), 0);
    assert_eq!(show(&server, &run)["undone"], "no");

    let report = post(&server, &run, "undo", APPROVAL_TOKEN, "").json();
    assert_eq!(report["restored"], json!(["made", "notes"]));
    assert_eq!(report["compensated"], preview["compensated"]);
    assert_eq!(report["not_undone"], json!([]));
    assert_eq!(server.folder.read("work/notes"), "old\n");
    assert!(!server.folder.path("work/made").exists());
    assert_has(&server.folder.read("refunded"), "ada");
    assert_eq!(show(&server, &run)["undone"], "wholly");

    assert_refused(post(&server, &run, "undo", APPROVAL_TOKEN, ""), 409, "undone already");
    assert_eq!(calls_in(&server, "refunded"), 1);
}

#[test]
fn a_later_edit_stops_an_undo_unless_it_is_kept() {
    let server = start(&WRITABLE);
    let run = execute(&server, EDIT_AND_PAY);
    server.folder.write("work/notes", "edited\n");

    for body in ["", r#"{"dry_run": true}"#] {
        let reply = post(&server, &run, "undo", APPROVAL_TOKEN, body);
        let message = assert_refused(reply, 409, r#"{"keep_edits": true}"#);
        assert!(message.contains("notes") && !message.contains("--keep-edits"), "{message}");
    }
    assert!(server.folder.path("work/made").exists());
    assert_eq!(calls_in(&server, "refunded"), 0);

    let report = post(&server, &run, "undo", APPROVAL_TOKEN, r#"{"keep_edits": true}"#).json();
    assert_eq!(report["restored"], json!(["made"]));
    assert_has(report["not_undone"][0].as_str().unwrap(), "notes");
    assert_eq!(server.folder.read("work/notes"), "edited\n");
    assert_eq!(calls_in(&server, "refunded"), 1);
}

#[test]
fn no_spelling_of_the_path_lets_the_agents_token_undo() {
    let server = start(&WRITABLE);
    let run = execute(&server, EDIT_AND_PAY);
    assert_refused(post(&server, &run, "undo", "", ""), 401, "token");
    assert_refused(post(&server, &run, "undo", TOKEN, r#"{"dry_run": true}"#), 403, "approval");
    for path in [
        "/v1/runs/last/undo",
        "/v1/runs/%6cast/undo",
        "/v1/runs/last/undo?x=/resume",
        "/v1/runs/last/undo#/resume",
        "http://localhost/v1/runs/last/undo",
        "/v1/runs/last/undo/",
        "/v1/runs/last/undo/.",
        "/v1/runs/last/undo;x",
        "/v1/runs/last/UNDO",
        "/v1/runs/last/%75ndo",
        "/v1/runs/last%2Fundo",
        "/v1/%72uns/last/undo",
        "//v1/runs/last/undo",
        "/v1/tools/../runs/last/undo",
    ] {
        let status = server.ask(&format!("POST {path}"), TOKEN, "").status;
        assert!([403, 404, 405].contains(&status), "{path} got {status}");
    }
    assert_eq!(show(&server, &run)["undone"], "no");
    assert_eq!(post(&server, "last", "undo", APPROVAL_TOKEN, "").status, 200);
}

#[test]
fn a_mistaken_request_is_refused_and_changes_nothing() {
    let server = start(&WRITABLE);
    let run = execute(&server, EDIT_AND_PAY);
    for (action, body, cause) in [
        ("undo", r#"{"dryrun": true}"#, "unknown field `dryrun`"),
        ("undo", r#"{"dry_run": "yes"}"#, "boolean"),
        ("undo", "[]", "one JSON object"),
        ("undo?dry_run=true", "", "in the body"),
        ("resume", r#"{"skip": [1]}"#, "unknown field `skip`"),
        ("resume", r#"{"done": {"first": null}}"#, "bad body"),
        ("resume", r#"{"done": {"1": null}, "not_done": [1]}"#, "both"),
    ] {
        assert_refused(post(&server, &run, action, APPROVAL_TOKEN, body), 400, cause);
    }
    for action in ["undo", "resume"] {
        assert_refused(post(&server, "unknown", action, APPROVAL_TOKEN, ""), 404, "no such run");
    }
    assert_refused(post(&server, &run, "resume", TOKEN, ""), 409, "it has ended");
    assert_eq!(server.folder.read("work/notes"), "new\n");
}

#[test]
fn approving_a_compensation_continues_the_undo() {
    let server = start(&["--workspace", "work", "--write", "--ask", "refund"]);
    let run = execute(&server, EDIT_AND_PAY);
    let report = post(&server, &run, "undo", APPROVAL_TOKEN, "").json();
    assert_eq!(report["approval"]["tool"], "refund");
    assert_eq!(calls_in(&server, "refunded"), 0);

    let answer = json!({"digest": report["approval"]["digest"]}).to_string();
    let approved = post(&server, &run, "approve", APPROVAL_TOKEN, &answer).json();
    assert_eq!(approved["undo"]["not_undone"], json!([]), "{approved}");
    assert_eq!(calls_in(&server, "refunded"), 1);
    assert_eq!(show(&server, &run)["undone"], "wholly");
}

#[test]
fn a_run_with_other_options_or_another_workspace_is_left_to_the_command_line() {
    let server = start(&WRITABLE);
    server.folder.write("other/notes", "old\n");
    let run_in = |folder: &str, code: &str| {
        let flags = ["run", "--json", "--timeout=99", "--write", "--workspace", folder, "-c", code];
        server.folder.run(&flags).json()["run_id"].as_str().unwrap().to_owned()
    };
    let edit = "open('notes', 'w').write('new')";

    let elsewhere = run_in("other", edit);
    assert_refused(post(&server, &elsewhere, "undo", APPROVAL_TOKEN, ""), 409, "had the workspace");
    assert_eq!(server.folder.read("other/notes"), "new");

    let files_only = run_in("work", edit);
    assert_eq!(post(&server, &files_only, "undo", APPROVAL_TOKEN, "").status, 200);
    assert_eq!(server.folder.read("work/notes"), "old\n");

    let pending = run_in("work", &format!("{EDIT_AND_PAY}\nhost_tools.pay(cents=500)"));
    for action in ["undo", "resume"] {
        let command = format!("toolcell runs {action} {pending}");
        assert_refused(post(&server, &pending, action, APPROVAL_TOKEN, ""), 409, &command);
    }
    assert_eq!(server.folder.read("work/notes"), "new\n");
}

#[test]
fn an_undo_outlasts_its_client_and_a_shutdown() {
    let mut server = start(&[]);
    let run = execute(&server, "import host_tools; host_tools.mail()");
    let client = server.send(&request("POST /v1/runs/last/undo", APPROVAL_TOKEN, ""));
    wait_for_calls(&server, "wired", 1);
    drop(client);
    assert_refused(post(&server, &run, "undo", APPROVAL_TOKEN, ""), 409, "being resumed or undone");

    server.terminate();
    eventually(|| (server.ask("GET /health", "", "").status == 503).then_some(()));
    assert_refused(post(&server, &run, "undo", APPROVAL_TOKEN, ""), 503, "shutting down");
    server.folder.write("go", "");
    eventually(|| server.has_exited().then_some(()));
    assert_eq!(server.folder.run(&["runs", "show", &run, "--json"]).json()["undone"], "wholly");
}

#[test]
fn a_resume_after_the_server_was_killed_repeats_no_write() {
    let mut server = start(&WRITABLE);
    let code = "from host_tools import pay, wait\n\
        open('notes', 'a').write('more\\n')\n\
        pay(to='ada'); wait(); pay(to='bob'); print('all paid')";
    let run = crash_during(&mut server, code, "waited");
    assert_eq!(calls_in(&server, "paid"), 1);

    server.folder.write("go", "");
    let result = post(&server, &run, "resume", TOKEN, "").json();
    assert_eq!(result["output"], "all paid\n", "{result}");
    assert_eq!(result["run_id"], run);
    assert_eq!(calls_in(&server, "paid"), 2);
    assert_eq!(server.folder.read("work/notes"), "old\nmore\n");
}

#[test]
fn only_the_approval_token_settles_a_write_in_doubt() {
    for (findings, output, writes) in
        [(r#"{"done": {"1": "found"}}"#, "found\n", 1), (r#"{"not_done": [1]}"#, "7\n", 2)]
    {
        let mut server = start(&[]);
        let run = crash_during(&mut server, "import host_tools; print(host_tools.wire())", "wired");
        server.folder.write("go", "");

        let message = assert_refused(post(&server, &run, "resume", TOKEN, ""), 409, "call 1: wire");
        assert_has(&message, r#"{"not_done": [1]}"#);
        assert!(!message.contains("--done"), "{message}");
        assert_refused(post(&server, &run, "resume", TOKEN, findings), 403, "approval token");
        let other_call = post(&server, &run, "resume", APPROVAL_TOKEN, r#"{"not_done": [2]}"#);
        assert_refused(other_call, 400, "not in doubt");
        assert_eq!(calls_in(&server, "wired"), 1);

        let result = post(&server, &run, "resume", APPROVAL_TOKEN, findings).json();
        assert_eq!(result["output"], output, "{result}");
        assert_eq!(calls_in(&server, "wired"), writes);
    }
}

#[test]
fn a_resumed_run_is_queued_listed_once_and_can_be_cancelled() {
    let server = start(&["--jobs", "1", "--queue", "1"]);
    let code = "import host_tools; host_tools.pay(to='ada'); host_tools.wait(); print('done')";
    let first = server.begin(json!({"code": code}));
    wait_for_calls(&server, "waited", 1);
    let run = server.wait_for_runs("running", 1).remove(0);
    assert_refused(post(&server, &run, "resume", TOKEN, ""), 409, "still going on");
    post(&server, &run, "cancel", TOKEN, "");
    assert_eq!(Reply::read(&first).json()["status"], "interrupted");

    let resume = request(&format!("POST /v1/runs/{run}/resume"), TOKEN, "");
    let busy = server.begin(json!({"code": super::SLEEP}));
    server.wait_for_runs("running", 1);
    let second = server.send(&resume);
    assert_eq!(server.wait_for_runs("queued", 1), [run.as_str()]);
    assert_eq!(show(&server, &run)["state"], "queued");
    assert!(server.runs("finished").is_empty());
    drop(busy);
    wait_for_calls(&server, "waited", 2);
    assert_eq!(post(&server, &run, "cancel", TOKEN, "").json()["state"], "running");
    assert_eq!(Reply::read(&second).json()["status"], "interrupted");

    // This time the client leaves, and the run goes on without it.
    let third = server.send(&resume);
    wait_for_calls(&server, "waited", 3);
    drop(third);
    std::thread::sleep(std::time::Duration::from_millis(300));
    server.folder.write("go", "");
    server.wait_for_runs("finished", 2);
    assert_eq!(show(&server, &run)["result"]["output"], "done\n");
    assert_eq!(calls_in(&server, "paid"), 1);
}
