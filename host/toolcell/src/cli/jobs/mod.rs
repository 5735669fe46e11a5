//! `toolcell jobs`, which manages scheduled jobs.

mod add;
mod run;
mod text;

use std::sync::Arc;

use clap::{Args, Subcommand};
use serde_json::json;
use toolcell_jobs::{JobView, NO_SCHEDULER, Removed};

use super::printing::{Printer, tell};
use crate::config::Flags;
use crate::{Config, Error};

#[derive(Args)]
#[command(
    after_help = "Jobs run while `toolcell serve` or `toolcell gateway` does. JOB is an id or a name.
Examples:
  toolcell jobs add --name audit --schedule '0 3 * * *' --script audit.py --workspace services
  toolcell jobs list"
)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    printer: Printer,
}

#[derive(Subcommand)]
enum Action {
    /// Schedule a script or a prompt, under the options that are given now
    Add(Box<add::Arguments>),
    /// List the jobs, with their next times and their problems
    #[command(after_help = "Example:\n  toolcell jobs list --json")]
    List,
    /// Show a job and its latest runs
    #[command(after_help = "Example:\n  toolcell jobs show audit")]
    Show { job: String },
    /// Run a job now, in this process, and deliver its output
    #[command(after_help = "Example:\n  toolcell jobs run audit")]
    Run { job: String },
    /// Start no more runs of a job
    #[command(after_help = "Example:\n  toolcell jobs pause audit")]
    Pause { job: String },
    /// Let a paused job go on
    #[command(after_help = "Example:\n  toolcell jobs resume audit")]
    Resume {
        job: String,
        /// Also give the job what the config file has come to grant since it was made
        #[arg(long)]
        accept_config: bool,
    },
    /// Remove a job and the records of its runs, and deny its open question
    #[command(after_help = "Example:\n  toolcell jobs remove audit")]
    Remove { job: String },
}

impl Arguments {
    /// Reads the settings. A mistake in the config makes jobs fail, so it must not keep the user from
    /// looking at them or stopping them.
    pub fn config(&self, flags: &Flags) -> Result<Config, Error> {
        let read = Config::of_command(flags.clone());
        let starts_work = matches!(
            self.action,
            Some(Action::Add(_) | Action::Run { .. } | Action::Resume { .. })
        );
        match read.and_then(|config| config.jobs().map(|_| config)) {
            Err(error) if !starts_work => {
                let Some(config) = Config::of_flags_alone(flags.clone()) else { return Err(error) };
                tell(&format!("the config is ignored: {error}"));
                Ok(config)
            }
            read => read,
        }
    }

    /// Whether the command changes something, and cannot keep the promise of `--dry-run`. For `add`
    /// the option is the job's, like any other.
    pub fn has_no_preview(&self) -> bool {
        !matches!(self.action, None | Some(Action::Add(_) | Action::List | Action::Show { .. }))
    }
}

/// Warns if these jobs will not start, or if their messages have not reached their chats.
fn warn_about<'a>(jobs: impl IntoIterator<Item = &'a JobView> + Copy) {
    if jobs.into_iter().any(|job| !job.scheduler_alive) {
        tell(NO_SCHEDULER);
    }
    if jobs.into_iter().any(|job| job.deliveries.waiting > 0) {
        tell("messages wait for toolcell gateway to send them");
    }
}

pub async fn run(Arguments { action, printer }: Arguments, config: &Config) -> Result<u8, Error> {
    let jobs = Arc::new(config.jobs()?);
    let job = match action.unwrap_or(Action::List) {
        Action::List => {
            let all = jobs.list().await?;
            warn_about(&all);
            return printer.print(&all, || text::list(&all));
        }
        Action::Show { job } => {
            let details = jobs.show(&job).await?;
            warn_about([&details.job]);
            return printer.print(&details, || text::details(&details));
        }
        Action::Run { job } => return run::run(&jobs, &job, config, printer).await,
        Action::Remove { job } => {
            let Removed { id, denied_run_id } = jobs.remove(&job).await?;
            let removed = json!({"id": id, "removed": true, "denied_run_id": denied_run_id});
            return printer.print(&removed, || match &denied_run_id {
                Some(run) => format!("removed {id}, and denied the open question of run {run}\n"),
                None => format!("removed {id}\n"),
            });
        }
        Action::Add(arguments) => add::add(&jobs, *arguments, config).await?,
        Action::Pause { job } => jobs.pause(&job).await.map(|()| job)?,
        Action::Resume { job, accept_config } => {
            if accept_config {
                jobs.accept_config(&job).await?;
            }
            jobs.resume(&job).await.map(|()| job)?
        }
    };
    let job = jobs.show(&job).await?.job;
    warn_about([&job]);
    printer.print(&job, || text::state(&job))
}
