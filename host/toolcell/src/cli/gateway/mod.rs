//! `toolcell gateway`, which connects the agent to chats.

pub mod check;
mod status;

use std::sync::Arc;

use clap::{Args, Subcommand};
use futures::Stream;
use serde_json::json;
use toolcell_gateway::{Account, Gateway, GatewayError, new_pairing_code};
use toolcell_runtime::Slots;

use super::background::{Background, listen_for_signals};
use super::printing::{Printer, tell};
use super::{cell_builder, runs_at_once};
use crate::{Cell, Config, Error};

#[derive(Args)]
#[command(
    after_help = "Without a command, it runs the platforms under [gateway] in the config, and the scheduled jobs.

Examples:
  toolcell gateway --workspace services --write --ask write_file
  toolcell gateway pair --admin"
)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    printer: Printer,
}

#[derive(Subcommand)]
enum Action {
    /// Make a code that admits whoever sends it to the agent first, within an hour
    #[command(after_help = "Example:\n  toolcell gateway pair --admin")]
    Pair {
        /// Admit them as an admin, who can approve calls and has your memory
        #[arg(long)]
        admin: bool,
    },
    /// Turn away somebody whom a code has admitted
    #[command(after_help = "Example:\n  toolcell gateway unpair telegram:12345")]
    Unpair {
        /// The person, as `toolcell gateway status` lists them
        #[arg(value_name = "PLATFORM:SENDER")]
        person: String,
    },
    /// Show the platforms, who is admitted, and the messages that wait or have failed
    #[command(after_help = "Example:\n  toolcell gateway status")]
    Status,
}

impl Arguments {
    /// Whether the command changes something, and cannot keep the promise of `--dry-run`.
    pub fn has_no_preview(&self) -> bool {
        matches!(self.action, Some(Action::Pair { .. } | Action::Unpair { .. }))
    }
}

pub async fn run(Arguments { action, printer }: Arguments, config: &Config) -> Result<u8, Error> {
    let home = config.agent_home()?;
    match action {
        None => serve(config).await,
        Some(Action::Status) => status::show(config, &home.archive, printer),
        Some(Action::Pair { admin }) => {
            let code = new_pairing_code(&home.archive, admin).map_err(Error::failed)?;
            tell("send this code to the agent in a direct chat, within an hour");
            printer.print(&json!({"code": code, "is_admin": admin}), || format!("{code}\n"))
        }
        Some(Action::Unpair { person }) => {
            let (platform, sender) = person.trim().split_once(':').unwrap_or_default();
            if !home.archive.unpair(platform, sender).map_err(Error::failed)? {
                return Err(Error::invalid(format!(
                    "no code has admitted {person:?}; `toolcell gateway status` lists those whom one has, and the others are under admins or users in the config"
                )));
            }
            printer.print(&json!({"platform": platform, "sender": sender}), String::new)
        }
    }
}

async fn serve(config: &Config) -> Result<u8, Error> {
    let Some((cell, gateway)) = build(config)? else {
        let background = Background::start(config, listen_for_signals(config)?)?;
        tell("the config has no platform under [gateway], so only jobs and bots are run");
        background.stages[0].cancelled().await;
        background.finish().await;
        return Ok(0);
    };
    let background = Background::start(config, listen_for_signals(config)?)?;
    let ran = gateway.run(background.stages.clone()).await;
    background.finish().await;
    cell.close().await;
    match ran {
        Ok(()) => Ok(0),
        Err(GatewayError::Agent(error)) => Err(error.into()),
        Err(error) => Err(Error::failed(error)),
    }
}

/// Returns the accounts of each new version of the config file. One with a mistake is passed over.
fn edited_accounts(config: &Config) -> Result<impl Stream<Item = Vec<Account>> + use<>, Error> {
    Ok(futures::stream::unfold(config.changes()?, async |mut changes| {
        loop {
            match changes.next().await.and_then(|config| config.gateway()?.usable_accounts()) {
                Ok(accounts) => return Some((accounts, changes)),
                Err(error) => tracing::warn!("the same people stay admitted, since {error}"),
            }
        }
    }))
}

/// Returns the gateway and its agent's cell, or `None` if the config has no platform.
fn build(config: &Config) -> Result<Option<(Cell, Gateway)>, Error> {
    let mut read = config.gateway()?;
    let settings = std::mem::take(&mut read.settings);
    let accounts = read.usable_accounts()?;
    if let Some(chat) = &settings.notify
        && !accounts.iter().any(|account| account.name == chat.platform)
    {
        return Err(Error::invalid(format!(
            "[gateway]: notify names {}, which has no table",
            chat.platform
        )));
    }
    if accounts.is_empty() {
        return Ok(None);
    }
    let builder = cell_builder(config)?;
    // Somebody who schedules only scripts has chosen no model, and needs none to have output delivered.
    let (agent, why_no_model) = match config.agent_builder() {
        Err(error) if config.lacks_any_model() => {
            tell(&format!("messages get no answer, and only jobs are delivered: {error}"));
            (Config::agent_builder_without_model(), Some("its owner has set none".into()))
        }
        agent => (agent?, None),
    };
    let agent = agent.build(builder)?;
    agent.service.share_slots(Slots::new(runs_at_once(config)));
    let gateway = Gateway {
        service: agent.service.clone(),
        why_no_model,
        settings,
        accounts,
        edited_accounts: Box::pin(edited_accounts(config)?),
        on_status: Arc::new(tell),
    };
    Ok(Some((agent.cell().clone(), gateway)))
}
