//! `toolcell batch`.

mod progress_bar;
#[cfg(feature = "server")]
mod remote;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::pin::pin;

use clap::Args;
use futures::FutureExt;
use toolcell_runtime::exit_codes::INTERRUPTED;

use self::progress_bar::BatchDisplay;
use super::signals::asked_to_stop;
use crate::batch::lines::{self, Line};
use crate::batch::{GRACE, JobPool, PoolSettings};
use crate::{Cell, Config, Error, JobResult};

#[derive(Args)]
#[command(
    after_help = r#"Each line is a job: {"id": "a", "code": "print(input())", "input": "hi", "timeout": 5}
To grade it, add "tests" (Python code) or "cases": [{"input": "hi", "expected_output": "hi"}].

Examples:
  toolcell batch jobs.jsonl --out results.jsonl
  toolcell batch jobs.jsonl --out results.jsonl --resume
  toolcell batch jobs.jsonl --backend kubernetes --jobs 50
  toolcell batch jobs.jsonl --server http://toolcell:8722 --out results.jsonl"#
)]
pub struct Arguments {
    /// The jobs, one JSON object a line, or - for stdin
    #[arg(value_name = "JOBS")]
    file: PathBuf,
    /// Where the results go, one a line, as they end [default: stdout]
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Run only the jobs that have no result in --out yet
    #[arg(long, requires = "out")]
    resume: bool,
    /// Run the jobs on this server, with the token in TOOLCELL_TOKEN; list several nodes with commas
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    server: Vec<String>,
}

impl Arguments {
    pub fn is_for_server(&self) -> bool {
        !self.server.is_empty()
    }
}

pub async fn run(arguments: Arguments, config: &Config) -> Result<u8, Error> {
    if arguments.is_for_server() {
        #[cfg(feature = "server")]
        return remote::run(arguments, config).await;
        #[cfg(not(feature = "server"))]
        return Err(Error::missing_feature("client for --server", "server"));
    }
    let Arguments { file, out, resume, .. } = arguments;
    let source = lines::open(&file)?;
    let mut builder = super::cell_builder(config)?;
    builder.is_for_batch = true;
    // No job may add to the jobs, or forge a result.
    let results_file = out.as_deref().filter(|out| out.is_file() || !out.exists());
    builder.rules.trusted.extend(results_file.into_iter().flat_map(JobPool::own_files));
    builder.rules.trusted.extend(file.is_file().then(|| file.clone()));
    let cell = builder.build()?;

    let has_out = out.is_some();
    let script_folder = file.parent().unwrap_or(Path::new("")).into();
    let settings = PoolSettings { concurrency: None, results_file: out, resume, script_folder };
    let mut pool = JobPool::open(&cell, settings).await?;
    let mut display = BatchDisplay::new(Some(pool.concurrency()));

    let outcome = match feed(&cell, &mut pool, source, !has_out, &mut display).await {
        Ok(true) => pool.finish().await.map(|()| true),
        unfinished => pool.leave_unfinished().await.and(unfinished),
    };
    cell.close().await;
    display.finish(pool.progress(), matches!(outcome, Ok(true)), has_out);
    let scores = pool.scores();
    if !scores.is_empty() {
        display.tell(&scores.to_string());
    }
    if !outcome? {
        return Ok(INTERRUPTED);
    }
    Ok(display.has_failures(pool.progress(), scores.not_passed).into())
}

/// Submits the jobs as the pool has room, until it has none left to run. Returns false if the user
/// has interrupted the batch.
async fn feed(
    cell: &Cell,
    pool: &mut JobPool,
    source: lines::Source,
    prints_results: bool,
    display: &mut BatchDisplay,
) -> Result<bool, Error> {
    let mut signal = pin!(asked_to_stop()?.fuse());
    tokio::select! {
        probed = cell.warm_up() => probed?,
        () = &mut signal => return Ok(false),
    };
    display.start(pool.progress(), || source.count_lines());
    let mut lines = source.read();
    let mut is_interrupted = false;
    let mut has_more = true;
    loop {
        let takes_more = has_more && !is_interrupted && !pool.has_failed();
        let is_running = pool.progress().running > 0;
        if !takes_more && !is_running {
            return Ok(!is_interrupted);
        }
        let wants_line = takes_more && pool.has_room();
        tokio::select! {
            biased;
            () = &mut signal => {
                is_interrupted = true;
                let stop = pool.stop_token();
                let second_signal = tokio::time::timeout(GRACE, asked_to_stop()?);
                tokio::spawn(second_signal.map(move |_| stop.cancel()));
            }
            ended = pool.next(), if is_running => {
                let Some(ended) = ended else { continue };
                if prints_results && let Err(error) = print_result(&ended) {
                    pool.fail(Error::failed(format!("cannot write a result: {error}")));
                }
                display.count_result(pool.progress());
            }
            line = lines.recv(), if wants_line => match line {
                Some(Ok(line)) => submit(pool, line, display),
                Some(Err(failure)) => pool.fail(failure),
                None => has_more = false,
            }
        }
    }
}

fn submit(pool: &mut JobPool, Line { number, job, .. }: Line, display: &mut BatchDisplay) {
    let job = match job {
        Ok(job) => job,
        Err(why) => return display.refuse(number, why),
    };
    let (id, problem) = (job.id().clone(), job.problem());
    let running_before = pool.progress().running;
    if let Err(first) = pool.try_submit(job) {
        return display.refuse(number, format!("duplicate id {id}, which line {first} has"));
    }
    // A job that has its result from an earlier start was reported then.
    if let Some(problem) = problem.filter(|_| pool.progress().running > running_before) {
        display.tell(&problem);
    }
}

/// A reader that has left ends the batch, since the results would be lost.
fn print_result(result: &JobResult) -> io::Result<()> {
    let mut line = serde_json::to_vec(result)?;
    line.push(b'\n');
    io::stdout().write_all(&line)
}
