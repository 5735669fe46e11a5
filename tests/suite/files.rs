//! Tests changes to files on the default backend: what undo restores, and what a diff shows.

mod apply;
mod modes;

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rusqlite::Connection;
use serde_json::{Value, json};
use toolcell::{Answer, Rule, Script, Status, Tool};

use crate::support::{Finished, TestFolder, assert_has, cell, finish};

fn with_files(files: &[(&str, &str)]) -> TestFolder {
    let folder = TestFolder::bank();
    fs::create_dir(folder.path("work")).unwrap();
    for (name, content) in files {
        folder.write(&format!("work/{name}"), content);
    }
    folder
}

#[track_caller]
fn run(folder: &TestFolder, flags: &str, code: &str) -> Finished {
    let ran =
        finish(folder.toolcell(&["run", "--workspace=work", "-c", code]).args(flags.split(' ')));
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    ran
}

fn runs(folder: &TestFolder, arguments: &str) -> Finished {
    finish(folder.toolcell(&["runs"]).args(arguments.split(' ')))
}

fn mode(folder: &TestFolder, name: &str) -> u32 {
    fs::symlink_metadata(folder.path(name)).unwrap().mode() & 0o7777
}

fn set_mode(folder: &TestFolder, name: &str, mode: u32) {
    fs::set_permissions(folder.path(name), Permissions::from_mode(mode)).unwrap();
}

/// A script that stops at each `wait()` until it is told to go on.
struct Paused(Child);

impl Paused {
    fn start(folder: &TestFolder, workspace: &str, code: &str) -> Self {
        let code = format!("def wait(): print(flush=True); input()\n{code}");
        let mut command =
            folder.toolcell(&["run", "--workspace", workspace, "--write", "-c", &code]);
        let mut paused = Self(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        paused.reach_next_wait();
        paused
    }

    fn reach_next_wait(&mut self) {
        BufReader::new(self.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    }

    fn go_on(&mut self) {
        self.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    /// Tells the script to go on, waits for it to succeed, and returns its stderr.
    fn finish(mut self) -> String {
        self.go_on();
        let ended = self.0.wait_with_output().unwrap();
        assert!(ended.status.success());
        String::from_utf8(ended.stderr).unwrap()
    }

    fn kill(mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

fn append(folder: &TestFolder, name: &str, text: &str) {
    File::options()
        .append(true)
        .open(folder.path(name))
        .unwrap()
        .write_all(text.as_bytes())
        .unwrap();
}

#[test]
fn a_dry_run_of_a_command_changes_nothing() {
    let folder = with_files(&[("a", "old\n")]);
    run(
        &folder,
        "--write",
        "import host_tools; host_tools.pay('b'); open('a', 'w').write('new\\n')",
    );
    let preview = runs(&folder, "undo last --dry-run");
    for part in ["Would restore:\n  a", "Would call:\n  call 1: refund", "-new\n+old\n"] {
        assert_has(&preview.stdout, part);
    }
    assert_eq!((preview.code, &*folder.read("work/a")), (0, "new\n"));
    assert!(!folder.path("refunded").exists());
    for command in [
        "runs approve last",
        "runs deny last",
        "runs revoke x",
        "proposals approve 1",
        "skills archive x",
    ] {
        let refused = finish(folder.toolcell(&["--dry-run"]).args(command.split(' ')));
        assert_has(&refused.stderr, "no dry run");
    }
    assert_eq!(runs(&folder, "undo last").code, 0);
}

#[test]
fn undo_keeps_to_the_workspace_that_is_named() {
    let folder = with_files(&[]);
    folder.write("other/a", "old");
    folder.run(&["run", "--workspace=other", "--write", "-c", "open('a', 'w').write('new')"]);
    let id = run(&folder, "--write --json", "open('a', 'w')").json()["run_id"].take();
    assert_eq!(runs(&folder, &format!("undo {} --workspace=other", id.as_str().unwrap())).code, 2);
    assert_eq!(runs(&folder, "undo last --workspace=other").code, 0);
    assert!(folder.read("other/a") == "old" && folder.path("work/a").exists());
}

#[test]
fn undo_restores_a_file_under_all_its_names_and_no_other_file() {
    let scripts = [
        "for name in 'ab': open(name, 'a').write('!')",
        "import os; open('a', 'a').write('!'); os.remove('a')",
        "import os; open('a', 'a').write('!'); os.rename('a', 'moved')",
        "import os; os.remove('c'); os.link('a', 'c')",
        "import os; os.remove('b'); os.link('c', 'b'); open('b', 'w').write('!')",
    ];
    for code in scripts {
        let folder = with_files(&[("a", "A"), ("c", "C")]);
        fs::hard_link(folder.path("work/a"), folder.path("work/b")).unwrap();
        fs::hard_link(folder.path("work/a"), folder.path("outside")).unwrap();
        run(&folder, "--write", code);
        assert_eq!(runs(&folder, "undo last").code, 0, "{code}");
        let now = ["work/a", "work/b", "work/c", "outside"].map(|name| folder.read(name));
        assert_eq!(now, ["A", "A", "C", "A"], "{code}");
    }
}

#[test]
fn undo_never_drops_an_edit_that_was_made_during_the_run() {
    let write = "with open('notes', 'a') as file: file.write('script ')";
    let later_writes =
        ["pass", write, "open('other', 'w').close()", "import os; os.rename('notes', 'moved')"];
    for (number, later) in later_writes.iter().enumerate() {
        for is_killed in [false, true] {
            let folder = with_files(&[("notes", "old ")]);
            let mut script =
                Paused::start(&folder, "work", &format!("{write}\nwait()\n{later}\nwait()"));
            if number % 2 == 0 {
                // An editor saves by renaming.
                folder.write("saved", "old script user ");
                fs::rename(folder.path("saved"), folder.path("work/notes")).unwrap();
            } else {
                append(&folder, "work/notes", "user ");
            }
            script.go_on();
            script.reach_next_wait();
            if is_killed {
                script.kill()
            } else {
                assert_has(&script.finish(), "Conflict")
            }

            let refused = runs(&folder, "undo last");
            assert_eq!(refused.code, 125, "{later}, killed: {is_killed}");
            assert_eq!(runs(&folder, "undo last --keep-edits").code, 1);
            assert_has(&folder.read(if number == 3 { "work/moved" } else { "work/notes" }), "user");
        }
    }
}

#[test]
fn runs_on_a_workspace_and_on_its_subfolder_see_their_conflict() {
    let folder = with_files(&[("sub/a", "old ")]);
    let outer = Paused::start(
        &folder,
        "work",
        "with open('sub/a', 'a') as file: file.write('outer ')\nwait()",
    );
    folder.run(&["run", "--workspace=work/sub", "--write", "-c", "open('a', 'a').write('inner')"]);
    assert_has(&outer.finish(), "Conflict");
    assert_eq!(runs(&folder, "undo last --workspace=work").code, 125);
    assert_eq!(folder.read("work/sub/a"), "old outer inner");
}

#[test]
fn an_append_goes_after_what_others_have_appended() {
    let folder = with_files(&[]);
    let code = "import os, host_tools
wait()
for number in range(40):
    open(f'log{number}', 'a').close(); host_tools.write_file(f'd{number}/e/{os.urandom(8).hex()}', '')
with open('log0', 'ab', buffering=0) as file:
    for _ in range(3000): file.write(b'line\\n')
wait()";
    let mut scripts = [0; 3].map(|_| Paused::start(&folder, "work", code));
    scripts.iter_mut().for_each(Paused::go_on);
    for script in scripts {
        script.finish();
    }
    assert_eq!(folder.read("work/log0").lines().count(), 9000);
}

#[test]
fn git_applies_a_diff_with_a_mode_that_it_does_not_know() {
    let folder = with_files(&[("a", "old\n"), ("b", "old\n")]);
    run(&folder, "--dry-run", "import os; os.chmod('a', 0o600); open('b', 'w').write('new\\n')");
    folder.write("diff", runs(&folder, "diff last").stdout);
    assert_has(&folder.read("diff"), "# the mode of a went from 644 to 600");
    let mut git = Command::new("git");
    git.current_dir(folder.path("work")).env("GIT_DIR", "none").args(["apply", "../diff"]);
    assert_eq!((finish(&mut git).code, &*folder.read("work/b")), (0, "new\n"));
}

#[test]
fn a_file_that_one_undo_had_to_leave_is_restored_by_the_next() {
    let folder = with_files(&[("notes/plan", "the only copy"), ("a", "old")]);
    run(&folder, "--write", "import os; os.remove('notes/plan'); open('a', 'w').write('new')");
    fs::rename(folder.path("work/notes"), folder.path("aside")).unwrap();
    assert_has(&runs(&folder, "undo last").stderr, "the folder notes is gone");
    assert_eq!((runs(&folder, "undo last --keep-edits").code, &*folder.read("work/a")), (1, "old"));

    folder.write("work/a", "later");
    fs::rename(folder.path("aside"), folder.path("work/notes")).unwrap();
    assert_eq!(runs(&folder, "undo last").code, 0);
    assert_eq!(
        (&*folder.read("work/notes/plan"), &*folder.read("work/a")),
        ("the only copy", "later")
    );
}

#[test]
fn the_journal_keeps_no_copy_of_large_new_files() {
    let folder = with_files(&[("a", "old")]);
    let code =
        "import os; open('a', 'w').write('new'); open('text', 'w').write('line\\n' * 400_000)
open('data', 'wb').write(os.urandom(6 << 20))";
    run(&folder, "--write --journal-size=4MiB", code);
    let journal = Connection::open(folder.path("home/state/journal.db")).unwrap();
    let stored: i64 =
        journal.query_one("SELECT sum(length(bytes)) FROM contents", [], |row| row.get(0)).unwrap();
    assert_eq!(stored, "oldnew".len() as i64);
    assert_has(&runs(&folder, "diff last").stdout, "-old\n\\ No newline at end of file\n+new");
    assert_eq!(
        (runs(&folder, "undo last").code, fs::read_dir(folder.path("work")).unwrap().count()),
        (0, 1)
    );
}

#[test]
fn a_diff_shows_renames_counts_lines_and_is_exact_when_saved() {
    let module = String::from_iter((0..200).map(|number| format!("line {number}\n")));
    let folder = with_files(&[("old.py", &module), ("same", "x\n"), ("text", "old\n")]);
    let code = "import os; os.rename('old.py', 'new.py'); open('new.py', 'a').write('more\\n')
os.rename('same', 'moved'); open('text', 'w', encoding='utf-8').write('\\u200f\\u05e9\\u200b\\f\\x1b[0m\\n')";
    run(&folder, "--dry-run", code);
    let diff = runs(&folder, "diff last").stdout;
    assert_has(&diff, "rename from old.py\nrename to new.py\n");
    assert!(diff.lines().count() < 30, "{diff}");
    let stat = runs(&folder, "diff last --stat").stdout;
    for line in [
        " same => moved    | +0 -0\n",
        " old.py => new.py | +1 -0\n",
        " 3 files changed, 2 insertions(+), 1 deletion(-)\n",
    ] {
        assert_has(&stat, line);
    }

    let git_apply = |diff: String| {
        folder.write("patch", diff);
        finish(Command::new("git").args(["apply", "../patch"]).current_dir(folder.path("work")))
            .code
    };
    assert_eq!(git_apply(diff), 0);
    assert_eq!(folder.read("work/text"), "\u{200f}\u{5e9}\u{200b}\u{c}\u{1b}[0m\n");
    assert_eq!(folder.read("work/new.py"), module + "more\n");

    run(
        &folder,
        "--dry-run --secret=PIN=plum-7731",
        "import os; open('pin', 'w').write(os.environ['PIN'])",
    );
    assert_ne!(git_apply(runs(&folder, "diff last").stdout), 0);
    assert_eq!((runs(&folder, "apply last").code, &*folder.read("work/pin")), (0, "plum-7731"));
}

#[test]
fn a_resumed_job_finds_the_folder_that_other_jobs_have_filled_as_not_yet_made() {
    let folder = with_files(&[]);
    let code = "import os, host_tools; print(os.listdir()); os.mkdir('out'); open('out/own', 'w').write('x')
host_tools.pay('a'); host_tools.pay('b', 500)";
    assert_eq!(folder.run(&["run", "--workspace=work", "--write", "-c", code]).code, 75);
    folder.write("work/out/other", "y");
    let resumed = runs(&folder, "approve last");
    assert_eq!((resumed.code, &*resumed.stdout), (0, "[]\n"), "{}", resumed.stderr);
    assert_eq!((&*folder.read("work/out/own"), folder.read("paid").lines().count()), ("x", 2));
    assert_eq!(runs(&folder, "undo last").code, 0);
    assert!(folder.read("work/out/other") == "y" && !folder.path("work/out/own").exists());
}

#[test]
fn artifacts_can_be_undone_and_a_job_may_have_any_id() {
    let folder = TestFolder::new();
    folder.write("kept/report", "earlier");
    set_mode(&folder, "kept/report", 0o600);
    let keep = |code: &str| folder.run(&["run", "--artifacts=kept", "-c", code]);
    assert_eq!(keep("open('report', 'w').write('later')").code, 0);
    assert_eq!((&*folder.read("kept/report"), mode(&folder, "kept/report")), ("later", 0o600));
    assert_eq!((runs(&folder, "undo last").code, &*folder.read("kept/report")), (0, "earlier"));

    let refused = keep("open('site.pem', 'w'); open('other', 'w')");
    assert_has(&refused.stderr, "site.pem: credential files");
    assert_eq!((refused.code, folder.path("kept/other").exists()), (125, true));

    folder.write("jobs", json!({"id": "a.key", "code": "open('out', 'w').write('x')"}).to_string());
    assert_eq!(folder.run(&["batch", "jobs", "--artifacts=kept"]).code, 0);
    assert_eq!(folder.read("kept/a.key/out"), "x");
}

#[tokio::test]
async fn each_session_has_its_own_artifacts() {
    let folder = TestFolder::new();
    let cell = cell().home(folder.path("home")).artifacts(folder.path("kept")).build().unwrap();
    for name in ["one", "two"] {
        cell.run(Script::new(format!("open('chart', 'w').write('{name}')")).session(name))
            .await
            .unwrap();
    }
    assert_eq!([folder.read("kept/one/chart"), folder.read("kept/two/chart")], ["one", "two"]);
}

#[tokio::test]
async fn rules_judge_the_path_and_the_content_of_any_change() {
    let folder = with_files(&[("private/a", "old"), ("src/a", "old"), ("notes", "old")]);
    fs::hard_link(folder.path("work/private/a"), folder.path("work/twin")).unwrap();
    let rule = |rule: Rule| {
        cell()
            .home(folder.path("home"))
            .workspace(folder.path("work"))
            .writable(true)
            .rule(rule)
            .build()
            .unwrap()
    };
    let by_path = rule(Rule::deny("write_file").when("path", "private/*"));
    for code in [
        "open('src/../private/a', 'w')",
        "open('twin', 'w')",
        "import os; os.rename('private', 'public')",
    ] {
        assert_eq!(by_path.run(code).await.unwrap().status, Status::Error, "{code}");
    }
    assert_eq!(folder.read("work/private/a"), "old");

    let by_content = rule(Rule::deny("write_file").when("content", "*TODO*"));
    let result = by_content.run("open('notes', 'a').write('TODO')").await.unwrap();
    assert_has(&result.error.unwrap(), "notes is denied");
    assert_eq!(
        by_content.run("open('notes', 'a').write('!')").await.unwrap().status,
        Status::Success
    );
    assert_eq!(folder.read("work/notes"), "old!");

    let asking = rule(Rule::ask("write_file").when("path", "src/*"));
    assert_eq!(
        asking.run("open('notes', 'w').write('new')").await.unwrap().status,
        Status::Success
    );
    let pending = asking.run("open('src/a', 'w').write('new'); print('ran')").await.unwrap();
    assert_eq!((pending.status, &*folder.read("work/src/a")), (Status::PendingApproval, "old"));
    asking.answer(pending.approval.as_ref().unwrap(), Answer::Once).await.unwrap();
    let done = asking.run(asking.resumption(&pending.run_id, []).await.unwrap()).await.unwrap();
    assert_eq!(
        (done.status, &*done.output, &*folder.read("work/src/a")),
        (Status::Success, "ran\n", "new")
    );
}

#[tokio::test]
async fn a_session_whose_changes_are_held_stays_in_step_with_the_workspace() {
    let folder = with_files(&[("a", "1")]);
    let file = folder.path("work/b");
    let peek =
        Tool::blocking("peek", "", move |_: Value| Ok(fs::read_to_string(&file)?)).read_only();
    let builder = cell().home(folder.path("home")).workspace(folder.path("work")).writable(true);
    let builder = builder.tool(peek).rule(Rule::ask("write_file"));
    let cell = builder.on_approval(async |question| {
        match question.arguments.to_string().contains("no!") {
            true => Answer::Deny,
            false => Answer::Once,
        }
    });
    let cell = cell.build().unwrap();
    let call = async |code: &str| cell.run(Script::new(code).session("s")).await.unwrap();

    let first = call(
        "from host_tools import *; write_file('b', 'x'); print(peek()); open('a', 'a').write('2')",
    )
    .await;
    assert_eq!((&*first.output, &*folder.read("work/a")), ("x\n", "12"), "{first:?}");
    append(&folder, "work/a", "3");
    assert_eq!(call("print(open('a').read()); open('a', 'a').write('4')").await.output, "123\n");
    let denied = call("open('a', 'a').write('no!')").await;
    assert_eq!((denied.status, denied.session.unwrap().is_alive), (Status::Error, false));
    assert_eq!(folder.read("work/a"), "1234");
}

/// The test's runtime has one thread, so the second script runs only if the first leaves that free.
#[tokio::test]
async fn a_script_that_waits_for_the_journal_blocks_no_other() {
    let folder = with_files(&[("a", "")]);
    let cell = cell()
        .home(folder.path("home"))
        .workspace(folder.path("work"))
        .writable(true)
        .build()
        .unwrap();
    cell.run("open('first', 'w')").await.unwrap();
    let journal = Connection::open(folder.path("home/state/journal.db")).unwrap();
    for code in ["open('new', 'w')", "open('a', 'a').write('x')", "import os; os.rename('a', 'b')"]
    {
        journal.execute_batch("BEGIN IMMEDIATE").unwrap();
        let reading = async {
            tokio::time::sleep(Duration::from_millis(300)).await;
            let result = cell.run("print(1)").await;
            journal.execute_batch("ROLLBACK").unwrap();
            result
        };
        let (writing, reading) = tokio::join!(cell.run(code), reading);
        assert_eq!(
            [writing.unwrap().status, reading.unwrap().status],
            [Status::Success; 2],
            "{code}"
        );
    }
}
