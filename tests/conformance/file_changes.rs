//! Changes to a workspace are those that plain Python makes, and none is lost on its way there.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use libtest_mimic::Trial;
use serde_json::Value;

use crate::rig::{Rig, RunFolder, stderr_of, stdout_of};
use crate::trial;

pub const OPERATIONS: &str = include_str!("operations.py");

pub fn trials(rig: &Rig) -> Vec<Trial> {
    if !rig.is("open") {
        return Vec::new();
    }
    let like_python = (0..seeds(rig)).map(|seed| {
        trial(rig, &format!("file_changes::like_python::{seed}"), move |rig| like_python(rig, seed))
    });
    let mut with_rigs = Vec::from_iter(like_python);
    with_rigs.push(trial(rig, "file_changes::several_runs_at_once", several_runs_at_once));
    if rig.name == "local" {
        for command in ["run", "apply", "undo"] {
            let name = format!("file_changes::killed_at_every_step::{command}");
            with_rigs.push(trial(rig, &name, move |rig| killed_at_every_step(rig, command)));
        }
    }
    // These tests need the rigs' Python or strace, even on wasi.
    let lacks_rigs = std::env::var_os("TOOLCELL_TEST_RIGS").is_none();
    let mut trials =
        Vec::from_iter(with_rigs.into_iter().map(|trial| trial.with_ignored_flag(lacks_rigs)));

    trials.push(trial(rig, "file_changes::held_until_approved", held_until_approved));
    trials.push(trial(
        rig,
        "file_changes::an_approved_call_is_not_asked_about_again",
        approved_call,
    ));
    if rig.is("native") {
        trials.push(trial(rig, "file_changes::runs_that_end_together", runs_that_end_together));
        trials.push(trial(rig, "file_changes::all_or_nothing", all_or_nothing));
    }
    if rig.is("native") && rig.is("disk-limit") {
        trials.push(trial(rig, "file_changes::the_disk_limit_counts_growth", disk_limit));
    }
    trials
}

pub fn seeds(rig: &Rig) -> u32 {
    std::env::var("TOOLCELL_TEST_SEEDS")
        .map_or(if rig.is("terminal") { 3 } else { 20 }, |seeds| seeds.parse().unwrap())
}

/// Maps every path to its mode (which includes its kind), its content, and the first name of the
/// same file.
pub type Snapshot = BTreeMap<String, (u32, String, String)>;

pub fn snapshot(root: &Path) -> Snapshot {
    let mut walk = ignore::WalkBuilder::new(root);
    let walk = walk.standard_filters(false).sort_by_file_path(Path::cmp).build();
    let mut first_names = BTreeMap::new();
    let describe = |entry: ignore::DirEntry| {
        let name = entry.path().strip_prefix(root).unwrap().display().to_string();
        let metadata = entry.metadata().unwrap();
        let target = fs::read_link(entry.path()).map(|target| target.display().to_string());
        let content = target
            .or_else(|_| fs::read(entry.path()).map(|bytes| bytes.escape_ascii().to_string()));
        let first_name = first_names.entry(metadata.ino()).or_insert(name.clone()).clone();
        (name, (metadata.mode(), content.unwrap_or_default(), first_name))
    };
    walk.skip(1).map(Result::unwrap).map(describe).collect()
}

fn without_hard_links(mut snapshot: Snapshot) -> Snapshot {
    snapshot.values_mut().for_each(|(_, _, first_name)| first_name.clear());
    snapshot
}

pub fn furnish(root: &Path, has_hard_link: bool) {
    fs::create_dir_all(root.join("d/deep")).unwrap();
    fs::create_dir_all(root.join("e")).unwrap();
    for name in ["a", "b", "d/a", "d/deep/x"] {
        fs::write(root.join(name), format!("line of {name}\n")).unwrap();
    }
    symlink("a", root.join("link")).unwrap();
    if has_hard_link {
        fs::hard_link(root.join("a"), root.join("twin")).unwrap();
    }
}

pub fn run(run_folder: &RunFolder, flags: &str, code: &str) -> Command {
    let mut command = run_folder.toolcell();
    command.args(["run", "--workspace=workspace", "-c", code]).args(flags.split(' '));
    command
}

pub fn runs(run_folder: &RunFolder, arguments: &str) -> Command {
    let mut command = run_folder.toolcell();
    command.arg("runs").args(arguments.split(' '));
    command
}

pub fn read(run_folder: &RunFolder, name: &str) -> String {
    fs::read_to_string(run_folder.path("workspace").join(name)).unwrap()
}

pub fn plain_python(run_folder: &RunFolder, seed: u32, folder: &str) -> String {
    let mut python = Command::new(run_folder.expand("{rigs}/python/bin/python3"));
    stdout_of(python.current_dir(run_folder.path("plain")).args([
        "-c",
        OPERATIONS,
        &seed.to_string(),
        folder,
    ]))
}

fn like_python(rig: &Rig, seed: u32) {
    let run_folder = RunFolder::new(rig);
    let workspace = run_folder.path("workspace");
    // An overlay, a copy and a shadow give each name of the user's file a file of its own.
    let has_hard_link = !rig.is("terminal") && seed % 2 == 1;
    furnish(&workspace, has_hard_link);
    furnish(&run_folder.path("plain"), has_hard_link);
    let before = snapshot(&workspace);
    let outcomes = plain_python(&run_folder, seed, ".");
    let after = snapshot(&run_folder.path("plain"));

    assert_eq!(
        stdout_of(&mut run(&run_folder, &format!("--write -- {seed} ."), OPERATIONS)),
        outcomes
    );
    assert_eq!(snapshot(&workspace), after);
    if !rig.is("confined") {
        return;
    }
    stdout_of(&mut runs(&run_folder, "undo last --dry-run"));
    assert_eq!(snapshot(&workspace), after);
    stdout_of(&mut runs(&run_folder, "undo last"));
    assert_eq!(without_hard_links(snapshot(&workspace)), without_hard_links(before.clone()));
    if has_hard_link {
        return;
    }

    fs::remove_dir_all(&workspace).unwrap();
    furnish(&workspace, false);
    assert!(
        stdout_of(&mut run(&run_folder, &format!("--dry-run -- {seed} ."), OPERATIONS))
            .starts_with(&outcomes)
    );
    assert_eq!(snapshot(&workspace), before);
    stdout_of(&mut runs(&run_folder, "apply last"));
    assert_eq!(without_hard_links(snapshot(&workspace)), without_hard_links(after));
    stdout_of(&mut runs(&run_folder, "undo last"));
    assert_eq!(without_hard_links(snapshot(&workspace)), without_hard_links(before));
}

/// Starts runs that each wait, once `first` has run, until all have come that far.
fn in_step(
    run_folder: &RunFolder,
    first: &str,
    then: &str,
    arguments: impl Iterator<Item = String>,
) -> Vec<Child> {
    let code = format!("{first}\nprint(flush=True); input()\n{then}");
    let commands = Vec::from_iter(
        arguments.map(|words| run(run_folder, &format!("--write -- {words}"), &code)),
    );
    let start = |mut command: Command| {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let mut children = Vec::from_iter(commands.into_iter().map(start));
    for child in &mut children {
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    }
    for child in &mut children {
        child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }
    children
}

fn succeed(children: Vec<Child>) {
    for child in children {
        let ended = child.wait_with_output().unwrap();
        assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
    }
}

fn several_runs_at_once(rig: &Rig) {
    let run_folder = RunFolder::new(rig);
    fs::create_dir(run_folder.path("plain")).unwrap();
    for seed in 0..4 {
        plain_python(&run_folder, seed, &format!("shared/{seed}"));
    }
    succeed(in_step(
        &run_folder,
        "",
        OPERATIONS,
        (0..4).map(|seed| format!("{seed} shared/{seed}")),
    ));
    assert_eq!(snapshot(&run_folder.path("workspace")), snapshot(&run_folder.path("plain")));
}

fn runs_that_end_together(rig: &Rig) {
    let run_folder = RunFolder::new(rig);
    fs::write(run_folder.path("workspace/a"), "-").unwrap();
    let write = "import sys; file = open('a', 'w'); file.write(sys.argv[1]); file.close()";
    succeed(in_step(&run_folder, write, "", (0..4).map(|number| number.to_string())));
    let mut versions =
        Vec::from_iter(snapshot(&run_folder.path("workspace")).into_values().map(|file| file.1));
    versions.sort();
    assert_eq!(versions, ["0", "1", "2", "3"]);
}

fn all_or_nothing(rig: &Rig) {
    let run_folder = RunFolder::new(rig);
    furnish(&run_folder.path("workspace"), false);
    fs::write(run_folder.path("workspace/large"), vec![1; 3 << 20]).unwrap();
    let before = snapshot(&run_folder.path("workspace"));
    let code = "import os; os.remove('a'); open('new', 'w').close(); os.truncate('large', 1)";
    let said = stderr_of(&mut run(&run_folder, "--write --journal-size=4MiB", code), 125);
    assert!(said.contains("not kept") && said.contains("--journal-size"), "{said}");
    assert!(snapshot(&run_folder.path("workspace")) == before);
    stdout_of(&mut run(&run_folder, "--write", code));
    assert_eq!(read(&run_folder, "large").len(), 1);
}

fn disk_limit(rig: &Rig) {
    let run_folder = RunFolder::new(rig);
    let large = Vec::from_iter((0..9 << 20).map(|index: u32| (index % 251) as u8));
    fs::write(run_folder.path("workspace/old"), &large).unwrap();
    let limited = "--write --undo=false --disk=2MiB";
    stdout_of(&mut run(&run_folder, limited, "import os; os.rename('old', 'new')"));
    assert!(fs::read(run_folder.path("workspace/new")).unwrap() == large);

    let sparse = "import os; os.remove('new'); open('sparse', 'wb').truncate(1 << 40)";
    assert!(stderr_of(&mut run(&run_folder, limited, sparse), 137).contains("disk limit"));
    assert_eq!(crate::files_in(&run_folder.path("workspace")), [run_folder.path("workspace/new")]);
}

fn held_until_approved(rig: &Rig) {
    let run_folder = RunFolder::new(rig);
    fs::write(run_folder.path("workspace/a"), "old\n").unwrap();
    let code =
        "with open('a', 'a') as file: file.write('more\\n')\nprint(open('a').read().split())";
    let pend = || {
        let ran = run(&run_folder, "--write --ask=write_file --json", code).output().unwrap();
        let result: Value = serde_json::from_slice(&ran.stdout).unwrap();
        assert_eq!(
            (ran.status.code(), &*read(&run_folder, "a")),
            (Some(75), "old\n"),
            "{result:#}"
        );
        assert!(
            result["approval"]["arguments"]["diff"].as_str().unwrap().contains(" old\n+more\n")
        );
    };
    pend();
    stdout_of(&mut runs(&run_folder, "deny last"));
    stderr_of(&mut runs(&run_folder, "apply last"), 125);

    pend();
    fs::write(run_folder.path("workspace/a"), "edited\n").unwrap();
    assert!(stderr_of(&mut runs(&run_folder, "approve last"), 125).contains("conflict"));
    assert_eq!(read(&run_folder, "a"), "edited\n");

    fs::write(run_folder.path("workspace/a"), "old\n").unwrap();
    pend();
    assert_eq!(stdout_of(&mut runs(&run_folder, "approve last")), "['old', 'more']\n");
    assert_eq!(read(&run_folder, "a"), "old\nmore\n");
    stderr_of(&mut runs(&run_folder, "resume last"), 125);
    stdout_of(&mut runs(&run_folder, "undo last"));
    assert_eq!(read(&run_folder, "a"), "old\n");
}

fn approved_call(rig: &Rig) {
    if !rig.is("confined") {
        // Such a run cannot be resumed, so the approval has to be a standing one.
        let run_folder = RunFolder::new(rig);
        let code = "from host_tools import write_file; write_file('a', '1')";
        stderr_of(&mut run(&run_folder, "--write --ask=write_file", code), 75);
        stderr_of(&mut runs(&run_folder, "approve last --for=always"), 125);
        stdout_of(&mut run(&run_folder, "--write --ask=write_file", code));
        return assert_eq!(read(&run_folder, "a"), "1");
    }
    let run_folder = RunFolder::new(rig);
    let code = "from host_tools import *; write_file('d/a', 'one'); patch('d/a', 'one', 'two')";
    stderr_of(&mut run(&run_folder, "--write --ask=write_file,patch", code), 75);
    stderr_of(&mut runs(&run_folder, "approve last"), 75);
    assert_eq!(read(&run_folder, "d/a"), "one");
    stdout_of(&mut runs(&run_folder, "approve last"));
    assert_eq!(read(&run_folder, "d/a"), "two");

    // An approved patch must not pass on what the script wrote in front of it.
    let code = "from host_tools import patch
with open('d/a', 'a') as file: file.write(' and more')
patch('d/a', 'two', 'three')";
    stderr_of(&mut run(&run_folder, "--write --ask=write_file,patch", code), 75);
    assert!(stderr_of(&mut runs(&run_folder, "approve last"), 75).contains("+three and more"));
    assert_eq!(read(&run_folder, "d/a"), "two");
    stdout_of(&mut runs(&run_folder, "approve last"));
    assert_eq!(read(&run_folder, "d/a"), "three and more");
}

/// Kills the real binary just before each call that changes a name in the workspace.
fn killed_at_every_step(rig: &Rig, command: &str) {
    let code = "import os, shutil
os.rename('a', 'moved'); os.remove('b'); os.mkdir('b'); open('b/new', 'w').write('new')
shutil.rmtree('d/deep'); open('d/a', 'a').write('more')";
    let mut kills = 0;
    for call in ["linkat", "renameat", "unlinkat", "mkdirat"] {
        for count in 1.. {
            let run_folder = RunFolder::new(rig);
            let workspace = run_folder.path("workspace");
            furnish(&workspace, false);
            let before = snapshot(&workspace);
            let victim = match command {
                "run" => run(&run_folder, "--write", code),
                _ => {
                    stdout_of(&mut run(
                        &run_folder,
                        if command == "apply" { "--dry-run" } else { "--write" },
                        code,
                    ));
                    runs(&run_folder, &format!("{command} last"))
                }
            };
            let mut strace = Command::new("strace");
            strace.args([
                "-f",
                "-b",
                "execve",
                "-o",
                "/dev/null",
                "-e",
                &format!("inject={call}:signal=KILL:when={count}"),
            ]);
            strace
                .arg(victim.get_program())
                .args(victim.get_args())
                .current_dir(run_folder.path(""));
            strace
                .env_clear()
                .envs(victim.get_envs().filter_map(|(name, value)| Some((name, value?))));
            if strace.stdin(Stdio::null()).output().unwrap().status.success() {
                break;
            }
            kills += 1;

            let context = format!("killed before {call} {count}");
            if command == "apply" {
                // The kill may have come after the journal had it all.
                runs(&run_folder, "apply last").output().unwrap();
                assert_eq!(read(&run_folder, "b/new"), "new", "{context}");
                assert!(
                    !snapshot(&workspace).keys().any(|path| path.contains("toolcell")),
                    "{context}"
                );
            }
            runs(&run_folder, "undo last").output().unwrap();
            assert_eq!(snapshot(&workspace), before, "{context}");
        }
    }
    assert!(kills > 10, "only {kills} kills");
}
