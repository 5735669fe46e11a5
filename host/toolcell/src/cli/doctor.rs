//! `toolcell doctor`, which finds out which backends work by starting each with the user's
//! settings.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use clap::Args;
use serde::Serialize;
use serde_json::json;

use crate::backends::{BACKENDS, BackendKind, Probe};
use crate::cli::printing::{print, print_json};
use crate::cli::progress;
use crate::config::Flags;
use crate::{Config, Enforcement, Error, Limit, Mechanism};

const PROBE_TIMEOUT: Duration = Duration::from_secs(120);
/// A hosted sandbox's first start may include the import of its image.
const HOSTED_PROBE_TIMEOUT: Duration = Duration::from_secs(360);
const UNPROVEN: &str = "This backend has not met the real service: it is tested only with the \
    maker's SDK against a stand-in.";
const ONLY_THE_KEY: &str = "The SDK and the key work. No sandbox was started, since you would pay \
    for it; to start one, name this backend with --backend.";
const ONLY_BOUNDARY: &str = "The maker's machine allows no confinement inside it, so it is the \
    script's only boundary. A run is refused if you set --disk or --max-processes.";

#[derive(Args)]
#[command(after_help = "Examples:
  toolcell doctor
  toolcell doctor --backend ssh --ssh-host build-box")]
pub struct Arguments {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Diagnosis {
    backend: String,
    works: bool,
    /// Why the backend does not work, and how to fix that.
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
    limits: BTreeMap<Limit, Mechanism>,
    advice: Vec<&'static str>,
}

/// Prints a diagnosis of each backend, the browser, the gateway's platforms and the database. The
/// exit code is 1 only if a platform or the database does not work, or a backend or the browser that
/// the settings ask for.
pub async fn examine(arguments: Arguments, config: &Config, flags: &Flags) -> Result<u8, Error> {
    let diagnoses = BACKENDS.iter().map(|kind| diagnose(kind, config, flags));
    let diagnoses = futures::future::join_all(diagnoses).await;
    let chosen = config.chosen_backends();
    let mut tried = BACKENDS.iter().zip(&diagnoses);
    let has_failed = tried.any(|(kind, diagnosis)| chosen.contains(&kind) && !diagnosis.works);
    let findings = diagnoses.iter().map(|diagnosis| (json!(diagnosis), diagnosis.text()));
    // Programs expect only backends in the JSON, unless the settings name something else.
    #[cfg(feature = "browser")]
    let browser = match config.asks_for_browser() || !arguments.json {
        true => Some(super::browser_check::check_browser(config).await?),
        false => None,
    };
    #[cfg(feature = "browser")]
    let (findings, has_failed) = (
        findings.chain(browser.iter().map(|browser| (json!(browser), browser.text()))),
        has_failed || browser.iter().any(|browser| config.asks_for_browser() && !browser.works),
    );
    #[cfg(feature = "gateway")]
    let platforms = super::gateway::check::check_platforms(config).await?;
    #[cfg(feature = "gateway")]
    let (findings, has_failed) = (
        findings.chain(platforms.iter().map(|platform| (json!(platform), platform.text()))),
        has_failed || platforms.iter().any(|platform| !platform.works),
    );
    #[cfg(feature = "postgres")]
    let database = super::database::diagnose(config).await?;
    #[cfg(feature = "postgres")]
    let (findings, has_failed) = (
        findings.chain(database.iter().map(|database| (json!(database), database.text()))),
        has_failed || database.iter().any(|database| !database.works),
    );
    let (objects, texts): (Vec<_>, Vec<_>) = findings.unzip();
    match arguments.json {
        true => print_json(&objects)?,
        false => print(&texts.join("\n"))?,
    }
    Ok(has_failed.into())
}

async fn diagnose(kind: &'static BackendKind, config: &Config, flags: &Flags) -> Diagnosis {
    // A backend that only the config chooses was not asked for, and so must cost nothing.
    let is_named = ["backend", "terminal"].iter().any(|flag| {
        flags.get(*flag).is_some_and(|words| words.iter().any(|word| word == kind.name))
    });
    let checks_only_the_key =
        kind.is_hosted && !is_named && config.chosen_backends().contains(&kind);
    let outcome = match checks_only_the_key {
        true => check_key(kind, config).await.map(|()| (BTreeMap::new(), vec![ONLY_THE_KEY])),
        false => probe(kind, config).await.map(|limits| {
            let advice = advice(kind, config, &limits);
            (limits, advice)
        }),
    };
    let backend = kind.name.to_owned();
    let mut diagnosis = match outcome {
        Ok((limits, advice)) => Diagnosis { backend, works: true, problem: None, limits, advice },
        Err(failure) => {
            Diagnosis { backend, problem: Some(failure.to_string()), ..Diagnosis::default() }
        }
    };
    diagnosis.advice.extend(kind.is_hosted.then_some(UNPROVEN));
    diagnosis
}

/// Lists the account's sandboxes, which takes the SDK and the key, and starts nothing.
async fn check_key(kind: &'static BackendKind, config: &Config) -> Result<(), Error> {
    let choice = config.choose(kind)?;
    config.builder_on(choice.clone())?.single_run(true).journal(false).build()?.close().await;
    #[cfg(feature = "hosted")]
    choice.account().list().await?;
    Ok(())
}

async fn probe(
    kind: &'static BackendKind,
    config: &Config,
) -> Result<BTreeMap<Limit, Mechanism>, Error> {
    match kind.probe {
        Probe::IfImageIsGiven if config.options.image.is_none() => {
            return Err(Error::invalid(
                "not tried, since that would download an image; pass --image",
            ));
        }
        Probe::IfChosen(consequence) if !config.chosen_backends().contains(&kind) => {
            return Err(Error::invalid(format!(
                "not tried, since that would {consequence}; pass --backend {}",
                kind.name
            )));
        }
        _ => {}
    }
    let choice = config.choose(kind)?.never_pull(kind.probe == Probe::WithoutPulling);
    let progress = progress::reporter(config.options.log_format.is_some());
    let cell =
        config.builder_on(choice)?.on_progress(progress).single_run(true).journal(false).build()?;
    let timeout = if kind.is_hosted { HOSTED_PROBE_TIMEOUT } else { PROBE_TIMEOUT };
    let probed = tokio::time::timeout(timeout, cell.probe()).await;
    cell.close().await;
    probed.map_err(|_| Error::failed(format!("no answer within {timeout:?}")))?
}

fn advice(
    kind: &'static BackendKind,
    config: &Config,
    limits: &BTreeMap<Limit, Mechanism>,
) -> Vec<&'static str> {
    let is_weak = |limit| {
        limits.get(&limit).is_none_or(|mechanism| mechanism.enforcement != Enforcement::Enforced)
    };
    if kind.is_hosted {
        // Only a sandbox that confines itself has a tmpfs, and a named one is refused unless it does.
        let may_fall_back = config.options.unconfined != Some(true)
            && !config.choose(kind).is_ok_and(|choice| choice.keeps_files());
        return Vec::from_iter((may_fall_back && is_weak(Limit::Disk)).then_some(ONLY_BOUNDARY));
    }
    let cgroup = "For exact totals the sandbox needs a cgroup: run confined, and under \
        `systemd-run --user --scope` or as root.";
    let disk = "For an exact disk limit pass --disk; where it can, the run then works on a copy.";
    let mut advice = Vec::new();
    if is_weak(Limit::Memory) || is_weak(Limit::Cpu) {
        advice.push(cgroup);
    }
    if is_weak(Limit::Disk) {
        advice.push(disk);
    }
    advice
}

impl Diagnosis {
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
