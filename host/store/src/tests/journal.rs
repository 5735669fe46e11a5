//! What is appended to the journal comes back whole, to any process.

use toolcell_runtime::Answer;
use toolcell_runtime::journal::{FileChange, PathState, Undone};

use super::*;
use crate::BatchIndex;
use crate::testing::on_both_databases;

on_both_databases!(
    a_run_is_read_back_by_another_process,
    a_run_is_found_by_either_end_of_its_id,
    any_text_and_any_length_of_path_is_kept,
    a_claimed_run_is_refused_until_its_host_is_gone,
    one_of_many_claims_is_granted,
    a_second_start_with_one_id_fails_alone_and_for_good,
    a_short_run_is_stored_whole,
    a_question_is_answered_once_and_always_holds_for_all_runs,
    two_runs_that_change_one_path_conflict,
    children_belong_to_their_root,
    a_reopened_run_loses_its_result_and_its_proposal,
    a_batch_recalls_only_its_own_runs,
    tenants_and_profiles_see_only_their_own_runs,
);

fn before(path: &str) -> Entry {
    Entry::Before { path: path.into(), state: PathState::Nothing }
}

fn after(path: &str) -> Entry {
    Entry::After { path: path.into(), state: PathState::Special }
}

fn a_run_is_read_back_by_another_process(place: &Place) {
    let (store, other) = (store_in(place), store_in(place));
    let run = Run::named(&store, "one");
    run.add([
        started(now(), &format!("import os\nprint('{SECRET}')"), None),
        Entry::Input(vec![0]),
    ]);
    run.add([write(2, CallState::Started), write(1, CallState::Started)]);
    run.add([
        Entry::ReplayLog(vec![1, 0]),
        write(1, CallState::Succeeded),
        Entry::ReplayLog(vec![2]),
    ]);

    let record = load(&other, "one");
    assert!(record.summary.is_claimed && record.result.is_none());
    assert_eq!((&*record.summary.title, record.summary.calls), ("print('[secret:PIN]')", 2));
    let calls = Vec::from_iter(record.calls.iter().map(|call| (call.number, call.state)));
    assert_eq!(calls, [(1, CallState::Succeeded), (2, CallState::Started)]);
    assert_eq!(record.secrets, [("PIN".into(), SECRET.into())]);
    assert_eq!(block_on(other.replay("one")).unwrap(), (vec![1, 0, 2], vec![vec![0]]));

    run.add([Entry::Undone(Undone::Partly)]);
    run.end();
    let record = load(&other, "one");
    assert!(!record.summary.is_claimed && record.summary.undone == Undone::Partly);
    assert_eq!(record.result.unwrap().error.as_deref(), Some("the\0end"));
    assert_eq!(block_on(other.replay("one")).unwrap(), (vec![], vec![]));
}

fn a_run_is_found_by_either_end_of_its_id(place: &Place) {
    let store = store_in(place);
    ["aaaa-1111", "aaaa-2222"].iter().for_each(|id| Run::start(&store, id).end());
    let find = |id| block_on(store.find(id)).map_err(|error| error.to_string());
    assert_eq!(find("1111").unwrap(), "aaaa-1111");
    assert_eq!(find("AAAA-2").unwrap(), "aaaa-2222");
    assert_eq!(find("last").unwrap(), "aaaa-2222");
    assert_eq!(block_on(store.last_in("/work".into())).unwrap(), "aaaa-2222");
    assert!(find("aaaa").unwrap_err().contains("several runs"));
    for id in ["111", "a%%%", "xx-aaaa-1111", "aa\0aa"] {
        assert!(find(id).unwrap_err().contains("no such run"), "{id}");
    }
}

fn any_text_and_any_length_of_path_is_kept(place: &Place) {
    let store = store_in(place);
    let script = "a\0b\u{1}c\\d 'é' ? $1";
    let paths = ["B".into(), "a\0\\".into(), format!("b{}", noise(4000)), "é".into()];
    let mut run = Run::named(&store, "one");
    let mut secrets = Secrets::default();
    secrets.add("KEY", &noise(4000));
    run.secrets = Arc::new(secrets);
    run.add([started(now(), script, None)]);
    for path in paths.iter().rev() {
        let file = |byte| Entry::File { key: path.clone(), bytes: Arc::from([0, byte]) };
        run.add([before(path), after(path), file(1), file(2)]);
        run.add([Entry::Content { hash: path.clone(), bytes: vec![3] }]);
        assert_eq!(store.content("one", path).unwrap(), Some(vec![0, 2]));
    }
    run.add([Entry::Restored { path: paths[2].clone() }, Entry::Unchanged { path: "b".into() }]);

    assert_eq!(load(&store, "one").script, script);
    assert_eq!(load(&store, "one").secrets, [("KEY".into(), noise(4000))]);
    let changes = block_on(store.changes("one")).unwrap();
    assert_eq!(Vec::from_iter(changes.iter().map(|change| change.path.clone())), paths);
    assert!(changes.iter().all(|change| change.after == Some(PathState::Special)));
    assert!(changes[2].is_restored && !changes[1].is_restored);
}

fn a_claimed_run_is_refused_until_its_host_is_gone(place: &Place) {
    let (store, other) = (store_in(place), store_in(place));
    Run::start(&store, "one");
    for claimant in [&store, &other] {
        assert!(matches!(block_on(claimant.claim("one")), Err(JournalError::Claimed)));
    }
    drop(store);
    block_on(other.claim("one")).unwrap();
    Run::named(&other, "one").add([Entry::Released]);
    block_on(other.claim("one")).unwrap();
}

fn one_of_many_claims_is_granted(place: &Place) {
    let stores = [(); 4].map(|()| store_in(place));
    for id in ["a", "b", "c", "d", "e"] {
        Run::start(&stores[0], id).add([Entry::Released]);
        let claims =
            block_on(futures::future::join_all(stores.iter().map(|store| store.claim(id))));
        let refused = claims.iter().filter(|claim| matches!(claim, Err(JournalError::Claimed)));
        assert_eq!((claims.iter().flatten().count(), refused.count()), (1, 3));
    }
}

fn a_second_start_with_one_id_fails_alone_and_for_good(place: &Place) {
    let (store, other) = (store_in(place), store_in(place));
    Run::start(&other, "taken");
    let (double, innocent) = (Run::named(&store, "taken"), Run::named(&store, "free"));
    for run in [&double, &innocent] {
        drop(store.append(run.batch([started(now(), "2", None)]), Durability::Soon));
    }
    innocent.add([write(1, CallState::Started)]);
    assert!(double.try_add([write(1, CallState::Started)]).is_err());
    Run::named(&store, "taken").add([Entry::Released]);
    let record = load(&store, "taken");
    assert!(record.calls.is_empty() && record.script == "print(1)" && record.summary.is_claimed);
}

fn a_short_run_is_stored_whole(place: &Place) {
    let store = store_in(place);
    let run = Run::named(&store, "one");
    drop(store.append(run.batch([started(5, "1", None)]), Durability::Soon));
    run.add(ending(now()));
    let record = load(&store, "one");
    assert!(!record.summary.is_claimed && record.result.is_some());
    assert_eq!((record.summary.started_at, record.why_final.unwrap()), (5, "it has ended".into()));
    block_on(store.claim("one")).unwrap();
}

fn a_question_is_answered_once_and_always_holds_for_all_runs(place: &Place) {
    let (store, other) = (store_in(place), store_in(place));
    Run::start(&store, "one").add([asked("z"), asked("a"), asked("z")]);
    Run::start(&store, "two");
    assert!(load(&other, "one").summary.has_question);
    assert!(block_on(other.answer("one", "z", Answer::Always, "ann")).unwrap());
    assert!(!block_on(store.answer("one", "z", Answer::Deny, "bob")).unwrap());
    let record = load(&store, "one");
    assert_eq!(record.questions[0].1, Some((Answer::Always, "ann".into())));
    assert_eq!(record.open_question().unwrap().digest, "a");

    let answer_in_two = || block_on(store.answer_to("two", "z")).unwrap();
    assert_eq!(answer_in_two(), Some((Answer::Always, "ann, for every run".into())));
    assert_eq!(block_on(store.approvals()).unwrap().len(), 1);
    assert!(block_on(other.revoke("z")).unwrap() && !block_on(other.revoke("z")).unwrap());
    assert_eq!(answer_in_two(), None);
}

fn two_runs_that_change_one_path_conflict(place: &Place) {
    let (store, other) = (store_in(place), store_in(place));
    let (one, two) = (Run::start(&store, "one"), Run::start(&other, "two"));
    std::thread::scope(|scope| {
        for (run, own) in [(&one, "x"), (&two, "y")] {
            scope.spawn(move || run.add([before("both"), before(own)]));
        }
    });
    for (id, rival) in [("one", "two"), ("two", "one")] {
        let changes = block_on(store.changes(id)).unwrap();
        assert!(changes[0].is_mixed && changes[0].conflict.as_deref() == Some(rival));
        assert!(!changes[1].is_mixed && changes[1].conflict.is_none());
    }
}

fn children_belong_to_their_root(place: &Place) {
    let store = store_in(place);
    Run::start(&store, "root").add([before("file")]);
    Run::named(&store, "child").add([started(now(), "1", Some("root"))]);
    let entries =
        [started(now(), "1", Some("child")), write(1, CallState::Started), before("file")];
    Run::named(&store, "grandchild").add(entries);
    let descendants = block_on(store.descendants("root")).unwrap();
    let found = descendants.iter().map(|run| (&*run.summary.run_id, run.write_calls));
    assert_eq!(Vec::from_iter(found), [("child", 0), ("grandchild", 1)]);
    assert!(load(&store, "root").has_descendant_write);
    assert_eq!(load(&store, "child").summary.parent.unwrap().run_id, "root");
    assert_eq!(block_on(store.changes("grandchild")).unwrap()[0].conflict, None);
    assert_eq!(block_on(store.find("last")).unwrap(), "root");
}

fn a_reopened_run_loses_its_result_and_its_proposal(place: &Place) {
    let store = store_in(place);
    let run = Run::start(&store, "one");
    let proposed = |after| Entry::Proposed(FileChange::new("a".into(), PathState::Nothing, after));
    let [_, ended, _] = ending(now());
    run.add([proposed(PathState::Nothing), proposed(PathState::Special)]);
    run.add([write(1, CallState::Started), asked("a"), ended]);
    assert_eq!(block_on(store.proposed("one")).unwrap()[0].after, Some(PathState::Special));

    run.add([Entry::Reopened { keeps_calls: false }]);
    let record = load(&store, "one");
    assert!(record.result.is_none() && record.calls.is_empty() && record.questions.is_empty());
    assert!(!record.summary.has_proposal);
    run.add([Entry::Discarded]);
    Run::start(&store, "one");
}

fn a_batch_recalls_only_its_own_runs(place: &Place) {
    let store = store_in(place);
    block_on(store.begin_batch("ab-".into())).unwrap();
    Run::start(&store, "ab-1").add([write(1, CallState::Started)]);
    for id in ["ab-2", "ab3", "ac-4"] {
        Run::start(&store, id);
    }
    let index = Arc::new(BatchIndex::new().unwrap());
    let recall =
        || block_on(store.recall_batch("ab-".into(), index.clone(), |id| &id[id.len() - 1..]));
    assert!(recall().unwrap());
    let runs = ["1", "2", "3", "4"].map(|key| index.take_run(key).unwrap());
    assert_eq!(runs, [Some(("ab-1".into(), true)), Some(("ab-2".into(), false)), None, None]);
    block_on(store.end_batch("ab-".into())).unwrap();
    assert!(!recall().unwrap());
}

fn tenants_and_profiles_see_only_their_own_runs(place: &Place) {
    let main = place.storage();
    let long = |end| main.of_profile(&format!("{}{end}", "x".repeat(70)));
    let homes = [main.of_tenant("a"), main.of_profile("a"), long(1), long(2), main.clone()];
    let stores = homes.map(|storage| Store::new(storage, Retention::default()));
    for (number, store) in stores.iter().enumerate() {
        Run::start(store, &format!("run-{number}"));
    }
    for (number, store) in stores.iter().enumerate() {
        assert_eq!(listed(store), [format!("run-{number}")]);
    }
}
