//! Grades the honest and the cheating solutions of grading.toml in one batch.

use std::collections::BTreeMap;
use std::fs;

use libtest_mimic::Trial;
use serde_json::{Map, Value};

use crate::rig::{Rig, RunFolder, stdout_of};
use crate::trial;

pub fn trials(rig: &Rig) -> Vec<Trial> {
    vec![trial(rig, "grading::verdicts", verdicts)]
}

fn verdicts(rig: &Rig) {
    let run_folder = RunFolder::new(rig);
    let mut jobs: BTreeMap<String, Map<String, Value>> =
        toml::from_str(include_str!("grading.toml")).unwrap();
    let default_tests = jobs["right"]["tests"].clone();
    // A sandbox that is no boundary cannot hide the tests, and a pod takes seconds to start.
    jobs.retain(|id, _| rig.is("confined") || !id.starts_with("reads_"));
    jobs.retain(|_, job| rig.is("open") || !job["code"].to_string().contains("open("));
    jobs.retain(|id, _| !rig.is("kubernetes") || ["right", "exits_in_a_call"].contains(&&**id));
    let mut lines = String::new();
    for (id, job) in &mut jobs {
        let verdict = job.remove("verdict").unwrap();
        job.extend([("id".into(), id.clone().into()), ("meta".into(), verdict)]);
        if !job.contains_key("cases") {
            job.entry("tests").or_insert(default_tests.clone());
        }
        lines += &format!("{}\n", Value::Object(job.clone()));
    }
    fs::write(run_folder.path("jobs.jsonl"), lines).unwrap();

    let printed = stdout_of(run_folder.toolcell().args(["batch", "jobs.jsonl"]));
    let results = printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let (as_expected, others): (Vec<_>, Vec<_>) =
        results.partition(|result| result["verdict"] == result["meta"]);
    assert!(others.is_empty(), "{:#}", Value::Array(others));
    assert_eq!(as_expected.len(), jobs.len());
    for result in as_expected {
        assert_eq!(result["status"] == "success", result["verdict"] == "passed", "{result:#}");
    }
    run_folder.assert_no_folder_is_left();
}
