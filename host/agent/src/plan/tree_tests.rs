//! Tests the checks of a plan.

use serde_json::{Value, json};

use super::*;

fn change(plan: &Plan, steps: Value, merge: bool) -> Result<Plan, String> {
    plan.changed(serde_json::from_value(steps).unwrap(), merge, |tool| tool == "pay")
}

fn three_in_a_row() -> Plan {
    let steps = json!([
        {"id": "a", "content": "Find"},
        {"id": "b", "content": "Pay", "after": ["a"], "tools": ["wire", "pay"]},
        {"id": "c", "content": "Tell", "after": ["b"]},
    ]);
    change(&Plan::default(), steps, false).unwrap()
}

fn ready(plan: &Plan) -> Vec<&str> {
    plan.ready().map(|step| &*step.id).collect()
}

#[test]
fn a_step_cannot_be_skipped() {
    let refusal = change(&three_in_a_row(), json!([{"id": "b", "status": "completed"}]), true);
    assert_eq!(refusal.unwrap_err(), "b cannot be completed until a is completed");
}

#[test]
fn finished_work_is_done_again_only_for_a_reason() {
    let plan =
        change(&three_in_a_row(), json!([{"id": "a", "status": "completed"}]), true).unwrap();
    for merge in [true, false] {
        let again = json!([{"id": "a", "content": "Find", "status": "pending"}]);
        assert!(change(&plan, again, merge).unwrap_err().starts_with("a is completed"));
    }
    let again = json!([{"id": "a", "status": "pending", "reason": "the list was stale"}]);
    assert_eq!(
        change(&plan, again, true).unwrap().unfinished()[0],
        "a (pending): Find; the list was stale"
    );
    let other_work = json!([{"id": "a", "content": "Sweep"}]);
    assert_eq!(ready(&change(&plan, other_work, false).unwrap()), ["a"]);
}

#[test]
fn a_failure_makes_what_follows_unreachable_until_it_is_mended() {
    let failure = json!([{"id": "a", "status": "failed", "reason": "no list"}]);
    let plan = change(&three_in_a_row(), failure, true).unwrap();
    assert_eq!(
        plan.unfinished()[2],
        "c (unreachable): Tell; it comes after b, which is unreachable"
    );
    let plan = change(&plan, json!([{"id": "a", "status": "completed"}]), true).unwrap();
    assert_eq!(ready(&plan), ["b"]);
}

#[test]
fn a_missing_tool_or_dependency_makes_a_step_unreachable() {
    let steps = json!([
        {"id": "a", "content": "Fax", "tools": ["fax"]},
        {"id": "b", "content": "Wait", "after": ["z"]},
    ]);
    let lines = change(&Plan::default(), steps, false).unwrap().unfinished();
    assert_eq!(lines[0], "a (unreachable): Fax; there is no tool fax");
    assert_eq!(lines[1], "b (unreachable): Wait; it comes after z, which is not in the plan");
}

#[test]
fn a_refined_step_waits_for_its_parts_which_may_overlap() {
    let parts = json!([
        {"id": "a", "status": "completed"},
        {"id": "b1", "content": "One", "parent": "b"},
        {"id": "b2", "content": "Two", "parent": "b"},
    ]);
    let plan = change(&three_in_a_row(), parts, true).unwrap();
    assert_eq!(ready(&plan), ["b1", "b2"]);
    assert!(change(&plan, json!([{"id": "b", "status": "completed"}]), true).is_err());
}

#[test]
fn cycles_and_oversized_plans_are_refused() {
    let many =
        Vec::from_iter((0..=MAX_STEPS).map(|id| json!({"id": id.to_string(), "content": "x"})));
    for (steps, problem) in [
        (json!([{"id": "a", "after": ["c"]}]), "in a cycle: a, b, c"),
        (json!([{"id": "a", "parent": "a"}]), "in a cycle"),
        (json!([{"id": "a", "parent": "b"}]), "in a cycle"),
        (json!([{"id": "a", "parent": "z"}]), "is not in the plan"),
        (json!([{"id": "a"}, {"id": "a"}]), "two steps"),
        (json!([{"id": "a", "content": "x".repeat(4001)}]), "4000 characters"),
        (json!(many), "256 steps"),
    ] {
        let refusal = change(&three_in_a_row(), steps, true).unwrap_err();
        assert!(refusal.contains(problem), "{refusal}");
    }
}
