//! `toolcell proposals`: the agent's edits to its memory and skills.

use std::sync::Arc;

use clap::Subcommand;
use serde_json::{Value, json};
use toolcell_agent::home::{Edit, Home};
use toolcell_agent::timestamp;
use toolcell_runtime::word;
use toolcell_store::archive::{Proposal, ProposalState};

use crate::cli::console::Console;
use crate::cli::printing::{Printer, tell};
use crate::{Config, Error};

#[derive(Subcommand)]
pub enum Action {
    /// List them, oldest first
    #[command(after_help = "Example:\n  toolcell proposals list")]
    List,
    /// Show one as a diff
    #[command(after_help = "Example:\n  toolcell proposals show 3")]
    Show {
        /// The proposal's number, as `proposals list` shows it
        id: u32,
    },
    /// Apply one that is staged
    #[command(after_help = "Example:\n  toolcell proposals approve 3")]
    Approve {
        /// The proposal's number, as `proposals list` shows it
        id: u32,
    },
    /// Drop one that is staged
    #[command(after_help = "Example:\n  toolcell proposals reject 3")]
    Reject {
        /// The proposal's number, as `proposals list` shows it
        id: u32,
    },
    /// Take back one that was applied
    #[command(after_help = "Example:\n  toolcell proposals rollback 3")]
    Rollback {
        /// The proposal's number, as `proposals list` shows it
        id: u32,
    },
}

fn diff(proposal: &Proposal<Vec<Edit>>) -> String {
    proposal.edits.iter().map(Edit::diff).collect()
}

fn paths(proposal: &Proposal<Vec<Edit>>) -> Vec<&str> {
    proposal.edits.iter().map(|edit| &*edit.path).collect()
}

fn as_json(proposal: &Proposal<Vec<Edit>>) -> Value {
    json!({
        "id": proposal.id,
        "at": timestamp(proposal.at),
        "state": proposal.state,
        "paths": paths(proposal),
        "diff": diff(proposal),
    })
}

impl Action {
    pub fn has_no_preview(&self) -> bool {
        !matches!(self, Self::List | Self::Show { .. })
    }
}

pub async fn act(
    action: Action,
    home: &Arc<Home>,
    _config: &Config,
    printer: Printer,
) -> Result<u8, Error> {
    let (id, outcome) = match action {
        Action::List => {
            let all = home.proposals()?;
            let line = |proposal: &Proposal<_>| {
                format!(
                    "{:>4}  {}  {:11}  {}\n",
                    proposal.id,
                    timestamp(proposal.at),
                    word(proposal.state),
                    paths(proposal).join(", ")
                )
            };
            return printer.print(&Value::from_iter(all.iter().map(as_json)), || {
                all.iter().map(line).collect()
            });
        }
        Action::Show { id } => (id, Ok(())),
        Action::Approve { id } => (id, home.approve(id)),
        Action::Reject { id } => (id, home.reject(id)),
        Action::Rollback { id } => (id, home.roll_back(id)),
    };
    outcome?;
    let found = home.proposals()?.into_iter().find(|proposal| proposal.id == id);
    let found = found.ok_or_else(|| Error::invalid(format!("there is no proposal {id}")))?;
    printer.print(&as_json(&found), || {
        format!("Proposal {id}: {}\n{}", word(found.state), diff(&found))
    })
}

/// Shows the staged proposals that come after the first `known` ones, and asks about each if
/// somebody is at the console.
pub async fn review(home: &Home, known: usize, console: Option<&Console>) -> Result<(), Error> {
    let all = home.proposals()?;
    for proposal in
        all.iter().skip(known).filter(|proposal| proposal.state == ProposalState::Staged)
    {
        let id = proposal.id;
        tell(&format!("the agent proposes:\n{}", diff(proposal).trim_end()));
        let answer = futures::future::OptionFuture::from(console.map(Console::confirm)).await;
        let outcome = match answer.flatten() {
            Some(true) => home.approve(id),
            Some(false) => home.reject(id),
            None => {
                tell(&format!("it is staged until `toolcell proposals approve {id}`"));
                continue;
            }
        };
        if let Err(error) = outcome {
            tell(&error.to_string());
        }
    }
    Ok(())
}
