//! `toolcell audit`, and the entries that the owner's own decisions leave in that log.

use clap::Args;
use toolcell_runtime::word;
use toolcell_store::access::{AuditEntry, AuditQuery, Event, EventKind};

use super::console::user_name;
use super::printing::Printer;
use crate::{Config, Error};

#[derive(Args)]
#[command(after_help = "Example:\n  toolcell audit --tenant acme --kind decision -n 20")]
pub struct Arguments {
    /// How many entries to show
    #[arg(long, short = 'n', value_name = "N", default_value_t = 100)]
    limit: u32,
    /// Show the entries that follow the one with this id, instead of the latest
    #[arg(long, value_name = "ID")]
    after: Option<i64>,
    /// Show only entries of this kind
    #[arg(long, value_parser = ["decision", "activity", "refusal"])]
    kind: Option<String>,
    #[command(flatten)]
    printer: Printer,
}

fn line(AuditEntry { id, time, tenant, event }: &AuditEntry) -> String {
    let Event { who, via, action, object, outcome, detail, .. } = event;
    let who = who.as_deref().unwrap_or("no token");
    let via = via.as_ref().map(|way| format!(" ({way})")).unwrap_or_default();
    let is_refusal = event.kind == EventKind::Refusal;
    let words = (object.iter().chain(outcome).cloned())
        .chain(is_refusal.then(|| word(event.kind)))
        .chain(detail.iter().map(|(name, value)| format!("{name}={value:?}")));
    let words = String::from_iter(words.map(|word| format!(" {word}")));
    // A client may have chosen a name, which must not be able to start a line of its own.
    format!("{id}  {time:.19}Z  {tenant}  {who}{via}  {action}{words}").replace('\n', "\\n") + "\n"
}

pub async fn show(arguments: Arguments, config: &Config) -> Result<u8, Error> {
    let Arguments { limit, after, kind, printer } = arguments;
    let kind = kind.and_then(|kind| serde_json::from_value(kind.into()).ok());
    let (audit, query) = (config.audit()?, AuditQuery { after, kind, limit: Some(limit) });
    let entries = match config.options.tenant {
        Some(_) => audit.entries(query).await,
        None => audit.entries_of_all(query).await,
    };
    let entries = entries.map_err(Error::failed)?;
    printer.print(&entries, || entries.iter().map(line).collect())
}

/// Logs a decision about `object`, and makes it only if that has succeeded.
pub async fn decide(
    config: &Config,
    action: &str,
    object: &str,
    decision: impl Future<Output = Result<u8, Error>>,
) -> Result<u8, Error> {
    let audit = config.audit()?;
    let event = Event::new(EventKind::Decision, action).by(&user_name()).via("cli").on(object);
    let recorded = audit.record(event.clone()).await;
    let id = recorded.map_err(|error| Error::failed(format!("nothing was done: {error}")))?;
    let outcome = decision.await;
    let event = match &outcome {
        Ok(exit_code) => event.outcome(&format!("exit {exit_code}")),
        Err(_) => event.outcome("failed"),
    };
    audit.conclude(id, event).await;
    outcome
}
