//! `toolcell doctor`. Each backend is really started, with the user's settings.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use crate::{Enforcement, Limit, Mechanism};
use clap::{Args, ValueEnum};
use serde::Serialize;

use crate::cli::backends::BackendName;
use crate::cli::failure::Failure;
use crate::cli::options::Options;
use crate::cli::printing::{print, print_json};

const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct Arguments {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Finding {
    backend: String,
    works: bool,
    /// Why it does not work, and how to fix that.
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
    limits: BTreeMap<Limit, Mechanism>,
    advice: Vec<&'static str>,
}

/// Fails only if a backend that the settings choose does not work.
pub async fn examine(arguments: Arguments, options: &Options) -> Result<u8, Failure> {
    let names = BackendName::value_variants();
    let findings = futures::future::join_all(names.iter().map(|name| find(*name, options))).await;
    if arguments.json {
        print_json(&findings)?;
    } else {
        print(&findings.iter().map(Finding::text).collect::<Vec<_>>().join("\n"))?;
    }
    let chosen = [options.backends.for_script(), options.backends.for_terminal()];
    Ok(names.iter().zip(&findings).any(|(name, it)| chosen.contains(name) && !it.works).into())
}

async fn find(name: BackendName, options: &Options) -> Finding {
    let backend = name.as_text();
    match probe(name, options).await {
        Ok(limits) => {
            Finding { backend, works: true, problem: None, advice: advice(&limits), limits }
        }
        Err(failure) => Finding { backend, problem: Some(failure.message), ..Finding::default() },
    }
}

async fn probe(
    name: BackendName,
    options: &Options,
) -> Result<BTreeMap<Limit, Mechanism>, Failure> {
    if name == BackendName::Apptainer && options.backends.image.is_none() {
        return Err(Failure::usage("not tried, since that would download an image; pass --image"));
    }
    if name == BackendName::Kubernetes
        && ![options.backends.for_script(), options.backends.for_terminal()].contains(&name)
    {
        return Err(Failure::usage(
            "not tried, since that would start a pod in your cluster; pass --backend kubernetes",
        ));
    }
    let choice = options.backends.choose(name)?.never_pull(name == BackendName::Docker);
    let cell = options.builder_on(choice)?.single_run(true).journal(false).build()?;
    let probed = tokio::time::timeout(PATIENCE, cell.probe()).await;
    cell.close().await;
    Ok(probed.map_err(|_| Failure::internal(format!("no answer within {PATIENCE:?}")))??)
}

fn advice(limits: &BTreeMap<Limit, Mechanism>) -> Vec<&'static str> {
    let is_weak =
        |limit| limits.get(&limit).is_none_or(|it| it.enforcement != Enforcement::Enforced);
    let cgroup = "For exact totals the sandbox needs a cgroup: run confined, and under \
        `systemd-run --user --scope` or as root.";
    let disk = "For an exact disk limit pass --disk; where it can, the run then works on a copy.";
    let advice =
        [(is_weak(Limit::Memory) || is_weak(Limit::Cpu), cgroup), (is_weak(Limit::Disk), disk)];
    advice.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect()
}

impl Finding {
    fn text(&self) -> String {
        let mut text =
            format!("{}: {}\n", self.backend, if self.works { "works" } else { "not available" });
        for (limit, Mechanism { enforcement, how, .. }) in &self.limits {
            let enforcement = match enforcement {
                Enforcement::Enforced => "enforced",
                Enforcement::PerProcess => "per process",
                Enforcement::Sampled => "sampled",
                _ => "not enforced",
            };
            writeln!(text, "  {:<18}{enforcement:<14}{how}", limit.option()).ok();
        }
        for note in self.problem.as_deref().iter().chain(&self.advice) {
            writeln!(text, "  {note}").ok();
        }
        text.replace(|c: char| c.is_control() && c != '\n', "\u{FFFD}")
    }
}
