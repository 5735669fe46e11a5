//! Tests applying the changes that a dry run has stored, or that a rule holds back.

use std::fs;

use serde_json::json;

use super::{run, runs, with_files};
use crate::support::{assert_has, cell};

#[test]
fn a_dry_run_is_applied_without_its_script_and_can_be_undone() {
    let folder = with_files(&[("a", "old\n"), ("gone", "x")]);
    let code = "import os, time, host_tools; host_tools.pay('b')
open('a', 'w').write(f'{time.time()}\\n'); os.remove('gone')";
    let preview = run(&folder, "--dry-run", code);
    assert_has(&preview.stderr, "toolcell runs apply");
    assert_has(&runs(&folder, "apply last --dry-run").stdout, "Would change");
    assert_eq!(folder.read("work/a"), "old\n");

    let report = runs(&folder, "apply last --json").json();
    assert_eq!(
        (&report["applied"], &report["not_called"]),
        (&json!(["a", "gone"]), &json!(["pay"]))
    );
    assert_has(&preview.stdout, &format!("+{}", folder.read("work/a")));
    assert!(!folder.path("paid").exists() && !folder.path("work/gone").exists());
    assert_has(&runs(&folder, "apply last").stderr, "applied already");
    assert_has(&runs(&folder, "diff last").stdout, "-old\n");

    assert_eq!(runs(&folder, "undo last").code, 0);
    assert_eq!((&*folder.read("work/a"), &*folder.read("work/gone")), ("old\n", "x"));
    assert!(!folder.path("refunded").exists());
}

#[test]
fn nothing_is_applied_if_a_file_has_changed_since() {
    let folder = with_files(&[("a", "old"), ("b", "old")]);
    run(&folder, "--dry-run", "for name in 'abc': open(name, 'w').write('new')");
    for (name, original) in [("b", Some("old")), ("c", None)] {
        folder.write(&format!("work/{name}"), "the user's");
        let refused = runs(&folder, "apply last");
        assert_has(&refused.stderr, &format!("{name}: it was changed"));
        assert_eq!((refused.code, &*folder.read("work/a")), (125, "old"));
        match original {
            Some(text) => folder.write(&format!("work/{name}"), text),
            None => fs::remove_file(folder.path(&format!("work/{name}"))).unwrap(),
        }
    }
    assert_eq!(runs(&folder, "apply last").code, 0);
    run(&folder, "--write", "open('a', 'w')");
    assert_has(&runs(&folder, "apply last").stderr, "no dry run");
}

#[test]
fn apply_obeys_the_restrictions_that_it_is_given() {
    let folder = with_files(&[("a", "old")]);
    let code = "open('a', 'w').write('new'); open('x.key', 'w').close()";
    run(&folder, "--dry-run --hide=!x.key", code);
    for (flag, why) in [
        ("--protect=a", "--protect"),
        ("--deny=write_file", "denied"),
        ("--max-writes=1", "it changes 2 files"),
    ] {
        assert_has(&runs(&folder, &format!("apply last {flag}")).stderr, why);
        assert_eq!(folder.read("work/a"), "old");
    }
    assert_eq!((runs(&folder, "apply last").code, &*folder.read("work/a")), (0, "new"));
}

#[tokio::test]
async fn a_cell_does_not_apply_a_run_of_another_workspace() {
    let folder = with_files(&[("a", "old")]);
    run(&folder, "--dry-run", "open('a', 'w').write('new')");
    folder.write("other/a", "old");
    let cell = cell().home(folder.path("home")).journal(true).workspace(folder.path("other"));
    let refused = cell.build().unwrap().apply("last").await.unwrap_err();
    assert_has(&refused.to_string(), "that run had the workspace");
    assert_eq!(folder.read("work/a"), "old");
}

#[test]
fn held_changes_can_be_answered_again_after_a_conflict() {
    let folder = with_files(&[("a", "old")]);
    let held = ["run", "--workspace=work", "--write", "--ask=write_file", "-c"];
    assert_eq!(folder.run(&[&held[..], &["open('a', 'w').write('new')"]].concat()).code, 75);
    folder.write("work/a", "edited");
    assert_has(&runs(&folder, "approve last").stderr, "conflict");
    assert_eq!(runs(&folder, "deny last").code, 0);
    assert_has(&runs(&folder, "apply last").stderr, "were denied");
}

#[test]
fn applying_a_run_that_waits_for_a_call_ends_it() {
    let folder = with_files(&[]);
    let code = "import host_tools; host_tools.pay('b')
open('a', 'w').close(); host_tools.write_file('b', '')";
    let pending =
        folder.run(&["run", "--workspace=work", "--write", "--ask=write_file", "-c", code]);
    assert!(pending.code == 75 && !pending.stderr.contains("runs apply"), "{}", pending.stderr);
    let report = runs(&folder, "apply last --json").json();
    assert_eq!(
        [&report["applied"], &report["not_called"]],
        [&json!(["a"]), &json!(["write_file"])]
    );
    let ended = runs(&folder, "show last --json").json();
    assert_eq!(ended["status"], "error");
    let text = |field: &str| ended["result"][field].as_str().unwrap();
    assert_has(text("warning"), "already made:\n  pay");
    assert!(!text("warning").contains("need approval"), "{}", text("warning"));
    assert_has(text("hint"), "Do not run the whole script again");
}
