//! `toolcell database import`, and what `toolcell doctor` says of the database.

use std::fmt::Write;

use clap::{Args, Subcommand};
use serde::Serialize;
use toolcell_store::{DatabaseReport, ImportedHome, StorageError};

use crate::cli::printing::Printer;
use crate::database::{DEFAULT_LEASE, Database};
use crate::{Config, Error};

const NOT_ENCRYPTED: &str = "The connection is not encrypted, and the journal holds what scripts \
    read. Turn on TLS in the server, and add ?sslmode=verify-full to the URL.";
const NOT_VERIFIED: &str =
    "The server's certificate is not checked. Add ?sslmode=verify-full to the URL.";
const NOT_SYNCED: &str = "The server has fsync off, so a crash of its machine can lose the record \
    of a write, which a resumed run would then make again.";

#[derive(Args)]
#[command(after_help = "Example:\n  toolcell database import --database postgres://db/toolcell")]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    printer: Printer,
}

#[derive(Subcommand)]
enum Action {
    /// Copy the home's state, with all tenants and profiles, into an empty PostgreSQL database
    #[command(
        after_help = "Example:\n  toolcell database import --database postgres://db/toolcell"
    )]
    Import,
}

pub fn run(
    Arguments { action: Action::Import, printer }: Arguments,
    config: &Config,
) -> Result<u8, Error> {
    let storage = config.storage()?;
    let homes = toolcell_store::import(&storage).map_err(|error| match error {
        StorageError::Refused(why) => Error::invalid(why),
        other => Error::failed(format!("the copy into {storage:?} has failed: {other}")),
    })?;
    printer.print(&homes, || {
        let line = |ImportedHome { folder, rows }: &ImportedHome| {
            let count = |table| rows.get(table).copied().unwrap_or(0);
            format!(
                "{}: {} rows (runs: {}, conversations: {})\n",
                folder.display(),
                rows.values().sum::<u64>(),
                count("runs"),
                count("conversations"),
            )
        };
        String::from_iter(homes.iter().map(line))
            + &format!("Copied into {storage:?}. Give every command this database from now on.\n")
    })
}

#[derive(Serialize)]
pub struct Diagnosis {
    /// The URL, without its password.
    database: String,
    pub works: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
    #[serde(flatten)]
    report: Option<DatabaseReport>,
    advice: Vec<&'static str>,
}

/// Examines the database, if the settings have one.
pub async fn diagnose(config: &Config) -> Result<Option<Diagnosis>, Error> {
    let Some(Database::Postgres(url)) = config.options.database.clone() else { return Ok(None) };
    let lease = config.options.lease.map_or(DEFAULT_LEASE, |lease| lease.0);
    let (database, storage) = (url.to_string(), config.storage()?);
    let examined = tokio::task::spawn_blocking(move || {
        let report = DatabaseReport::of(&url, lease)?;
        toolcell_store::check_formats(&storage).map(|()| report)
    });
    let examined = examined.await.map_err(Error::failed)?;
    let problem = examined.as_ref().err().map(ToString::to_string);
    let report = examined.ok();
    let advice = report.iter().flat_map(advice).collect();
    Ok(Some(Diagnosis { database, works: report.is_some(), problem, report, advice }))
}

fn advice(report: &DatabaseReport) -> impl Iterator<Item = &'static str> {
    let is_exposed = !report.is_local && !report.checks_certificate;
    let exposure = if report.is_encrypted { NOT_VERIFIED } else { NOT_ENCRYPTED };
    is_exposed.then_some(exposure).into_iter().chain((!report.syncs).then_some(NOT_SYNCED))
}

impl Diagnosis {
    pub fn text(&self) -> String {
        let state = if self.works { "works" } else { "not available" };
        let mut text = format!("database {}: {state}\n", self.database);
        if let Some(report) = &self.report {
            let DatabaseReport { version, live_nodes, max_nodes, round_trip_ms, .. } = report;
            let tls = if report.is_encrypted { "with" } else { "without" };
            writeln!(text, "  PostgreSQL {version}, {tls} TLS, {round_trip_ms:.1} ms away").ok();
            writeln!(text, "  live nodes: {live_nodes}; max_connections has room for {max_nodes}")
                .ok();
        }
        for note in self.problem.as_deref().iter().chain(&self.advice) {
            writeln!(text, "  {note}").ok();
        }
        text
    }
}
