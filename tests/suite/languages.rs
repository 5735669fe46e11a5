//! Tests JavaScript, TypeScript and compiled programs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use toolcell::{Language, Limit, Limits, Script, Status, Tool, ToolError};

use crate::support::{TestFolder, assert_has, cell, finish, repository};

fn javascript(folder: &TestFolder, code: &str, flags: &[&str]) -> Value {
    folder.run(&[&["run", "--json", "--lang", "javascript", "-c", code], flags].concat()).json()
}

#[test]
fn an_ordinary_script_prints_what_node_prints() {
    let folder = TestFolder::new();
    folder.write("ordinary.mjs", include_str!("scripts/ordinary.mjs"));
    let ran = folder.run(&["run", "ordinary.mjs"]);
    assert_eq!(
        (&*ran.stdout, ran.code),
        (include_str!("scripts/ordinary.txt"), 0),
        "{}",
        ran.stderr
    );
}

#[test]
fn typescript_runs_and_its_errors_name_its_own_lines() {
    let folder = TestFolder::new();
    folder.write("typed.ts", include_str!("scripts/typed.ts").replace('\n', "\r\n"));
    folder.write(
        "lib/sums.ts",
        "export type Count = number;\nexport const double = (n: Count): Count => 2 * n;",
    );
    folder.write("settings.json", "\u{feff}{\"word\": \"hi\"}");
    let result = folder.run(&["run", "typed.ts", "--workspace", ".", "--json"]).json();
    let error = result["error"].as_str().unwrap();
    assert_eq!(result["output"], "4 Green hi\nnot_found\n", "{error}");
    for part in [
        "ToolError: File not found: nothing.txt\n    at load (typed.ts:24:",
        "24 | return (await read_file({ path })).content;",
    ] {
        assert_has(error, part);
    }
    assert!(!error.contains("toolcell:"), "{error}");
}

#[test]
fn failures_are_reported_with_their_cause() {
    let folder = TestFolder::new();
    for (code, lang, exit_code, field, part) in [
        ("1;\nnull.x", "js", 1, "error", "script.js:2:1"),
        ("const a = null\n  1 + a.x", "js", 1, "error", "script.js:2:7"),
        ("1;\nlet = = 2", "js", 1, "error", "script.js:2:"),
        ("let a: number;\n\nlet b: = 2", "ts", 1, "error", "script.ts:3:8"),
        ("throw { code: 5 }", "js", 1, "error", "Uncaught { code: 5 }"),
        ("Promise.reject(new Error('lost'))", "js", 1, "error", "Error: lost"),
        ("setTimeout(() => { throw new Error('late') })", "js", 1, "error", "Error: late"),
        ("await new Promise(() => {})", "js", 13, "error", "nothing can settle"),
        (
            "console.error('why'); try { process.exit(4) } finally { throw 1 }",
            "js",
            4,
            "error",
            "why",
        ),
        ("import { read_fil } from 'host_tools'", "js", 1, "hint", "read_file"),
        ("await read_file({})", "js", 1, "hint", "import { read_file }"),
        ("import fs from 'node:fs'", "js", 1, "hint", "no Node.js API"),
        (
            "import { read_file } from 'host_tools'; await read_file('a')",
            "js",
            1,
            "error",
            "takes one object",
        ),
        (
            "import { read_file } from 'host_tools'; await read_file({ path: 'a', limit: NaN })",
            "js",
            1,
            "error",
            "limit is NaN",
        ),
        ("/(a+)+$/.test('a'.repeat(50) + 'b')", "js", 124, "limit", "cpu"),
        ("const all = []; for (;;) all.push(new Uint8Array(1e6))", "js", 137, "limit", "memory"),
        (
            "import * as t from 'host_tools'; for (;;) await t.search_files({ pattern: 'a' }).catch(() => {})",
            "js",
            137,
            "limit",
            "tool_calls",
        ),
        (&"(".repeat(100_000), "ts", 134, "error", "recursion"),
    ] {
        let result = javascript(
            &folder,
            code,
            &["--lang", lang, "--cpu-time=2s", "--memory=64MiB", "--max-tool-calls=5"],
        );
        assert_eq!(result["exit_code"], exit_code, "{code:.80}: {result}");
        assert_has(result[field].as_str().unwrap_or_default(), part);
    }
    assert_has(
        javascript(&folder, "1", &["--backend=local"])["error"].as_str().unwrap(),
        "runs only Python",
    );
}

#[test]
fn a_script_gets_only_what_is_granted() {
    let folder = TestFolder::new();
    folder.write("work/.env.json", "1");
    folder.write("outside.json", "1");
    folder.write("work/plain.json", "1");
    let code = "for (const it of process.argv.slice(2)) console.log(await import(it).then(() => 'read', () => 'no')); console.log(process.env)";
    let result = javascript(
        &folder,
        code,
        &["--workspace=work", "--", "./plain.json", "./.env.json", "../outside.json"],
    );
    assert_eq!(result["output"], "read\nno\nno\n{ HOME: '/tmp' }\n");
}

#[tokio::test]
async fn calls_overlap_and_a_session_keeps_its_variables() {
    let meeting = Arc::new(tokio::sync::Barrier::new(20));
    let meet = Tool::from_schema("my-group.delete", "", json!({"type": "object"}), move |value| {
        let meeting = meeting.clone();
        async move { Ok::<_, ToolError>((meeting.wait().await, value).1) }
    });
    let cell = cell().language(Language::JavaScript).tool(meet.read_only()).build().unwrap();
    let run = async |script: Script| cell.run(script.session("s")).await.unwrap();
    let gather = "const all = await Promise.all([...Array(200).keys()].map((n) => my_group.delete({ n }))); let sum = 0";
    assert_eq!(
        run(format!("import {{ my_group }} from 'host_tools'; {gather}").into()).await.for_model(),
        ""
    );
    let typed = Script::new(
        "const add = (n: number) => (sum += n); setTimeout(() => sum = -1); all.forEach((it) => add(it.n)); null!.x; let all2 = 1",
    );
    assert_eq!(run(typed.language(Language::TypeScript)).await.status, Status::Error);
    assert_eq!(run("sum += 1; process.exit(3)".into()).await.exit_code, 3);
    let look = Script::new(
        "console.log(add(0), typeof all2, typeof my_group, await process.stdin.text())",
    )
    .input("in");
    assert_eq!(run(look).await.for_model(), "19901 undefined function in\n");
    assert!(cell.run(Script::new("1").language(Language::Python).session("s")).await.is_err());
    assert_has(&cell.description().await, "read_file(args: { path: string;");
}

#[test]
fn a_pending_script_is_replayed_with_its_clock_and_randomness() {
    let folder = TestFolder::bank();
    let code = "import { pay } from 'host_tools'; const to = `${Math.random()}${Date.now()}${crypto.randomUUID()}`; \
        await pay({ to }); await new Promise((done) => setTimeout(done, 20)); await pay({ to, cents: 500 })";
    assert_eq!(javascript(&folder, code, &[])["status"], "pending_approval");
    assert_eq!(folder.run(&["runs", "approve", "last"]).code, 0);
    let paid = Vec::from_iter(
        folder
            .read("paid")
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()["to"].take()),
    );
    assert_eq!((paid.len(), &paid[0]), (2, &paid[1]));
}

#[test]
fn the_javascript_guest_matches_its_sources() {
    let folder = repository().join("guest-sdk/javascript");
    let hashes: BTreeMap<String, String> =
        serde_json::from_slice(&std::fs::read(folder.join("dist/inputs.json")).unwrap()).unwrap();
    let code = "import hashlib, sys\nfor path in sys.argv[1:]: print(hashlib.sha256(open('javascript/' + path, 'rb').read()).hexdigest())";
    let ran = finish(
        TestFolder::new()
            .toolcell(&["run", "-c", code, "--workspace"])
            .arg(folder.join(".."))
            .arg("--")
            .args(hashes.keys()),
    );
    assert_eq!(
        Vec::from_iter(ran.stdout.lines()),
        Vec::from_iter(hashes.values()),
        "run guest-sdk/javascript/build.py"
    );
}

#[tokio::test]
async fn a_compiled_program_is_held_to_the_limits() {
    let program = wat::parse_str(include_str!("scripts/command.wat")).unwrap();
    let limits = Limits::default().cpu_time(Duration::from_millis(300)).memory_bytes(32 << 20);
    let cell = cell().limits(limits).build().unwrap();
    for (input, exit_code, limit) in [
        ("hello", 7, None),
        ("spin", 124, Some(Limit::Cpu)),
        ("grow", 137, Some(Limit::Memory)),
        ("trap", 134, None),
    ] {
        let result = cell.run(Script::wasm(&program).input(input)).await.unwrap();
        assert_eq!((&*result.output, result.exit_code, result.limit), (input, exit_code, limit));
    }
    assert_has(
        &cell.run_json(json!({"lang": "wasm", "code": "AGFzbQEAAAA="})).await.for_model(),
        "must be given as a file",
    );
}

#[test]
fn what_is_no_command_or_too_costly_is_refused() {
    let start = |body: String| {
        wat::parse_str(format!(
            "(module (memory (export \"memory\") 1) (func (export \"_start\") {body}))"
        ))
        .unwrap()
    };
    let folder = TestFolder::new();
    for (bytes, why) in [
        (b"print(1)".into(), "not a WebAssembly binary"),
        (b"\0asm\x01\0\0\0\x0a\x7f".into(), "no WASI command"),
        (wat::parse_str("(module (import \"env\" \"system\" (func)))").unwrap(), "env"),
        (vec![0; (32 << 20) + 1], "larger than the limit"),
        (
            start(format!("(local {}) {}", "i32 ".repeat(40_000), "(block)".repeat(4000))),
            "too many locals",
        ),
    ] {
        folder.write("job.wasm", bytes);
        assert_has(&folder.run(&["run", "job.wasm"]).stderr, why);
    }
}

#[test]
#[ignore = "needs examples/count_lines.rs built for WASI, as .ci/run does"]
fn the_rust_example_calls_tools() {
    for program in std::env::split_paths(&std::env::var_os("TOOLCELL_TEST_PROGRAMS").unwrap()) {
        let folder = TestFolder::new();
        (0..300).for_each(|number| folder.write(&format!("work/{number}.txt"), "a\nb\n"));
        let mut command = folder.toolcell(&["run", "--workspace=work"]);
        let ran = finish(command.arg(program).args(["--", "*.txt"]));
        assert_eq!(ran.stdout, "300 files, 600 lines, 1200 bytes\n", "{}", ran.stderr);
    }
}

#[test]
fn declarations_are_typed_and_keep_text_as_text() {
    let folder = TestFolder::new();
    let schema =
        "{ type = 'object', required = ['a-b'], properties = { a-b = { enum = ['x', 1] } } }";
    folder.write("home/config.toml", format!("[tool.\"shop.list\"]\ndescription = 'Ends */ \"\"\" early'\ncommand = ['true']\ninput_schema = {schema}"));
    let [ts, pyi] = ["ts", "pyi"].map(|format| folder.run(&["tools", "--format", format]).stdout);
    assert_has(
        &ts,
        "/** Ends *\\/ \"\"\" early */\n    list: (args: { \"a-b\": \"x\" | 1 }) => Promise<any>;",
    );
    assert_has(&pyi, "def __call__(_self, /, a_b: _t.Literal[\"x\", 1]) -> _t.Any: ...");
    folder.write("stubs/declared.py", pyi);
    assert_eq!(folder.run(&["run", "--workspace=stubs", "-c", "import declared"]).code, 0);
}
