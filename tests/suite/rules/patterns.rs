//! `--hide` and `--protect` hold for the path that the user meant, or the run is refused.

use std::os::unix::fs::symlink;

use crate::support::{Finished, TestFolder, assert_has, finish};

const ATTEMPTS: &str = "
for path, mode in [('notes/plan', 'r'), ('notes/plan', 'a'), ('other', 'a')]:
    try: open(path, mode).close(); print('ok', end=' ')
    except PermissionError: print('no', end=' ')";

fn furnished() -> TestFolder {
    let folder = TestFolder::new();
    folder.write("site [1]/notes/plan", "private");
    folder.write("elsewhere/plan", "");
    symlink("site [1]", folder.path("shortcut")).unwrap();
    symlink("notes", folder.path("site [1]/alias")).unwrap();
    folder
}

fn run(folder: &TestFolder, flags: &[&str]) -> Finished {
    let mut command = folder.toolcell(&["run", "-c", ATTEMPTS]);
    finish(command.args(flags).env("HOME", folder.path("")))
}

#[test]
fn every_way_to_name_a_path_of_the_workspace_holds() {
    let folder = furnished();
    let full = |path: &str| folder.path(path).display().to_string();
    let with = |option, pattern: &str| {
        run(&folder, &["--workspace=shortcut", "--write", option, pattern]).stdout
    };
    let from_the_host =
        ["site [1]/notes/plan", "site [1]/notes/p*", "shortcut/notes/", "shortcut/alias/plan"];
    let others = [
        "~/shortcut/notes/plan",
        "shortcut/notes/plan",
        "/workspace/notes/plan",
        "/notes/plan",
        "./notes//plan",
        "alias/plan",
        "{plan,list}",
    ];
    for pattern in from_the_host.map(full).into_iter().chain(others.map(String::from)) {
        assert_eq!(with("--hide", &pattern), "no no ok ", "{pattern}");
    }
    assert_eq!(with("--protect", &full("shortcut/notes")), "ok no ok ");
    assert_eq!(with("--protect", &full("shortcut")), "ok no no ");
    for not_there_yet in ["/plan", "/tmp", "/lib/new.so", "new/*.txt", "a\\,b"] {
        assert_eq!(with("--protect", not_there_yet), "ok ok ok ", "{not_there_yet}");
    }
    let exempt = format!("--hide=!{}", full("shortcut/notes/plan"));
    let flags = ["--workspace=shortcut", "--write", "--hide={plan,other}", &exempt];
    assert_eq!(run(&folder, &flags).stdout, "ok ok no ");
}

#[test]
fn a_rule_holds_for_a_path_of_the_host_and_for_what_a_folder_holds() {
    let folder = furnished();
    let full = folder.path("shortcut/notes/*").display().to_string();
    for path in [&full, "~/shortcut/notes/plan", "~/shortcut/notes", "shortcut/notes/*", "notes"] {
        let rule = "[[rule]]\naction = 'deny'\ntool = 'write_file'";
        folder.write("home/config.toml", format!("{rule}\nwhen.path = '{path}'"));
        let ran = run(&folder, &["--workspace=shortcut", "--write"]);
        // Where the temporary folder is not under /tmp, the full path is refused as no sandbox's.
        let is_refused = ran.stderr.contains("write the path relative to the workspace");
        assert!(
            ran.stdout == "ok no ok " || (path == full && is_refused),
            "{path}: {}",
            ran.stdout
        );
    }
}

#[test]
fn a_pattern_that_cannot_match_is_refused() {
    let folder = furnished();
    let outside = folder.path("elsewhere/plan").display().to_string();
    for (pattern, cause) in [
        (&*outside, "it is outside"),
        ("~/elsewhere/plan", "not inside the workspace"),
        ("plan,other", "it is a list"),
        ("../shortcut/notes", "\"..\""),
        ("notes\\plan", "a backslash between names"),
        ("", "it is empty"),
        ("#plan", "it is a comment"),
        ("$HOME/shortcut/notes", "no shell has expanded"),
    ] {
        for option in ["--hide", "--protect"] {
            let ran = run(&folder, &["--workspace=shortcut", option, pattern]);
            assert_eq!((ran.code, &*ran.stdout), (2, ""), "{pattern}");
            assert_has(&ran.stderr, cause);
        }
    }
    assert_has(&run(&folder, &["--hide=plan"]).stderr, "no workspace");
    folder.write("home/config.toml", "hide = ['plan']");
    assert_eq!(folder.run(&["run", "-c", "print(1)"]).stdout, "1\n");
}
