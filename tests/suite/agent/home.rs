//! Tests the agent's memory, skills and profiles.

use rusqlite::Connection;
use serde_json::{Value, json};

use super::provider::{Provider, calls, say, script};
use crate::support::{TestFolder, assert_has};

/// Returns everything that the model is sent at the start of a new conversation.
fn first_request(folder: &TestFolder, flags: &[&str]) -> String {
    let provider = Provider::playing([say("Hello.")]);
    folder.ask(&provider, &[&["hi"], flags].concat()).exits(0);
    provider.last().body.to_string()
}

fn propose(folder: &TestFolder, tool: &str, arguments: Value) -> String {
    let provider = Provider::playing([calls(&[(tool, arguments)]), say("Noted.")]);
    folder.ask(&provider, &["remember"]).exits(0).stderr + provider.last().results()[0]
}

#[test]
fn memory_is_staged_approved_and_rolled_back() {
    let folder = TestFolder::new();
    folder.write("home/USER.md", "- Likes tea.\n- Works at night.\n");
    let shown = propose(
        &folder,
        "memory",
        json!({"entry": "Likes\ncoffee.", "old": "tea", "about_user": true}),
    );
    assert_has(&shown, "-- Likes tea.\n+- Likes coffee.\n");
    assert_has(&shown, "toolcell proposals approve 1");
    assert!(!first_request(&folder, &[]).contains("coffee"));

    folder.run(&["proposals", "approve", "1"]).exits(0);
    assert_has(&first_request(&folder, &[]), "Likes coffee.");
    assert!(!first_request(&folder, &["--profile", "work"]).contains("coffee"));
    assert_eq!(
        folder
            .run(&["conversations", "list", "--json", "--profile", "work"])
            .json()
            .as_array()
            .unwrap()
            .len(),
        1
    );
    folder.run(&["conversations", "list", "--profile", "../x"]).exits(2);
    folder.run(&["proposals", "rollback", "1"]).exits(0);
    assert_eq!(folder.read("home/USER.md"), "- Likes tea.\n- Works at night.\n");

    propose(&folder, "memory", json!({"entry": "Is root."}));
    folder.run(&["proposals", "reject", "2"]).exits(0);
    folder.run(&["proposals", "approve", "2"]).exits(2);
    assert!(!folder.path("home/MEMORY.md").exists());
    assert_has(
        &propose(&folder, "memory", json!({"entry": "long ".repeat(900)})),
        "would pass 4000 characters",
    );
}

#[test]
fn a_script_cannot_steer_the_agent() {
    let (folder, provider) = (
        TestFolder::new(),
        Provider::playing([
            script("import host_tools; host_tools.call('memory', entry='x')"),
            say("No."),
        ]),
    );
    folder.ask(&provider, &["hi"]).exits(0);
    assert_has(provider.last().results()[0], "error: ");
    assert_eq!(folder.run(&["proposals", "list", "--json"]).json(), json!([]));
}

#[test]
fn a_saved_skill_is_disclosed_in_steps_and_its_script_imports() {
    let folder = TestFolder::new();
    let content = "---\ndescription: Doubles: any number\n---\nCall twice().";
    let skill = |name, code| json!({"action": "create", "name": name, "content": content, "file_path": "scripts/sums.py", "file_content": code});
    assert_has(&propose(&folder, "skill_manage", skill("../up", "")), "a skill's name is");
    assert_has(
        &propose(&folder, "skill_manage", skill("easy-sums", "def twice(n):\n    return 2 * n\n")),
        "+    return 2 * n",
    );
    assert!(!folder.path("home/skills").exists());
    folder.run(&["proposals", "approve", "1"]).exits(0);

    let import = "from host_skills.easy_sums.sums import twice; print(twice(21))";
    let look = |file: Value| ("skill_view", json!({"name": "easy-sums", "file": file}));
    let views = calls(&[
        look(Value::Null),
        look("scripts/sums.py".into()),
        look("../../state/agent.db".into()),
    ]);
    let provider = Provider::playing([views, script(import), say("42")]);
    folder.ask(&provider, &["double"]).exits(0);
    let first = provider.requests()[0].body.to_string();
    assert!(first.contains("easy-sums: Doubles: any number") && !first.contains("Call twice"));
    for (result, part) in provider.last().results().into_iter().zip([
        "Call twice().",
        "return 2 * n",
        "no such file",
        "42\n",
    ]) {
        assert_has(result, part);
    }
    assert_eq!(folder.run(&["run", "-c", import]).stdout, "42\n");
    assert_eq!(folder.run(&["skills", "list", "--json"]).json()[0]["uses"], 3);

    folder.write("home/skills/easy-sums/scripts/sums.py", "the user's own edit");
    assert_has(&folder.run(&["proposals", "rollback", "1"]).exits(2).stderr, "has changed since");
    assert!(folder.path("home/skills/easy-sums/SKILL.md").exists());
}

#[test]
fn curating_goes_by_use() {
    let folder = TestFolder::new();
    let skills = [
        ("ancient", 0, 100),
        ("fresh", 0, 1),
        ("idle", 1, 40),
        ("kept", 0, 100),
        ("popular", 16, 100),
    ];
    for (name, ..) in skills {
        folder.write(
            &format!("home/skills/{name}/SKILL.md"),
            format!("\u{feff}---\r\ndescription: >\r\n  About {name}\r\n---\r\n"),
        );
    }
    folder.write("home/skills/broken/SKILL.md", "");
    assert_has(&folder.run(&["skills", "pin", "kept"]).exits(0).stderr, "broken is left out");
    for skill in skills {
        let sql =
            "UPDATE skills SET uses = ?2, used_at = used_at - ?3 * 86400000000 WHERE name = ?1";
        assert_eq!(
            Connection::open(folder.path("home/state/agent.db"))
                .unwrap()
                .execute(sql, skill)
                .unwrap(),
            1
        );
    }
    let states = || {
        Vec::from_iter(
            folder
                .run(&["skills", "list", "--json"])
                .json()
                .as_array()
                .unwrap()
                .iter()
                .map(|skill| skill["state"].clone()),
        )
    };
    assert_has(&folder.run(&["skills", "curate", "--dry-run"]).stdout, "archived");
    assert_eq!(states(), ["active", "active", "active", "pinned", "active"]);
    folder.run(&["skills", "curate"]).exits(0);
    assert_eq!(states(), ["archived", "active", "stale", "pinned", "active"]);
    assert_has(
        &first_request(&folder, &[]),
        "fits:\\n- fresh: About fresh\\n- idle\\n- kept: About kept",
    );
    folder.run(&["skills", "restore", "ancient"]).exits(0);
    assert_eq!(folder.run(&["skills", "curate"]).stdout, "");
}

#[test]
fn skills_load_as_other_agents_lay_them_out() {
    let folder = TestFolder::new();
    for (path, text) in [
        ("triage/SKILL.md", "---\ndescription: Sort alerts. Use when: a page fires\n---\n"),
        ("ops/deploy/SKILL.md", "# Deploy\n\nShips a release.\n"),
        ("ops/triage/skill.md", "---\ndescription: Another\nargument-hint: [a] [b]\n---\n"),
        ("triage/examples/inner/SKILL.md", "Part of a skill."),
        (".archive/old/SKILL.md", "Put away."),
    ] {
        folder.write(&format!("home/skills/{path}"), text);
    }
    let index = "fits:\\n- deploy (ops): Ships a release.\\n- ops/triage (ops): Another\\n- triage: Sort alerts. Use when: a page fires";
    let request = first_request(&folder, &[]);
    assert_has(&request, index);
    assert!(!request.contains("Part of a skill") && !request.contains("Put away"));

    for number in 0..120 {
        folder.write(&format!("home/skills/ops/deploy/notes/{number:03}"), "a note");
    }
    let view = "from host_tools import *; print(skill_view('deploy', 'notes/119')['content'])";
    assert_eq!(folder.run(&["run", "-c", view]).stdout, "a note\n");

    let better = json!({"action": "edit", "name": "deploy", "content": "Better"});
    propose(&folder, "skill_manage", better);
    folder.run(&["proposals", "approve", "1"]).exits(0);
    assert_has(&folder.read("home/skills/ops/deploy/SKILL.md"), "Better");
}
