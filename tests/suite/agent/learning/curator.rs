//! Tests the curator's reports, deprecation, and that duplicates do not pile up.

use serde_json::json;

use super::*;

const DEPLOY: &str = "Build the image, push it to the registry, then restart each service in turn.";

#[test]
fn the_report_names_duplicate_conflicting_and_unused_skills_but_no_pinned_one() {
    let folder = TestFolder::new();
    for (name, description, body) in [
        ("deploy", "Deploy a release", DEPLOY),
        ("ship", "Ship a release", DEPLOY),
        ("merge", "Finish a branch", "Always squash the commits before merging."),
        (
            "review",
            "Read a pull request",
            "Read the tests.\n- Never squash commits before merging.",
        ),
        ("sums", "Add up invoices", "Use the decimal module."),
        ("totals", "Adds up invoices", "Ask the accounts server."),
    ] {
        folder.write(&format!("home/skills/{name}/SKILL.md"), skill_file(description, body));
    }
    let view = "import host_tools\nfor it in 'merge review ship sums totals'.split(): host_tools.skill_view(it)";
    folder.run(&["run", "-c", view]).exits(0);
    let report = "conflicting: review and merge disagree on \"Never squash commits before merging\"\n\
        conflicting: totals and sums claim the same tasks, with different methods\n\
        duplicate: deploy repeats ship\nnever used: deploy\n";
    assert_eq!(folder.run(&["skills", "report"]).stdout, report);
    assert_has(&folder.run(&["skills", "curate"]).stderr, "duplicate: deploy repeats ship");

    for (action, name) in
        [("pin", "deploy"), ("pin", "merge"), ("pin", "review"), ("archive", "sums")]
    {
        folder.run(&["skills", action, name]).exits(0);
    }
    let findings = folder.run(&["skills", "report", "--json"]).json();
    assert_eq!(findings, json!([{"kind": "duplicate", "name": "ship", "other": "deploy"}]));
}

#[test]
fn a_duplicate_of_a_staged_or_released_skill_is_refused() {
    let folder = TestFolder::new();
    let create = |name: &str, description: &str, body: &str| {
        let step = manage(name, "create", json!({"content": skill_file(description, body)}));
        results_of(&folder, &[], [step]).remove(0)
    };
    assert_has(&create("deploy", "Deploy a release", DEPLOY), "Staged as proposal 1");
    assert_has(
        &create("ship", "Ship a release", DEPLOY),
        "duplicates deploy, which proposal 1 has",
    );
    folder.run(&["proposals", "approve", "1"]).exits(0);
    assert_has(&create("ship", "Ship a release", DEPLOY), "duplicates the skill deploy");
    assert_has(&create("ship", "Deploy releases", "Copy by FTP."), "Warning: it and deploy claim");
    assert_eq!(states(&folder), ["applied", "staged"]);
}

#[test]
fn a_deprecated_skill_leaves_the_index_and_stays_deprecated_when_imported() {
    let folder = TestFolder::new();
    folder.write("home/skills/import/SKILL.md", "---\ndescription: Loads\nscope: billing\n---\n");
    folder.write("home/skills/import/scripts/rows.py", "count = 7");
    assert_has(&first_request(&folder), "Import from host_skills._import.rows");
    folder.run(&["skills", "deprecate", "import"]).exits(0);
    assert!(!first_request(&folder).contains("Loads"));

    let code = "from host_skills._import.rows import count\nimport host_tools\n\
        print(count, host_tools.skill_view('import')['warning'])";
    assert_eq!(folder.run(&["run", "-c", code]).stdout, "7 The user has deprecated this skill.\n");
    folder.run(&["skills", "curate", "--stale-after", "1ms"]).exits(0);
    let skill = shown(&folder, "import");
    assert_eq!(
        [&skill["state"], &skill["scope"], &skill["author"]],
        ["deprecated", "billing", "user"]
    );
}
