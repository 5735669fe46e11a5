//! Tests dry runs, diff, undo and resume.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::process::{Command, Stdio};

use libtest_mimic::Trial;
use serde_json::Value;

use crate::rig::{Rig, RunFolder, stderr_of, stdout_of};
use crate::trial;

pub fn trials(rig: &Rig) -> Vec<Trial> {
    let seeds = std::env::var("TOOLCELL_TEST_SEEDS")
        .map_or(if rig.is("terminal") { 3 } else { 40 }, |count| count.parse().unwrap());
    let mut trials = Vec::from_iter((0..seeds).map(|seed| {
        trial(rig, &format!("transactions::any_changes::{seed}"), move |rig| any_changes(rig, seed))
    }));
    trials.extend([
        trial(rig, "transactions::later_edits", later_edits),
        trial(rig, "transactions::two_runs", two_runs),
        trial(rig, "transactions::resume", resume),
    ]);
    trials.extend(
        (rig.is("terminal") && rig.is("confined"))
            .then(|| trial(rig, "transactions::destructive_commands", destructive_commands)),
    );
    trials.extend(
        (rig.name == "ssh").then(|| trial(rig, "transactions::remote_workspace", remote_workspace)),
    );
    trials
}

fn furnished(rig: &Rig) -> RunFolder<'_> {
    let run_folder = RunFolder::new(rig);
    let path = |name: &str| run_folder.path("workspace").join(name);
    ["d/deep", "e"].iter().for_each(|name| fs::create_dir_all(path(name)).unwrap());
    for (name, mode) in
        [("a", 0o644), ("b", 0o600), ("d/a", 0o664), ("d/deep/x", 0o644), ("run.sh", 0o755)]
    {
        fs::write(path(name), format!("line of {name}\r\nno end")).unwrap();
        fs::set_permissions(path(name), Permissions::from_mode(mode)).unwrap();
    }
    symlink("a", path("link")).unwrap();
    run_folder
}

/// Returns the kind, mode and content of every path in the workspace.
fn snapshot(run_folder: &RunFolder) -> BTreeMap<String, (u32, String)> {
    let walk =
        ignore::WalkBuilder::new(run_folder.path("workspace")).standard_filters(false).build();
    let describe = |entry: ignore::DirEntry| {
        let path = entry.path();
        let content = fs::read_link(path).map(|target| target.display().to_string());
        let content =
            content.or_else(|_| fs::read(path).map(|bytes| bytes.escape_ascii().to_string()));
        (
            path.display().to_string(),
            (entry.metadata().unwrap().mode(), content.unwrap_or_default()),
        )
    };
    walk.map(Result::unwrap).map(describe).collect()
}

fn run(run_folder: &RunFolder, flag: &str, code: &str) -> Command {
    let mut command = run_folder.toolcell();
    command.args(["run", "--workspace", "workspace", flag, "-c", code]);
    command
}

fn runs(run_folder: &RunFolder, arguments: &str) -> Command {
    let mut command = run_folder.toolcell();
    command.arg("runs").args(arguments.split(' '));
    command
}

fn result(command: &mut Command) -> Value {
    serde_json::from_str(&stdout_of(command)).unwrap()
}

/// A dry run keeps nothing and foretells the real one, and undo takes all of that back.
fn any_changes(rig: &Rig, seed: u32) {
    let run_folder = furnished(rig);
    let ways = Vec::from_iter(
        ["tools", "open", "terminal"].into_iter().filter(|way| *way == "tools" || rig.is(way)),
    );
    let mischief = |flag| {
        let mut command = run(&run_folder, flag, include_str!("mischief.py"));
        result(command.args(["--json", "--allow=terminal", "--", &seed.to_string()]).args(&ways))
    };
    let before = snapshot(&run_folder);
    // An unconfined script could write anywhere, so it has no dry run.
    let preview = rig.is("confined").then(|| mischief("--dry-run")["preview"].take());
    assert_eq!(snapshot(&run_folder), before);

    mischief("--write");
    assert_ne!(snapshot(&run_folder), before);
    if let Some(preview) = preview {
        assert_eq!(result(&mut runs(&run_folder, "diff last --json"))["diff"], preview["diff"]);
        stdout_of(&mut runs(&run_folder, "undo last"));
    } else {
        // This rig's commands can reach beyond the files, so undo lists them.
        stderr_of(&mut runs(&run_folder, "undo last"), 1);
    }
    assert_eq!(snapshot(&run_folder), before);
    run_folder.assert_no_folder_is_left();
}

fn later_edits(rig: &Rig) {
    let run_folder = furnished(rig);
    let read = |name| fs::read_to_string(run_folder.path("workspace").join(name)).unwrap();
    stdout_of(&mut run(
        &run_folder,
        "--write",
        "from host_tools import *; write_file('a', '1'); write_file('b', '1')",
    ));
    fs::write(run_folder.path("workspace/a"), "2").unwrap();
    let said = stderr_of(&mut runs(&run_folder, "undo last"), 125);
    assert!(said.contains("nothing was undone") && said.contains("--keep-edits"), "{said}");
    assert_eq!([read("a"), read("b")], ["2", "1"]);
    stderr_of(&mut runs(&run_folder, "undo last --keep-edits"), 1);
    assert_eq!([read("a"), read("b")], ["2", "line of b\r\nno end"]);
}

fn two_runs(rig: &Rig) {
    let run_folder = furnished(rig);
    let code = "import sys; from host_tools import *
write_file('first', '1'); print('waiting', flush=True); sys.stdin.read(); write_file('a', '1')";
    let mut first = run(&run_folder, "--write", code);
    let mut first =
        first.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(first.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    let code = "from host_tools import *; write_file('second', '2'); write_file('a', '2')";
    let second = result(run(&run_folder, "--write", code).arg("--json"));
    let said = String::from_utf8(first.wait_with_output().unwrap().stderr).unwrap();
    assert!(
        said.contains("warning") && (said.contains("Conflict") || said.contains("conflict")),
        "{said}"
    );

    let ids = result(&mut runs(&run_folder, "list --json"));
    assert_eq!(ids[0]["run_id"], second["run_id"]);
    for (run, own, other) in [(&ids[0], "second", "first"), (&ids[1], "first", "second")] {
        let diff =
            stdout_of(&mut runs(&run_folder, &format!("diff {}", run["run_id"].as_str().unwrap())));
        assert!(diff.contains(own) && !diff.contains(other), "{diff}");
    }
}

/// A backend that replays repeats no write. Any other backend starts afresh, and so can resume only
/// before the first write.
fn resume(rig: &Rig) {
    let run_folder = furnished(rig);
    fs::write(run_folder.path("bank.toml"), include_str!("../suite/bank.toml")).unwrap();
    let append = "from host_tools import *; write_file('a', read_file('a')['content'] + '!')";
    let paid = || fs::read_to_string(run_folder.path("paid")).unwrap_or_default().lines().count();
    let pend = |calls: &str| {
        stderr_of(
            run(&run_folder, "--write", &format!("{append}; {calls}")).arg("--config=bank.toml"),
            75,
        )
    };

    pend("pay('a', 500)");
    if !rig.is("confined") {
        let said = stderr_of(&mut runs(&run_folder, "approve last"), 125);
        return assert!(said.contains("outside its sandbox"), "{said}");
    }
    stdout_of(&mut runs(&run_folder, "approve last"));
    assert_eq!(
        (paid(), &*fs::read_to_string(run_folder.path("workspace/a")).unwrap()),
        (1, "line of a\r\nno end!")
    );

    pend("pay('a'); pay('a', 500)");
    if rig.is("terminal") {
        let said = stderr_of(&mut runs(&run_folder, "approve last"), 125);
        assert!(said.contains("would repeat that write") && paid() == 2, "{said}");
    } else {
        stdout_of(&mut runs(&run_folder, "approve last"));
        assert_eq!(paid(), 3);
    }
}

fn destructive_commands(rig: &Rig) {
    let run_folder = furnished(rig);
    let code = "from host_tools import *; terminal('rm -rf d')";
    assert!(stdout_of(&mut run(&run_folder, "--dry-run", code)).contains("-line of d/deep/x"));
    assert!(stderr_of(&mut run(&run_folder, "--write", code), 75).contains("rm -rf d"));
    assert!(run_folder.path("workspace/d/a").exists());
    stdout_of(&mut runs(&run_folder, "approve last"));
    assert!(!run_folder.path("workspace/d").exists());
}

fn remote_workspace(rig: &Rig) {
    let run_folder = furnished(rig);
    run_folder.give_to_ordinary_user();
    let remote = [
        "run",
        "--remote-workspace",
        &run_folder.expand("{place}/workspace"),
        "-c",
        "open('a', 'w')",
    ];
    assert!(
        stderr_of(run_folder.toolcell().args(remote).arg("--dry-run"), 2)
            .contains("dry run is refused")
    );
    let written = result(run_folder.toolcell().args(remote).args(["--write", "--json"]));
    assert!(written["warning"].as_str().unwrap().contains("no undo"));
    stderr_of(&mut runs(&run_folder, "undo last"), 1);
}
