//! Decides, within a transaction, which runs this process gets.

use toolcell_runtime::journal::Time;
use toolcell_store::archive::jobs::{Job, JobRun, JobRunState, JobTables};
use toolcell_store::archive::{ArchiveError, LeaseHold, Result};

use crate::notices::Notices;
use crate::schedule::{SECOND, Schedule, local_time};

/// After downtime, this many missed times get a row. The last row stands for the others too.
const MAX_MISSED_ROWS: usize = 10;
/// A clock that is set back by less than this only delays the jobs.
pub const CLOCK_TOLERANCE: Time = 10 * SECOND;

/// A run that this process must now work on.
pub struct Claim {
    pub job: Job,
    pub run: JobRun,
    /// Whether some process may have begun the run before.
    pub is_taken_over: bool,
    pub hold: LeaseHold,
}

fn new_run(job: &Job, due_at: Time) -> JobRun {
    let run_id = uuid::Uuid::now_v7().to_string();
    JobRun { job: job.id.clone(), due_at, run_id, ..JobRun::default() }
}

fn not_started(job: &Job, due_at: Time, state: JobRunState, why: String) -> JobRun {
    let mut run = JobRun { state, ..new_run(job, due_at) };
    run.result.error = Some(why);
    run
}

fn why_busy(unfinished: &JobRun) -> String {
    match &unfinished.result.approval {
        Some(question) => format!("its run {} still waits for approval", question.run_id),
        None => "its previous run has not ended".into(),
    }
}

/// Moves up to `limit` due jobs on to their next times, and claims a run of each that is not busy.
pub fn claim_due(notices: &Notices<'_>, limit: u32) -> Result<Vec<Claim>> {
    let Notices { tables, now, .. } = *notices;
    for mut job in tables.planned_after(now + CLOCK_TOLERANCE)? {
        // The clock was set back. A time that has a row already is not run again.
        if let Ok(schedule) = Schedule::parse(&job.schedule, &job.timezone) {
            job.next_at = job.next_at.into_iter().chain(schedule.first(now)).min();
        }
        tables.save(&Job { planned_at: now, ..job })?;
    }
    let mut claims = Vec::new();
    for mut job in tables.due(now, limit)? {
        let run = move_on(notices, &mut job)?;
        tables.save(&job)?;
        claims.extend(run.map(|run| Claim { job, run, is_taken_over: false, hold: tables.hold() }));
    }
    Ok(claims)
}

/// Records each time of a job that has come, and returns the run of the latest if it is to start.
fn move_on(notices: &Notices<'_>, job: &mut Job) -> Result<Option<JobRun>> {
    let Notices { tables, now, .. } = *notices;
    let first = job.next_at.unwrap_or(now);
    let record = |job: &Job, run: JobRun| match tables.add_run(&run)? {
        true => notices.tell_of(job, &run, 1).map(|()| None),
        false => Ok(None),
    };
    let schedule = match Schedule::parse(&job.schedule, &job.timezone) {
        Ok(schedule) => schedule,
        // The scheduler may be on a system that lacks the job's time zone.
        Err(why) => {
            job.is_paused = true;
            let why = format!("The job is paused now: {why}.");
            return record(job, not_started(job, first, JobRunState::Failed, why));
        }
    };
    let due = schedule.latest(first, now);
    record_missed(notices, job, &schedule, first..due)?;
    job.next_at = schedule.next(due);
    job.planned_at = now;
    if let Some(unfinished) = tables.unfinished_run(job)? {
        let why = format!("The job was not started, since {}.", why_busy(&unfinished));
        return record(job, not_started(job, due, JobRunState::Skipped, why));
    }
    let run = JobRun { is_claimed: true, started_at: Some(now), ..new_run(job, due) };
    if !tables.add_run(&run)? {
        return Ok(None);
    }
    job.runs_started = job.runs_started.saturating_add(1);
    if job.repeat.is_some_and(|most| job.runs_started >= most) {
        job.next_at = None;
    }
    Ok(Some(run))
}

fn record_missed(
    notices: &Notices<'_>,
    job: &Job,
    schedule: &Schedule,
    span: std::ops::Range<Time>,
) -> Result<()> {
    let all = std::iter::successors(Some(span.start), |due| schedule.next(*due));
    let times = Vec::from_iter(all.take_while(|due| *due < span.end).take(MAX_MISSED_ROWS + 1));
    if times.is_empty() {
        return Ok(());
    }
    let count = match times.len() {
        1 => "1 run was".into(),
        count @ ..=MAX_MISSED_ROWS => format!("{count} runs were"),
        _ => format!("More than {MAX_MISSED_ROWS} runs were"),
    };
    let why = format!(
        "{count} missed before {}, since no scheduler was running or had room. The job catches up once.",
        local_time(span.end, &job.timezone)
    );
    let mut added = Vec::new();
    for due in times.into_iter().take(MAX_MISSED_ROWS) {
        let run = not_started(job, due, JobRunState::Missed, why.clone());
        added.extend(notices.tables.add_run(&run)?.then_some(run));
    }
    added.first().map_or(Ok(()), |first| notices.tell_of(job, first, added.len() as u32))
}

/// Adds a run outside the schedule. With `is_claimed` it is this process's, and otherwise it waits
/// for a scheduler.
pub fn add_manual_run(
    tables: &JobTables<'_>,
    job: &Job,
    now: Time,
    key: Option<String>,
    is_claimed: bool,
) -> Result<JobRun> {
    if let Some(unfinished) = tables.unfinished_run(job)? {
        let (label, why) = (job.label(), why_busy(&unfinished));
        return Err(ArchiveError::Refused(format!("the job {label} cannot run now: {why}")));
    }
    let started_at = is_claimed.then_some(now);
    let mut run = JobRun { key, is_manual: true, is_claimed, started_at, ..new_run(job, now) };
    while !tables.add_run(&run)? {
        run.due_at += 1;
    }
    Ok(run)
}

/// Claims a run that was `seen` without a process, unless another has dealt with it since.
pub fn take_over(tables: &JobTables<'_>, seen: &JobRun, now: Time) -> Result<Option<Claim>> {
    let Some(job) = tables.find(&seen.job)? else { return Ok(None) };
    let question = |run: &JobRun| run.result.approval.as_ref().map(|asked| asked.digest.clone());
    let is_same = |run: &JobRun| run.run_id == seen.run_id && question(run) == question(seen);
    let Some(mut run) = tables.unfinished_run(&job)?.filter(|run| is_same(run) && !run.is_claimed)
    else {
        return Ok(None);
    };
    let is_taken_over = run.started_at.is_some();
    run.interruptions += u32::from(is_taken_over && run.state == JobRunState::Running);
    run.started_at.get_or_insert(now);
    (run.state, run.is_claimed, run.result.approval) = (JobRunState::Running, true, None);
    tables.save_run(&run)?;
    Ok(Some(Claim { job, run, is_taken_over, hold: tables.hold() }))
}

#[cfg(test)]
mod tests;
