//! `toolcell bots`, which manages bots and their rooms.

mod rooms;
mod roster;
pub mod working;

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::printing::Printer;
use crate::bots::profile::NewProfile;
use crate::config::{Group, OptionInfo};
use crate::{Config, Error};

#[derive(Args)]
#[command(after_help = "Examples:
  toolcell bots add ada --role 'Audits the invoices' --workspace books
  toolcell bots chat ada 'which are overdue?'")]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    printer: Printer,
}

#[derive(Subcommand)]
enum Action {
    /// Make a bot. The options go into its own config
    #[command(
        after_help = "Example:\n  toolcell bots add ada --role 'Audits the invoices' --workspace books"
    )]
    Add {
        name: String,
        /// What the bot is for. The other bots are told that too
        #[arg(long, value_name = "TEXT")]
        role: String,
        /// Let a server's token for agents read the bot's chat and give it work
        #[arg(long)]
        open: bool,
        /// Turn the profile of this name into the bot, with its settings, memory and history
        #[arg(long)]
        adopt: bool,
    },
    /// List the bots
    #[command(after_help = "Example:\n  toolcell bots list --json")]
    List,
    /// Show a bot, whether it can start, and the end of its chat
    #[command(after_help = "Example:\n  toolcell bots show ada")]
    Show { name: String },
    /// Take a bot off the roster. Its folder stays, with its history
    #[command(after_help = "Example:\n  toolcell bots remove ada")]
    Remove { name: String },
    /// Talk to a bot in its permanent chat
    #[command(after_help = "Example:\n  toolcell bots chat ada 'which invoices are overdue?'")]
    Chat(ChatArguments),
    /// Let several bots discuss what you post
    #[command(after_help = "Example:\n  toolcell bots rooms add finance ada bob")]
    Rooms {
        #[command(subcommand)]
        action: Option<rooms::Action>,
    },
}

// The chat of `toolcell agent` runs this command. Clap would show a doc comment as help.
#[derive(Args)]
pub struct ChatArguments {
    pub name: String,
    /// The message, or - to read it from stdin. Without one it is a chat
    pub message: Option<String>,
    /// Send a picture with the first message
    #[arg(long, value_name = "FILE")]
    pub picture: Vec<PathBuf>,
    /// Leave without waiting for the replies of other bots
    #[arg(long)]
    pub no_wait: bool,
}

impl Arguments {
    /// Whether the command changes something, and cannot keep the promise of `--dry-run`.
    pub fn has_no_preview(&self) -> bool {
        match &self.action {
            None | Some(Action::List | Action::Show { .. }) => false,
            Some(Action::Rooms { action }) => action.as_ref().is_some_and(rooms::Action::changes),
            Some(_) => true,
        }
    }
}

/// Refuses a flag that would be ignored, since a user may count on a rule or a limit that it sets.
fn check_flags(action: &Action, config: &Config) -> Result<(), Error> {
    if config.options.profile.is_some() {
        return Err(Error::invalid("each bot is a profile itself; leave out --profile"));
    }
    let is_ignored = |option: &&OptionInfo| match action {
        Action::Add { .. } => !option.may_be_in_file && option.name != "tenant",
        Action::Chat(_) | Action::Rooms { action: Some(rooms::Action::Post { .. }) } => {
            !matches!(option.group, Group::Setup | Group::Logging)
        }
        _ => false,
    };
    match config.typed_flags.keys().filter_map(|flag| OptionInfo::named(flag)).find(is_ignored) {
        Some(option) => Err(Error::Invalid(format!(
            "a bot has only the settings of its own config.toml; leave out --{}, and edit that file",
            option.flag()
        ))),
        None => Ok(()),
    }
}

pub async fn run(Arguments { action, printer }: Arguments, config: &Config) -> Result<u8, Error> {
    let action = action.unwrap_or(Action::List);
    check_flags(&action, config)?;
    config.home()?;
    match action {
        Action::Add { name, role, open, adopt } => {
            let mut flags = config.typed_flags.clone();
            flags.remove("tenant");
            let profile = NewProfile { role: role.trim().into(), is_open: open, flags };
            roster::add(&name, profile, adopt, config, printer).await
        }
        Action::List => roster::list(config, printer).await,
        Action::Show { name } => roster::show(&name, config, printer).await,
        Action::Remove { name } => roster::remove(&name, config, printer).await,
        Action::Chat(arguments) => arguments.run(config, printer).await,
        Action::Rooms { action } => {
            rooms::act(action.unwrap_or(rooms::Action::List), config, printer).await
        }
    }
}

/// Indents each line of somebody's text, so that none can pass for the line that says whose it is.
pub fn quoted(heading: &str, text: &str) -> String {
    format!("{heading}:\n  {}\n", text.trim_end().replace('\n', "\n  "))
}
