//! A full disk or a locked journal gives a clear error, and loses nothing.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use rusqlite::Connection;
use serde_json::{Value, json};

use crate::agent::provider::{Provider, say, script};
use crate::support::{TestFolder, assert_has, finish};

const NO_SPACE: &str = "No space left on device";
const PAY_AND_EDIT: &str =
    "from host_tools import *; print('read'); pay('b'); write_file('a.txt', 'new')";

/// A small file system that a test mounts, so that it can fill it.
struct Disk(PathBuf);

impl Disk {
    fn at(folder: PathBuf) -> Self {
        assert!(
            std::env::var_os("TOOLCELL_TEST_RIGS_ENTERED").is_some(),
            "run it under tests/rigs/run"
        );
        fs::create_dir_all(&folder).unwrap();
        let mounted = finish(
            Command::new("mount").args(["-t", "tmpfs", "-o", "size=8m", "small"]).arg(&folder),
        );
        assert_eq!(mounted.code, 0, "{}", mounted.stderr);
        Self(folder)
    }

    fn fill(&self) {
        let mut filler =
            fs::File::options().create(true).append(true).open(self.0.join("filler")).unwrap();
        while filler.write_all(&[1; 4096]).is_ok() {}
    }

    fn free(&self) {
        fs::remove_file(self.0.join("filler")).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.0).status().ok();
    }
}

/// Checks that reads go on and writes fail with `cause` between `begin` and `end`. An earlier run
/// has paid, and must still be undoable afterwards.
fn assert_only_reads_go_on<T>(
    folder: &TestFolder,
    cause: &str,
    begin: impl FnOnce() -> T,
    end: impl FnOnce(T),
) {
    folder.write("work/a.txt", "old");
    assert_eq!(folder.run(&["run", "-c", "from host_tools import *; pay('a')"]).code, 0);
    let trouble = begin();
    let ran = folder.run(&["run", "--workspace=work", "--write", "-c", PAY_AND_EDIT]);
    assert_has(&ran.stderr, cause);
    assert_eq!((ran.code, &*ran.stdout), (125, "read\n"));
    assert_eq!((&*folder.read("work/a.txt"), folder.read("paid").lines().count()), ("old", 1));

    end(trouble);
    assert_eq!(folder.run(&["runs", "undo", "last"]).code, 0);
    assert_has(&folder.read("refunded"), r#""to":"a""#);
    assert_eq!(folder.run(&["run", "--workspace=work", "--write", "-c", PAY_AND_EDIT]).code, 0);
}

#[test]
fn a_locked_journal_stops_writes_until_it_is_free() {
    let folder = TestFolder::bank();
    let lock = || {
        let holder = Connection::open(folder.path("home/state/journal.db")).unwrap();
        holder.execute_batch("BEGIN EXCLUSIVE").unwrap();
        holder
    };
    assert_only_reads_go_on(&folder, "another program has kept it locked", lock, drop);
}

#[test]
#[ignore = "it mounts a tmpfs, so it needs tests/rigs/run"]
fn a_full_disk_under_the_journal_stops_writes_until_there_is_room() {
    let folder = TestFolder::bank();
    let disk = Disk::at(folder.path("home/state"));
    assert_only_reads_go_on(&folder, "disk is full", || disk.fill(), |()| disk.free());
}

#[test]
#[ignore = "it mounts a tmpfs, so it needs tests/rigs/run"]
fn a_full_disk_under_the_workspace_keeps_old_files_within_reach() {
    let folder = TestFolder::bank();
    let (disk, old) = (Disk::at(folder.path("work")), "old\n".repeat(50_000));
    folder.write("work/a.txt", &old);
    let run = |code| folder.run(&["run", "--workspace=work", "--write", "-c", code]);
    disk.fill();
    assert_has(&run("from host_tools import *; write_file('a.txt', 'new')").stderr, NO_SPACE);
    assert!(folder.read("work/a.txt") == old);

    let ran = run(
        "import pathlib, host_tools; host_tools.pay('a'); pathlib.Path('a.txt').write_text('new' * 99_000)",
    );
    assert_has(&ran.stderr, NO_SPACE);
    let undone = folder.run(&["runs", "undo", "last"]);
    assert_has(&undone.stdout, NO_SPACE);
    assert_eq!(undone.code, 1);
    disk.free();
    assert_eq!(folder.run(&["runs", "undo", "last"]).code, 0);
    assert!(folder.read("work/a.txt") == old);
    assert_eq!(folder.read("refunded").lines().count(), 1);
}

#[test]
#[ignore = "it mounts a tmpfs, so it needs tests/rigs/run"]
fn a_full_disk_under_a_batchs_results_costs_no_job_and_repeats_none() {
    let folder = TestFolder::bank();
    let disk = Disk::at(folder.path("out"));
    let job = |id| json!({"id": id, "code": format!("import host_tools; host_tools.pay({id}); print('x' * 9000)")});
    folder.write("jobs", String::from_iter((0..12).map(|id| format!("{}\n", job(id)))));
    folder.write("out/room", [1; 40_000]);
    disk.fill();
    fs::remove_file(folder.path("out/room")).unwrap();
    let batch = ["batch", "jobs", "--jobs=1", "--out=out/results", "--resume"];
    let ran = folder.run(&batch);
    assert_has(&ran.stderr, NO_SPACE);
    assert_eq!(ran.code, 125);

    disk.free();
    assert_eq!(folder.run(&batch).code, 0);
    let field = |file, name| {
        Vec::from_iter(
            folder
                .read(file)
                .lines()
                .map(|line| serde_json::from_str::<Value>(line).unwrap()[name].clone()),
        )
    };
    let each = Vec::from_iter((0..12).map(Value::from));
    assert_eq!((field("out/results", "id"), field("paid", "to")), (each.clone(), each));
}

#[test]
#[ignore = "it mounts a tmpfs, so it needs tests/rigs/run"]
fn a_full_disk_after_the_script_has_ended_fails_the_run() {
    let folder = TestFolder::new();
    let disk = Disk::at(folder.path("work"));
    let code = "import pathlib; pathlib.Path('a.txt').write_text('new' * 9000)";
    for flags in
        [&["--backend=local", "--workspace=work", "--write"][..], &["--artifacts=work/kept"]]
    {
        let run = || folder.run(&[&["run", "-c", code], flags].concat());
        folder.write("work/a.txt", "old");
        disk.fill();
        let ran = run();
        assert_has(&ran.stderr, NO_SPACE);
        assert_eq!((ran.code, &*folder.read("work/a.txt")), (125, "old"));
        disk.free();
        assert_eq!(run().code, 0);
    }
}

#[test]
#[ignore = "it mounts a tmpfs, so it needs tests/rigs/run"]
fn a_full_disk_under_the_cache_costs_only_time() {
    let folder = TestFolder::new();
    let disk = Disk::at(folder.path("cache"));
    folder.write("cache/room", [1; 40_000]);
    disk.fill();
    fs::remove_file(folder.path("cache/room")).unwrap();
    let mut command = folder.toolcell(&["run", "--lang=js", "-c", "console.log(1)"]);
    let ran = finish(command.env("TOOLCELL_CACHE", folder.path("cache")));
    assert_has(&ran.stderr, NO_SPACE);
    assert_eq!((ran.code, &*ran.stdout), (0, "1\n"));
    let left = fs::read_dir(folder.path("cache/guests-v1")).unwrap().flatten();
    assert_eq!(Vec::from_iter(left.map(|entry| entry.file_name())), ["writer.lock"]);
}

#[test]
#[ignore = "it mounts a tmpfs, so it needs tests/rigs/run"]
fn a_full_disk_under_the_agent_suspends_its_work_and_repeats_none() {
    let folder = TestFolder::bank();
    let disk = Disk::at(folder.path("home/state"));
    let fill = "[tool.fill]\ncommand = ['sh', '-c', '[ -e once ] || cat /dev/zero >home/state/filler; touch once']\n\
                [effects.fill]\nread_only = true\n";
    folder.write("home/config.toml", folder.read("home/config.toml") + fill);
    let code = "from host_tools import *; pay('a'); fill(); pay('b'); print('both' * 9000)";
    let provider = Provider::playing([script(code), say("Paid.")]);
    let stopped = folder.ask(&provider, &["pay"]);
    assert_has(&stopped.stderr, "disk is full");
    assert_eq!(stopped.code, 125);
    assert_eq!(folder.ask(&provider, &["another message", "--resume", "last"]).code, 125);

    disk.free();
    assert_eq!(folder.run(&["conversations", "list", "--json"]).json()[0]["state"], "suspended");
    assert_eq!(folder.ask(&provider, &["--resume", "last"]).stdout, "Paid.\n");
    assert_has(provider.last().results()[0], "bothboth");
    assert_eq!(folder.read("paid").lines().count(), 2);
}

#[tokio::test]
#[ignore = "needs tests/rigs/postgres"]
async fn a_program_keeps_its_runs_on_postgres() {
    let server = std::env::var("TOOLCELL_TEST_POSTGRES").expect("run under tests/rigs/postgres");
    let url = format!("{server}?schema=test_{:x}", rand::random::<u64>());
    let folder = TestFolder::new();
    let cell = crate::support::cell().database(&url).home(folder.path("program")).build().unwrap();
    let result = cell.run("print(1)").await.unwrap();
    cell.close().await;
    assert_eq!(
        folder.run(&["runs", "list", "--json", "--database", &url]).json()[0]["run_id"],
        result.run_id
    );
    assert!(!folder.path("program/state/journal.db").exists());

    let refused = crate::support::cell().database("mysql://db").build().err().unwrap();
    assert_has(&refused.to_string(), "must start with postgres://");
}
