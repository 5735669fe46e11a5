//! Runs the bots of a home folder's roster.

pub mod profile;

use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use toolcell_bots::{Agents, BotAgent, Bots, ProcessKind};

use crate::agent::Agent;
use crate::config::BotConfigs;
use crate::{Config, Error};

/// Answers the messages to the bots and in their rooms, and runs the bots' jobs. After `drain` it
/// starts no more work, and after `abort` it suspends what is under way. The task then ends.
pub fn start(
    config: &Config,
    [drain, abort]: [CancellationToken; 2],
) -> Result<(Bots, JoinHandle<()>), Error> {
    start_as(ProcessKind::Server, config, [drain, abort])
}

/// Works like [`start`]. A command runs no jobs, and leaves the messages to a server if one runs.
pub fn start_as(
    kind: ProcessKind,
    config: &Config,
    stages: [CancellationToken; 2],
) -> Result<(Bots, JoinHandle<()>), Error> {
    let (roster, configs) = config.roster()?;
    let agents = Arc::new(BotAgents { configs, kind });
    Ok(Bots::start(roster, agents, kind, stages))
}

pub fn build_agent(configs: &BotConfigs, bot: &str) -> Result<Agent, Error> {
    let config = configs.load(bot)?;
    config.agent_builder()?.build(config.builder()?)
}

struct BotAgents {
    configs: BotConfigs,
    kind: ProcessKind,
}

impl Agents for BotAgents {
    fn build(&self, bot: &str) -> Result<BotAgent, String> {
        let agent = build_agent(&self.configs, bot).map_err(|error| error.to_string())?;
        let service = agent.service.clone();
        Ok(BotAgent { service, close: Box::pin(async move { agent.cell().close().await }) })
    }

    #[cfg(feature = "jobs")]
    fn start_jobs(&self, bot: &str, stages: [CancellationToken; 2]) -> Option<JoinHandle<()>> {
        if self.kind != ProcessKind::Server {
            return None;
        }
        let config = self.configs.load(bot);
        let started = config.and_then(|config| crate::jobs::start_scheduler(&config, stages));
        started.inspect_err(|error| tracing::warn!("the jobs of {bot} do not run: {error}")).ok()
    }

    #[cfg(not(feature = "jobs"))]
    fn start_jobs(&self, _: &str, _: [CancellationToken; 2]) -> Option<JoinHandle<()>> {
        None
    }
}
