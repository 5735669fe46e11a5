//! Tests the actions of `skill_manage`, versions and provenance.

use serde_json::{Value, json};

use super::*;

#[test]
fn each_action_is_a_version_that_can_be_rolled_back() {
    let folder = without_gate();
    let on = |action: &str, more: Value| manage("notes", action, more);
    let text = |body: &str| skill_file("Release notes", body);
    let results = results_of(
        &folder,
        &[],
        [
            on("create", json!({"content": text("Sort. Sort."), "category": "Dev Ops"})),
            on("patch", json!({"old_string": "Sort", "new_string": "Group"})),
            on("patch", json!({"old_string": "Sort", "new_string": "Group", "replace_all": true})),
            on("write_file", json!({"file_path": "references/a.md", "file_content": "a\r\n"})),
            on(
                "patch",
                json!({"file_path": "references/a.md", "old_string": "a", "new_string": ""}),
            ),
            on("remove_file", json!({"file_path": "references/a.md"})),
            on("edit", json!({"content": text("Shorten.")})),
        ],
    );
    assert_has(&results[0], "also states: when it applies, inputs, steps, quality bar, failure");
    assert_has(&results[1], "has old_string 2 times");
    let file = "home/skills/dev-ops/notes/SKILL.md";
    assert_eq!(folder.read(file), text("Shorten."));
    assert_has(&first_request(&folder), "- notes (dev-ops): Release notes");
    let skill = shown(&folder, "notes");
    assert_eq!([&skill["version"], &skill["author"]], [&json!(6), &json!("agent")]);
    assert_eq!([&skill["task_id"], &skill["scope"]], [&json!(1), &json!("general")]);

    assert_has(&folder.run(&["proposals", "rollback", "1"]).exits(2).stderr, "proposal 6 first");
    results_of(&folder, &[], [on("delete", json!({}))]);
    assert!(!folder.path("home/skills").exists());
    for _ in 0..3 {
        folder.run(&["skills", "rollback", "notes"]).exits(0);
    }
    assert_eq!(folder.read(file), text("Group. Group."));
    assert_eq!(folder.read("home/skills/dev-ops/notes/references/a.md"), "\n");
    assert_eq!(shown(&folder, "notes")["version"], 4);
}

#[test]
fn a_bad_change_names_its_cause_and_stages_nothing() {
    let folder = TestFolder::new();
    folder.write("home/skills/ops/deploy/SKILL.md", skill_file("Ships", "Push the tag."));
    folder.write("home/skills/ops/deploy/notes/a", "a");
    folder.write("outside/secret", "s");
    std::os::unix::fs::symlink(folder.path("outside"), folder.path("home/skills/ops/deploy/link"))
        .unwrap();
    let content = skill_file("Another", "Something else.");
    let write = |path| json!({"file_path": path, "file_content": "x"});
    let cases = [
        ("../up", "create", json!({"content": content}), "a skill's name is"),
        ("new", "create", json!({"content": content, "category": "../.."}), "so is its category"),
        ("new", "create", json!({}), "quality bar, failure handling"),
        ("Deploy", "edit", json!({"content": "---\nname: x\n---"}), "content is the SKILL.md"),
        ("deploy", "create", json!({"content": content}), "deploy exists"),
        ("ops", "create", json!({"content": content}), "is the category of"),
        ("new", "create", json!({"content": content, "category": "ops/deploy"}), "cannot be a"),
        ("absent", "delete", json!({}), "there are: deploy"),
        ("deploy", "patch", json!({"old_string": "Pull", "new_string": ""}), "does not have"),
        ("deploy", "patch", json!({"old_string": "Push"}), "needs new_string"),
        ("deploy", "write_file", write("../../../MEMORY.md"), "a plain path"),
        ("deploy", "write_file", write("/tmp/x"), "a plain path"),
        ("deploy", "write_file", write("link/secret"), "is a link"),
        ("deploy", "write_file", write("notes/a/b"), "cannot have both"),
        ("deploy", "write_file", json!({"file_path": "scripts/a.py"}), "no script has succeeded"),
        ("deploy", "remove_file", json!({"file_path": "SKILL.md"}), "use delete"),
    ];
    let all = cases.clone().map(|(name, action, more, _)| arguments(name, action, more));
    let results = results_of(&folder, &[], [calls(&all.map(|it| ("skill_manage", it)))]);
    assert_eq!(results.len(), cases.len());
    for (result, (.., cause)) in results.iter().zip(cases) {
        assert_has(result, cause);
    }
    assert_eq!(proposals(&folder), json!([]));
}

#[test]
fn a_script_that_worked_is_saved_in_one_call_and_runs_on_other_inputs() {
    let folder = TestFolder::new();
    folder.write("work/march.csv", "1\n20\n300\n");
    folder.write("work/april.csv", "7\n8\n");
    let code = "limit = 10\ndef parse(line):\n    return int(line)\ntotal = 0\n\
        for line in open('march.csv'):\n    total += parse(line) if parse(line) > limit else 0\n\
        max = max(total, 0)\nprint(max)";
    let content = skill_file("Sums large amounts", "Call run().");
    let save = json!({"content": content, "file_path": "scripts/sums.py"});
    let steps = [script(code), script("1 / 0"), manage("2nd-sums", "create", save)];
    let results = results_of(&folder, &["--workspace", "work"], steps);
    assert_eq!(results[0], "320\n");
    let imports = "host_skills._2nd_sums.sums: parse(line), run(path='march.csv', limit=10)";
    assert_has(&results[2], imports);
    folder.run(&["proposals", "approve", "1"]).exits(0);
    assert_has(&first_request(&folder), imports);

    let reuse = "from host_skills._2nd_sums.sums import run\nrun('april.csv', limit=7)\nrun()";
    assert_eq!(results_of(&folder, &["--workspace", "work"], [script(reuse)]), ["8\n320\n"]);
    results_of(&folder, &[], [script(reuse)]);
    let skill = shown(&folder, "2nd-sums");
    assert_eq!([&skill["uses"], &skill["tasks"]], [2, 2]);
    assert_eq!(skill["success_rate"], 0.5);
    assert!(skill["scope"].as_str().unwrap().ends_with("/work") && skill["last_used"].is_string());
    let source = folder.run(&["runs", "show", skill["run_id"].as_str().unwrap()]);
    assert_has(&source.stdout, "open('march.csv')");
}

#[test]
fn a_user_saves_a_run_as_a_skill() {
    let folder = TestFolder::new();
    let save = |name| folder.run(&["skills", "save", "last", "--name", name]);
    folder.run(&["run", "-c", "1 / 0"]);
    assert_has(&save("greet").exits(2).stderr, "did not succeed");
    let mut with_secret = folder.toolcell(&["run", "-c", "len('sk-4f9a7c21e8d3b6a5')"]);
    finish(with_secret.env("SHOP_KEY", "sk-4f9a7c21e8d3b6a5")).exits(0);
    assert_has(&save("greet").exits(2).stderr, "has the secret SHOP_KEY");

    let code =
        "import asyncio\nnames = ['Ann']\nawait asyncio.sleep(0)\nnames.append(other)\nnames";
    folder.run(&["run", "-c", code, "--var", "other=Bo"]).exits(0);
    assert_has(&save("greet").exits(0).stdout, "async run(other, names=None)");
    assert_has(&save("hello").exits(2).stderr, "duplicates the skill greet");
    let reuse = "from host_skills.greet.main import run\nprint(await run('Cy'), await run('Di'))";
    assert_eq!(folder.run(&["run", "-c", reuse]).stdout, "['Ann', 'Cy'] ['Ann', 'Di']\n");
    assert_eq!(shown(&folder, "greet")["author"], "user");
}

#[test]
fn each_call_of_a_saved_script_does_what_the_script_did() {
    let folder = TestFolder::new();
    let scripts = [
        "n = 1\ndef add():\n    global n\n    n += 1\nadd(); print(n)",
        "seen = [1]\ndef add(n): seen.append(n)\nadd(2); print(seen)",
        "lists = {'a': [1]}\ndef add(key): lists.get(key).append(2)\nadd('a'); print(lists)",
        "from math import *\nclass A:\n    def m(self): return floor(n)\nn = float('4')\n\
         def main(): print(A().m(), '''a\n b''')\nif __name__ == '__main__':\n    main()",
        "import sys\nwith open('/tmp/own.py', 'w') as file: file.write('v = 1')\n\
         sys.path.append('/tmp')\nimport own\nprint(own.v)",
    ];
    for (number, code) in scripts.into_iter().enumerate() {
        let printed = folder.run(&["run", "-c", code]).exits(0).stdout;
        folder.run(&["skills", "save", "last", "--name", &format!("s{number}")]).exits(0);
        let twice = format!("from host_skills.s{number}.main import run\nrun(); run()");
        assert_eq!(folder.run(&["run", "-c", &twice]).stdout, printed.repeat(2), "{code}");
    }
}

#[test]
fn skill_view_is_offered_once_there_is_a_skill() {
    let folder = TestFolder::new();
    let is_offered = || {
        let provider = Provider::playing([say("Hello.")]);
        folder.ask(&provider, &["hi"]).exits(0);
        provider.last().body.to_string().contains("skill_view")
    };
    assert!(!is_offered());
    folder.write("home/skills/deploy/SKILL.md", "Ships a release.");
    assert!(is_offered());
}
