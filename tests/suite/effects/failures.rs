//! A failed write is not made, made or unknown, and a failed run says what it has already done.

use std::net::TcpListener;

use serde_json::json;
use toolcell::{Effects, Language, Limits, Script, Status, Tool, ToolError};

use super::{gather, tool};
use crate::rules::site::Site;
use crate::support::{TestFolder, assert_has, cell};

const PRINT_OUTCOME: &str = "from host_tools import *
def outcome(call, *arguments):
    try: call(*arguments)
    except ToolError as error: print(error.details.get('outcome'))
";

/// Each tool adds a line to the file `log`, and then ends in its own way.
const COMMANDS: &str = r#"
[tool.declines]
command = ["sh", "-c", "echo declines >>log; exit 75"]
not_made_exit_codes = [75]
[tool.crashes]
command = ["sh", "-c", "echo crashes >>log; exit 1"]
not_made_exit_codes = [75]
[tool.garbles]
command = ["sh", "-c", "echo garbles >>log; printf '\\377'"]
[tool.absent]
command = ["no-such-program"]
[tool.reverse]
command = ["sh", "-c", "echo reverse >>log"]
[effects]
declines = { retries = 1, compensate = "reverse" }
crashes = { retries = 1, compensate = "reverse" }
garbles = { retries = 1, compensate = "reverse" }
"#;

#[test]
fn a_command_is_retried_only_if_not_made_and_compensated_only_if_made() {
    let folder = TestFolder::new();
    folder.write("home/config.toml", COMMANDS);
    let code = format!("{PRINT_OUTCOME}for it in declines, crashes, garbles, absent: outcome(it)");
    let ran = folder.run(&["run", "-c", &code]);
    assert_eq!(ran.stdout, "not_made\nunknown\nmade\nnot_made\n");
    assert_has(&ran.stderr, "may or may not have taken effect:\n  crashes {}\n");
    assert_eq!(folder.read("log"), "declines\ndeclines\ncrashes\ngarbles\n");
    assert_eq!(
        folder.run(&["runs", "show", "last", "--json"]).json()["calls"][2]["outcome"],
        "made"
    );

    folder.write("log", "");
    let undone = folder.run(&["runs", "undo", "last"]);
    assert_eq!((undone.code, &*folder.read("log")), (1, "reverse\n"));
    assert_has(&undone.stdout, "crashes {}: its outcome is unknown");
    assert!(!undone.stdout.contains("declines") && !undone.stdout.contains("absent"));
}

#[test]
fn a_compensation_is_made_again_only_if_it_was_not_made() {
    for (compensation, code, times) in [("declines", 1, 4), ("crashes", 1, 1), ("garbles", 0, 1)] {
        let folder = TestFolder::new();
        folder
            .write("home/config.toml", format!("{COMMANDS}reverse.compensate = '{compensation}'"));
        folder.run(&["run", "-c", "from host_tools import reverse; reverse()"]);
        assert_eq!(folder.run(&["runs", "undo", "last"]).code, code);
        folder.run(&["runs", "undo", "last"]);
        assert_eq!(folder.read("log").matches(compensation).count(), times, "{compensation}");
    }
}

#[tokio::test]
async fn a_request_is_not_made_only_if_no_server_got_it() {
    let site = Site::start();
    let reserved = TcpListener::bind("127.0.0.1:0").unwrap();
    let closed = reserved.local_addr().unwrap().to_string();
    drop(reserved);
    let (urls, expected): (Vec<_>, String) = [
        (format!("http://{closed}/"), "not_made\n"),
        (site.url("/drop"), "unknown\n"),
        (site.url(&format!("/303?http://{closed}/")), "unknown\n"),
        (site.url("/307?ftp://localhost/"), "unknown\n"),
        (site.url("/cut"), "made\n"),
    ]
    .into_iter()
    .unzip();
    let builder = cell().allow_host(site.host()).allow_host(closed);
    let cell = builder.effects("http_request", Effects::default().retries(1)).build().unwrap();
    let code = format!("{PRINT_OUTCOME}for url in {urls:?}: outcome(http_request, url, 'POST')");
    assert_eq!(cell.run(code).await.unwrap().output, expected);
    assert_eq!(site.requests().len(), 4);
}

#[tokio::test]
async fn a_write_falls_back_only_if_it_was_not_made() {
    let with_failure = async |failure: fn() -> ToolError| {
        let effects = Effects::default().fallback("spare");
        let main = tool("main", effects, move |_, _| async move { Err(failure()) });
        let spare = tool("spare", Effects::default(), |_, _| async { Ok("spare".into()) });
        gather(cell().tool(main).tool(spare), "main.aio()").await.output
    };
    assert_eq!(with_failure(|| ToolError::new("closed").not_made()).await, "['spare']\n");
    assert_eq!(with_failure(|| ToolError::new("lost")).await, "");
    assert_eq!(with_failure(|| ToolError::new("garbled").made()).await, "");
}

fn charge() -> Tool {
    tool("charge", Effects::default(), |_, _| async { Ok(json!({"paid": true})) })
}

#[tokio::test]
async fn no_hint_leads_to_a_second_charge() {
    let cell = cell().tool(charge()).limits(Limits::default().max_writes(2)).build().unwrap();
    let python = |code| Script::new(format!("import asyncio; from host_tools import *\n{code}"));
    let javascript = "import { charge } from 'host_tools'; (await charge({ id: 0 })).a.b";
    for (script, hint) in [
        (python("await charge(0)"), "already made"),
        (python("await asyncio.gather(*(charge(n) for n in range(2)))"), "already made"),
        (python("await asyncio.gather(charge(0)['paid'])"), "already made"),
        (python("charge(0).paid"), "Tools return dicts"),
        (python("for n in range(9): charge(n)"), "Write less"),
        (Script::new(javascript).language(Language::JavaScript), ""),
    ] {
        let text = cell.run(script).await.unwrap().for_model();
        assert_has(&text, "Writes that were already made:\n  charge {\"id\":0}\n");
        assert_has(&text, "hint: Do not run the whole script again");
        assert_has(&text, hint);
    }
    assert_eq!(cell.run(python("charge(0);")).await.unwrap().for_model(), "");
    assert_eq!(cell.run(python("1 / 0")).await.unwrap().hint, None);
}

#[tokio::test]
async fn the_list_of_writes_is_masked_bounded_and_outlasts_a_pause() {
    let launch = tool("launch", Effects::default().approval(true), |_, _| async { Ok(1.into()) });
    let cell =
        cell().tool(charge()).tool(launch).secret("PIN", "plum-7731-quartz").build().unwrap();
    let code = "import os; from host_tools import *
for n in range(40): charge(n, 'x' * (125 + n) + os.environ['PIN'])
launch(); 1 / 0";
    let pending = cell.run(code).await.unwrap();
    assert_eq!(pending.status, Status::PendingApproval);
    let warning = pending.warning.unwrap();
    assert_has(&warning, "more, 40 in all");
    assert!(warning.len() < 1200 && !warning.contains("plum"), "{warning}");

    cell.answer(&pending.approval.unwrap(), toolcell::Answer::Once).await.unwrap();
    let failed = cell.run(cell.resumption(&pending.run_id, []).await.unwrap()).await.unwrap();
    assert_has(&failed.warning.unwrap(), "more, 41 in all");
}
