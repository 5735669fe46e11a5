//! Tests `toolcell batch`.

mod library;

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Child, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::support::{TestFolder, assert_has};

const RESUME: [&str; 5] = ["batch", "jobs.jsonl", "--out", "results.jsonl", "--resume"];

fn lines(jobs: impl IntoIterator<Item = Value>) -> String {
    jobs.into_iter().map(|job| format!("{job}\n")).collect()
}

#[track_caller]
fn by_id(results: &str) -> BTreeMap<String, Value> {
    let parsed = results.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let by_id = BTreeMap::from_iter(
        parsed.map(|result| (result["id"].to_string().replace('"', ""), result)),
    );
    assert_eq!(by_id.len(), results.lines().count(), "a job has two results");
    by_id
}

fn payments(folder: &TestFolder) -> Vec<String> {
    let paid = std::fs::read_to_string(folder.path("paid")).unwrap_or_default();
    paid.split("\"to\":\"")
        .skip(1)
        .filter_map(|rest| Some(rest.split_once('"')?.0.to_owned()))
        .collect()
}

fn until(batch: &mut Child, holds: impl Fn() -> bool) {
    while !holds() && batch.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_runaway_job_costs_only_itself() {
    let folder = TestFolder::new();
    folder.write("list/echo.py", "import sys; print(sys.stdin.read())");
    folder.write(
        "list/jobs.jsonl",
        lines([
            json!({"id": "spin", "code": "while True: pass", "cpu_time": 0.3}),
            json!({"id": "hang", "code": "import time; time.sleep(999)", "timeout": "0.3s"}),
            json!({"id": "hog", "code": "x = bytearray(1 << 30)", "memory": "64MiB"}),
            json!({"id": "wide", "code": "1", "timeout": 9999}),
            json!({"id": "lost", "file": "absent.py"}),
            json!({"id": 7, "file": "echo.py", "input": {"n": 1}, "lang": null}),
        ]),
    );
    let ran = folder.run(&["batch", "list/jobs.jsonl", "--jobs", "2"]);
    let results = by_id(&ran.stdout);
    assert_eq!(["spin", "hang", "hog"].map(|id| &results[id]["limit"]), ["cpu", "time", "memory"]);
    assert_has(results["wide"]["error"].as_str().unwrap(), "can only tighten");
    assert_has(results["lost"]["error"].as_str().unwrap(), "line 5: cannot run list/absent.py");
    assert_eq!(
        (ran.code, &results["7"]["id"], &results["7"]["output"]),
        (1, &json!(7), &json!("{\"n\":1}\n"))
    );
    assert_has(&ran.stderr, "6 jobs, 3 failed, 1 succeeded, 2 timed out");
}

#[test]
fn bad_lines_are_named_and_the_rest_run() {
    let folder = TestFolder::new();
    let good = |id| json!({"id": id, "code": "print(1)"}).to_string();
    let long = "x".repeat(17 << 20);
    let deep = format!("{{\"input\": {}{}}}", "[".repeat(1000), "]".repeat(1000));
    let all = [
        &*good("a"),
        "",
        "{oops",
        &good("a"),
        r#"{"code": "1"}"#,
        r#"{"id": "b", "code": "1", "timeot": 1}"#,
        &long,
        &deep,
        "[]",
    ];
    folder.write(
        "jobs.jsonl",
        [all.join("\n").as_bytes(), b"\n\"\xe9\"\n", good("z").as_bytes()].concat(),
    );
    let ran = folder.run(&["batch", "jobs.jsonl"]);
    for told in [
        "line 3: each line must be one JSON object",
        "line 4: duplicate id \"a\", which line 1 has",
        "line 5: it needs an \"id\"",
        "line 6: there is no field \"timeot\"",
        "line 7: it is longer than the limit",
        "recursion limit",
        "line 9: each line",
        "line 10: it is not UTF-8",
    ] {
        assert_has(&ran.stderr, told);
    }
    let statuses =
        Vec::from_iter(by_id(&ran.stdout).into_values().map(|result| result["status"].clone()));
    assert_eq!((ran.code, json!(statuses)), (1, json!(["success", "error", "success"])));
}

#[test]
fn a_file_as_editors_save_it_gives_the_same() {
    let text = "\u{feff}{\"id\": \"é\", \"code\": \"print('é')\"}\r\n  \r\n{\"id\": 2, \"max_output\": 100.0, \"code\": \"print(2)\"}";
    for bytes in [text.into(), Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))] {
        let folder = TestFolder::new();
        folder.write("jobs.jsonl", bytes);
        let ran = folder.run(&["batch", "jobs.jsonl"]);
        assert_eq!(
            (ran.code, &by_id(&ran.stdout)["é"]["output"]),
            (0, &json!("é\n")),
            "{}",
            ran.stderr
        );
    }
}

#[test]
fn each_job_has_its_own_files_and_artifacts() {
    let folder = TestFolder::new();
    let job = |id| json!({"id": id, "code": "import os; assert not os.listdir(); open('out.txt', 'w').write(input())", "input": id});
    folder.write("jobs.jsonl", lines(["a", "../b", ".git", "x/y", "x_y"].map(job)));
    assert_eq!(folder.run(&["batch", "jobs.jsonl", "--artifacts", "kept"]).code, 0);
    assert_eq!(
        (&*folder.read("kept/a/out.txt"), folder.path("kept").read_dir().unwrap().count()),
        ("a", 5)
    );
}

#[test]
fn results_are_never_overwritten_or_forged_and_a_torn_one_is_redone() {
    let folder = TestFolder::new();
    folder.write("jobs.jsonl", lines((0..3).map(|id| json!({"id": id, "code": "print(1)"}))));
    let earlier = "{\"id\":0,\"status\":\"success\"}\n{\"id\":1,\"status\":\"succ";
    folder.write("results.jsonl", earlier);
    assert_has(&folder.run(&RESUME[..4]).stderr, "pass --resume");
    assert_has(
        &folder.run(&["batch", "jobs.jsonl", "--out", "jobs.jsonl", "--resume"]).stderr,
        "line 1 is not a result",
    );
    assert_eq!(folder.read("results.jsonl"), earlier);
    assert_eq!(folder.run(&RESUME).code, 0);
    let outputs = Vec::from_iter(
        by_id(&folder.read("results.jsonl")).into_values().map(|result| result["output"].clone()),
    );
    assert_eq!(json!(outputs), json!([null, "1\n", "1\n"]));
    assert!(!folder.path("results.jsonl.resume").exists());

    folder.write(
        "work/jobs.jsonl",
        lines(
            ["jobs.jsonl", "out"].map(|id| json!({"id": id, "code": format!("open('{id}', 'a')")})),
        ),
    );
    let ran = folder.run(&[
        "batch",
        "work/jobs.jsonl",
        "--out",
        "work/out",
        "--workspace",
        "work",
        "--write",
    ]);
    assert_has(&ran.stderr, "2 jobs, 2 failed");
    assert_has(
        &folder.run(&["batch", "jobs.jsonl", "--out", "/dev/full"]).stderr,
        "cannot write a result: No space left",
    );
}

#[test]
fn a_backend_that_is_down_costs_no_job() {
    let folder = TestFolder::new();
    folder.write("jobs.jsonl", lines([json!({"id": 1, "code": "1"})]));
    assert_eq!(
        folder.run(&[&RESUME[..], &["--backend", "command", "--command", "false"]].concat()).code,
        125
    );
    assert_eq!((folder.run(&RESUME).code, by_id(&folder.read("results.jsonl")).len()), (0, 1));
}

#[test]
fn ctrl_c_leaves_running_jobs_for_resume() {
    let folder = TestFolder::bank();
    let code = "import os, time, host_tools\nif n := input(): host_tools.pay(n)\nwhile not os.path.exists('go'): time.sleep(0.05)";
    folder.write("work/stay", "");
    folder.write(
        "jobs.jsonl",
        lines(["\n", "a"].map(
            |input| json!({"id": input.len() + input.trim().len(), "code": code, "input": input}),
        )),
    );
    let arguments = [&RESUME[..], &["--workspace", "work"]].concat();
    let mut batch = folder.toolcell(&arguments).stderr(Stdio::null()).spawn().unwrap();
    until(&mut batch, || !payments(&folder).is_empty());
    assert_has(&folder.run(&arguments).stderr, "another batch is writing");
    kill(Pid::from_raw(batch.id() as i32), Signal::SIGINT).unwrap();
    assert_eq!((batch.wait().unwrap().code(), &*folder.read("results.jsonl")), (Some(130), ""));

    let mut batch = folder.toolcell(&arguments).stderr(Stdio::null()).spawn().unwrap();
    // A replay must find the workspace as it was.
    std::thread::sleep(Duration::from_secs(2));
    folder.write("work/go", "");
    batch.wait().unwrap();
    let results = by_id(&folder.read("results.jsonl"));
    assert_eq!(
        (results.len(), &results["1"]["status"], payments(&folder)),
        (2, &json!("success"), vec!["a".into()])
    );
}

#[test]
fn a_write_in_doubt_gives_an_error_and_is_not_made_again() {
    let folder = TestFolder::new();
    folder.write("home/config.toml", "[tool.slow]\ncommand = ['sh', '-c', 'echo >>made; sleep 5']");
    folder.write(
        "jobs.jsonl",
        lines([json!({"id": "a", "code": "import host_tools; host_tools.slow()"})]),
    );
    let mut batch = folder.toolcell(&RESUME).spawn().unwrap();
    until(&mut batch, || folder.path("made").exists());
    batch.kill().and_then(|()| batch.wait()).unwrap();
    assert_has(
        &folder.run(&[&RESUME[..], &["--journal=false"]].concat()).stderr,
        "needs the journal",
    );
    assert_has(
        &folder.run(&[&RESUME[..], &["--tools="]].concat()).stderr,
        "grants must be the same",
    );
    assert_eq!((folder.run(&RESUME).code, &*folder.read("made")), (1, "\n"));
    assert_has(&folder.read("results.jsonl"), "the outcome of a write is unknown");
}

#[test]
fn a_checkpoint_of_format_1_is_taken_up() {
    let folder = TestFolder::new();
    folder.write("jobs.jsonl", lines([json!({"id": 1, "code": "1"})]));
    let mut file = std::fs::File::create(folder.path("results.jsonl.resume")).unwrap();
    write!(
        file,
        r#"{{"version":1,"batch":3735928559,"started_at":1798272000000000,"home":{:?}}}"#,
        folder.path("home")
    )
    .unwrap();
    assert_eq!(folder.run(&[&RESUME[..], &["--keep-runs", "100y"]].concat()).code, 0);
    let run_id = by_id(&folder.read("results.jsonl"))["1"]["run_id"].to_string();
    assert!(
        run_id.starts_with("\"deadbeef-") && run_id.ends_with("-8d63-bd9a826af91c\""),
        "{run_id}"
    );
}

#[test]
fn kills_repeat_no_job_and_no_write() {
    let (folder, mut random, mut kills) = (TestFolder::bank(), StdRng::seed_from_u64(1), 0);
    let code =
        "from host_tools import pay\nn = input()\npay(n + 'a')\nsum(range(100_000))\npay(n + 'b')";
    folder.write(
        "jobs.jsonl",
        lines((0..120).map(|id| json!({"id": id, "code": code, "input": id}))),
    );
    loop {
        let (due, mut batch) = (
            payments(&folder).len() + random.random_range(1..25),
            folder.toolcell(&RESUME).stderr(Stdio::null()).spawn().unwrap(),
        );
        until(&mut batch, || payments(&folder).len() >= due);
        std::thread::sleep(Duration::from_micros(random.random_range(0..20_000)));
        batch.kill().unwrap();
        if batch.wait().unwrap().code().is_some() {
            break;
        }
        kills += 1;
    }
    let (results, paid) = (by_id(&folder.read("results.jsonl")), payments(&folder));
    for (id, result) in &results {
        let counts = ["a", "b"]
            .map(|half| paid.iter().filter(|payee| **payee == format!("{id}{half}")).count());
        match result["error"].as_str() {
            None => assert_eq!(counts, [1, 1]),
            Some(error) => assert!(
                error.contains("outcome of a write is unknown")
                    && counts.iter().all(|count| *count <= 1),
                "{counts:?} {error}"
            ),
        }
    }
    assert!(results.len() == 120 && kills >= 5, "{} results after {kills} kills", results.len());
}

#[test]
fn a_file_in_another_format_is_refused_with_its_cause() {
    let job = r#"{"id": 1, "code": "1"}"#;
    let utf16 = format!("{job}\n{job}\n").encode_utf16().flat_map(u16::to_be_bytes).collect();
    for (bytes, cause) in [
        (Vec::from("id;code\n1;pass\n2;pass\n"), "CSV"),
        (utf16, "UTF-16 without a byte order mark"),
        (format!("{job}\r{job}").into(), "carriage return"),
        (r#"{"id": "é", "code": "1", "input": [-Infinity]}"#.into(), "no NaN or Infinity"),
        (format!("{job},").into(), "a comma after it"),
        ("{'id': 1, 'code': '1'}".into(), "json.dumps"),
        ("{\n  \"id\": 1,\n  \"code\": \"1\"\n}\n".into(), "jq -c ."),
    ] {
        let folder = TestFolder::new();
        folder.write("jobs", bytes);
        let ran = folder.run(&["batch", "jobs"]);
        assert_eq!((ran.code, ran.stderr.matches(cause).count()), (1, 1), "{}", ran.stderr);
    }
}

#[test]
fn a_dry_result_never_counts_as_done_for_a_real_job() {
    let folder = TestFolder::bank();
    let pay = |id| json!({"id": id, "code": format!("import host_tools; host_tools.pay('{id}')")});
    folder.write("jobs.jsonl", lines([pay("a")]));
    let dry_batch = [&RESUME[..], &["--dry-run"]].concat();
    assert_eq!([folder.run(&dry_batch).code, folder.run(&dry_batch).code], [0, 0]);
    let ran = folder.run(&RESUME);
    assert_has(&ran.stderr, "is that of a dry run");
    assert_eq!((ran.code, by_id(&folder.read("results.jsonl")).len()), (2, 1));

    // A job that asks for a dry run itself has the result that it wanted.
    let mut dry_job = pay("a");
    dry_job["dry_run"] = true.into();
    folder.write("jobs.jsonl", lines([dry_job, pay("b")]));
    assert_eq!((folder.run(&RESUME).code, payments(&folder)), (0, vec!["b".into()]));
}

/// Leaves a batch in which the job `ended` has its result, and `cut` was killed after it had paid
/// and added its name to `work/log`. Returns the arguments that resume the batch.
fn kill_after_writes<'a>(folder: &TestFolder, flags: &[&'a str]) -> Vec<&'a str> {
    let pause = "[tool.pause]\nread_only = true\n\
                 command = ['sh', '-c', 'while [ -e hold ]; do touch held; sleep 0.05; done']\n";
    folder.write("home/config.toml", [include_str!("bank.toml"), pause].concat());
    let code = "from host_tools import *\nname = input()\n\
                with open('log', 'a') as log: print(name, file=log)\n\
                pay(name)\nif name == 'cut': pause()";
    folder.write(
        "jobs.jsonl",
        lines(["ended", "cut"].map(|id| json!({"id": id, "code": code, "input": id}))),
    );
    folder.write("work/log", "");
    folder.write("hold", "");
    let arguments = [&RESUME[..], &["--jobs=1", "--workspace=work", "--write"], flags].concat();
    let mut batch = folder.toolcell(&arguments).stderr(Stdio::null()).spawn().unwrap();
    until(&mut batch, || folder.path("held").exists());
    batch.kill().and_then(|()| batch.wait()).unwrap();
    std::fs::remove_file(folder.path("hold")).unwrap();
    assert_eq!(by_id(&folder.read("results.jsonl")).len(), 1);
    arguments
}

#[track_caller]
fn assert_each_write_was_made_once(folder: &TestFolder) {
    assert_eq!(payments(folder), ["ended", "cut"]);
    assert_eq!(folder.read("work/log"), "ended\ncut\n");
}

#[test]
fn removing_the_results_of_an_unfinished_batch_repeats_no_write() {
    let folder = TestFolder::new();
    let resume = kill_after_writes(&folder, &[]);
    std::fs::remove_file(folder.path("results.jsonl")).unwrap();
    let restart = Vec::from_iter(resume.iter().copied().filter(|word| *word != "--resume"));
    assert_has(&folder.run(&restart).stderr, "pass --resume");
    assert_eq!(folder.run(&resume).code, 0);
    assert_each_write_was_made_once(&folder);
}

#[test]
fn a_job_that_was_cut_off_outlasts_the_size_limit_and_a_forgotten_one_is_not_run_again() {
    let folder = TestFolder::new();
    let resume = kill_after_writes(&folder, &[]);
    // A power cut can lose the latest results.
    folder.write("results.jsonl", "");
    folder.write("other/file", "");
    for code in ["open('file', 'w').write('the latest change')", "1"] {
        let run = ["run", "--journal-size=1", "--workspace=other", "--write", "-c", code];
        assert_eq!(folder.run(&run).code, 0);
    }
    assert_eq!(folder.run(&resume).code, 1);
    let results = by_id(&folder.read("results.jsonl"));
    assert_has(results["ended"]["error"].as_str().unwrap(), "the journal has forgotten its run");
    assert_eq!(results["cut"]["status"], "success");
    assert_each_write_was_made_once(&folder);
}

#[test]
fn a_job_whose_writes_the_journal_cannot_see_counts_as_having_effects() {
    let folder = TestFolder::new();
    let code = "import time\nwith open('log', 'a') as log: log.write('x')\ntime.sleep(60)";
    folder.write("jobs.jsonl", lines([json!({"id": "a", "code": code})]));
    folder.write("work/log", "");
    let resume = [&RESUME[..], &["--workspace=work", "--write", "--undo=false"]].concat();
    let mut batch = folder.toolcell(&resume).spawn().unwrap();
    until(&mut batch, || folder.read("work/log") == "x");
    batch.kill().and_then(|()| batch.wait()).unwrap();
    assert_eq!(folder.run(&["run", "--journal-size=1", "-c", "1"]).code, 0);
    assert_eq!((folder.run(&resume).code, &*folder.read("work/log")), (1, "x"));
    assert_has(&folder.read("results.jsonl"), "undo was turned off");
}

#[test]
fn a_batch_is_not_resumed_without_its_runs() {
    let expire: fn(&TestFolder) = |folder| {
        assert_eq!(folder.run(&["run", "--keep-runs=1ms", "-c", "1"]).code, 0);
    };
    let replace: fn(&TestFolder) =
        |folder| std::fs::remove_dir_all(folder.path("home/state")).unwrap();
    let leave: fn(&TestFolder) = |_| {};
    for (flag, lose_runs, cause) in [
        ("--journal=true", expire, "has forgotten the batch"),
        ("--journal=true", replace, "was replaced"),
        ("--journal=false", leave, "had no journal"),
    ] {
        let folder = TestFolder::new();
        let resume = kill_after_writes(&folder, &[flag]);
        lose_runs(&folder);
        let ran = folder.run(&resume);
        assert_has(&ran.stderr, cause);
        assert_eq!(ran.code, 2);
        assert_each_write_was_made_once(&folder);
    }
}

#[test]
fn a_slip_in_the_command_does_not_cost_the_record_of_a_job_that_was_cut_off() {
    let folder = TestFolder::new();
    let resume = kill_after_writes(&folder, &[]);
    folder.write("results.jsonl", "");
    let without_resume = Vec::from_iter(resume.iter().copied().filter(|word| *word != "--resume"));
    assert_has(&folder.run(&without_resume).stderr, "pass --resume");
    assert_has(
        &folder.run(&[&resume[..], &["--dry-run"]].concat()).stderr,
        "cannot go on as a dry run",
    );

    let jobs = folder.read("jobs.jsonl");
    folder.write("jobs.jsonl", jobs.lines().next().unwrap());
    assert_has(&folder.run(&resume).stderr, "lacks 1 of the jobs that were cut off");

    folder.write("jobs.jsonl", jobs);
    assert_eq!((folder.run(&resume).code, by_id(&folder.read("results.jsonl")).len()), (0, 2));
    assert_each_write_was_made_once(&folder);
    assert!(!folder.path("results.jsonl.resume").exists());
}
