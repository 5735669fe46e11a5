//! Rules and approvals judge the call that is really made, and one that can match nothing is refused.

mod patterns;
pub mod site;

use std::os::unix::fs::symlink;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use toolcell::{Answer, CellBuilder, Effects, Rule, Tool};

use self::site::Site;
use crate::support::{TestFolder, assert_has, cell};

/// Makes each call, and returns "ok" or the kind of its error for each.
async fn outcomes(builder: CellBuilder, calls: &[String]) -> Vec<String> {
    let mut code = "from host_tools import *\n".to_owned();
    for call in calls {
        code +=
            &format!("try: {call}; print('ok')\nexcept ToolError as error: print(error.kind)\n");
    }
    let result = builder.build().unwrap().run(code).await.unwrap();
    assert_eq!(result.error, None);
    result.output.lines().map(str::to_owned).collect()
}

async fn assert_judged(builder: CellBuilder, denied: &[String], allowed: &[String]) {
    let calls = [denied, allowed].concat();
    let found = outcomes(builder, &calls).await;
    assert_eq!(found.len(), calls.len());
    for (number, (call, outcome)) in calls.iter().zip(found).enumerate() {
        assert_eq!(outcome, if number < denied.len() { "denied" } else { "ok" }, "{call}");
    }
}

/// Returns a call for each of the space-separated `values`, which replaces `{}` in `template`.
fn each(template: &str, values: &str) -> Vec<String> {
    values.split(' ').map(|value| template.replace("{}", value)).collect()
}

/// Makes `tool` need approval and denies each question, so only calls that a rule allows are made.
fn asking_about(tool: &str, builder: CellBuilder) -> CellBuilder {
    builder.effects(tool, Effects::default().approval(true)).on_approval(|_| async { Answer::Deny })
}

fn linked_workspace() -> (TestFolder, impl Fn() -> CellBuilder) {
    let folder = TestFolder::new();
    folder.write("work/vault/a", "kept");
    folder.write("work/out/a", "open");
    symlink("../vault", folder.path("work/out/door")).unwrap();
    let workspace = folder.path("work");
    (folder, move || cell().workspace(&workspace).writable(true))
}

#[tokio::test]
async fn a_rule_holds_however_it_and_the_script_spell_a_path() {
    let (folder, builder) = linked_workspace();
    let spellings = "vault/a ./vault//a out/../vault/a /workspace/vault/a ../workspace/vault/a \
        ~/../workspace/vault/a VAULT/a out/door/a out/door/new/b";
    let globs = ["vault/*", "./vault/*", "/workspace/vault/*", "Vault//*", "vault/", "out/door/*"];
    let pattern = json!({"pattern": "^vault/"});
    for condition in globs.map(Value::from).into_iter().chain([pattern]) {
        let write = "write_file('{}', 'changed')";
        let builder = builder().rule(Rule::deny("write_file").when("path", condition));
        assert_judged(builder, &each(write, spellings), &each(write, "out/b /tmp/vault/a")).await;
    }
    assert_eq!(folder.read("work/vault/a"), "kept");

    let builder = builder().rule(Rule::deny("*").when("path", "vault/*"));
    let denied = [
        "read_file('out/door/a')",
        "search_files('k', path='./vault')",
        "patch('out/door/a', 'kept', 'x')",
    ];
    assert_judged(builder, &denied.map(String::from), &["read_file('out/a')".into()]).await;
}

#[tokio::test]
async fn a_rule_that_allows_a_folder_allows_nothing_that_leads_out_of_it() {
    let (_desk, builder) = linked_workspace();
    let builder =
        asking_about("read_file", builder()).rule(Rule::allow("read_file").when("path", "out/*"));
    let read = "read_file('{}')";
    let (outside, inside) = ("out/../vault/a out/door/a OUT/a", "out/a /workspace/vault/../out/a");
    assert_judged(builder, &each(read, outside), &each(read, inside)).await;
}

#[tokio::test]
async fn an_approval_is_for_the_file_that_was_shown() {
    let (folder, builder) = linked_workspace();
    let asked = Arc::new(Mutex::new(Vec::new()));
    let seen = asked.clone();
    let builder = builder().rule(Rule::ask("read_file")).on_approval(move |question| {
        seen.lock().unwrap().push(question.arguments["path"].clone());
        async { Answer::Run }
    });
    let calls = [
        "read_file('./out//a')",
        "read_file('out/a', offset=1.0)",
        "import os; os.remove('out/a'); os.symlink('../vault/a', 'out/a'); read_file('out/a')",
    ];
    assert_judged(builder, &[], &calls.map(String::from)).await;
    assert_eq!(*asked.lock().unwrap(), ["out/a", "vault/a"]);

    // The link changes while the question is open.
    let door = folder.path("work/out/door");
    let builder = cell().workspace(folder.path("work")).rule(Rule::ask("read_file"));
    folder.write("work/other/a", "not shown");
    let builder = builder.on_approval(move |_| {
        std::fs::remove_file(&door).unwrap();
        symlink("../other", &door).unwrap();
        async { Answer::Once }
    });
    assert_judged(builder, &["read_file('out/door/a')".into()], &[]).await;
}

#[tokio::test]
async fn a_rule_holds_however_a_request_is_spelt_or_redirected() {
    let site = Site::start();
    let origin = format!("http://localhost:{}", site.port);
    let builder = cell()
        .allow_host(format!("localhost:{}", site.port))
        .rule(Rule::deny("http_request").when("method", "delete"))
        .rule(Rule::deny("http_request").when("url", format!("{}/admin/*", origin.to_uppercase())))
        .rule(Rule::deny("http_request").when("url", "*force=1*"))
        .rule(Rule::deny("http_request").when("params", json!({"required": ["purge"]})))
        .rule(Rule::deny("web_extract").when("urls", format!("{origin}/admin/*")));
    let get = format!("http_request('{origin}{{}}')");
    let paths = "/admin/a /x/../admin/a /x/%2E%2e/admin/a /%61dmin/a /admin%2fa //admin/a /a?purge \
        /a?f%6Frce=1 /302?/admin/a /307?/302?/%61dmin/a";
    let mut denied = each(&get, paths);
    denied.extend([
        format!("http_request(' HTTP://LocalHost.:{}/admin/a')", site.port),
        format!("http_request('{origin}/a', 'Delete')"),
        format!("http_request('{origin}/a', params={{'force': 1}})"),
        format!("web_extract(['{origin}/a', '{origin}/./admin/a'])"),
    ]);
    let mut allowed = each(&get, "/a /302?/a");
    let page = format!("web_extract(['{origin}/302?/admin/a'])['results'][0]");
    allowed.push(format!("assert 'is denied' in {page}['error']"));
    assert_judged(builder, &denied, &allowed).await;
    let reached = site.requests().into_iter().filter(|request| !request.starts_with("GET /30"));
    assert_eq!(Vec::from_iter(reached), ["GET /a", "GET /a"]);
}

#[tokio::test]
async fn a_redirect_does_not_leave_what_was_allowed() {
    let site = Site::start();
    let builder = asking_about("http_request", cell().allow_host(site.host()))
        .rule(Rule::allow("http_request").when("url", site.url("/30*")));
    let get = format!("http_request('{}')", site.url("{}"));
    assert_judged(builder, &each(&get, "/302?/a"), &each(&get, "/302?/300")).await;
    assert!(!site.requests().contains(&"GET /a".into()));
}

fn order_tool() -> Tool {
    let properties = json!({"id": {"type": "integer"}, "size": {"enum": ["s", "m"]}, "note": {}});
    let schema = json!({"type": "object", "properties": properties});
    Tool::from_schema("shop.order", "", schema, |arguments| async { Ok(arguments) })
}

#[tokio::test]
async fn a_whole_float_is_its_integer() {
    let builder = (cell().tool(order_tool()))
        .rule(Rule::deny("shop").when("id", "7"))
        .rule(Rule::deny("shop").when("note", "7"));
    let denied = each("shop.order({})", "7 7.0 note=7.0");
    assert_judged(builder, &denied, &["assert repr(shop.order(8.0)['id']) == '8'".into()]).await;
}

#[test]
fn a_rule_that_can_match_nothing_is_refused() {
    let build = |rule| cell().tool(order_tool()).allow_host("example.com").rule(rule).build();
    let deny = |tool, argument, condition: Value| Rule::deny(tool).when(argument, condition);
    for (rule, cause) in [
        (Rule::deny("shop.odrer"), "no tool named"),
        (deny("shop.order", "di", json!(1)), "di is no argument"),
        (deny("shop", "di", json!(1)), "di is no argument"),
        (deny("*", "di", json!(1)), "di is no argument"),
        (deny("shop.order", "size", json!("xl")), "one of"),
        (deny("shop.order", "id", json!(true)), "its type is"),
        (deny("write_file", "path", json!("../*")), "\"..\" resolved"),
        (deny("write_file", "path", json!("/home/ada/work/*")), "relative to the workspace"),
        (deny("write_file", "path", json!("{./a,./b}")), "relative to the workspace"),
        (deny("http_request", "method", json!("DELTE")), "one of"),
        (deny("http_request", "url", json!("example.com/*")), "starts with http"),
    ] {
        assert_has(&build(rule).unwrap_err().to_string(), cause);
    }
    // One config serves runs with and without a terminal.
    build(deny("*", "command", json!("rm *"))).unwrap();
    build(deny("*", "size", json!("s"))).unwrap();
}
