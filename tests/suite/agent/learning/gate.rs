//! Tests what stands between a proposal and the files: a skill's tests, and the user's approval.

use serde_json::json;
use toolcell::agent::{Agent, Input};

use super::*;

const TEST: &str =
    "from host_skills.sums.calc import twice\ndef test_twice():\n    assert twice(3) == 6\n";

fn write(file: &str, content: &str) -> Step {
    manage("sums", "write_file", json!({"file_path": file, "file_content": content}))
}

fn with_tested_skill(folder: TestFolder) -> TestFolder {
    folder.write("home/skills/sums/SKILL.md", skill_file("Doubles", "Call twice()."));
    folder.write("home/skills/sums/scripts/calc.py", "def twice(n):\n    return n + n\n");
    folder.write("home/skills/sums/tests/test_calc.py", TEST);
    folder
}

#[test]
fn a_new_skill_is_tested_as_a_whole_and_failing_tests_block_it() {
    let folder = TestFolder::new();
    let file = |path, content| {
        let more = json!({"file_path": path, "file_content": content});
        ("skill_manage", arguments("sums", "write_file", more))
    };
    let create = arguments("sums", "create", json!({"content": skill_file("Doubles", "Call it.")}));
    let all_at_once = calls(&[
        ("skill_manage", create),
        file("scripts/calc.py", "def twice(n):\n    return n * n\n"),
        file("tests/test_calc.py", TEST),
    ]);
    assert_has(&results_of(&folder, &[], [all_at_once])[2], "cannot be approved until you mend it");
    assert_eq!(states(&folder), ["superseded", "superseded", "staged"]);
    assert_has(&folder.run(&["proposals", "show", "3"]).stdout, "Tests failed:\ntest_twice");
    assert_has(&folder.run(&["proposals", "approve", "3"]).exits(2).stderr, "twice(3) == 6");
    assert!(!folder.path("home/skills").exists());

    let mend = json!({"file_path": "scripts/calc.py", "old_string": "*", "new_string": "+"});
    let results = results_of(&folder, &["--resume", "last"], [manage("sums", "patch", mend)]);
    assert_has(&results[3], "Tests passed: 1.");
    folder.run(&["proposals", "approve", "4"]).exits(0);
    let skill = shown(&folder, "sums");
    assert_eq!([&skill["version"], &skill["uses"]], [1, 0]);
}

#[test]
fn tests_run_again_at_approval_and_change_nothing() {
    let folder = with_tested_skill(TestFolder::bank());
    let meddling = "import calc, host_tools, unittest\nclass Case(unittest.TestCase):\n  \
        def test_it(self):\n    host_tools.pay('b', calc.twice(1))\n    open('made', 'w').close()\n";
    folder.write("work/a", "");
    let flags = ["--workspace", "work", "--write"];
    let results = results_of(&folder, &flags, [write("tests/test_more.py", meddling)]);
    assert_has(&results[0], "Tests passed: 2.");
    assert!(!folder.path("paid").exists() && !folder.path("work/made").exists());

    folder.write("home/skills/sums/scripts/calc.py", "def twice(n):\n    raise SystemExit(0)\n");
    assert_has(&folder.run(&["proposals", "approve", "1"]).exits(2).stderr, "SystemExit");
    assert_eq!(proposals(&folder)[0]["tests"]["has_passed"], false);
    folder.run(&["skills", "test", "sums"]).exits(1);
}

#[test]
fn without_the_gate_a_skill_must_still_pass() {
    let folder = with_tested_skill(without_gate());
    let good = "def twice(n):\n    return 2 * n\n";
    let steps = [
        write("scripts/calc.py", "def twice(n):\n    return n\n"),
        write("scripts/calc.py", "def twice(n:\n"),
        write("scripts/calc.py", "import os\nos._exit(0)\n"),
        write("scripts/calc.py", good),
    ];
    let causes = ["AssertionError", "SyntaxError", "did not run to their end", "Saved"];
    for (result, cause) in results_of(&folder, &[], steps).iter().zip(causes) {
        assert_has(result, cause);
    }
    assert_eq!(states(&folder), ["superseded", "superseded", "superseded", "applied"]);
    assert_eq!(folder.read("home/skills/sums/scripts/calc.py"), good);
}

#[test]
fn tests_that_hang_or_cannot_run_block_a_skill() {
    let folder = with_tested_skill(without_gate());
    let hangs = [write("tests/test_slow.py", "import time\ntime.sleep(60)")];
    assert_has(&results_of(&folder, &["--timeout", "3"], hangs)[0], "did not run to their end");
    let harmless = [write("notes.md", "a")];
    assert_has(&results_of(&folder, &["--journal=false"], harmless)[0], "needs the journal");
    assert_eq!(states(&folder), ["staged", "staged"]);
}

#[test]
fn each_gate_has_its_own_switch_and_memory_is_also_a_limit() {
    let folder = TestFolder::new();
    folder.write("home/config.toml", "[memory]\nwrite_approval = false\nlimit = '300MiB'\n");
    let create = manage("a", "create", json!({"content": skill_file("A", "Do it.")}));
    let results = results_of(&folder, &[], [remember("Ann"), remember("Ann"), create]);
    assert_has(&results[1], "has that entry already");
    assert_eq!(states(&folder), ["applied", "staged"]);
    assert_eq!(folder.read("home/MEMORY.md"), "- Ann\n");

    let large = ["run", "-c", "bytearray(400 << 20)"];
    assert_has(&folder.run(&large).stderr, "300");
    folder.write("home/config.toml", "memory = '200MiB'\n");
    assert_has(&folder.run(&large).stderr, "200");
    folder.write("home/config.toml", "[memory]\nlimt = '300MiB'\n");
    assert_has(&folder.run(&large).exits(2).stderr, "[memory] has no key \"limt\"");
    folder.write("home/config.toml", "[skills]\nwrite_approval = 'never'\n");
    let refused = folder.ask(&Provider::playing([say("")]), &["hi"]).exits(2);
    assert_has(&refused.stderr, "[skills] write_approval");
}

#[test]
fn without_the_gate_a_dry_run_or_a_child_does_not_write() {
    let folder = without_gate();
    results_of(&folder, &["--dry-run"], [remember("Dry")]);
    assert_eq!(proposals(&folder), json!([]));

    let delegate = calls(&[("delegate_task", json!({"goal": "Note it."}))]);
    let by_script = script("import host_tools; host_tools.memory(entry='Child')");
    results_of(&folder, &["--tools", "memory,delegate_task"], [delegate, by_script]);
    assert_eq!(states(&folder), ["staged"]);
    assert!(!folder.path("home/MEMORY.md").exists());
}

#[tokio::test]
async fn without_the_gate_anothers_input_keeps_it_on_for_the_conversation() {
    let folder = TestFolder::new();
    let done = || say("Done.");
    let provider =
        Provider::playing([remember("A"), done(), remember("B"), done(), remember("C"), done()]);
    let model = toolcell::agent::Provider::openai("m").base_url(&provider.url);
    let cell = crate::support::cell().home(folder.path("home"));
    let agent = Agent::builder(model).memory_write_approval(false).build(cell).unwrap();
    let conversation = agent.start().await.unwrap();
    for input in [Input::new("a"), Input::new("b").source("a peer"), Input::new("c")] {
        assert_eq!(conversation.ask(input).await.answer, "Done.");
    }
    assert_eq!(states(&folder), ["applied", "staged", "staged"]);
    assert_eq!(folder.read("home/MEMORY.md"), "- A\n");
}

#[test]
fn conversations_that_change_memory_at_once_keep_every_entry() {
    let folder = without_gate();
    folder.run(&["proposals", "list"]).exits(0);
    let entries = |writer: u32| (0..5).map(move |number| format!("Fact {writer}.{number}"));
    std::thread::scope(|scope| {
        for writer in 0..4 {
            let folder = &folder;
            scope.spawn(move || results_of(folder, &[], entries(writer).map(|it| remember(&it))));
        }
    });
    let memory = folder.read("home/MEMORY.md");
    let mut kept = Vec::from_iter(memory.lines().map(|line| &line[2..]));
    kept.sort();
    assert_eq!(kept, Vec::from_iter((0..4).flat_map(entries)));
}

#[test]
fn a_skill_that_version_1_staged_is_approved_and_rolled_back() {
    let folder = TestFolder::new();
    std::fs::create_dir_all(folder.path("home/state")).unwrap();
    let database = rusqlite::Connection::open(folder.path("home/state/agent.db")).unwrap();
    let schema = include_str!("../../../../host/store/migrations/agent-1.sql");
    database.execute_batch(&format!("{schema} PRAGMA user_version = 1;")).unwrap();
    let edit = |file, new| json!({"path": format!("skills/old/{file}"), "is_line": false, "old": null, "new": new});
    let edits = json!([edit("SKILL.md", "Old."), edit("scripts/a.py", "x = 1")]).to_string();
    database.execute("INSERT INTO proposals VALUES (1, 1, 'staged', ?)", [edits]).unwrap();
    drop(database);

    folder.run(&["proposals", "approve", "1"]).exits(0);
    let skill = shown(&folder, "old");
    assert_eq!([&skill["version"], &skill["author"]], [&json!(1), &json!("agent")]);
    folder.run(&["skills", "rollback", "old"]).exits(0);
    assert!(!folder.path("home/skills/old").exists());
}
