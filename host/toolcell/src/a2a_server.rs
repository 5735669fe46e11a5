//! Connects the A2A server to the settings and the agent of `toolcell serve`.

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use toolcell_a2a::server::{PATHS, Server, Settings, Vouched};
use toolcell_agent::Service;
use toolcell_runtime::AllowedHosts;
use toolcell_server::PeerRoutes;
use toolcell_store::access::Audit;

use crate::{CellBuilder, Config, Error};

const TABLE: &str = "a2a_server";

/// The server's settings, once they are checked.
pub struct Prepared {
    settings: Settings,
    own_tokens: OwnTokens,
}

/// The server's token and its approval token, which no peer in the config may have.
type OwnTokens = [String; 2];

pub struct Running {
    stop: CancellationToken,
    background: JoinHandle<()>,
}

impl Prepared {
    /// Reads the settings, and has `cell` mask the token of the peer `default`, which alone is not in
    /// the config.
    pub fn new(
        config: &Config,
        own_tokens: OwnTokens,
        cell: &mut CellBuilder,
    ) -> Result<Self, Error> {
        let settings = read_settings(config, &own_tokens)?;
        cell.secrets.add("default.token", &own_tokens[0]);
        Ok(Self { settings, own_tokens })
    }

    /// Returns the name under which a proxy offers this server, if one does.
    pub fn public_host(&self) -> Option<String> {
        self.settings.public_url()?.host_str().map(String::from)
    }

    /// Starts the work on the peers' tasks, and returns their routes too. `suspended` is
    /// cancelled when the agent's work is.
    pub async fn start(
        self,
        config: &Config,
        agent: &Service,
        audit: Audit,
        suspended: CancellationToken,
    ) -> Result<(Running, PeerRoutes), Error> {
        let Self { settings, own_tokens } = self;
        let push_hosts = AllowedHosts::new(&config.options.allow_host).map_err(Error::invalid)?;
        let server = Server::start(agent, settings, push_hosts, audit, suspended).await?;
        let stop = CancellationToken::new();
        let (watched, mut changes) = (server.clone(), config.changes()?);
        tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
            loop {
                match changes.next().await.and_then(|newer| read_settings(&newer, &own_tokens)) {
                    Ok(settings) => watched.update_tokens(&settings),
                    Err(error) => tracing::warn!("the A2A peers keep their old tokens: {error}"),
                }
            }
        }));
        let background = tokio::spawn(server.clone().run(stop.clone()));
        let routes = PeerRoutes {
            paths: &PATHS,
            router: server.router(),
            is_peer: Box::new(move |headers| server.is_peer(headers)),
            vouch_for: |request, holder| {
                request.extensions_mut().insert(Vouched { holder: holder.into() });
            },
            agent: agent.clone(),
        };
        Ok((Running { stop, background }, routes))
    }
}

impl Running {
    /// Stores the last outcomes. The agent must have drained or closed.
    pub async fn finish(self) {
        self.stop.cancel();
        self.background.await.ok();
    }
}

fn read_settings(config: &Config, [token, approval_token]: &OwnTokens) -> Result<Settings, Error> {
    let settings = config.read_table::<Settings>(TABLE)?.0.unwrap_or_default();
    settings
        .complete(token, approval_token)
        .map_err(|why| Error::invalid(format!("[{TABLE}]: {why}")))
}
