//! `toolcell proposals`: the agent's edits to its memory and skills.

use std::sync::{Arc, OnceLock};

use clap::Subcommand;
use serde_json::{Value, json};
use toolcell_agent::home::{Edit, Home, Proposal, describe_tests};
use toolcell_agent::{AgentError, timestamp};
use toolcell_runtime::word;
use toolcell_store::archive::{Author, ProposalState};

use crate::agent::Agent;
use crate::cli::console::Console;
use crate::cli::printing::{Printer, tell};
use crate::cli::{audit, cell_builder};
use crate::{Cell, Config, Error};

#[derive(Subcommand)]
pub enum Action {
    /// List them, oldest first
    #[command(after_help = "Example:\n  toolcell proposals list")]
    List,
    /// Show one as a diff, with the result of its tests
    #[command(after_help = "Example:\n  toolcell proposals show 3")]
    Show {
        /// The proposal's number, as `proposals list` shows it
        id: u32,
    },
    /// Apply one that is staged, if its skill passes its tests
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

fn diff(proposal: &Proposal) -> String {
    proposal.edits.iter().map(Edit::diff).collect()
}

fn paths(proposal: &Proposal) -> Vec<&str> {
    proposal.edits.iter().map(|edit| &*edit.path).collect()
}

fn as_json(proposal: &Proposal) -> Value {
    json!({
        "id": proposal.id,
        "at": timestamp(proposal.at),
        "state": proposal.state,
        "paths": paths(proposal),
        "diff": diff(proposal),
        "origin": proposal.origin,
        "tests": proposal.tests,
    })
}

/// Returns the diff, followed by the result of any tests.
fn details(proposal: &Proposal) -> String {
    let tests = proposal.tests.as_ref().map(|report| describe_tests(report) + "\n");
    diff(proposal) + &tests.unwrap_or_default()
}

/// Does `work` with a cell of these settings as the home's sandbox, which is built only if a skill
/// is tested.
pub async fn with_sandbox<T>(home: &Home, config: &Config, work: impl Future<Output = T>) -> T {
    let mut config = config.clone();
    config.asks_no_model = true;
    let build = move || {
        let mut builder = cell_builder(&config)?.single_run(true);
        // The settings may name the agent's own tools, and a first skill needs `skill_view` too.
        if let Some(agent) = &mut builder.agent {
            agent.is_required = true;
        }
        builder.build()
    };
    let built = Arc::new(OnceLock::<Result<Cell, String>>::new());
    let shared = built.clone();
    home.use_executor(move || {
        match shared.get_or_init(|| build().map_err(|error| error.to_string())) {
            Ok(cell) => Ok(cell.executor.clone()),
            Err(why) => Err(AgentError::Invalid(why.clone())),
        }
    });
    let done = work.await;
    if let Some(Ok(cell)) = built.get() {
        cell.close().await;
    }
    done
}

impl Action {
    pub fn has_no_preview(&self) -> bool {
        !matches!(self, Self::List | Self::Show { .. })
    }
}

pub async fn act(
    action: Action,
    home: &Arc<Home>,
    config: &Config,
    printer: Printer,
) -> Result<u8, Error> {
    let (id, logged_as) = match action {
        Action::List => {
            let all = home.proposals()?;
            let line = |proposal: &Proposal| {
                format!(
                    "{:>4}  {}  {:11}  {:8}  {}\n",
                    proposal.id,
                    timestamp(proposal.at),
                    word(proposal.state),
                    word(proposal.origin.author),
                    paths(proposal).join(", ")
                )
            };
            return printer.print(&Value::from_iter(all.iter().map(as_json)), || {
                all.iter().map(line).collect()
            });
        }
        Action::Show { id } => return show(&home.proposal(id)?, printer),
        Action::Approve { id } => (id, "proposals.approve"),
        Action::Reject { id } => (id, "proposals.reject"),
        Action::Rollback { id } => (id, "proposals.rollback"),
    };
    let decision = async {
        match action {
            Action::Approve { .. } => with_sandbox(home, config, home.approve(id)).await,
            Action::Reject { .. } => home.reject(id),
            _ => home.roll_back(id),
        }?;
        show(&home.proposal(id)?, printer)
    };
    audit::decide(config, logged_as, &id.to_string(), decision).await
}

pub fn show(proposal: &Proposal, printer: Printer) -> Result<u8, Error> {
    let (id, state, author) = (proposal.id, word(proposal.state), word(proposal.origin.author));
    printer.print(&as_json(proposal), || {
        format!("Proposal {id}: {state}, by the {author}\n{}", details(proposal))
    })
}

/// Shows the agent's staged proposals that come after the first `known` ones, and asks about each if
/// somebody is at the console.
pub async fn review(
    home: &Arc<Home>,
    known: usize,
    console: Option<&Console>,
) -> Result<(), Error> {
    ask_about(home, known, Author::Agent, console).await
}

/// Waits for the background reviews, says what each has cost, and does for their proposals what
/// [`review`] does for the agent's.
pub async fn finish_reviews(
    agent: &Agent,
    known: usize,
    console: Option<&Console>,
) -> Result<(), Error> {
    let reports = agent.service.wait_for_reviews().await;
    if reports.is_empty() {
        return Ok(());
    }
    for report in reports {
        tell(&report);
    }
    ask_about(&agent.service.agent().home, known, Author::Reviewer, console).await
}

async fn ask_about(
    home: &Arc<Home>,
    known: usize,
    author: Author,
    console: Option<&Console>,
) -> Result<(), Error> {
    let is_open = |proposal: &&Proposal| {
        proposal.state == ProposalState::Staged && proposal.origin.author == author
    };
    for proposal in home.proposals()?.iter().skip(known).filter(is_open) {
        let id = proposal.id;
        tell(&format!("the {} proposes:\n{}", word(author), details(proposal).trim_end()));
        if proposal.tests.as_ref().is_some_and(|report| !report.has_passed) {
            tell(&format!("proposal {id} cannot be approved while its tests fail"));
            continue;
        }
        let answer = futures::future::OptionFuture::from(console.map(Console::confirm)).await;
        let outcome = match answer.flatten() {
            Some(true) => home.approve(id).await,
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
