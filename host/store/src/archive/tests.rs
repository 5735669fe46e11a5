mod entrances;

use serde_json::{Value, json};

use super::ProposalState::{Applied, Rejected, Staged};
use super::*;
use crate::testing::{Place, on_both_databases};

on_both_databases!(
    a_missing_conversation_is_refused,
    a_conversation_is_found_by_either_end_of_its_id,
    a_proposal_in_the_wrong_state_is_refused,
    a_task_is_taken_over_only_once_its_process_is_gone,
    any_text_is_stored_and_counted,
    one_process_at_a_time_has_a_duty_for_one,
);

fn header(id: &str) -> ConversationHeader {
    ConversationHeader { id: id.into(), ..ConversationHeader::default() }
}

fn accept(archive: &Archive, key: &str) -> Claim {
    let (entrance, key, node) = ("http".into(), Some(key.into()), "n1".into());
    let new = NewTask { at: 1, entrance, setup: json!({}), key, node, input: json!("hi") };
    archive.accept(&header("first"), &new).unwrap().unwrap()
}

fn message(known: usize, text: &str) -> NewMessages<Value> {
    let messages = vec![(json!({"role": "user", "text": text}), text.into())];
    NewMessages { conversation: "first".into(), known, messages }
}

fn event(event_type: &'static str, at: i64, metadata: &Value) -> EventRow {
    let event = json!({"metadata": metadata}).to_string();
    EventRow { at, conversation: Some("first".into()), node: "n1".into(), event_type, event }
}

fn move_to(archive: &Archive, id: u32, state: ProposalState) -> Result<()> {
    archive.move_proposal(id, Staged, state, |_: String| Ok(()))
}

fn a_missing_conversation_is_refused(place: &Place) {
    let found = Archive::new(place.storage()).conversation::<String, String>("last");
    assert!(matches!(found, Err(ArchiveError::Refused(_))));
}

fn a_conversation_is_found_by_either_end_of_its_id(place: &Place) {
    let archive = Archive::new(place.storage());
    archive.create(&header("abcd-1234")).unwrap();
    let find = |id| archive.header(id).map(|header| header.id).ok();
    assert_eq!([find("abcd"), find("1234")], [(); 2].map(|()| Some("abcd-1234".into())));
    assert_eq!([find("d-12"), find("xabcd-1234"), find("abcd-1234x")], [None, None, None]);
}

fn a_proposal_in_the_wrong_state_is_refused(place: &Place) {
    let archive = Archive::new(place.storage());
    let id = archive.propose(&Origin::default(), &"edits", None).unwrap();
    assert_eq!(move_to(&archive, id, Rejected), Ok(()));
    let refusal = ArchiveError::Refused(format!("there is no staged proposal {id}"));
    assert_eq!(move_to(&archive, id, Applied), Err(refusal));
}

fn a_task_is_taken_over_only_once_its_process_is_gone(place: &Place) {
    let [first, second] = [(); 2].map(|()| Archive::new(place.storage()));
    let claim = accept(&first, "key");
    let again = accept(&second, "key");
    assert_eq!((claim.is_granted, again.is_granted, again.task.id), (true, false, claim.task.id));
    assert!(second.claim_abandoned("http", |_| true).unwrap().is_empty());

    drop((first, claim));
    let taken = second.claim_abandoned("http", |task| task.has_dead_host).unwrap();
    assert_eq!(Vec::from_iter(taken.iter().map(|task| task.id)), [again.task.id]);
}

fn any_text_is_stored_and_counted(place: &Place) {
    let archive = Archive::new(place.storage());
    let text = String::from_iter((0..3000).map(|n| format!("\0\u{1}\\u0000 ' {} ", n * 7919)));
    let task = accept(&archive, &text).task;
    archive.begin(task.id, &message(0, &text)).unwrap();
    let usage = json!({"input_tokens": 7, "cache_read_tokens": 0, "cache_write_tokens": 0,
                       "output_tokens": 2, "is_estimate": false});
    let request =
        json!({"stage": "answer", "model": "m", "seconds": 0.5, "error": text, "usage": usage});
    archive.note_event(event("TaskStarted", 1_000_000, &json!({"text": text})));
    archive.note_event(event("ModelGenerated", 2_000_000, &request));
    archive.note_event(event(
        "ToolFinished",
        2_000_000,
        &json!({"has_failed": false, "seconds": 1}),
    ));
    archive.note_event(event("TaskCompleted", 4_000_000, &json!({})));
    let outcome = json!({"ending": "answered", "answer": text});
    archive.finish::<Value>(task.id, TaskState::Done, None, &outcome).unwrap();

    assert_eq!(archive.dialogue_after::<Value>(0, 9).unwrap()[0].message["text"], text);
    assert_eq!(archive.undelivered("http", 9).unwrap()[0].task.key, Some(text));
    let all = stats::Selection { period: 0..i64::MAX, conversation: None };
    let stats::Sums { endings, stages } = archive.sums::<String, String>(&all).unwrap();
    let endings = Vec::from_iter(endings.iter().map(|sum| (sum.ending.as_deref(), sum.seconds)));
    assert_eq!(endings, [(Some("answered"), 3.0)]);
    let figures = |sum: &stats::StageSum<_>| (sum.failed, sum.input_tokens, sum.lacks_price);
    assert_eq!(Vec::from_iter(stages.iter().map(figures)), [(0, 0, false), (1, 7, true)]);
}

fn one_process_at_a_time_has_a_duty_for_one(place: &Place) {
    let [first, second] = [(); 2].map(|()| Archive::new(place.storage()));
    let duty = first.take_duty("gateway", Holders::One).unwrap();
    assert!(duty.is_some() && second.take_duty("gateway", Holders::One).unwrap().is_none());
    assert_eq!(["gateway", "bots"].map(|name| second.is_duty_taken(name)), [Ok(true), Ok(false)]);
    drop(duty);
    assert!(second.take_duty("gateway", Holders::One).unwrap().is_some());
    let both = [&first, &second].map(|archive| archive.take_duty("bots", Holders::Many).unwrap());
    assert!(both.iter().all(Option::is_some));
}

#[cfg(feature = "postgres")]
#[test]
#[ignore = "needs tests/rigs/postgres"]
fn work_under_a_lost_lease_can_add_nothing_on_postgres() {
    let place = Place::postgres();
    let [stopped, other] = [(); 2].map(|()| Archive::new(place.storage()));
    let task = accept(&stopped, "key").task;
    stopped.begin(task.id, &message(0, "before")).unwrap();
    place.end_lease(&stopped.host().unwrap());
    assert_eq!(other.claim_abandoned("http", |_| true).unwrap().len(), 1);

    stopped.note_event(event("Notice", 1, &json!({})));
    let refused = [
        stopped.append(&message(1, "late"), false),
        stopped.set_plan("first", &"late"),
        stopped.propose(&Origin::default(), &"late", None).map(drop),
        stopped.finish::<Value>(task.id, TaskState::Done, None, &json!({})),
    ];
    assert!(
        refused.iter().all(
            |outcome| matches!(outcome, Err(ArchiveError::Failed(why)) if why.contains("lease"))
        )
    );

    drop(task);
    assert!(accept(&stopped, "new work").is_granted);
    assert_eq!(other.message_count("first"), Ok(1));
    assert_eq!(other.events_under::<Value>("n1"), Ok(Vec::new()));
}

#[cfg(feature = "postgres")]
#[test]
#[ignore = "needs tests/rigs/postgres"]
fn the_files_of_a_proposal_change_together_or_not_at_all_on_postgres() {
    let archive = Archive::new(Place::postgres().storage());
    let id = archive.propose(&Origin::default(), &"edits", None).unwrap();
    let release = |ending: Result<()>| {
        let write = |_: String| archive.replace_home_file("skills/a/b", Some(b"new")).and(ending);
        archive.move_proposal(id, Staged, Applied, write).ok();
        archive.home_files_under("skills").unwrap()
    };
    assert!(release(Err(ArchiveError::Refused("a later file has changed".into()))).is_empty());
    assert_eq!(release(Ok(())), ["skills/a/b"]);
}

#[test]
fn a_locked_database_fails() {
    let folder = tempfile::tempdir().unwrap();
    let archive = Archive::new(folder.path());
    // The test would otherwise wait ten seconds for the lock.
    archive.with(|database| database.first("PRAGMA busy_timeout = 0", (), |_| Ok(()))).unwrap();
    let other = rusqlite::Connection::open(folder.path().join("agent.db")).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let error = archive.propose(&Origin::default(), &"edits", None).unwrap_err();
    assert!(matches!(&error, ArchiveError::Failed(why) if why.contains("locked")), "{error}");

    drop(other);
    assert_eq!(archive.propose(&Origin::default(), &"edits", None), Ok(1));
}

#[test]
fn a_damaged_database_fails() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("agent.db"), "not a database".repeat(100)).unwrap();
    let listed = Archive::new(folder.path()).conversations(1);
    assert!(matches!(listed, Err(ArchiveError::Failed(_))));
}
