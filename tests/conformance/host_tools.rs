//! A tool that runs on the host finds the files that the script has written before the call.

use std::fs;
use std::process::Command;

use libtest_mimic::Trial;
use serde_json::Value;

use crate::file_changes::{OPERATIONS, furnish, plain_python, read, run, runs, seeds, snapshot};
use crate::rig::{Rig, RunFolder, stderr_of, stdout_of};
use crate::trial;

pub fn trials(rig: &Rig) -> Vec<Trial> {
    let mut trials = vec![trial(rig, "host_tools::see_every_version", see_every_version)];
    if rig.is("confined") {
        trials.push(trial(rig, "host_tools::see_only_approved_changes", only_approved_changes));
        trials.push(trial(rig, "host_tools::a_pending_run_says_if_it_can_go_on", pending_hint));
    }
    if rig.is("native") {
        trials.push(trial(rig, "host_tools::a_refused_path_delays_changes", refused_path));
        trials.push(trial(rig, "host_tools::a_conflict_keeps_the_last_version", conflict));
    }
    if rig.is("terminal") && rig.is("open") {
        // These tests compare with the rigs' Python, which the cluster does not have.
        let lacks_rigs = std::env::var_os("TOOLCELL_TEST_RIGS").is_none();
        trials.extend((0..seeds(rig)).map(|seed| {
            let name = format!("host_tools::between_random_operations::{seed}");
            trial(rig, &name, move |rig| between_random_operations(rig, seed))
                .with_ignored_flag(lacks_rigs)
        }));
    }
    trials
}

fn with_tools(rig: &Rig) -> RunFolder<'_> {
    let run_folder = RunFolder::new(rig);
    fs::create_dir_all(run_folder.path("home/.config/toolcell")).unwrap();
    fs::write(
        run_folder.path("home/.config/toolcell/config.toml"),
        include_str!("host_tools.toml"),
    )
    .unwrap();
    run_folder
}

fn result(command: &mut Command) -> Value {
    serde_json::from_slice(&command.arg("--json").output().unwrap().stdout).unwrap()
}

#[track_caller]
fn assert_has(result: &Value, field: &str, part: &str) {
    assert!(result[field].as_str().is_some_and(|text| text.contains(part)), "{result:#}");
}

fn see_every_version(rig: &Rig) {
    let run_folder = with_tools(rig);
    let code = "from host_tools import *
print(show())
for version in 'abcde':
    write_file('d/report', version)
    print(show(), show())";
    if rig.is("confined") {
        assert_has(&result(&mut run(&run_folder, "--dry-run", code)), "output", "missing missing");
        assert!(snapshot(&run_folder.path("workspace")).is_empty());
    }
    assert_eq!(
        stdout_of(&mut run(&run_folder, "--write", code)),
        "missing\na a\nb b\nc c\nd d\ne e\n"
    );
    stdout_of(&mut runs(&run_folder, "undo last"));
    assert!(snapshot(&run_folder.path("workspace")).is_empty());
}

fn only_approved_changes(rig: &Rig) {
    let run_folder = with_tools(rig);
    let code = "from host_tools import *; write_file('d/report', 'one'); print(show())";
    stderr_of(&mut run(&run_folder, "--write --ask=write_file", code), 75);
    assert_eq!(stdout_of(&mut runs(&run_folder, "approve last")), "one\n");
    if rig.is("open") {
        let code = "from host_tools import show
with open('d/report', 'w') as file: file.write('two')
print(show())";
        let held = result(&mut run(&run_folder, "--write --ask=write_file", code));
        assert_has(&held, "output", "one");
        assert_has(&held, "warning", "show could not see the script's latest changes");
    }
}

fn pending_hint(rig: &Rig) {
    let run_folder = with_tools(rig);
    fs::create_dir(run_folder.path("workspace/d")).unwrap();
    let code = "from host_tools import *; sign(); print(show())";
    let pending = result(&mut run(&run_folder, "--ask=show", code));
    if rig.is("terminal") {
        assert_has(&pending, "hint", "Do not run the whole script again");
        assert_has(&pending, "hint", "This run cannot go on");
        stderr_of(&mut runs(&run_folder, "approve last --for=always"), 125);
        stdout_of(&mut run(&run_folder, "--ask=show", "from host_tools import show; show()"));
    } else {
        assert_has(&pending, "hint", "goes on from here");
        stdout_of(&mut runs(&run_folder, "approve last"));
    }
    assert_eq!(read(&run_folder, "d/report"), " signed");
}

fn refused_path(rig: &Rig) {
    let run_folder = with_tools(rig);
    let code = "import os
from host_tools import *
open('draft.key', 'w').close()
write_file('d/report', 'one')
print(show())
os.remove('draft.key')
print(show())";
    let ended = result(&mut run(&run_folder, "--write", code));
    assert_eq!([&ended["status"], &ended["output"]], ["success", "missing\none\n"], "{ended:#}");
    assert_has(&ended, "warning", "show could not see the script's latest changes to files: draft");
    assert_eq!(
        Vec::from_iter(snapshot(&run_folder.path("workspace")).into_keys()),
        ["d", "d/report"]
    );
}

fn conflict(rig: &Rig) {
    let run_folder = with_tools(rig);
    let code = "from host_tools import *
write_file('d/report', 'one')
sign()
for version in ['two', 'three']:
    write_file('d/report', version)
    show()";
    assert_has(&result(&mut run(&run_folder, "--write", code)), "warning", "Conflict: d/report");
    let contents = snapshot(&run_folder.path("workspace/d")).into_values().map(|file| file.1);
    assert_eq!(Vec::from_iter(contents), ["one signed", "three"]);
}

fn between_random_operations(rig: &Rig, seed: u32) {
    let run_folder = with_tools(rig);
    let workspace = run_folder.path("workspace");
    furnish(&workspace, false);
    furnish(&run_folder.path("plain"), false);
    let before = snapshot(&workspace);
    let outcomes = plain_python(&run_folder, seed, ".");
    let code = format!(
        "import builtins, host_tools
def print(*words): host_tools.show(); builtins.print(*words)
{OPERATIONS}"
    );
    assert_eq!(stdout_of(&mut run(&run_folder, &format!("--write -- {seed} ."), &code)), outcomes);
    assert_eq!(snapshot(&workspace), snapshot(&run_folder.path("plain")));
    if rig.is("confined") {
        stdout_of(&mut runs(&run_folder, "undo last"));
        assert_eq!(snapshot(&workspace), before);
    }
}
