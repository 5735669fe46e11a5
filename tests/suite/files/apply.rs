//! Applying the changes that a dry run has stored, or that a rule holds back.

use std::fs;

use serde_json::json;

use super::{run, runs, with_files};
use crate::support::{assert_has, cell};

#[test]
fn a_dry_run_is_applied_without_its_script_and_can_be_undone() {
    let desk = with_files(&[("a", "old\n"), ("gone", "x")]);
    let code = "import os, time, host_tools; host_tools.pay('b')
open('a', 'w').write(f'{time.time()}\\n'); os.remove('gone')";
    let preview = run(&desk, "--dry-run", code);
    assert_has(&preview.stderr, "toolcell runs apply");
    assert_has(&runs(&desk, "apply last --dry-run").stdout, "Would change");
    assert_eq!(desk.read("work/a"), "old\n");

    let report = runs(&desk, "apply last --json").json();
    assert_eq!(
        (&report["applied"], &report["not_called"]),
        (&json!(["a", "gone"]), &json!(["pay"]))
    );
    assert_has(&preview.stdout, &format!("+{}", desk.read("work/a")));
    assert!(!desk.path("paid").exists() && !desk.path("work/gone").exists());
    assert_has(&runs(&desk, "apply last").stderr, "applied already");
    assert_has(&runs(&desk, "diff last").stdout, "-old\n");

    assert_eq!(runs(&desk, "undo last").code, 0);
    assert_eq!((&*desk.read("work/a"), &*desk.read("work/gone")), ("old\n", "x"));
    assert!(!desk.path("refunded").exists());
}

#[test]
fn nothing_is_applied_if_a_file_has_changed_since() {
    let desk = with_files(&[("a", "old"), ("b", "old")]);
    run(&desk, "--dry-run", "for name in 'abc': open(name, 'w').write('new')");
    for (name, original) in [("b", Some("old")), ("c", None)] {
        desk.write(&format!("work/{name}"), "the user's");
        let refused = runs(&desk, "apply last");
        assert_has(&refused.stderr, &format!("{name}: it was changed"));
        assert_eq!((refused.code, &*desk.read("work/a")), (125, "old"));
        match original {
            Some(text) => desk.write(&format!("work/{name}"), text),
            None => fs::remove_file(desk.path(&format!("work/{name}"))).unwrap(),
        }
    }
    assert_eq!(runs(&desk, "apply last").code, 0);
    run(&desk, "--write", "open('a', 'w')");
    assert_has(&runs(&desk, "apply last").stderr, "no dry run");
}

#[test]
fn apply_obeys_the_restrictions_that_it_is_given() {
    let desk = with_files(&[("a", "old")]);
    let code = "open('a', 'w').write('new'); open('x.key', 'w').close()";
    run(&desk, "--dry-run --hide=!x.key", code);
    for (flag, why) in [
        ("--protect=a", "--protect"),
        ("--deny=write_file", "denied"),
        ("--max-writes=1", "it changes 2 files"),
    ] {
        assert_has(&runs(&desk, &format!("apply last {flag}")).stderr, why);
        assert_eq!(desk.read("work/a"), "old");
    }
    assert_eq!((runs(&desk, "apply last").code, &*desk.read("work/a")), (0, "new"));
}

#[tokio::test]
async fn a_cell_does_not_apply_a_run_of_another_workspace() {
    let desk = with_files(&[("a", "old")]);
    run(&desk, "--dry-run", "open('a', 'w').write('new')");
    desk.write("other/a", "old");
    let cell = cell().home(desk.path("home")).journal(true).workspace(desk.path("other"));
    let refused = cell.build().unwrap().apply("last").await.unwrap_err();
    assert_has(&refused.to_string(), "that run had the workspace");
    assert_eq!(desk.read("work/a"), "old");
}

#[test]
fn held_changes_can_be_answered_again_after_a_conflict() {
    let desk = with_files(&[("a", "old")]);
    let held = ["run", "--workspace=work", "--write", "--ask=write_file", "-c"];
    assert_eq!(desk.run(&[&held[..], &["open('a', 'w').write('new')"]].concat()).code, 75);
    desk.write("work/a", "edited");
    assert_has(&runs(&desk, "approve last").stderr, "conflict");
    assert_eq!(runs(&desk, "deny last").code, 0);
    assert_has(&runs(&desk, "apply last").stderr, "were denied");
}

#[test]
fn applying_a_run_that_waits_for_a_call_ends_it() {
    let desk = with_files(&[]);
    let code = "import host_tools; host_tools.pay('b')
open('a', 'w').close(); host_tools.write_file('b', '')";
    let pending = desk.run(&["run", "--workspace=work", "--write", "--ask=write_file", "-c", code]);
    assert!(pending.code == 75 && !pending.stderr.contains("runs apply"), "{}", pending.stderr);
    let report = runs(&desk, "apply last --json").json();
    assert_eq!(
        [&report["applied"], &report["not_called"]],
        [&json!(["a"]), &json!(["write_file"])]
    );
    let ended = runs(&desk, "show last --json").json();
    assert_eq!(ended["status"], "error");
    let text = |field: &str| ended["result"][field].as_str().unwrap();
    assert_has(text("warning"), "already made:\n  pay");
    assert!(!text("warning").contains("need approval"), "{}", text("warning"));
    assert_has(text("hint"), "Do not run the whole script again");
}
