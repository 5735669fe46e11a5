//! `toolcell batch`.

mod checkpoint;
mod job;
mod lines;
mod results;
mod tally;

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use futures::FutureExt;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use toolcell_runtime::exit_codes::INTERRUPTED;
use toolcell_store::BatchIndex;

use self::checkpoint::{Checkpoint, Earlier};
use self::job::Runner;
use self::lines::Line;
use self::results::Results;
use self::tally::Tally;
use super::backends::BackendName;
use super::failure::Failure;
use super::options::Options;
use super::signals::asked_to_stop;

/// After Ctrl-C. A job that ends by itself leaves no write in doubt.
const GRACE: Duration = Duration::from_secs(2);
const REMOTE_JOBS: usize = 8;

#[derive(Args)]
#[command(
    after_help = r#"Each line is a job: {"id": "a", "code": "print(input())", "input": "hi", "timeout": 5}

Examples:
  toolcell batch jobs.jsonl --out results.jsonl
  toolcell batch jobs.jsonl --out results.jsonl --resume
  toolcell batch jobs.jsonl --backend kubernetes --jobs 50"#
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
}

/// Scripts also wait for tools, so there are more than cores, as far as memory allows the worst case.
fn jobs_that_fit(options: &Options) -> usize {
    if [BackendName::Ssh, BackendName::Command, BackendName::Kubernetes]
        .contains(&options.backends.for_script())
    {
        return REMOTE_JOBS;
    }
    let system = System::new_with_specifics(
        RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()),
    );
    // What a container has cached can be given back.
    let in_container =
        |system: &System| system.cgroup_limits().map(|it| it.total_memory.saturating_sub(it.rss));
    let free =
        system.map_or(0, |it| in_container(&it).unwrap_or(u64::MAX).min(it.available_memory()));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    ((free / options.limits().memory_bytes.max(1)) as usize).clamp(1, 4 * cores)
}

pub async fn run(
    Arguments { file, out, resume }: Arguments,
    options: &Options,
) -> Result<u8, Failure> {
    let jobs = options.serving.jobs.map_or_else(|| jobs_that_fit(options), usize::from);
    let source = lines::open(&file)?;
    let (batch_index, mut tally) =
        (Arc::new(BatchIndex::new().map_err(Failure::internal)?), Tally::new(jobs));
    let earlier = match &out {
        _ if resume => Earlier::Resume,
        Some(out) if out.exists() => Earlier::MustBeHarmless,
        _ => Earlier::StartOver,
    };
    let mut results = Results::open(out.as_deref(), resume, &batch_index, &mut tally)?;
    let mut checkpoint = Checkpoint::new(out.as_deref(), options)?;

    let mut builder = options.builder()?;
    builder.batch_jobs = Some(jobs);
    // No job may add to the jobs, or forge a result.
    builder.rules.trusted.extend(out.iter().chain([&file]).filter(|it| it.is_file()).cloned());
    builder.rules.trusted.extend(checkpoint.path.clone());
    let cell = builder.build()?;
    checkpoint.begin(earlier, &cell, &batch_index).await?;
    let folder = file.parent().unwrap_or(Path::new("")).into();
    let runner =
        Arc::new(Runner { cell, batch_index, checkpoint, folder, stop: CancellationToken::new() });

    let worked = work(&runner, source, jobs, &mut results, &mut tally).await;
    runner.cell.close().await;
    let is_whole = worked.and_then(|is_whole| results.sync().map(|()| is_whole));
    tally.finish(matches!(is_whole, Ok(true)), out.is_some());
    if !is_whole? {
        return Ok(INTERRUPTED);
    }
    runner.checkpoint.end(&runner.cell, &runner.batch_index).await?;
    Ok(tally.has_failures().into())
}

/// Returns whether it got to the end.
async fn work(
    runner: &Arc<Runner>,
    source: lines::Source,
    jobs: usize,
    results: &mut Results,
    tally: &mut Tally,
) -> Result<bool, Failure> {
    let mut signal = pin!(asked_to_stop()?.fuse());
    tokio::select! {
        probed = runner.cell.probe() => probed?,
        () = &mut signal => return Ok(false),
    };
    tally.start(|| source.count_lines());
    let mut lines = source.read(runner.batch_index.clone(), runner.makes_only_dry_runs());
    let (mut running, mut outcome, mut has_more) = (JoinSet::new(), Ok(true), true);
    loop {
        let takes_more = has_more && matches!(outcome, Ok(true));
        if !takes_more && running.is_empty() {
            return outcome;
        }
        tokio::select! {
            biased;
            () = &mut signal => {
                outcome = outcome.and(Ok(false));
                let (stop, again) = (runner.stop.clone(), asked_to_stop()?);
                tokio::spawn(tokio::time::timeout(GRACE, again).map(move |_| stop.cancel()));
            }
            Some(ended) = running.join_next() => {
                let (id, is_dry_run, ended): (serde_json::Value, bool, _) = ended.map_err(Failure::internal)?;
                let kept = Result::and_then(ended, |result: Option<_>| result.iter().try_for_each(|result| {
                    results.add(&id, is_dry_run, result).map(|()| tally.count(result.status))
                }));
                // The other jobs go on to their end, which the journal keeps.
                outcome = outcome.and_then(|is_whole| kept.map(|()| is_whole));
            }
            line = lines.recv(), if takes_more && running.len() < jobs => match line {
                Some(Ok(Line::Job(job))) => {
                    job.problem().iter().for_each(|why| tally.tell(why));
                    let runner = runner.clone();
                    running.spawn(async move { (job.id.clone(), job.is_dry_run, runner.run(*job).await) });
                }
                Some(Ok(Line::Finished)) => {}
                Some(Ok(Line::Refused { number, why })) => tally.refuse(number, why),
                Some(Err(failure)) => outcome = Err(failure),
                None => has_more = false,
            }
        }
    }
}
