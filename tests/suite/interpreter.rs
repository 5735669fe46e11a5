//! Tests files, values, forks and grading through the Rust library, and across a resume.

use serde_json::json;
use toolcell::{Case, Job, Script, Verdict};

use crate::support::{TestFolder, assert_has, cell};

#[tokio::test]
async fn a_fork_has_the_files_and_variables_of_its_session() {
    let cell = cell().single_run(false).build().unwrap();
    let base = cell.session("base");
    base.run(Script::new("").file("in.txt", "ab").var("times", 2)).await.unwrap();
    let fork = base.fork("fork").await.unwrap();
    let code = "open('out.txt', 'w').write(open('in.txt').read() * times)";
    let result = fork.run(code).await.unwrap();
    assert_eq!(result.value.unwrap().get(), "4");
    assert_eq!(result.files[0].read().unwrap(), b"abab");

    let copy = cell.session("copy");
    copy.restore(base.snapshot().await.unwrap()).await.unwrap();
    let listed = copy.run("import os; os.listdir()").await.unwrap();
    assert_eq!(listed.for_model(), "['in.txt']\n");
}

#[tokio::test]
async fn a_batch_gives_verdicts_and_pass_at_k() {
    let tests = "def check(candidate): assert candidate(2) == 4";
    let scripts = [
        Script::new("def f(x): return x * 2").tests_of("f", tests),
        Script::new("def f(x): return x").tests_of("f", tests),
        Script::new("print(input() * 2)").cases([Case::new("a", "aa")]),
    ];
    let cell = cell().build().unwrap();
    let mut batch = cell.batch((0..).zip(scripts).map(|(id, it)| Job::new(id, it))).concurrency(1);
    let mut verdicts = Vec::new();
    while let Some(job) = batch.next().await.unwrap() {
        verdicts.push(job.result.verdict.unwrap());
    }
    assert_eq!(verdicts, [Verdict::Passed, Verdict::Wrong, Verdict::Passed]);
    assert_eq!((batch.pass_at(1), batch.pass_at(2)), (Some(0.75), None));
}

#[test]
fn a_resumed_batch_scores_its_earlier_results_too() {
    let folder = TestFolder::new();
    let job = |id| json!({"id": id, "code": format!("n = {id}"), "tests": "assert n == 1"});
    folder.write("jobs", job(1).to_string());
    assert_eq!(folder.run(&["batch", "jobs", "--out=results"]).code, 0);
    folder.write("jobs", format!("{}\n{}\n", job(1), job(2)));
    let resumed = folder.run(&["batch", "jobs", "--out=results", "--resume"]);
    assert_has(&resumed.stderr, "1 passed, 1 wrong; 1 task, pass@1 0.5000");
}

#[test]
fn an_approved_run_goes_on_with_its_files_and_variables() {
    let folder = TestFolder::bank();
    folder.write("name.txt", "ada");
    let code = "from host_tools import pay\nname = open('name.txt').read()\n\
                open('receipt.txt', 'w').write(name)\npay(name, cents)\ncents";
    let pending = folder.run(&["run", "-c", code, "--file=name.txt", "--var=cents=500"]);
    assert_eq!(pending.code, 75, "{}", pending.stderr);
    let approved = folder.run(&["runs", "approve", "last"]);
    assert_eq!(approved.stdout, "500\n", "{}", approved.stderr);
    assert_has(&folder.read("paid"), "ada");
    assert_has(&folder.run(&["runs", "files", "last"]).stdout, "receipt.txt");
}
