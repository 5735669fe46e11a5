//! Tests `Cell::batch`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};
use toolcell::{Batch, Error, Job, RunResult, Script, Status, Tool};

use crate::support::{TestFolder, assert_has, cell};

async fn results(batch: &mut Batch<impl Iterator<Item = Job>>) -> BTreeMap<String, RunResult> {
    let mut by_id = BTreeMap::new();
    while let Some(job) = batch.next().await.unwrap() {
        by_id.insert(job.id.to_string().replace('"', ""), job.result);
    }
    by_id
}

#[tokio::test]
async fn each_job_gets_a_result_and_a_bad_one_costs_no_other() {
    let jobs = [
        Job::new("echo", Script::new("print(input())").input("hi")),
        Job::new(7, "1 / 0"),
        Job::new("7", "print('again')"),
        Job::new("shared", Script::new("pass").session("s")),
        Job::new(1.5, "pass"),
    ];
    let mut batch = cell().build().unwrap().batch(jobs).concurrency(1);
    let mut ended = Vec::new();
    while let Some(job) = batch.next().await.unwrap() {
        ended.push(job);
    }
    assert_eq!((&ended[0].id, ended[0].result.output.as_str()), (&json!("echo"), "hi\n"));
    let causes = ["ZeroDivisionError", "which job 2 of the batch has", "session", "whole number"];
    for (job, cause) in ended[1..].iter().zip(causes) {
        assert_has(job.result.error.as_ref().unwrap(), cause);
    }
    let progress = batch.progress();
    assert_eq!((progress.finished, progress.succeeded, progress.failed), (5, 1, 4));
    assert!(batch.next().await.unwrap().is_none());
}

#[tokio::test]
async fn jobs_are_taken_only_as_there_is_room() {
    let taken = AtomicUsize::new(0);
    let endless = (0..).map(|number| {
        taken.fetch_add(1, SeqCst);
        Job::new(number, "pass")
    });
    let mut batch = cell().build().unwrap().batch(endless).concurrency(3);
    assert_eq!(taken.load(SeqCst), 0);
    for _ in 0..2 {
        assert_eq!(batch.next().await.unwrap().unwrap().result.status, Status::Success);
    }
    assert_eq!(taken.load(SeqCst), 4);
}

#[tokio::test]
async fn a_resumed_batch_repeats_no_write() {
    let folder = TestFolder::new();
    let payments = Arc::new(AtomicUsize::new(0));
    let (reached, mut is_reached) = tokio::sync::watch::channel(false);
    let counted = payments.clone();
    let pay = Tool::new("pay", "", move |_: Value| {
        counted.fetch_add(1, SeqCst);
        async { Ok(()) }
    });
    // Only the first call of this tool blocks, which gives a fixed point at which to drop the
    // batch.
    let pause = Tool::new("pause", "", move |_: Value| {
        let is_first = !reached.send_replace(true);
        async move {
            if is_first {
                std::future::pending::<()>().await;
            }
            Ok(())
        }
    });
    let cell = cell().home(folder.path("home")).tool(pay).tool(pause.read_only()).build().unwrap();
    let start = || {
        let calls = [("a", "pay()"), ("b", "pay(); pause()"), ("c", "pay()")];
        let jobs =
            calls.map(|(id, code)| Job::new(id, format!("from host_tools import *; {code}")));
        cell.batch(jobs).concurrency(1).results_file(folder.path("results.jsonl"))
    };

    let mut batch = start();
    assert_eq!(batch.next().await.unwrap().unwrap().id, "a");
    tokio::select! {
        _ = batch.next() => panic!("b has ended"),
        _ = is_reached.wait_for(|is_reached| *is_reached) => {}
    }
    drop(batch);
    while cell.show("last").await.unwrap()["status"] != "interrupted" {
        tokio::task::yield_now().await;
    }
    assert!(matches!(start().next().await, Err(Error::Invalid(why)) if why.contains("not empty")));

    let mut batch = start().resume(true);
    let rest = results(&mut batch).await;
    assert_eq!(Vec::from_iter(rest.keys()), ["b", "c"]);
    assert!(rest.values().all(|result| result.status == Status::Success), "{rest:?}");
    assert_eq!((payments.load(SeqCst), batch.progress().earlier), (3, 1));
    assert_eq!(folder.read("results.jsonl").lines().count(), 3);
    assert!(!folder.path("results.jsonl.resume").exists());
}

#[tokio::test]
async fn a_results_file_that_jobs_could_forge_is_refused() {
    let folder = TestFolder::new();
    folder.write("files/a", "");
    for is_writable in [true, false] {
        let cell = cell().workspace(folder.path("files")).writable(is_writable).build().unwrap();
        let mut batch = cell.batch([Job::new(1, "pass")]).results_file(folder.path("files/out"));
        match batch.next().await {
            Err(error) if is_writable => assert_has(&error.to_string(), "jobs could change"),
            ended => assert!(!is_writable && ended.unwrap().is_some()),
        }
        assert_eq!(folder.path("files/out").exists(), !is_writable);
    }
}
