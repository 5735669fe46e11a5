//! Makes, changes and removes jobs, and checks at once all that can be checked.

use std::sync::Arc;

use toolcell_agent::{AgentError, blocking};
use toolcell_runtime::journal::Time;
use toolcell_runtime::{Language, Script, clip};
use toolcell_store::archive::deliveries::Destination;
use toolcell_store::archive::jobs::{Job, JobTables};
use toolcell_store::archive::{ArchiveError, Result};

use super::Jobs;
use crate::ENTRANCE;
use crate::cells::{JobCell, build};
use crate::claims::add_manual_run;
use crate::schedule::{Schedule, ScheduleError, zone_name};
use crate::work::{Body, Work};

const MAX_JOBS: u32 = 100_000;
const MAX_NAME_BYTES: usize = 100;
const SYNTAX_CHECK: &str = include_str!("check_syntax.py");

/// The fields of a job that are given. The others keep their values, or have their defaults.
#[derive(Default)]
pub struct JobFields {
    pub name: Option<String>,
    pub schedule: Option<String>,
    /// Only a new job can be given a zone.
    pub timezone: Option<String>,
    pub repeat: Option<u32>,
    /// `Some(None)` takes the job's chat away.
    pub deliver: Option<Option<Destination>>,
    /// A new body also gives the job the settings of this process.
    pub body: Option<Body>,
}

fn refused(why: impl ToString) -> ArchiveError {
    ArchiveError::Refused(why.to_string())
}

fn schedule_of(job: &Job) -> Result<Schedule> {
    Schedule::parse(&job.schedule, &job.timezone).map_err(refused)
}

fn plan_first_run(job: &mut Job, now: Time) -> Result<()> {
    let first = schedule_of(job)?.first(now);
    job.next_at = Some(first.ok_or_else(|| refused(ScheduleError::Past(job.schedule.clone())))?);
    job.planned_at = now;
    Ok(())
}

fn checked_name(tables: &JobTables<'_>, job: &Job, name: &str) -> Result<String> {
    let name = name.trim();
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(refused(format!(
            "a job's name must be one line of 1 to {MAX_NAME_BYTES} bytes"
        )));
    }
    match tables.find(name)?.filter(|other| other.id != job.id) {
        Some(other) => Err(refused(format!("the job {} is already called {name:?}", other.id))),
        None => Ok(name.into()),
    }
}

/// Stores a job with these fields laid over it.
fn save(tables: &JobTables<'_>, mut job: Job, fields: JobFields, now: Time) -> Result<Job> {
    let JobFields { name, schedule, timezone, repeat, deliver, body } = fields;
    if let Some(name) = name {
        job.name = Some(checked_name(tables, &job, &name)?);
    }
    // The runs are counted anew, so that a job that is done can be given more.
    let is_planned_anew = schedule.is_some() || (repeat.is_some() && job.next_at.is_none());
    if is_planned_anew || repeat.is_some() {
        job.runs_started = 0;
    }
    job.schedule = schedule.map_or(job.schedule, |text| text.trim().into());
    if job.timezone.is_empty() {
        job.timezone = match zone_name(timezone.as_deref()) {
            // A schedule that can be read without a zone needs one only to show its times.
            Err(ScheduleError::NoSystemZone) if schedule_of(&job).is_ok() => "UTC".into(),
            named => named.map_err(refused)?,
        };
    }
    if is_planned_anew {
        plan_first_run(&mut job, now)?;
    }
    if repeat > Some(1) && !schedule_of(&job)?.repeats() {
        let schedule = &job.schedule;
        return Err(refused(format!(
            "{schedule:?} runs once, and cannot repeat; write a schedule such as every 2h"
        )));
    }
    job.repeat = repeat.or(job.repeat).filter(|count| *count > 0);
    job.deliver = deliver.unwrap_or(job.deliver);
    job.kind = body.as_ref().map_or(job.kind, Body::kind);
    tables.save(&job)?;
    body.map(|body| tables.save_body(&job, &body.work, &body.code)).transpose()?;
    Ok(job)
}

/// Gives a job the grants of its cell, and fails if its work could never run there.
fn pin(work: &mut Work, cell: &JobCell) -> Result<(), AgentError> {
    work.grants = cell.grants();
    if let Some(service) = cell.agent.as_ref().filter(|_| work.prompt.is_some()) {
        let settings = &service.agent().settings;
        if let Some(names) = settings.entrances.get(ENTRANCE) {
            work.restrictions =
                work.restrictions.clone().with_tools(settings.expand_toolsets(names));
        }
    }
    let grant = cell.executor.grant_within(&work.restrictions)?;
    let backend = &cell.executor.backend;
    if let Some(script) = &mut work.script {
        let language = *script.language.get_or_insert(grant.language);
        if language != Language::Python
            && !backend.capabilities().more_languages.contains(&language)
        {
            return Err(AgentError::Invalid(format!(
                "the {} backend runs only Python",
                backend.name()
            )));
        }
    }
    Ok(())
}

impl Jobs {
    /// Checks the fields that need no stored job, and gives a new body this process's settings.
    async fn prepare(&self, fields: &mut JobFields) -> Result<(), AgentError> {
        if let Some(Some(to)) = &mut fields.deliver {
            let Some((platform, check_chat)) =
                self.platforms.iter().find(|(name, _)| name.eq_ignore_ascii_case(&to.platform))
            else {
                let platform = clip(&to.platform, 100);
                return Err(AgentError::Invalid(format!(
                    "cannot deliver to {platform}, since the config has no [gateway.{platform}]"
                )));
            };
            check_chat(&to.chat).map_err(|why| {
                AgentError::Invalid(format!("cannot deliver to {platform}: {why}"))
            })?;
            to.platform.clone_from(platform);
        }
        let Some(body) = &mut fields.body else { return Ok(()) };
        body.check()?;
        let work = &mut body.work;
        if !work.skills.is_empty() {
            let home = self.home.clone();
            let known = blocking(move || home.skills(&mut Vec::new())).await?;
            if let Some(name) =
                work.skills.iter().find(|name| known.iter().all(|skill| skill.name != **name))
            {
                return Err(AgentError::Invalid(format!(
                    "there is no skill {:?}",
                    clip(name, 100)
                )));
            }
        }
        let (source, asks_model) = (self.cells.source.clone(), work.prompt.is_some());
        let cell;
        (cell, work.settings) = build(move || source.for_new_job(asks_model)).await?;
        let pinned = pin(work, &cell);
        (cell.close)().await;
        pinned?;
        self.check_syntax(body).await
    }

    /// Compiles a Python script in a sandbox that has nothing, and does not run it.
    async fn check_syntax(&self, body: &Body) -> Result<(), AgentError> {
        if body.work.script.as_ref().and_then(|script| script.language) != Some(Language::Python) {
            return Ok(());
        }
        let source = self.cells.source.clone();
        let Some(executor) = build(move || source.for_syntax_check()).await? else { return Ok(()) };
        let checked = executor.execute(Script::new(SYNTAX_CHECK).input(body.code.clone())).await?;
        match checked.output.trim() {
            "" => Ok(()),
            mistake => Err(AgentError::Invalid(format!(
                "the script has a syntax error: {}",
                clip(mistake, 300)
            ))),
        }
    }

    /// Makes a job, and returns its id. A second call with the same `key` returns the first's job.
    pub async fn add(
        self: &Arc<Self>,
        mut fields: JobFields,
        key: Option<String>,
    ) -> Result<String, AgentError> {
        if fields.schedule.is_none() {
            return Err(AgentError::Invalid("a job needs a schedule".into()));
        }
        fields.body.get_or_insert_default();
        self.prepare(&mut fields).await?;
        self.write(true, move |notices| {
            let tables = notices.tables;
            if let Some(job) = key.as_deref().map(|key| tables.made_by(key)).transpose()?.flatten()
            {
                return Ok(job.id);
            }
            if tables.count()? >= MAX_JOBS {
                return Err(refused(format!(
                    "a home folder may have {MAX_JOBS} jobs; remove some"
                )));
            }
            let id = format!("{:016x}", rand::random::<u64>());
            let job = Job { id, key, created_at: notices.now, ..Job::default() };
            Ok(save(tables, job, fields, notices.now)?.id)
        })
        .await
    }

    pub(crate) async fn update(
        self: &Arc<Self>,
        job: &str,
        mut fields: JobFields,
    ) -> Result<(), AgentError> {
        self.prepare(&mut fields).await?;
        self.change(job, |tables, job, now| save(tables, job, fields, now).map(drop)).await
    }

    /// Runs `work` on the job that has this id or name, in a transaction.
    pub(super) async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        job: &str,
        work: impl FnOnce(&JobTables<'_>, Job, Time) -> Result<T> + Send + 'static,
    ) -> Result<T, AgentError> {
        let job = job.to_owned();
        self.write(true, move |notices| {
            work(notices.tables, notices.tables.job(&job)?, notices.now)
        })
        .await
    }

    pub(crate) async fn body(self: &Arc<Self>, job: &str) -> Result<Body, AgentError> {
        let job = job.to_owned();
        let (work, code) =
            self.read(move |notices| notices.tables.body(&notices.tables.job(&job)?)).await?;
        Ok(Body { work, code })
    }

    /// Starts no more runs of a job. One that is under way goes on.
    pub async fn pause(self: &Arc<Self>, job: &str) -> Result<(), AgentError> {
        self.change(job, |tables, job, _| tables.save(&Job { is_paused: true, ..job })).await
    }

    /// Lets a paused job go on. The times that have passed meanwhile do not count as missed.
    pub async fn resume(self: &Arc<Self>, job: &str) -> Result<(), AgentError> {
        self.change(job, |tables, mut job, now| {
            let Some(next_at) = job.next_at else {
                return Err(refused(format!("the job {} has no time left to run at", job.label())));
            };
            if job.is_paused && next_at < now && schedule_of(&job)?.repeats() {
                plan_first_run(&mut job, now)?;
            }
            tables.save(&Job { is_paused: false, ..job })
        })
        .await
    }

    /// Gives a job what its flags and the config file grant now.
    pub async fn accept_config(self: &Arc<Self>, job: &str) -> Result<(), AgentError> {
        let Body { mut work, code } = self.body(job).await?;
        let (source, settings) = (self.cells.source.clone(), work.settings.clone());
        let cell = build(move || source.for_stored_job(&settings)).await?;
        let pinned = pin(&mut work, &cell);
        (cell.close)().await;
        pinned?;
        self.change(job, move |tables, job, _| tables.save_body(&job, &work, &code)).await
    }

    /// Has a scheduler run a job as soon as it can. A second call with the same `key` does nothing.
    pub(crate) async fn queue_run(
        self: &Arc<Self>,
        job: &str,
        key: String,
    ) -> Result<(), AgentError> {
        self.change(job, |tables, job, now| match tables.run_asked_by(&key)? {
            Some(_) => Ok(()),
            None => add_manual_run(tables, &job, now, Some(key), false).map(drop),
        })
        .await
    }
}
