//! These tests hand the scheduler's transaction the time, and so need no real clock.

use tempfile::TempDir;
use toolcell_runtime::Attachments;
use toolcell_store::archive::Archive;

use super::*;
use crate::schedule::tests::at;
use crate::schedule::utc_time;

const MINUTE: Time = 60 * SECOND;

struct Fixture {
    folder: TempDir,
    archive: Archive,
}

impl Fixture {
    fn new(schedule: &str, now: Time) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let timezone = "Europe/Berlin".to_owned();
        let job = Job {
            id: "a".into(),
            next_at: Schedule::parse(schedule, &timezone).unwrap().first(now),
            planned_at: now,
            schedule: schedule.into(),
            deliver: "matrix:room".parse().ok(),
            timezone,
            ..Job::default()
        };
        let archive = Archive::new(folder.path());
        archive.change_jobs(false, |tables| tables.save(&job)).unwrap();
        Self { folder, archive }
    }

    fn at<T>(&self, now: Time, work: impl FnOnce(&Notices<'_>) -> Result<T>) -> T {
        let work =
            |tables: &JobTables<'_>| work(&Notices { tables, fallback: None, now, logs: false });
        self.archive.change_jobs(false, work).unwrap()
    }

    /// Starts what is due, ends it in `state` at once, and returns its due time.
    fn tick(&self, now: Time, state: JobRunState) -> Option<Time> {
        self.at(now, |notices| {
            let Some(Claim { job, run, .. }) = claim_due(notices, 9)?.pop() else {
                return Ok(None);
            };
            let mut run = JobRun { state, is_claimed: false, ..run };
            notices.end(&job, &mut run, Attachments::default()).map(|()| Some(run.due_at))
        })
    }

    fn count(&self, state: JobRunState) -> usize {
        let runs = self.archive.read_jobs(|tables| tables.runs(&tables.job("a")?)).unwrap();
        runs.iter().filter(|run| run.state == state).count()
    }

    fn messages(&self) -> Vec<String> {
        self.archive
            .unsent_deliveries(99)
            .unwrap()
            .into_iter()
            .rev()
            .map(|delivery| delivery.text)
            .collect()
    }
}

/// Lets two days pass in steps of ten minutes, and returns the due times in UTC.
fn runs_from(start: &str, schedule: &str) -> Vec<String> {
    let fixture = Fixture::new(schedule, at(start));
    let ticks = (0..2 * 24 * 6).map(|step| at(start) + step * 10 * MINUTE + 1234);
    let runs = Vec::from_iter(ticks.filter_map(|now| fixture.tick(now, JobRunState::Ok)));
    assert_eq!(fixture.count(JobRunState::Missed), 0);
    runs.into_iter().map(|due| utc_time(due)[8..16].to_owned()).collect()
}

#[test]
fn a_time_in_the_gap_of_daylight_saving_time_runs_once() {
    assert_eq!(runs_from("2030-03-30T12:00Z", "30 2 * * *"), ["31T01:00", "01T00:30"]);
    assert_eq!(runs_from("2030-03-30T12:00Z", "0,30 2 31 * *"), ["31T01:00"]);
    assert_eq!(runs_from("2030-03-30T12:00Z", "2030-03-31T02:30"), ["31T01:30"]);
}

#[test]
fn a_time_in_the_fold_of_daylight_saving_time_runs_once() {
    assert_eq!(runs_from("2030-10-26T12:00Z", "30 2 * * *"), ["27T00:30", "28T01:30"]);
    assert_eq!(runs_from("2030-10-26T12:00Z", "30 2,4 27 * *"), ["27T00:30", "27T03:30"]);
    assert_eq!(runs_from("2030-10-26T12:00Z", "2030-10-27T02:30"), ["27T00:30"]);
}

#[test]
fn an_hourly_job_runs_each_real_hour_through_both_changes() {
    for start in ["2030-03-30T11:55Z", "2030-10-26T11:55Z"] {
        assert_eq!(runs_from(start, "0 * * * *").len(), 48);
    }
}

#[test]
fn downtime_that_ends_in_the_fold_catches_up_once() {
    let fixture = Fixture::new("30 2 * * *", at("2030-10-24T12:00Z"));
    let due = fixture.tick(at("2030-10-27T01:10Z"), JobRunState::Ok);
    assert_eq!(due, Some(at("2030-10-27T00:30Z")));
    assert_eq!(fixture.tick(at("2030-10-27T01:30Z"), JobRunState::Ok), None);
    assert_eq!(fixture.count(JobRunState::Missed), 2);
}

#[test]
fn a_clock_that_jumps_ahead_gives_one_run_bounded_rows_and_one_notice() {
    for schedule in ["every 1m", "* * * * *"] {
        let fixture = Fixture::new(schedule, at("2030-01-01T00:00Z"));
        let later = at("2040-01-01T00:00:30Z");
        assert_eq!(fixture.tick(later, JobRunState::Ok), Some(at("2040-01-01T00:00Z")));
        assert_eq!(fixture.tick(later, JobRunState::Ok), None);
        assert_eq!(fixture.count(JobRunState::Missed), MAX_MISSED_ROWS);
        let [notice] = &fixture.messages()[..] else { panic!("{:?}", fixture.messages()) };
        assert!(notice.contains("More than 10 runs were missed"), "{notice}");
    }
}

#[test]
fn a_clock_that_is_set_back_neither_repeats_nor_stalls_a_job() {
    let fixture = Fixture::new("0 * * * *", at("2030-01-01T00:30Z"));
    let tick = |now| fixture.tick(at(now), JobRunState::Ok);
    assert_eq!(tick("2030-01-01T01:00Z"), Some(at("2030-01-01T01:00Z")));
    assert_eq!([tick("2030-01-01T00:50Z"), tick("2030-01-01T01:00Z")], [None, None]);
    assert_eq!(tick("2020-01-01T00:50Z"), None);
    assert_eq!(tick("2020-01-01T01:00Z"), Some(at("2020-01-01T01:00Z")));
}

#[test]
fn a_run_belongs_to_one_process_until_that_is_gone() {
    let Fixture { folder, archive: first } = Fixture::new("every 1m", 0);
    let second = Fixture { archive: Archive::new(folder.path()), folder };
    let claim = |tables: &JobTables<'_>| {
        claim_due(&Notices { tables, fallback: None, now: MINUTE, logs: false }, 9)
    };
    let run = first.change_jobs(false, claim).unwrap().remove(0).run;
    let take = || second.at(MINUTE, |notices| take_over(notices.tables, &run, MINUTE)).is_some();

    assert_eq!([MINUTE, 2 * MINUTE].map(|now| second.tick(now, JobRunState::Ok)), [None, None]);
    assert_eq!(second.count(JobRunState::Skipped), 1);
    assert!(!take());
    drop(first);
    assert_eq!([take(), take()], [true, false]);
}

#[test]
fn a_job_that_keeps_failing_is_told_of_once_an_hour_and_keeps_its_latest_runs() {
    let fixture = Fixture::new("every 1s", 0);
    for second in 1..=150 {
        fixture.tick(second * SECOND, JobRunState::Failed);
    }
    assert_eq!((fixture.messages().len(), fixture.count(JobRunState::Failed)), (1, 100));
    for (minute, messages) in [(59, 1), (61, 2), (999, 2)] {
        fixture.at(minute * MINUTE, |notices| notices.tell_counts());
        assert_eq!(fixture.messages().len(), messages);
    }
    assert!(fixture.messages()[1].ends_with("Job a: 149 failed."));
}

#[test]
fn many_jobs_that_miss_their_times_together_share_a_message() {
    let fixture = Fixture::new("every 1m", 0);
    fixture.at(2 * MINUTE, |notices| {
        let job = notices.tables.job("a")?;
        for id in 1..200 {
            notices.tables.save(&Job { id: id.to_string(), ..job.clone() })?;
        }
        claim_due(notices, 200)
    });
    fixture.at(3 * MINUTE, |notices| notices.tell_counts());
    let messages = fixture.messages();
    assert_eq!(messages.len(), 51);
    assert!(messages[50].ends_with("1 missed.\nand 130 more"), "{}", messages[50]);
}

#[test]
fn output_is_refused_once_too_much_waits_for_its_chat() {
    let fixture = Fixture::new("every 1s", 0);
    let run = fixture.at(SECOND, |notices| {
        let Claim { job, mut run, .. } = claim_due(notices, 1)?.remove(0);
        for _ in 0..1000 {
            notices.tables.deliver(
                &job,
                job.deliver.as_ref().unwrap(),
                "old".into(),
                Vec::new(),
                None,
            )?;
        }
        (run.state, run.result.output) = (JobRunState::Ok, "news".into());
        notices.end(&job, &mut run, Attachments::default()).map(|()| run)
    });
    assert_eq!(run.state, JobRunState::Failed);
    assert!(run.result.error.unwrap().contains("1000 messages already wait"));
}
