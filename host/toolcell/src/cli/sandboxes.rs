//! `toolcell sandboxes`, which finds and ends a maker's sandboxes by toolcell's label.

use clap::{ArgGroup, Args, Subcommand};
use toolcell_hosted::{Account, ListedSandbox};

use crate::backends::BackendKind;
use crate::cli::printing::Printer;
use crate::{Config, Error};

#[derive(Args)]
#[command(after_help = "Examples:
  toolcell sandboxes list --backend modal
  toolcell sandboxes reap --all --backend modal")]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    printer: Printer,
}

#[derive(Subcommand)]
enum Action {
    /// List the account's sandboxes that have toolcell's label
    #[command(after_help = "Example:\n  toolcell sandboxes list --backend e2b")]
    List,
    /// End sandboxes, even if a run is using them; a named one keeps its disk
    #[command(after_help = "Example:\n  toolcell sandboxes reap --all --backend e2b")]
    #[command(group(ArgGroup::new("which").required(true)))]
    Reap {
        /// The ids or names of the sandboxes
        #[arg(group = "which")]
        sandboxes: Vec<String>,
        /// End all that have toolcell's label, whoever started them
        #[arg(long, group = "which")]
        all: bool,
    },
    /// Destroy a named sandbox, with its disk
    #[command(after_help = "Example:\n  toolcell sandboxes remove scratch --backend e2b")]
    Remove {
        /// What --sandbox-name was
        name: String,
    },
}

impl Arguments {
    pub fn has_no_preview(&self) -> bool {
        !matches!(self.action, Action::List)
    }
}

pub async fn run(arguments: Arguments, config: &Config) -> Result<u8, Error> {
    if let Some(tenant) = config.tenant_name() {
        return Err(Error::invalid(format!(
            "one account has the sandboxes of all tenants, so leave out --tenant; a named sandbox \
             of this tenant is called NAME--{tenant}"
        )));
    }
    let account = chosen_account(config)?;
    let (sandboxes, outcome) = match &arguments.action {
        Action::List => (account.list().await?, None),
        Action::Reap { sandboxes, all } => {
            (account.reap((!all).then_some(sandboxes)).await?, Some("ended"))
        }
        Action::Remove { name } => (account.remove(name).await?, Some("removed")),
    };
    let has_missed = match &arguments.action {
        Action::Reap { sandboxes: wanted, .. } if sandboxes.len() < wanted.len() => Some(format!(
            "{} of those sandboxes were ended; no running one has the other ids or names",
            sandboxes.len()
        )),
        Action::Remove { name } if sandboxes.is_empty() => {
            Some(format!("there is no sandbox named {name}"))
        }
        _ => None,
    };
    if let Some(problem) = has_missed {
        return Err(Error::invalid(problem));
    }
    let line = |ListedSandbox { id, name, is_running }: &ListedSandbox| {
        let state = outcome.unwrap_or(if *is_running { "running" } else { "stopped" });
        format!("{id}\t{state}\t{}\n", name.as_deref().unwrap_or("-"))
    };
    arguments.printer.print(&sandboxes, || sandboxes.iter().map(line).collect())
}

fn chosen_account(config: &Config) -> Result<Account, Error> {
    let Some(kind) = config.chosen_backends().into_iter().find(|kind| kind.is_hosted) else {
        let names = BackendKind::names(|kind| kind.is_hosted).join(", ");
        return Err(Error::invalid(format!("pass --backend with one of {names}")));
    };
    Ok(config.choose(kind)?.account())
}
