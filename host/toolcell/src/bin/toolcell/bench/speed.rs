//! `toolcell bench speed`. The cases take turns, so that a busy machine slows them alike.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sysinfo::{CpuRefreshKind, RefreshKind, System};
use toolcell::{Cell, Tool};

use super::memory;
use crate::failure::{Failure, print, print_json};
use crate::options::Options;
use crate::progress;

const WARM_UP_ROUNDS: usize = 3;
const BACK_TO_BACK_RUNS: u32 = 20;
const SETTLE: Duration = Duration::from_millis(10);
const MEMORY_TARGET_BYTES: u64 = 5_000_000;

#[derive(Args)]
pub struct Arguments {
    /// How often each case is measured
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Echo {
    value: i64,
}

enum Work {
    Process(Command),
    Script(Cell, &'static str),
    /// The mean of runs with no pause between them, which leaves no time to prepare sandboxes.
    BackToBack(Cell, &'static str),
}

struct Case {
    name: &'static str,
    target_ratio: Option<f64>,
    work: Work,
    expected_output: &'static str,
}

#[derive(Serialize)]
struct Figure {
    name: &'static str,
    median_ms: f64,
    p90_ms: f64,
    ratio: f64,
    target_ratio: Option<f64>,
}

#[derive(Serialize)]
struct Report {
    machine: String,
    python: String,
    rounds: u16,
    cases: Vec<Figure>,
    idle_sandbox_bytes: Option<u64>,
}

pub async fn run(arguments: Arguments, options: &Options) -> Result<u8, Failure> {
    // The real executable: a shim, such as pyenv's, would flatter every ratio.
    let python = output(Command::new("python3").args(["-c", "import sys; print(sys.executable)"]))?;
    let python = python.trim();
    let echo =
        Tool::new("echo", "Returns its argument.", |echo: Echo| async move { Ok(echo.value) });
    let cell = Cell::builder()
        .tool(echo.read_only())
        .on_progress(progress::reporter(options.log_format.is_some()));
    let cell = cell.build()?;
    cell.run("pass").await?;
    let idle_sandbox_bytes = memory::bytes_per_idle_sandbox().await?;

    let process = |program: &std::path::Path, arguments: &[&str]| {
        let mut command = Command::new(program);
        command.args(arguments);
        Work::Process(command)
    };
    let case = |name, target_ratio, work, expected_output| Case {
        name,
        target_ratio,
        work,
        expected_output,
    };
    let mut cases = vec![
        case(
            "python3 -I -S -c pass",
            None,
            process(python.as_ref(), &["-I", "-S", "-c", "pass"]),
            "",
        ),
        case("fresh sandbox, print(1)", Some(0.15), Work::Script(cell.clone(), "print(1)"), "1\n"),
        case("the same, back to back", None, Work::BackToBack(cell.clone(), "print(1)"), "1\n"),
        case(
            "toolcell run -c 'print(1)'",
            Some(1.5),
            process(&std::env::current_exe()?, &["run", "-c", "print(1)"]),
            "1\n",
        ),
        case(
            "1,000 tool calls",
            Some(3.0),
            Work::Script(cell, include_str!("calls.py")),
            "499500\n",
        ),
    ];
    let report = Report {
        machine: machine(),
        python: format!("{} at {python}", output(Command::new(python).arg("-V"))?.trim()),
        rounds: arguments.rounds,
        cases: measure(&mut cases, arguments.rounds.into()).await?,
        idle_sandbox_bytes,
    };
    if arguments.json {
        print_json(&report)?
    } else {
        print(&report.table())?
    }
    Ok(0)
}

async fn measure(cases: &mut [Case], rounds: usize) -> Result<Vec<Figure>, Failure> {
    let mut samples = vec![Vec::new(); cases.len()];
    for round in 0..WARM_UP_ROUNDS + rounds {
        for (case, samples) in cases.iter_mut().zip(&mut samples) {
            let took = case.time().await?;
            samples.extend((round >= WARM_UP_ROUNDS).then_some(took.as_secs_f64() * 1000.0));
        }
    }
    samples.iter_mut().for_each(|samples| samples.sort_by(f64::total_cmp));
    let baseline = samples[0][rounds / 2];
    let figure = |(case, samples): (&Case, &Vec<f64>)| Figure {
        name: case.name,
        median_ms: samples[rounds / 2],
        p90_ms: samples[rounds * 9 / 10],
        ratio: samples[rounds / 2] / baseline,
        target_ratio: case.target_ratio,
    };
    Ok(cases.iter().zip(&samples).map(figure).collect())
}

impl Case {
    async fn time(&mut self) -> Result<Duration, Failure> {
        // What the previous case left to do in the background must not slow this one.
        tokio::time::sleep(SETTLE).await;
        let (started, mut runs) = (Instant::now(), 1);
        let printed = match &mut self.work {
            Work::Process(command) => output(command)?,
            Work::Script(cell, code) => cell.run(*code).await?.for_model(),
            Work::BackToBack(cell, code) => {
                runs = BACK_TO_BACK_RUNS;
                for _ in 1..runs {
                    cell.run(*code).await?;
                }
                cell.run(*code).await?.for_model()
            }
        };
        let took = started.elapsed() / runs;
        if printed != self.expected_output {
            return Err(Failure::internal(format!(
                "{} gave the wrong output: {printed}",
                self.name
            )));
        }
        Ok(took)
    }
}

fn output(command: &mut Command) -> Result<String, Failure> {
    let ran = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output();
    let program = command.get_program().display();
    let ran = ran.map_err(|error| Failure::internal(format!("cannot run {program}: {error}")))?;
    if !ran.status.success() {
        return Err(Failure::internal(format!("{program} failed: {}", ran.status)));
    }
    Ok(String::from_utf8_lossy(&ran.stdout).into_owned())
}

fn machine() -> String {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let cores = system.as_ref().map(System::cpus).unwrap_or_default();
    let processor = cores.first().map_or("unknown processor", |cpu| cpu.brand());
    format!("{} x {processor}, {}", cores.len(), System::kernel_long_version().unwrap_or_default())
}

impl Report {
    fn table(&self) -> String {
        let verdict = |met| if met { "met" } else { "MISSED" };
        let mut table =
            format!("{}\n{}\nmedians of {} rounds\n", self.machine, self.python, self.rounds);
        if cfg!(debug_assertions) {
            table += "this is a debug build: use --release for real figures\n";
        }
        table +=
            &format!("\n{:<34}{:>10}{:>10}{:>8}  target\n", "", "median ms", "p90 ms", "ratio");
        for Figure { name, median_ms, p90_ms, ratio, target_ratio } in &self.cases {
            let target =
                target_ratio.map(|target| format!("  {target} {}", verdict(*ratio <= target)));
            table += &format!(
                "{name:<34}{median_ms:>10.2}{p90_ms:>10.2}{ratio:>8.2}{}\n",
                target.unwrap_or_default()
            );
        }
        let memory =
            self.idle_sandbox_bytes.map_or("not measured on this system".into(), |bytes| {
                format!(
                    "{:.2} MB (target under 5 MB: {})",
                    bytes as f64 / 1e6,
                    verdict(bytes < MEMORY_TARGET_BYTES)
                )
            });
        table
            + &format!(
                "\nprivate memory of each of {} idle sandboxes: {memory}\n",
                memory::SANDBOXES
            )
    }
}
