//! `toolcell jobs run`, which runs a job now and prints as `toolcell run` or `toolcell agent` does.

use std::io::{self, Write};
use std::sync::Arc;

use serde::Serialize;
use toolcell_jobs::{Attendant, Ended, JobRunState, Jobs, RunView};
use toolcell_runtime::exit_codes::{FAILED, PENDING};
use toolcell_runtime::{ResultInternals, plain_text};

use crate::cli::console::Console;
use crate::cli::printing::{Printer, print, print_diff, print_json, tell};
use crate::cli::signals::asked_to_stop;
use crate::config::{Group, OptionInfo};
use crate::{Config, Error, RunResult};

/// The result of a script or a prompt, with the job's record of it.
#[derive(Serialize)]
struct WithRun<'a, T> {
    #[serde(flatten)]
    result: T,
    job_run: &'a RunView,
}

pub async fn run(
    jobs: &Arc<Jobs>,
    job: &str,
    config: &Config,
    printer: Printer,
) -> Result<u8, Error> {
    // To ignore an option such as --deny would run the job with more than the user has asked for.
    let mut typed = config.typed_flags.keys().filter_map(|flag| OptionInfo::named(flag));
    if let Some(option) =
        typed.find(|option| !matches!(option.group, Group::Setup | Group::Logging))
    {
        let flag = option.flag();
        return Err(Error::invalid(format!(
            "a job runs with the options that it was made with; leave out --{flag}"
        )));
    }
    let console = Console::find();
    let mut attendant = Attendant { approver: console.approver(), ..Attendant::default() };
    if !printer.json {
        attendant.show = Some(Box::new(move |script| console.show(script)));
    }
    let (signal, stop) = (asked_to_stop()?, attendant.stop.clone());
    tokio::spawn(async move {
        signal.await;
        stop.cancel();
    });

    let (run, ended) = jobs.run_now(job, &attendant).await?;
    let exit_code = match (run.status, &ended.script) {
        (JobRunState::Ok, _) => 0,
        (JobRunState::PendingApproval, _) => PENDING,
        (_, Some(script)) if script.exit_code != 0 => script.exit_code,
        _ => FAILED,
    };
    if printer.json {
        let not_run = RunResult::not_run(run.result.error.clone().unwrap_or_default(), exit_code);
        match &ended.outcome {
            Some(outcome) => print_json(&WithRun { result: outcome, job_run: &run }),
            None => print_json(&WithRun { result: ended.script.unwrap_or(not_run), job_run: &run }),
        }?;
    } else {
        report(&run, &ended)?;
    }
    Ok(exit_code)
}

fn report(run: &RunView, ended: &Ended) -> io::Result<()> {
    if let Some(script) = &ended.script {
        if let Some(value) = script.value_text.as_ref().filter(|_| script.stdout_bytes_total == 0) {
            print(&format!("{}\n", plain_text(value)))?;
        }
        script.preview.iter().try_for_each(|preview| print_diff(&preview.to_string()))?;
        io::stderr().write_all(plain_text(&script.for_terminal()).as_bytes()).ok();
        if script.exit_code != 0 {
            return Ok(());
        }
    }
    if ended.outcome.is_some() && !run.result.output.is_empty() {
        print(&format!("{}\n", plain_text(&run.result.output)))?;
    }
    if let Some(question) = &run.result.approval {
        tell(&format!(
            "a call of {} waits for approval: toolcell runs show {}",
            question.tool, question.run_id
        ));
    }
    run.result.error.iter().for_each(|error| tell(error));
    Ok(())
}
