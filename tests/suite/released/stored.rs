//! Today's binary uses each thing that a release stored.

use std::cell::Cell;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::thread::JoinHandle;

use rusqlite::Connection;
use serde_json::{Value, json};

use super::{read_json, releases};
use crate::support::{Finished, TestFolder, assert_has};

/// The folder in which `freeze.py` ran the release.
const FROZEN_FOLDER: &str = "/tmp/toolcell-released";
const WRITE: [&str; 2] = ["--workspace=workspace", "--write"];

thread_local! {
    /// Whether this thread's tests use what was stored after it has been copied into PostgreSQL.
    static IMPORTS: Cell<bool> = const { Cell::new(false) };
}

/// A copy of what one release stored.
struct Stored {
    folder: TestFolder,
    run_ids: Value,
}

fn each_release() -> impl Iterator<Item = Stored> {
    releases().into_iter().map(|release| {
        let folder = TestFolder::new();
        let path = folder.path("").canonicalize().unwrap();
        copy(&release.join("stored"), &path);
        relocate(&path);
        let stored = Stored { folder, run_ids: read_json(&release.join("run-ids.json")) };
        if IMPORTS.get() {
            stored.move_to_postgres();
        }
        stored
    })
}

/// Git keeps no modes, so the copy gets those that the files had when they were stored.
fn copy(from: &Path, to: &Path) {
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        let mode = if entry.path().is_dir() {
            fs::create_dir(&target).unwrap();
            copy(&entry.path(), &target);
            0o755
        } else {
            fs::copy(entry.path(), &target).unwrap();
            0o644
        };
        fs::set_permissions(target, Permissions::from_mode(mode)).unwrap();
    }
}

/// Makes the copy what the release would have stored if this user had just run it in `folder`.
fn relocate(folder: &Path) {
    let path = folder.to_str().unwrap();
    let resume_file = folder.join("results.jsonl.resume");
    let moved = fs::read_to_string(&resume_file).unwrap().replace(FROZEN_FOLDER, path);
    fs::write(resume_file, moved).unwrap();

    let journal = Connection::open(folder.join("home/state/journal.db")).unwrap();
    let replace = |columns: &[(&str, &str)], old: &str, new: &str| {
        for (table, column) in columns {
            let sql = format!("UPDATE {table} SET {column} = replace({column}, ?, ?)");
            journal.execute(&sql, [old, new]).unwrap();
        }
    };
    replace(&[("runs", "workspace"), ("scripts", "start")], FROZEN_FOLDER, path);

    // The digest of a question covers the path of its workspace.
    let sql = "SELECT question FROM questions UNION SELECT question FROM approvals";
    let mut statement = journal.prepare(sql).unwrap();
    let questions = Vec::from_iter(statement.query_map((), |row| row.get::<_, String>(0)).unwrap());
    for question in questions {
        let question: Value = serde_json::from_str(&question.unwrap()).unwrap();
        let old = digest(&question, FROZEN_FOLDER);
        assert_eq!(question["digest"], old);
        let columns = [
            ("approvals", "digest"),
            ("approvals", "question"),
            ("calls", "digest"),
            ("questions", "digest"),
            ("questions", "question"),
            ("scripts", "result"),
        ];
        replace(&columns, &old, &digest(&question, path));
    }

    let user = folder.metadata().unwrap();
    for image in ["before", "after"] {
        let sql = format!(
            "UPDATE files SET {image} = json_replace({image}, '$.owner', json_array(?, ?))"
        );
        journal.execute(&sql, [user.uid(), user.gid()]).unwrap();
    }

    // A file that is newer than a crashed run's pulse counts as edited since the crash.
    for pulse in folder.join("home/state/pulses").read_dir().unwrap() {
        let pulse = fs::File::create(pulse.unwrap().path()).unwrap();
        pulse.set_modified(std::time::SystemTime::now()).unwrap();
    }
}

/// Returns the digest that journal format 1 has for a question about a run in `folder`.
fn digest(question: &Value, folder: &str) -> String {
    let mut call = json!([question["tool"], question["arguments"], format!("{folder}/workspace")]);
    call.sort_all_objects();
    blake3::hash(call.to_string().as_bytes()).to_hex()[..32].to_owned()
}

impl Stored {
    fn move_to_postgres(&self) {
        let server =
            std::env::var("TOOLCELL_TEST_POSTGRES").expect("run under tests/rigs/postgres");
        let url = format!("{server}?schema=test_{:x}", rand::random::<u64>());
        let config = self.folder.read("home/config.toml");
        self.folder.write("home/config.toml", format!("database = {url:?}\n{config}"));
        self.succeed(&["database", "import"]);
        for file in ["journal.db", "agent.db"] {
            fs::remove_file(self.folder.path("home/state").join(file)).unwrap();
        }
        fs::remove_dir_all(self.folder.path("home/skills")).unwrap();
    }

    #[track_caller]
    fn succeed(&self, arguments: &[&str]) -> Finished {
        let ran = self.folder.run(arguments);
        assert_eq!(ran.code, 0, "{arguments:?}: {}{}", ran.stdout, ran.stderr);
        ran
    }

    /// Runs `toolcell runs ACTION` on the run of that name in `run-ids.json`, and returns its JSON.
    #[track_caller]
    fn act_on(&self, name: &str, action: &str) -> Value {
        self.succeed(&["runs", action, self.run_ids[name].as_str().unwrap(), "--json"]).json()
    }

    fn file(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.folder.path("workspace").join(name)).ok()
    }

    /// Counts the calls for `payee` that a tool has noted in the file `ledger`.
    fn calls(&self, ledger: &str, payee: &str) -> usize {
        self.folder.read(ledger).matches(&format!("\"{payee}\"")).count()
    }
}

#[test]
fn every_run_is_listed_and_shown_and_none_expires() {
    for stored in each_release() {
        // The journal forgets old runs when a new one starts.
        stored.succeed(&["run", "-c", "1"]);
        let list = stored.succeed(&["runs", "list", "--json"]).json();
        for (name, state, status) in [
            ("finished", "finished", json!("success")),
            ("failed", "finished", json!("error")),
            ("undoable", "finished", json!("success")),
            ("dry", "finished", json!("success")),
            ("approved", "finished", json!("success")),
            ("pending", "finished", json!("pending_approval")),
            ("crashed", "crashed", Value::Null),
            ("relay", "finished", json!("success")),
        ] {
            let is_named = |run: &&Value| run["run_id"] == stored.run_ids[name];
            let listed = list.as_array().unwrap().iter().find(is_named).expect(name);
            assert_eq!((&listed["state"], &listed["status"]), (&json!(state), &status), "{name}");
            assert_eq!(stored.act_on(name, "show")["status"], status);
        }
        let finished = stored.act_on("finished", "show");
        assert_eq!(finished["script"], "print('the PIN is [secret:PIN]')");
        assert_eq!(finished["result"]["output"], "the PIN is [secret:PIN]\n");
        let failed = stored.act_on("failed", "show");
        assert_has(failed["result"]["error"].as_str().unwrap(), "ZeroDivisionError");
    }
}

#[test]
fn stored_changes_have_diffs() {
    for stored in each_release() {
        for (name, lines) in [
            ("failed", "-failed before\n+half\n"),
            ("dry", "-dry before\n+previewed\n"),
            ("undoable", "-undoable before\n+after\n"),
            ("undoable", "-gone before\n"),
        ] {
            assert_has(stored.act_on(name, "diff")["diff"].as_str().unwrap(), lines);
        }
    }
}

#[test]
fn runs_are_undone_with_their_compensations() {
    for stored in each_release() {
        for name in ["undoable", "failed", "relay"] {
            assert_eq!(stored.act_on(name, "undo")["not_undone"], json!([]));
        }
        for name in ["undoable", "gone", "old-name", "failed"] {
            assert_eq!(stored.file(&format!("{name}.txt")), Some(format!("{name} before\n")));
        }
        assert!(stored.file("new-name.txt").is_none());
        assert!(!stored.folder.path("workspace/made").exists());
        assert_eq!(["undoable", "plumber"].map(|payee| stored.calls("refunded", payee)), [1, 1]);
    }
}

#[test]
fn the_dry_run_is_applied_and_undone() {
    for stored in each_release() {
        assert_eq!(stored.act_on("dry", "apply")["applied"], json!(["dry.txt"]));
        assert_eq!(stored.file("dry.txt").unwrap(), "previewed\n");
        stored.act_on("dry", "undo");
        assert_eq!(stored.file("dry.txt").unwrap(), "dry before\n");
    }
}

#[test]
fn the_crashed_run_resumes_and_repeats_no_write() {
    for stored in each_release() {
        let log = stored.file("crashed.txt").unwrap();
        let result = stored.act_on("crashed", "resume");
        // The line has a random number and the time, which the replay must give the script again.
        assert_eq!(log, format!("crashed before\n{}", result["output"].as_str().unwrap()));
        assert_eq!(stored.file("crashed.txt"), Some(log));
        assert_eq!(["crashed-1", "crashed-2"].map(|payee| stored.calls("paid", payee)), [1, 1]);
    }
}

#[test]
fn the_pending_run_goes_on_when_it_is_approved() {
    for stored in each_release() {
        let question = &stored.act_on("pending", "show")["approval"];
        assert_eq!(question["arguments"], json!({"to": "pending-2", "cents": 500}));
        assert_eq!(stored.act_on("pending", "approve")["output"], "both paid\n");
        assert_eq!(["pending-1", "pending-2"].map(|payee| stored.calls("paid", payee)), [1, 1]);
        assert_eq!(stored.file("pending.txt").unwrap(), "pending before\nasked\n");
    }
}

#[test]
fn the_standing_approval_is_listed_and_revoked() {
    for stored in each_release() {
        let list = || stored.succeed(&["runs", "approvals", "--json"]).json();
        let approval = &list()[0];
        assert_eq!(approval["arguments"], json!({"to": "landlord", "cents": 900}));
        stored.succeed(&["runs", "revoke", approval["digest"].as_str().unwrap()]);
        assert_eq!(list(), json!([]));
        let again = ["run", "-c", "import host_tools; host_tools.pay('landlord', 900)"];
        assert_eq!(stored.folder.run(&[&again[..], &WRITE].concat()).code, 75);
        assert_eq!(stored.calls("paid", "landlord"), 1);
    }
}

/// Answers one Chat Completions request. Returns the URL, and the thread that yields the request.
fn model_that_says(text: &'static str) -> (String, JoinHandle<Value>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    let answer = move || {
        let (mut stream, _) = listener.accept().unwrap();
        let mut reader = BufReader::new(&stream);
        let lines = reader.by_ref().lines().map(Result::unwrap);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        let request = serde_json::from_reader(reader.take(length.parse().unwrap())).unwrap();
        write!(stream, "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n").unwrap();
        for (delta, reason) in [(json!({"content": text}), None), (json!({}), Some("stop"))] {
            let choice = json!({"index": 0, "delta": delta, "finish_reason": reason});
            write!(stream, "data: {}\n\n", json!({"choices": [choice]})).unwrap();
        }
        write!(stream, "data: [DONE]\n\n").unwrap();
        request
    };
    (url, std::thread::spawn(answer))
}

#[test]
fn the_conversation_is_found_and_continued() {
    for stored in each_release() {
        assert_has(&stored.succeed(&["conversations", "search", "plumber"]).stdout, "is paid");
        let (url, model) = model_that_says("Five cents.");
        let ask = ["agent", "--resume=last", "How much?", "--model=m", "--base-url", &url];
        assert_has(&stored.succeed(&ask).stdout, "Five cents.");
        let sent = model.join().unwrap()["messages"].to_string();
        let shown = stored.succeed(&["conversations", "show", "last"]).stdout;
        for part in ["Pay the plumber.", "print(6 * 7)", "The plumber is paid.", "How much?"] {
            assert_has(&sent, part);
            assert_has(&shown, part);
        }
    }
}

#[test]
fn the_proposal_is_approved_and_the_skill_is_used() {
    for stored in each_release() {
        assert_eq!(stored.succeed(&["proposals", "list", "--json"]).json()[1]["state"], "staged");
        stored.succeed(&["proposals", "approve", "2"]);
        assert_eq!(stored.succeed(&["proposals", "list", "--json"]).json()[1]["state"], "applied");
        if !IMPORTS.get() {
            assert_has(&stored.folder.read("home/MEMORY.md"), "Invoices are due on Fridays.");
        }

        let skill = &stored.succeed(&["skills", "list", "--json"]).json()[0];
        assert_eq!([&skill["name"], &skill["state"]], ["easy-sums", "pinned"]);
        let code = "from host_skills.easy_sums.sums import twice; print(twice(21))";
        assert_eq!(stored.succeed(&["run", "-c", code]).stdout, "42\n");
    }
}

#[test]
fn the_config_applies() {
    for stored in each_release() {
        let code = "import os; print(os.environ['REGION'])";
        assert_eq!(stored.succeed(&["run", "-c", code]).stdout, "eu\n");
        let description = stored.succeed(&["tools", "--description"]).stdout;
        assert_has(&description, "90s");
        assert_has(&description, "pay(to: str, cents: int)");
    }
}

#[test]
fn the_batch_is_finished_and_repeats_no_write() {
    for stored in each_release() {
        let resume = ["batch", "jobs.jsonl", "--out=results.jsonl", "--resume", "--jobs=1"];
        stored.succeed(&[&resume[..], &WRITE].concat());
        let jobs = ["job-finished", "job-cut-off", "job-not-begun"];
        let results = stored.folder.read("results.jsonl");
        let output = |line| serde_json::from_str::<Value>(line).unwrap()["output"].clone();
        let outputs = Vec::from_iter(results.lines().map(output));
        assert_eq!(outputs, jobs.map(|job| format!("{job} is done\n")));
        assert_eq!(jobs.map(|job| stored.calls("paid", job)), [1, 1, 1]);
        let log = format!("batch before\n{}\n", jobs.join("\n"));
        assert_eq!(stored.file("batch.txt"), Some(log));
        assert!(!stored.folder.path("results.jsonl.resume").exists());
    }
}

#[test]
#[ignore = "needs tests/rigs/postgres"]
fn all_of_it_works_on_postgres_after_an_import() {
    IMPORTS.set(true);
    every_run_is_listed_and_shown_and_none_expires();
    stored_changes_have_diffs();
    runs_are_undone_with_their_compensations();
    the_dry_run_is_applied_and_undone();
    the_crashed_run_resumes_and_repeats_no_write();
    the_pending_run_goes_on_when_it_is_approved();
    the_standing_approval_is_listed_and_revoked();
    the_conversation_is_found_and_continued();
    the_proposal_is_approved_and_the_skill_is_used();
    the_batch_is_finished_and_repeats_no_write();
}
