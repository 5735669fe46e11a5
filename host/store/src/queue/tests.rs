use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use toolcell_runtime::{Status, Verdict};

use super::*;
use crate::Retention;
use crate::testing::{Place, on_both_databases};

on_both_databases!(
    a_repeated_part_changes_nothing_and_an_open_batch_runs_nothing,
    nodes_that_claim_together_get_each_job_once_and_a_reader_misses_no_result,
    a_dead_nodes_jobs_are_freed_and_its_late_result_is_dropped,
    a_job_that_was_taken_over_twice_is_claimed_alone,
    a_job_that_waits_has_one_result_at_a_time,
    a_job_that_was_put_off_comes_first_once_it_is_due,
    old_batches_are_forgotten_unless_they_run,
);

fn node_with(place: &Place, retention: Retention) -> (Queue, Arc<Host>) {
    let queue = Queue::new(Arc::new(Store::new(place.storage(), retention)), || {});
    let host = queue.host().unwrap();
    (queue, host)
}

fn node(place: &Place) -> (Queue, Arc<Host>) {
    node_with(place, Retention::default())
}

fn part(ids: std::ops::Range<usize>, has_more: bool) -> Part {
    let job =
        |id| NewJob { id: json!(id), line: json!({"id": id, "code": "\0\u{1}é"}).to_string() };
    Part { first: ids.start, jobs: ids.map(job).collect(), has_more }
}

fn result(key: JobKey, status: Status) -> ResultLine {
    let grade = Some(("t\0".into(), Some(Verdict::Passed)));
    let (job_id, line) = (key.number.to_string(), json!([key.number, status]).to_string());
    ResultLine { job_id, status, line, grade, files: vec![("a".into(), vec![0, 255])] }
}

fn success(job: &ClaimedJob) -> EndedJob {
    EndedJob { key: job.key, outcome: Outcome::Final(result(job.key, Status::Success)) }
}

fn claim((queue, host): &(Queue, Arc<Host>), count: usize) -> Vec<ClaimedJob> {
    let wanted = vec![(queue.show("b").unwrap().key, count)];
    queue.exchange(host, &Exchange { wanted, ..Exchange::default() }).unwrap()
}

fn hand_in((queue, host): &(Queue, Arc<Host>), ended: Vec<EndedJob>) -> Result<()> {
    queue.exchange(host, &Exchange { ended, ..Exchange::default() }).map(drop)
}

/// Claims jobs on a node that then dies, and frees them on `heir`.
fn abandon(place: &Place, heir: &(Queue, Arc<Host>), count: usize) -> Vec<ClaimedJob> {
    let doomed = node(place);
    let jobs = claim(&doomed, count);
    assert_eq!(heir.0.free_abandoned_jobs(&heir.1).unwrap(), 0);
    #[cfg(feature = "postgres")]
    if place.url.is_some() {
        place.end_lease(&doomed.1);
        assert_eq!(heir.0.free_abandoned_jobs(&heir.1).unwrap(), count);
        assert!(hand_in(&doomed, jobs.iter().map(success).collect()).is_err());
        return jobs;
    }
    drop(doomed);
    assert_eq!(heir.0.free_abandoned_jobs(&heir.1).unwrap(), count);
    jobs
}

fn a_repeated_part_changes_nothing_and_an_open_batch_runs_nothing(place: &Place) {
    let node = node(place);
    let queue = &node.0;
    let is_refused = |outcome: Result<()>| matches!(outcome, Err(QueueError::Refused(_)));
    assert!(queue.create("b", "{}", &part(0..2, true)).unwrap());
    assert!(!queue.create("b", "{}", &part(0..2, true)).unwrap());
    assert!(is_refused(queue.create("b", "{}", &part(0..3, true)).map(drop)));
    assert!(is_refused(queue.create("b", r#"{"timeout":1}"#, &part(0..2, true)).map(drop)));
    assert!(claim(&node, 9).is_empty());

    assert!(is_refused(queue.add("b", &part(3..4, false))));
    assert!(is_refused(queue.add("b", &Part { first: 2, ..part(1..3, false) })));
    queue.add("b", &part(2..4, false)).unwrap();
    queue.add("b", &part(2..4, false)).unwrap();
    assert!(is_refused(queue.add("b", &part(4..5, false))));
    let lines = claim(&node, 9).into_iter().map(|job| job.line);
    assert!(lines.eq(part(0..4, false).jobs.into_iter().map(|job| job.line)));
}

fn nodes_that_claim_together_get_each_job_once_and_a_reader_misses_no_result(place: &Place) {
    const JOBS: usize = 300;
    let (queue, _host) = node(place);
    queue.create("b", "{}", &part(0..JOBS, false)).unwrap();
    let mut lines = Vec::new();
    std::thread::scope(|scope| {
        let work = || {
            let node = node(place);
            let groups = std::iter::repeat_with(|| claim(&node, 7));
            let hand_in_all = |jobs: Vec<ClaimedJob>| {
                hand_in(&node, jobs.iter().map(success).collect()).unwrap();
                jobs.len()
            };
            groups.take_while(|jobs| !jobs.is_empty()).map(hand_in_all).sum::<usize>()
        };
        let workers = [(); 3].map(|()| scope.spawn(work));
        let mut after = 0;
        loop {
            let are_done = workers.iter().all(|worker| worker.is_finished());
            let page = queue.results("b", after, 40).unwrap();
            if are_done && page.lines.is_empty() {
                break;
            }
            lines.extend(page.lines);
            after = page.last;
        }
        assert_eq!(workers.map(|worker| worker.join().unwrap()).iter().sum::<usize>(), JOBS);
    });
    assert_eq!((lines.len(), BTreeSet::from_iter(&lines).len()), (JOBS, JOBS));
    let batch = queue.show("b").unwrap();
    assert_eq!((batch.state, batch.succeeded, batch.running), (State::Finished, JOBS as i64, 0));
    assert_eq!(queue.scores("b").unwrap().to_json()["verdicts"]["passed"], JOBS);
    assert_eq!(queue.file("b", "7", "a").unwrap(), Some(vec![0, 255]));
}

fn a_dead_nodes_jobs_are_freed_and_its_late_result_is_dropped(place: &Place) {
    let heir = node(place);
    heir.0.create("b", "{}", &part(0..3, false)).unwrap();
    let abandoned = abandon(place, &heir, 2);
    let jobs = claim(&heir, 9);
    let histories = Vec::from_iter(jobs.iter().map(|job| (job.may_have_run, job.takeovers)));
    assert_eq!(histories, [(true, 1), (true, 1), (false, 0)]);
    hand_in(&node(place), abandoned.iter().map(success).collect()).unwrap();
    assert_eq!(heir.0.show("b").unwrap().finished, 0);

    hand_in(&heir, vec![EndedJob { key: jobs[2].key, outcome: Outcome::NotStarted }]).unwrap();
    assert!(!claim(&heir, 9)[0].may_have_run);
}

fn a_job_that_was_taken_over_twice_is_claimed_alone(place: &Place) {
    let heir = node(place);
    heir.0.create("b", "{}", &part(0..2, false)).unwrap();
    abandon(place, &heir, 2);
    abandon(place, &heir, 2);
    assert!(claim(&heir, 9).is_empty());
    let batch = heir.0.running().unwrap().remove(0);
    assert!(batch.has_free_suspect && !batch.has_free_jobs);
    let exchange = Exchange { suspect_of: Some(batch.key), ..Exchange::default() };
    assert_eq!(heir.0.exchange(&heir.1, &exchange).unwrap().len(), 1);
}

fn a_job_that_waits_has_one_result_at_a_time(place: &Place) {
    let node = node(place);
    let queue = &node.0;
    queue.create("b", "{}", &part(0..1, false)).unwrap();
    let lines = || queue.results("b", 0, 9).unwrap().lines;
    let mut asked = None;
    for question in ["first", "second"] {
        let job = claim(&node, 1).remove(0);
        assert_eq!(job.question.as_deref(), asked.replace(question));
        let outcome = Outcome::Asked(question.into(), result(job.key, Status::PendingApproval));
        hand_in(&node, vec![EndedJob { key: job.key, outcome }]).unwrap();
        assert_eq!(lines(), [r#"[0,"pending_approval"]"#]);
        assert!(queue.wake(&job.key.next_run_id(None)).unwrap());
        assert_eq!(queue.show("b").unwrap().state, State::Running);
    }
    hand_in(&node, claim(&node, 1).iter().map(success).collect()).unwrap();
    assert_eq!(lines(), [r#"[0,"success"]"#]);
    let batch = queue.show("b").unwrap();
    assert_eq!((batch.state, batch.finished, batch.pending_approval), (State::Finished, 1, 0));
}

fn a_job_that_was_put_off_comes_first_once_it_is_due(place: &Place) {
    let node = node(place);
    node.0.create("b", "{}", &part(0..3, false)).unwrap();
    let key = claim(&node, 1)[0].key;
    hand_in(&node, vec![EndedJob { key, outcome: Outcome::Postponed("why".into()) }]).unwrap();
    assert_eq!(node.0.show("b").unwrap().problem.as_deref(), Some("why"));
    std::thread::sleep(Duration::from_millis(1001));
    let job = claim(&node, 1).remove(0);
    assert_eq!((job.key, job.failures), (key, 1));
}

fn old_batches_are_forgotten_unless_they_run(place: &Place) {
    let (queue, _host) =
        node_with(place, Retention { max_age: Duration::ZERO, max_bytes: 1 << 30 });
    for (id, has_more) in [("open", true), ("running", false), ("cancelled", false)] {
        queue.create(id, "{}", &part(0..1, has_more)).unwrap();
    }
    queue.cancel("cancelled").unwrap();
    queue.forget_old_batches().unwrap();
    assert_eq!(
        Vec::from_iter(queue.list(9).unwrap().into_iter().map(|batch| batch.id)),
        ["running"]
    );
    let count = |database: &Connection| {
        database.first("SELECT count(*) FROM queue_jobs", (), |row| row.get(0))
    };
    assert_eq!(queue.with(count).unwrap(), Some(1_i64));
}

#[test]
fn a_runs_id_names_its_job_and_sorts_by_its_attempt() {
    let key = JobKey { batch: (1 << 60) - 2, number: MAX_JOBS as i64 - 1 };
    let first = key.next_run_id(None);
    let ids = std::iter::successors(Some(first), |last| Some(key.next_run_id(Some(last))));
    let ids = Vec::from_iter(ids.take(300));
    assert!(ids.is_sorted_by(|one, next| one < next));
    assert!(ids.iter().all(|id| id.len() == 36 && JobKey::of_run(id) == Some(key)));
    assert_eq!(JobKey::of_run("019bd1c4-3f5e-7a10-8000-000000000000"), None);
}
