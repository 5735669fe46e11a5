//! `toolcell bench speed`.

use std::collections::BTreeMap;
use std::process::Command;

use clap::Args;
use serde::Serialize;
use sysinfo::{CpuRefreshKind, RefreshKind, System};

use super::cases::Cases;
use super::measure::{Figure, output};
use super::memory;
use crate::cli::backends::BackendName;
use crate::cli::failure::Failure;
use crate::cli::options::Options;
use crate::cli::printing::{print, print_json};

const MEMORY_TARGET_BYTES: u64 = 5_000_000;

#[derive(Args)]
#[command(
    after_help = "It measures wasi, local, docker (with --image) and ssh (with --ssh-host), \
where they work. --backend picks one."
)]
pub struct Arguments {
    /// How often each case is measured; fewer for docker and ssh
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Measure edits, dry runs and undo instead, in workspaces of up to 50,000 files
    #[arg(long)]
    files: bool,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Report {
    machine: String,
    python: String,
    cases: Vec<Figure>,
    /// By backend, with the reason.
    left_out: BTreeMap<String, String>,
    idle_sandbox_bytes: Option<u64>,
}

pub async fn run(arguments: Arguments, options: &Options) -> Result<u8, Failure> {
    let python = output(Command::new("python3").args(["-c", "import sys; print(sys.executable)"]))?;
    let scratch = tempfile::tempdir()?;
    let cases = Cases { python: python.trim(), options, scratch: scratch.path() };
    let version = output(Command::new(cases.python).arg("-V"))?;
    let python = format!("{} at {}", version.trim(), cases.python);
    let mut report = Report { machine: machine(), python, ..Report::default() };

    let all = vec![BackendName::Wasi, BackendName::Local, BackendName::Docker, BackendName::Ssh];
    for backend in options.backends.backend.map_or(all, |chosen| vec![chosen]) {
        let group = match backend {
            _ if arguments.files => cases.files(backend).await,
            BackendName::Wasi => {
                let group = cases.wasi().await?;
                report.idle_sandbox_bytes = memory::bytes_per_idle_sandbox(&cases.home()).await?;
                Ok(group)
            }
            BackendName::Local => cases.local().await,
            BackendName::Docker => cases.docker().await,
            BackendName::Ssh => cases.ssh().await,
            _ => Err(Failure::usage("it has no cases")),
        };
        match group {
            Ok(group) => report.cases.extend(group.measure(arguments.rounds.into()).await?),
            Err(failure) => _ = report.left_out.insert(backend.as_text(), failure.message),
        }
    }
    if arguments.json {
        print_json(&report)?
    } else {
        print(&report.table())?
    }
    Ok(0)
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
        let mut table = format!("{}\n{}\n", self.machine, self.python);
        if cfg!(debug_assertions) {
            table += "this is a debug build: use --release for real figures\n";
        }
        table += &format!(
            "\n{:<30}{:>7}{:>11}{:>10}{:>8}  target",
            "", "rounds", "median ms", "p90 ms", "ratio"
        );
        for Figure { name, rounds, median_ms, p90_ms, ratio, compared_with, target_ratio } in
            &self.cases
        {
            let gap = if name == compared_with { "\n" } else { "" };
            let target =
                target_ratio.map(|target| format!("  {target} {}", verdict(*ratio <= target)));
            table += &format!(
                "{gap}{name:<30}{rounds:>7}{median_ms:>11.2}{p90_ms:>10.2}{ratio:>8.2}{}\n",
                target.unwrap_or_default()
            );
        }
        if let Some(bytes) = self.idle_sandbox_bytes {
            table += &format!(
                "\nprivate memory of each of {} idle sandboxes: {:.2} MB (target under 5 MB: {})\n",
                memory::SANDBOXES,
                bytes as f64 / 1e6,
                verdict(bytes < MEMORY_TARGET_BYTES)
            );
        }
        for (backend, reason) in &self.left_out {
            table += &format!("\n{backend} was left out: {reason}\n");
        }
        table
    }
}
