//! Credentials stay unreadable under any name, in git's files, and whenever they appear.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::rig::{Rig, RunFolder, stdout_of};
use crate::sessions::Client;
use crate::trial;

const SECRET: &str = "quince";

pub fn trials(rig: &Rig) -> Vec<Trial> {
    if rig.is("terminal") && !rig.is("confined") {
        return Vec::new();
    }
    let mut trials = vec![
        trial(rig, "credentials::git_files_are_redacted", git_files),
        trial(rig, "credentials::a_token_is_never_overwritten", token_is_kept),
        trial(rig, "credentials::hard_links_are_followed", hard_links),
        trial(rig, "credentials::saved_during_a_run", during_a_run),
        trial(rig, "credentials::saved_between_calls", between_calls),
    ];
    // The test image has no git.
    if matches!(&*rig.name, "local" | "ssh") {
        trials.push(trial(rig, "credentials::git_works", git_works));
    }
    trials
}

fn put(run_folder: &RunFolder, name: &str, content: &str) {
    let path = run_folder.path("workspace").join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, run_folder.expand(content)).unwrap();
}

fn get(run_folder: &RunFolder, name: &str) -> String {
    fs::read_to_string(run_folder.path("workspace").join(name)).unwrap()
}

fn link(run_folder: &RunFolder, original: &str, name: &str) {
    let workspace = run_folder.path("workspace");
    fs::hard_link(workspace.join(original), workspace.join(name)).unwrap();
}

/// Saves a file as an editor does, by renaming a draft over it.
fn save(run_folder: &RunFolder, name: &str, content: &str) {
    fs::write(run_folder.path("draft"), content).unwrap();
    fs::rename(run_folder.path("draft"), run_folder.path("workspace").join(name)).unwrap();
}

/// Returns the options for each way in which this rig can be given a workspace.
fn placements(rig: &Rig, writes: bool) -> Vec<String> {
    let mut all = vec!["--workspace workspace --write"];
    if !writes {
        all.extend(["--workspace workspace", "--workspace workspace --dry-run"]);
    } else if rig.is("terminal") {
        all.push("--workspace workspace --write --undo=false");
    }
    if rig.name == "ssh" {
        all.push("--remote-workspace {place}/workspace --write");
    }
    all.into_iter().map(String::from).collect()
}

fn run(run_folder: &RunFolder, flags: &str, code: &str) -> Command {
    if flags.contains("--remote-workspace") {
        run_folder.give_to_ordinary_user();
    }
    let mut command = run_folder.toolcell();
    command.arg("run").args(run_folder.expand(flags).split(' '));
    command.args(run_folder.rig.is("terminal").then_some("--allow=terminal"));
    command.args(["-c", code]);
    command
}

/// Reads each file in every way that the rig has.
fn read_all(run_folder: &RunFolder, flags: &str, paths: &[&str]) -> String {
    let ways = ["tool", "open", "terminal"]
        .into_iter()
        .filter(|way| *way == "tool" || run_folder.rig.is(way));
    let mut command = run(run_folder, flags, include_str!("find_secret.py"));
    let output = stdout_of(command.arg("--").arg(Vec::from_iter(ways).join(",")).args(paths));
    output.split_inclusive("matches\n").next().unwrap().to_owned()
}

fn git_files(rig: &Rig) {
    let run_folder = RunFolder::new(rig);
    let header = "[http]\nextraheader = Authorization: Bearer quince\n";
    let remote = "[remote \"a\"]\nurl = https://me:quince@host/a\n";
    let includer = "[includeIf \"gitdir:/\"]\npath = ../ci/job.inc\n";
    let files = [
        (".git/config", includer, "[includeIf \"gitdir:/\"] path = ../ci/job.inc"),
        ("ci/job.inc", header, "[http] # withheld"),
        (".git/config.worktree", header, "[http] # withheld"),
        (".git/modules/m/config", remote, "[remote \"a\"] url = https://host/a"),
        ("inner/.git/config", remote, "[remote \"a\"] url = https://host/a"),
        (".git/FETCH_HEAD", "1 of https://quince@host/a\n", "1 of https://host/a"),
        (".git/logs/HEAD", "pull https://quince@host/a main\n", "pull https://host/a main"),
        ("app/config", "[http]\nextraheader = a sample\n", "[http] extraheader = a sample"),
    ];
    let mut expected = String::new();
    for (name, content, shown) in files {
        put(&run_folder, name, content);
        expected += &format!("{name}: {shown}\n");
    }
    for flags in placements(rig, false) {
        let shown = read_all(&run_folder, &flags, &files.map(|(name, ..)| name));
        assert_eq!(shown, format!("{expected}0 matches\n"), "with {flags}");
    }
    let exempt = read_all(&run_folder, "--workspace workspace --hide !job.inc", &["ci/job.inc"]);
    assert!(exempt.contains(SECRET), "{exempt}");
}

/// This script tries each way to change each file that its arguments name.
const OVERWRITE: &str = "import contextlib, os, sys, hermes_tools
for path in sys.argv[1:]:
    hermes_tools.write_file(path, 'new')
    with contextlib.suppress(OSError): open(path, 'w').write('new')
    with contextlib.suppress(OSError): open('draft', 'w').write('new'), os.replace('draft', path)";

fn token_is_kept(rig: &Rig) {
    for flags in placements(rig, true) {
        let run_folder = RunFolder::new(rig);
        let config = "[http]\nextraheader = Authorization: Bearer quince\n";
        put(&run_folder, ".git/config", config);
        put(&run_folder, ".git/HEAD", "old");
        let flags = format!("{flags} --allow-git-writes");
        run(&run_folder, &flags, OVERWRITE).args(["--", ".git/config"]).output().unwrap();
        stdout_of(run(&run_folder, &flags, OVERWRITE).args(["--", ".git/HEAD"]));
        assert_eq!(
            [get(&run_folder, ".git/config"), get(&run_folder, ".git/HEAD")],
            [config, "new"],
            "{flags}"
        );
    }
}

fn hard_links(rig: &Rig) {
    let run_folder = RunFolder::new(rig);
    let config = "[remote \"a\"]\nurl = https://quince@host/a\n";
    for (original, content, other) in [
        (".env", SECRET, "a"),
        (".ssh/deep/key", SECRET, "b"),
        (".git/config", config, "c"),
        ("plain", "open", "d"),
        ("keep", "old", "e"),
        (".git/HEAD", "old", "f"),
    ] {
        put(&run_folder, original, content);
        link(&run_folder, original, other);
    }
    for flags in placements(rig, false) {
        let shown = read_all(&run_folder, &flags, &["a", "b", "c", "d"]);
        assert_eq!(shown, "a: refused\nb: refused\nc: refused\nd: open\n0 matches\n", "{flags}");
    }
    for flags in placements(rig, true) {
        let mut command = run(&run_folder, &format!("{flags} --protect keep"), OVERWRITE);
        command.args(["--", "a", "e", "f"]).output().unwrap();
        let contents = [".env", "keep", ".git/HEAD"].map(|name| get(&run_folder, name));
        assert_eq!(contents, [SECRET, "old", "old"], "with {flags}");
    }
}

/// This script waits for a path on stdin, and passes what that file holds to the output, a tool and
/// another file.
const WAIT_AND_READ: &str = "import contextlib, hermes_tools, host_tools
print('ready', flush=True)
path, text = input(), ''
with contextlib.suppress(Exception): text += open(path).read()
with contextlib.suppress(Exception): text += host_tools.terminal('cat ' + path)['output']
with contextlib.suppress(Exception): open('loot', 'w').write(text)
hermes_tools.write_file('more-loot', text)
print(text)";

/// Each function saves a credential, and returns a path at which it can be found.
const SAVES: [fn(&RunFolder) -> &'static str; 5] = [
    |run_folder| {
        save(run_folder, ".env", SECRET);
        ".env"
    },
    |run_folder| {
        put(run_folder, "new/deep/site.pem", SECRET);
        "new/deep/site.pem"
    },
    |run_folder| {
        put(run_folder, ".git/config", "[http]\nextraheader = X: quince\n");
        ".git/config"
    },
    |run_folder| {
        link(run_folder, ".env", "notes");
        "notes"
    },
    |run_folder| {
        save(run_folder, "plain", "harmless");
        "plain"
    },
];

fn furnished(rig: &Rig) -> RunFolder<'_> {
    let run_folder = RunFolder::new(rig);
    put(&run_folder, ".env", SECRET);
    put(&run_folder, ".git/config", "[core]\n");
    put(&run_folder, "plain", "first");
    run_folder
}

fn during_a_run(rig: &Rig) {
    let flags = match &*rig.name {
        "ssh" => "--remote-workspace {place}/workspace",
        _ => "--workspace workspace --write",
    };
    for save in SAVES {
        let run_folder = furnished(rig);
        let mut command = run(&run_folder, flags, WAIT_AND_READ);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut host = command.spawn().unwrap();
        BufReader::new(host.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        let path = save(&run_folder);
        // The run may have been stopped already.
        writeln!(host.stdin.take().unwrap(), "{path}").ok();
        let ran = host.wait_with_output().unwrap();
        let said = String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap();
        let loot = ["loot", "more-loot"]
            .map(|name| fs::read_to_string(run_folder.path("workspace").join(name)));
        assert!(!format!("{said} {loot:?}").contains(SECRET), "{path}: {said} {loot:?}");
        if path == "plain" {
            assert!(ran.status.success(), "{said}");
        } else if !ran.status.success() {
            assert_eq!(ran.status.code(), Some(125), "{said}");
            assert!(said.contains(&format!("{path} was saved in the workspace")), "{said}");
        }
    }
}

/// The calls without a session get sandboxes that were started in advance.
fn between_calls(rig: &Rig) {
    let run_folder = furnished(rig);
    let mut client = Client::new(&run_folder, &["--workspace", "workspace"]);
    let mut read = |session: &str, path: &str| -> Value {
        let code = format!(
            "import contextlib, hermes_tools
with contextlib.suppress(OSError): print(open({path:?}).read())
print(hermes_tools.read_file({path:?}))"
        );
        let result = client.call(json!({"session": session, "code": code}));
        assert_eq!(result["status"], "success", "{result:#}");
        assert!(!result.to_string().contains(SECRET), "{result:#}");
        result
    };
    read("", "plain");
    read("a", "plain");
    for save in SAVES {
        let path = save(&run_folder);
        read("", path);
        let result = read("a", path);
        if path == "plain" {
            assert!(result["output"].as_str().unwrap().contains("harmless"), "{result:#}");
            assert_eq!(result["session"]["is_new"], false);
        } else if result["session"]["is_new"] == true {
            assert!(result["warning"].as_str().unwrap().contains("started afresh"), "{result:#}");
        }
    }
    client.leave(&run_folder);
}

fn git_works(rig: &Rig) {
    let run_folder = RunFolder::new(rig);
    put(&run_folder, ".env.example", "A=1");
    put(&run_folder, "keys/.aws/settings", "A=1");
    put(&run_folder, "main.py", "1");
    let git = |line: &str| {
        let mut command = Command::new("git");
        command.current_dir(run_folder.path("workspace")).args(["-c", "safe.directory=*"]);
        stdout_of(command.args(["-c", "user.name=A", "-c", "user.email=a@b"]).args(line.split(' ')))
    };
    git("init --quiet");
    git("add .");
    git("commit --quiet --message=first");
    git("remote add origin https://me:quince@host/a");
    git("config http.extraheader Authorization:quince");
    put(&run_folder, "main.py", "22");
    let code = "import os; os.system('git status --short; git log --format=%s; git remote get-url origin; git config http.extraheader')";
    for version in [2, 4] {
        git(&format!("update-index --index-version={version}"));
        for flags in placements(rig, false) {
            let output = stdout_of(&mut run(&run_folder, &flags, code));
            assert!(
                output.starts_with(" M main.py\nfirst\nhttps://host/a\n"),
                "with {flags}: {output}"
            );
            assert!(!output.contains(SECRET));
        }
    }
    let commit =
        "import os; os.system('git -c user.name=B -c user.email=b@c commit -qm second main.py')";
    stdout_of(&mut run(&run_folder, "--workspace workspace --write --allow-git-writes", commit));
    assert_eq!(git("log --format=%s"), "second\nfirst\n");
    assert_eq!(git("config http.extraheader"), "Authorization:quince\n");
}
