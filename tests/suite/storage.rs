//! A full disk or a locked journal gives a clear error, and loses nothing.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use rusqlite::Connection;
use serde_json::{Value, json};

use crate::support::{Desk, assert_has, finish};

const NO_SPACE: &str = "No space left on device";
const PAY_AND_EDIT: &str =
    "from host_tools import *; print('read'); pay('b'); write_file('a.txt', 'new')";

/// A small file system of its own.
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

/// With one earlier run, which paid.
fn assert_only_reads_go_on<T>(
    desk: &Desk,
    cause: &str,
    begin: impl FnOnce() -> T,
    end: impl FnOnce(T),
) {
    desk.write("work/a.txt", "old");
    assert_eq!(desk.run(&["run", "-c", "from host_tools import *; pay('a')"]).code, 0);
    let trouble = begin();
    let ran = desk.run(&["run", "--workspace=work", "--write", "-c", PAY_AND_EDIT]);
    assert_has(&ran.stderr, cause);
    assert_eq!((ran.code, &*ran.stdout), (125, "read\n"));
    assert_eq!((&*desk.read("work/a.txt"), desk.read("paid").lines().count()), ("old", 1));

    end(trouble);
    assert_eq!(desk.run(&["runs", "undo", "last"]).code, 0);
    assert_has(&desk.read("refunded"), r#""to":"a""#);
    assert_eq!(desk.run(&["run", "--workspace=work", "--write", "-c", PAY_AND_EDIT]).code, 0);
}

#[test]
fn a_locked_journal_stops_writes_until_it_is_free() {
    let desk = Desk::bank();
    let lock = || {
        let holder = Connection::open(desk.path("home/state/journal.db")).unwrap();
        holder.execute_batch("BEGIN EXCLUSIVE").unwrap();
        holder
    };
    assert_only_reads_go_on(&desk, "another program has kept it locked", lock, drop);
}

#[test]
#[ignore = "it mounts a tmpfs, so it needs tests/rigs/run"]
fn a_full_disk_under_the_journal_stops_writes_until_there_is_room() {
    let desk = Desk::bank();
    let disk = Disk::at(desk.path("home/state"));
    assert_only_reads_go_on(&desk, "disk is full", || disk.fill(), |()| disk.free());
}

#[test]
#[ignore = "it mounts a tmpfs, so it needs tests/rigs/run"]
fn a_full_disk_under_the_workspace_keeps_old_files_within_reach() {
    let desk = Desk::bank();
    let (disk, old) = (Disk::at(desk.path("work")), "old\n".repeat(50_000));
    desk.write("work/a.txt", &old);
    let run = |code| desk.run(&["run", "--workspace=work", "--write", "-c", code]);
    disk.fill();
    assert_has(&run("from host_tools import *; write_file('a.txt', 'new')").stderr, NO_SPACE);
    assert!(desk.read("work/a.txt") == old);

    let ran = run(
        "import pathlib, host_tools; host_tools.pay('a'); pathlib.Path('a.txt').write_text('new' * 99_000)",
    );
    assert_has(&ran.stderr, NO_SPACE);
    let undone = desk.run(&["runs", "undo", "last"]);
    assert_has(&undone.stdout, NO_SPACE);
    assert_eq!(undone.code, 1);
    disk.free();
    assert_eq!(desk.run(&["runs", "undo", "last"]).code, 0);
    assert!(desk.read("work/a.txt") == old);
    assert_eq!(desk.read("refunded").lines().count(), 1);
}

#[test]
#[ignore = "it mounts a tmpfs, so it needs tests/rigs/run"]
fn a_full_disk_under_a_batchs_results_costs_no_job_and_repeats_none() {
    let desk = Desk::bank();
    let disk = Disk::at(desk.path("out"));
    let job = |id| json!({"id": id, "code": format!("import host_tools; host_tools.pay({id}); print('x' * 9000)")});
    desk.write("jobs", String::from_iter((0..12).map(|id| format!("{}\n", job(id)))));
    desk.write("out/room", [1; 40_000]);
    disk.fill();
    fs::remove_file(desk.path("out/room")).unwrap();
    let batch = ["batch", "jobs", "--jobs=1", "--out=out/results", "--resume"];
    let ran = desk.run(&batch);
    assert_has(&ran.stderr, NO_SPACE);
    assert_eq!(ran.code, 125);

    disk.free();
    assert_eq!(desk.run(&batch).code, 0);
    let field = |file, name| {
        Vec::from_iter(
            desk.read(file)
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
    let desk = Desk::new();
    let disk = Disk::at(desk.path("work"));
    let code = "import pathlib; pathlib.Path('a.txt').write_text('new' * 9000)";
    for flags in
        [&["--backend=local", "--workspace=work", "--write"][..], &["--artifacts=work/kept"]]
    {
        let run = || desk.run(&[&["run", "-c", code], flags].concat());
        desk.write("work/a.txt", "old");
        disk.fill();
        let ran = run();
        assert_has(&ran.stderr, NO_SPACE);
        assert_eq!((ran.code, &*desk.read("work/a.txt")), (125, "old"));
        disk.free();
        assert_eq!(run().code, 0);
    }
}

#[test]
#[ignore = "it mounts a tmpfs, so it needs tests/rigs/run"]
fn a_full_disk_under_the_cache_costs_only_time() {
    let desk = Desk::new();
    let disk = Disk::at(desk.path("cache"));
    desk.write("cache/room", [1; 40_000]);
    disk.fill();
    fs::remove_file(desk.path("cache/room")).unwrap();
    let mut command = desk.toolcell(&["run", "--lang=js", "-c", "console.log(1)"]);
    let ran = finish(command.env("TOOLCELL_CACHE", desk.path("cache")));
    assert_has(&ran.stderr, NO_SPACE);
    assert_eq!((ran.code, &*ran.stdout), (0, "1\n"));
    assert_eq!(fs::read_dir(desk.path("cache/guests-v1")).unwrap().count(), 0);
}
