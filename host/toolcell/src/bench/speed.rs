//! The speed benchmark: which cases it runs on each backend, and its report.

use std::collections::BTreeMap;
use std::process::Command;

use serde::Serialize;
use sysinfo::{CpuRefreshKind, RefreshKind, System};

use super::cases::Cases;
use super::measure::{Figure, output};
use super::memory;
use crate::backends::BackendKind;
use crate::{Config, Error};

/// The backends that are measured unless the settings choose one.
const USUAL_BACKENDS: [&str; 4] = ["wasi", "local", "docker", "ssh"];

#[derive(Clone, Copy, PartialEq)]
pub enum Suite {
    /// Measures start-up, tool calls and memory.
    Runs,
    /// Measures edits, dry runs and undo, in small and large workspaces.
    Files,
}

#[derive(Default, Serialize)]
pub struct Report {
    machine: String,
    python: String,
    cases: Vec<Figure>,
    /// The backends that could not be measured, each with the reason.
    left_out: BTreeMap<String, String>,
    idle_sandbox_bytes: Option<u64>,
}

pub async fn measure(
    suite: Suite,
    rounds: usize,
    config: &Config,
    progress: toolcell_core::Progress,
) -> Result<Report, Error> {
    let python = output(Command::new("python3").args(["-c", "import sys; print(sys.executable)"]))?;
    let scratch = tempfile::tempdir()?;
    let cases = Cases { python: python.trim(), config, scratch: scratch.path(), progress };
    let version = output(Command::new(cases.python).arg("-V"))?;
    let python = format!("{} at {}", version.trim(), cases.python);
    let mut report = Report { machine: machine(), python, ..Report::default() };

    let usual = USUAL_BACKENDS.into_iter().filter_map(BackendKind::named).collect();
    for backend in config.options.backend.map_or(usual, |chosen| vec![chosen]) {
        let group = match backend.name {
            _ if suite == Suite::Files => cases.files(backend).await,
            "wasi" => {
                let group = cases.wasi().await?;
                report.idle_sandbox_bytes = memory::bytes_per_idle_sandbox(&cases.home()).await?;
                Ok(group)
            }
            "local" => cases.local().await,
            "docker" => cases.docker().await,
            "ssh" => cases.ssh(backend).await,
            _ => Err(Error::invalid("it has no cases")),
        };
        match group {
            Ok(group) => report.cases.extend(group.measure(rounds).await?),
            Err(error) => _ = report.left_out.insert(backend.name.into(), error.to_string()),
        }
    }
    Ok(report)
}

fn machine() -> String {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let cores = system.as_ref().map(System::cpus).unwrap_or_default();
    let processor = cores.first().map_or("unknown processor", |cpu| cpu.brand());
    format!("{} x {processor}, {}", cores.len(), System::kernel_long_version().unwrap_or_default())
}

impl Report {
    pub fn table(&self) -> String {
        let mut table = format!("{}\n{}\n", self.machine, self.python);
        if cfg!(debug_assertions) {
            table += "this is a debug build: use --release for real figures\n";
        }
        table += &format!(
            "\n{:<30}{:>7}{:>11}{:>10}{:>8}",
            "", "rounds", "median ms", "p90 ms", "ratio"
        );
        for Figure { name, rounds, median_ms, p90_ms, ratio, compared_with } in &self.cases {
            let gap = if name == compared_with { "\n" } else { "" };
            table +=
                &format!("{gap}{name:<30}{rounds:>7}{median_ms:>11.2}{p90_ms:>10.2}{ratio:>8.2}\n");
        }
        if let Some(bytes) = self.idle_sandbox_bytes {
            table += &format!(
                "\nprivate memory of each of {} idle sandboxes: {:.2} MB\n",
                memory::SANDBOXES,
                bytes as f64 / 1e6,
            );
        }
        for (backend, reason) in &self.left_out {
            table += &format!("\n{backend} was left out: {reason}\n");
        }
        table
    }
}
