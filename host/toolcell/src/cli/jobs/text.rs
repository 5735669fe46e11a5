//! The text that `toolcell jobs` prints without `--json`.

use toolcell_jobs::{JobDetails, JobView, RunView, Unsent};
use toolcell_runtime::text::indented;
use toolcell_runtime::{as_text, clip, word};

use crate::cli::runs::text::to_the_second;

const MAX_RUNS_SHOWN: usize = 20;
const MAX_SIDE_EFFECTS_SHOWN: usize = 5;

/// Returns the last line of a run's error, which is where a traceback names the cause.
fn cause(run: &RunView) -> String {
    let asked = run
        .result
        .approval
        .as_ref()
        .map(|question| format!("toolcell runs show {}", question.run_id));
    let line = run.result.error.as_deref().and_then(|error| error.lines().last());
    asked.unwrap_or_else(|| clip(line.unwrap_or_default(), 500).into_owned())
}

/// Each line names its run in the journal, which is what `toolcell runs undo` takes.
fn side_effects(run: &RunView) -> String {
    let all = &run.result.side_effects;
    let shown =
        all.iter().take(MAX_SIDE_EFFECTS_SHOWN).map(|effect| format!("  {}\n", clip(effect, 200)));
    let more = (all.len() > MAX_SIDE_EFFECTS_SHOWN).then(|| "  and more\n".into());
    shown.chain(more).collect()
}

fn next(job: &JobView) -> &str {
    job.next_run_local.as_deref().unwrap_or(job.state)
}

/// Returns a line for each thing about a job that needs attention.
fn problems(job: &JobView) -> String {
    let waiting = job.last_run.iter().filter(|run| run.result.approval.is_some());
    let line = |run: &RunView| {
        format!("{} at {} UTC: {}\n", word(run.status), to_the_second(&run.due_at), cause(run))
    };
    let mut lines = String::from_iter(waiting.chain(&job.last_problem).map(line));
    let Unsent { waiting, failed, error } = &job.deliveries;
    if waiting + failed > 0 {
        let why = error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
        lines += &format!("messages not sent: {waiting} waiting, {failed} failed{why}\n");
    }
    lines
}

pub fn state(job: &JobView) -> String {
    match &job.next_run_local {
        Some(time) => format!("{} runs next at {time}\n", job.id),
        None => format!("{} is {}\n", job.id, job.state),
    }
}

pub fn list(jobs: &[JobView]) -> String {
    let row = |[id, name, kind, schedule, next, last]: [&str; 6]| {
        format!("{id:16}  {name:16}  {kind:6}  {schedule:16}  {next:24}  {last}\n")
    };
    let rows = jobs.iter().map(|job| {
        let last = job.last_run.as_ref().map_or("-".into(), |run| word(run.status));
        let name = job.name.as_deref().unwrap_or("-");
        row([&job.id, name, &word(job.kind), &job.schedule, next(job), &last])
            + &indented(&problems(job), "  ")
    });
    row(["JOB", "NAME", "KIND", "SCHEDULE", "NEXT", "LAST RUN"]) + &String::from_iter(rows)
}

pub fn details(details: &JobDetails) -> String {
    let JobDetails { job, script, prompt, skills, flags, runs } = details;
    let flags = flags.as_object().into_iter().flatten().flat_map(|(flag, values)| {
        values
            .as_array()
            .into_iter()
            .flatten()
            .map(move |value| format!("--{flag}={}", as_text(value)))
    });
    let facts = [
        ("job", job.id.clone()),
        ("name", job.name.clone().unwrap_or_default()),
        ("schedule", format!("{} ({})", job.schedule, job.timezone)),
        ("next", next(job).into()),
        (
            "repeat",
            job.repeat.map(|most| format!("{} of {most}", job.runs_started)).unwrap_or_default(),
        ),
        ("deliver", job.deliver.clone().unwrap_or_default()),
        ("skills", skills.join(", ")),
        ("options", Vec::from_iter(flags).join(" ")),
    ];
    let facts = facts.iter().filter(|(_, value)| !value.is_empty());
    let run = |run: &RunView| {
        let id = run.result.conversation_id.as_ref().or(run.run_id.as_ref()).map_or("-", |id| id);
        let line = format!(
            "{}  {:16}  {id:36}  {}",
            to_the_second(&run.due_at),
            word(run.status),
            cause(run)
        );
        format!("{}\n{}", line.trim_end(), side_effects(run))
    };
    let sections = [
        ("script", script.clone().unwrap_or_default()),
        ("prompt", prompt.clone().unwrap_or_default()),
        ("runs, by due time in UTC", runs.iter().take(MAX_RUNS_SHOWN).map(run).collect()),
        ("problems", problems(job)),
    ];
    let sections = sections.iter().filter(|(_, body)| !body.is_empty());
    String::from_iter(facts.map(|(name, value)| format!("{name}: {value}\n")))
        + &String::from_iter(
            sections.map(|(name, body)| format!("{name}:\n{}", indented(body, "  "))),
        )
}
