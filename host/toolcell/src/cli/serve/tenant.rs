//! Builds one tenant of `toolcell serve` from that tenant's settings, and starts its background work.

use std::sync::Arc;

use futures::FutureExt;
use tokio_util::sync::CancellationToken;
use toolcell_agent::Service;
use toolcell_agent::home::Home;
use toolcell_runtime::Slots;
use toolcell_server::{AgentMetrics, TenantParts};

use super::{runs_queued, server_builder};
use crate::cli::background::Background;
use crate::cli::runs_at_once;
use crate::{Cell, Config, Error};

pub const TOKEN_VARIABLE: &str = "TOOLCELL_TOKEN";
pub const APPROVAL_TOKEN_VARIABLE: &str = "TOOLCELL_APPROVAL_TOKEN";

/// The server's token and its approval token.
pub type OwnTokens = [String; 2];

/// What all tenants of a server have in common.
#[derive(Clone)]
pub struct Shared {
    pub owner: Config,
    /// The default tenant's share, beside which the others get theirs.
    pub slots: Slots,
    pub stages: [CancellationToken; 2],
}

/// A tenant whose settings have been checked, and which does no work yet.
pub struct Prepared {
    config: Config,
    pub cell: Cell,
    home: Option<Arc<Home>>,
    agent: Option<Service>,
    agent_metrics: Arc<AgentMetrics>,
    #[cfg(feature = "a2a")]
    a2a: Option<crate::a2a_server::Prepared>,
}

pub fn random_token() -> String {
    format!("{:032x}", rand::random::<u128>())
}

/// Opens any tenant but the default one.
pub async fn open(shared: Shared, name: String) -> Result<TenantParts, Error> {
    let owner = shared.owner.clone();
    let preparing = tokio::task::spawn_blocking(move || {
        let config = owner.of_tenant(&name)?;
        // One table can give every tenant a folder of its name, which the owner need not make.
        let is_own = |folder: &&std::path::PathBuf| folder.iter().any(|part| part == &*name);
        if let Some(folder) = config.options.workspace.as_ref().filter(is_own) {
            std::fs::create_dir_all(folder).ok();
        }
        prepare(config, None)
    });
    preparing.await.map_err(Error::failed)??.start(&shared).await
}

/// Only the default tenant has `own_tokens`.
pub fn prepare(config: Config, own_tokens: Option<&OwnTokens>) -> Result<Prepared, Error> {
    let mut builder = server_builder(&config)?;
    if let Some([token, approval_token]) = own_tokens {
        builder = builder.mask(TOKEN_VARIABLE, token).mask(APPROVAL_TOKEN_VARIABLE, approval_token);
    }
    let home = builder.side_effects.agent_home().ok();
    let agent_metrics = Arc::new(AgentMetrics::default());
    let serves_a2a =
        config.options.a2a == Some(true) && (own_tokens.is_some() || config.has_model());
    #[cfg(feature = "a2a")]
    let a2a = {
        // The guard vouches for a tenant's stored tokens, so nobody needs to know these.
        let tokens = own_tokens.cloned().unwrap_or_else(|| [random_token(), random_token()]);
        let prepare = || crate::a2a_server::Prepared::new(&config, tokens, &mut builder);
        serves_a2a.then(prepare).transpose()?
    };
    let (cell, agent) = if config.has_model() || serves_a2a {
        let mut agent = config.agent_builder()?;
        agent.sinks.push(agent_metrics.clone());
        let agent = agent.build(builder)?;
        (agent.cell().clone(), Some(agent.service))
    } else {
        (builder.build()?, None)
    };
    Ok(Prepared {
        config,
        cell,
        home,
        agent,
        agent_metrics,
        #[cfg(feature = "a2a")]
        a2a,
    })
}

impl Prepared {
    /// Returns the name under which a proxy offers the A2A server, if one does.
    pub fn public_host(&self) -> Option<String> {
        cfg_select! {
            feature = "a2a" => { self.a2a.as_ref()?.public_host() }
            _ => { None }
        }
    }

    pub async fn start(self, shared: &Shared) -> Result<TenantParts, Error> {
        let Self { config, cell, .. } = self;
        // A tenant that fails to start takes down what it has started, and nothing of the others.
        let stages = shared.stages.each_ref().map(CancellationToken::child_token);
        let stops = stages.clone().map(CancellationToken::drop_guard);
        let background = Background::start(&config, stages.clone())?;
        let peer_routes = None;
        #[cfg(feature = "a2a")]
        let (a2a, peer_routes) = match self.a2a.zip(self.agent.as_ref()) {
            Some((a2a, agent)) => {
                let (running, routes) =
                    a2a.start(&config, agent, config.audit()?, stages[1].clone()).await?;
                (Some(running), Some(routes))
            }
            None => (None, peer_routes),
        };
        let slots = match config.tenant_name() {
            Some(_) => shared.slots.add_tenant(runs_at_once(&config)),
            None => shared.slots.clone(),
        };
        Ok(TenantParts {
            executor: cell.executor.clone(),
            slots,
            runs_queued: runs_queued(&config),
            batches: crate::batch::worker::for_server(&cell, stages),
            storage: config.storage().ok(),
            home: self.home,
            // The token's holders may read the agent's memory and conversations only if the owner
            // says so.
            agent: self.agent.filter(|_| config.has_model()),
            agent_metrics: self.agent_metrics,
            peer_routes,
            #[cfg(feature = "bots")]
            bots: background.bots.clone(),
            close: async move {
                #[cfg(feature = "a2a")]
                if let Some(a2a) = a2a {
                    a2a.finish().await;
                }
                background.finish().await;
                cell.close().await;
                drop(stops);
            }
            .boxed(),
        })
    }
}
