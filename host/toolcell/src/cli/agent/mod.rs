//! `toolcell agent`, and the commands for what the agent keeps.

mod chat;
mod conversations;
mod proposals;
mod search;
mod skills;

use clap::{Args, Subcommand};

use crate::cli::printing::Printer;
use crate::{Config, Error};

#[derive(Subcommand)]
pub enum Command {
    /// Have a model answer a question, or chat, with scripts and tools
    Agent(chat::Arguments),
    /// Look at and search the agent's conversations
    #[command(after_help = "Example:\n  toolcell conversations search timeout")]
    Conversations(HomeCommand<conversations::Action>),
    /// Review the agent's edits to its memory and skills
    #[command(after_help = "Example:\n  toolcell proposals approve 3")]
    Proposals(HomeCommand<proposals::Action>),
    /// List and curate the agent's skills
    #[command(after_help = "Example:\n  toolcell skills list")]
    Skills(HomeCommand<skills::Action>),
}

// This is a command about what the agent keeps in its home. Clap would show a doc comment as help.
#[derive(Args)]
pub struct HomeCommand<A: Subcommand> {
    #[command(subcommand)]
    action: A,
    #[command(flatten)]
    printer: Printer,
}

impl Command {
    /// Whether the command changes something, and cannot keep the promise of `--dry-run`.
    pub fn has_no_preview(&self) -> bool {
        match self {
            Self::Proposals(HomeCommand { action, .. }) => action.has_no_preview(),
            Self::Skills(HomeCommand { action, .. }) => action.has_no_preview(),
            Self::Conversations(HomeCommand { action, .. }) => action.has_no_preview(),
            Self::Agent(_) => false,
        }
    }

    /// Runs the command, and returns its exit code.
    pub async fn execute(self, config: &Config) -> Result<u8, Error> {
        let home = || config.agent_home();
        match self {
            Self::Agent(arguments) => chat::run(arguments, config).await,
            Self::Conversations(HomeCommand { action, printer }) => {
                conversations::act(action, &home()?, config, printer).await
            }
            Self::Proposals(HomeCommand { action, printer }) => {
                proposals::act(action, &home()?, config, printer).await
            }
            Self::Skills(HomeCommand { action, printer }) => {
                skills::act(action, &home()?, config, printer).await
            }
        }
    }
}
