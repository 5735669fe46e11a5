//! Sends a job's output to its chat, and tells of the runs that went wrong without flooding it.

use std::collections::BTreeMap;

use toolcell_agent::input::mask_shapes;
use toolcell_runtime::journal::Time;
use toolcell_runtime::{Attachments, Question, clip, plain_text};
use toolcell_store::archive::Result;
use toolcell_store::archive::deliveries::Destination;
use toolcell_store::archive::jobs::{Job, JobRun, JobRunState, JobTables, NoticeCount};

use crate::schedule::{SECOND, local_time};

/// After a notice, a job's runs that go wrong in the same way are only counted for this long.
const QUIET_TIME: Time = 3600 * SECOND;
/// Thousands of jobs can miss their times together. While this many messages wait for a chat, its
/// problems are counted for a short time too.
const CROWD: u32 = 50;
const GATHERING_TIME: Time = 30 * SECOND;
const MAX_COUNTS_LISTED: usize = 20;
const MAX_SIDE_EFFECTS: usize = 25;
/// The output of jobs is refused while this many messages wait for their chat.
const MAX_BACKLOG: u32 = 1000;
/// A run's row keeps this much of its output. The journal or the conversation has the rest.
const MAX_KEPT_OUTPUT_BYTES: usize = 2000;
const SILENT: &str = "[SILENT]";

/// Tells of jobs within one transaction, so that what is stored is also told.
pub struct Notices<'a> {
    pub tables: &'a JobTables<'a>,
    /// The chat that is told of the problems of a job that has none of its own.
    pub fallback: Option<&'a Destination>,
    pub now: Time,
    /// Whether problems also go to the log. A person who runs a job by hand sees them anyway.
    pub logs: bool,
}

fn at_most(limit: usize, mut lines: Vec<String>) -> Vec<String> {
    if let Some(more @ 1..) = lines.len().checked_sub(limit) {
        lines.truncate(limit);
        lines.push(format!("and {more} more"));
    }
    lines
}

fn is_silent(output: &str) -> bool {
    let start = output.trim_start_matches(|c: char| c.is_whitespace() || "*`".contains(c));
    start.get(..SILENT.len()).is_some_and(|word| word.eq_ignore_ascii_case(SILENT))
}

fn what_happened(state: JobRunState) -> &'static str {
    match state {
        JobRunState::PendingApproval => "waits for approval",
        JobRunState::Missed => "missed",
        JobRunState::Skipped => "skipped",
        JobRunState::Lost => "lost",
        _ => "failed",
    }
}

fn describe(job: &Job, run: &JobRun) -> String {
    let (label, due) = (job.label(), local_time(run.due_at, &job.timezone));
    let mut lines = vec![format!("Job {label}: {} (due {due}).", what_happened(run.state))];
    lines.extend(run.result.error.clone());
    if let Some(question) = &run.result.approval {
        let Question { tool, run_id, .. } = question;
        lines.push(format!("It would call {tool}. See toolcell runs show {run_id}, then toolcell runs approve or deny it"));
    }
    if !run.result.output.trim().is_empty() {
        lines.push(format!("Its output:\n{}", run.result.output.trim_end()));
    }
    if !run.result.side_effects.is_empty() {
        lines.push(format!("Its side effects:\n{}", run.result.side_effects.join("\n")));
    }
    lines.join("\n")
}

impl Notices<'_> {
    /// Stores how a run has ended, and sends its output or tells of its problem.
    pub fn end(&self, job: &Job, run: &mut JobRun, attachments: Attachments) -> Result<()> {
        if run.state == JobRunState::Ok {
            self.send_output(job, run, attachments)?;
        }
        run.result.output = clip(&run.result.output, MAX_KEPT_OUTPUT_BYTES).into_owned();
        run.result.side_effects = at_most(MAX_SIDE_EFFECTS, run.result.side_effects.split_off(0));
        self.tables.save_run(run)?;
        if run.state == JobRunState::Ok { Ok(()) } else { self.tell_of(job, run, 1) }
    }

    fn send_output(&self, job: &Job, run: &mut JobRun, attachments: Attachments) -> Result<()> {
        let Attachments { files, notes } = attachments;
        let text = format!("{}\n{}", run.result.output.trim_end(), notes.join("\n"));
        let is_empty = text.trim().is_empty() && files.is_empty();
        let Some(to) = job.deliver.as_ref().filter(|_| !is_empty && !is_silent(&text)) else {
            return Ok(());
        };
        if self.tables.has_backlog(to, MAX_BACKLOG)? {
            run.state = JobRunState::Failed;
            run.result.error = Some(format!(
                "It ran, but its output was not sent, since {MAX_BACKLOG} messages already wait for {to}."
            ));
            return Ok(());
        }
        // The blank line keeps a chat that renders Markdown from joining the name to the output.
        let heading = job.name.as_ref().map(|name| format!("Job {name}:\n\n")).unwrap_or_default();
        let text = heading + text.trim_matches('\n');
        self.tables.deliver(job, to, mask_shapes(text.trim_end()), files, None)
    }

    /// Tells the chat that was asked a job's question that it needs no answer any more.
    pub fn tell_of_withdrawal(&self, job: &Job) -> Result<()> {
        self.tell(job, format!("Job {}: removed, so its question is denied.", job.label()), None)
    }

    /// Tells of a run that went wrong. It stands for `count` runs if it is only counted.
    pub fn tell_of(&self, job: &Job, run: &JobRun, count: u32) -> Result<()> {
        let last = self.tables.notice_count(job, run.state)?;
        // A person has asked for the one run, and must act on the others.
        let is_urgent =
            run.is_manual || matches!(run.state, JobRunState::PendingApproval | JobRunState::Lost);
        let counted = |told_at, untold| {
            let (job, state) = (job.id.clone(), run.state);
            self.tables.save_notice_count(&NoticeCount { job, state, told_at, untold })
        };
        let is_crowded =
            || self.chat_of(job).map_or(Ok(false), |to| self.tables.has_backlog(to, CROWD));
        match last {
            _ if is_urgent => self.tell(job, describe(job, run), run.result.approval.clone()),
            Some(last) if last.untold > 0 || self.is_quiet(&last) => {
                counted(last.told_at, last.untold + count)
            }
            _ if is_crowded()? => counted(self.now - QUIET_TIME + GATHERING_TIME, count),
            _ => self
                .tell(job, describe(job, run), run.result.approval.clone())
                .and_then(|()| counted(self.now, 0)),
        }
    }

    /// Tells each chat, in one message, of the counted runs whose quiet time is over.
    pub fn tell_counts(&self) -> Result<()> {
        let mut by_chat = BTreeMap::<_, (_, Vec<_>)>::new();
        for count in self.tables.untold()?.into_iter().filter(|count| !self.is_quiet(count)) {
            let job = self.tables.job(&count.job)?;
            let key = self.chat_of(&job).map(|to| (to.to_string(), to.thread.clone()));
            let line =
                format!("Job {}: {} {}.", job.label(), count.untold, what_happened(count.state));
            by_chat.entry(key).or_insert((job, Vec::new())).1.push(line);
            self.tables.save_notice_count(&NoticeCount {
                told_at: self.now,
                untold: 0,
                ..count
            })?;
        }
        by_chat.into_values().try_for_each(|(first_job, lines)| {
            let lines = at_most(MAX_COUNTS_LISTED, lines).join("\n");
            self.tell(
                &first_job,
                format!("These runs had no message of their own. See toolcell jobs list.\n{lines}"),
                None,
            )
        })
    }

    fn chat_of<'a>(&'a self, job: &'a Job) -> Option<&'a Destination> {
        job.deliver.as_ref().or(self.fallback)
    }

    /// A clock that is set back ends the quiet time, which could otherwise last for years.
    fn is_quiet(&self, count: &NoticeCount) -> bool {
        (self.now - count.told_at).abs() < QUIET_TIME
    }

    fn tell(&self, job: &Job, text: String, question: Option<Question>) -> Result<()> {
        let text = mask_shapes(&text);
        if self.logs {
            tracing::warn!("{}", plain_text(&text).replace('\n', " "));
        }
        // The gateway follows this line with the question itself, and with how to answer it there.
        let text = match question {
            Some(_) => mask_shapes(&format!("Job {}: waits for approval.", job.label())),
            None => text,
        };
        self.chat_of(job)
            .map_or(Ok(()), |to| self.tables.deliver(job, to, text, Vec::new(), question))
    }
}
