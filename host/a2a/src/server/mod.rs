//! The A2A 1.0 server: other agents give tasks to this one, over JSON-RPC.
//!
//! A peer's task is stored in the archive, and its messages go to the agent's inbox. Every change
//! of a task is stored before anyone is told of it, so all readers see the same after a restart.
//!
//! | Module | Job |
//! |---|---|
//! | `settings`, `peers`, `card` | who may call, within which limits, and what they are told of us |
//! | `http`, `methods` | check a request, and answer each method |
//! | `content`, `accept` | turn a message into the agent's input, and store it |
//! | `tasks`, `wire` | read and change stored tasks, and give them the protocol's form |
//! | `lifecycle`, `outcome` | follow the agent's work, and end tasks |
//! | `live`, `follower`, `masking` | stream an answer while it is written, without its secrets |
//! | `push` | send notifications to the peers' URLs |
//! | `audit` | write all this to the audit log |

mod accept;
mod audit;
mod card;
mod content;
mod follower;
mod http;
mod lifecycle;
mod live;
mod masking;
mod methods;
mod outcome;
mod peers;
mod push;
mod settings;
mod tasks;
mod wire;

use std::sync::Arc;

use axum::Router;
use axum::http::HeaderMap;
use axum::routing::{get, post};
use tokio::sync::{Mutex, Notify};
use tokio_util::sync::CancellationToken;
use toolcell_agent::{AgentError, Service, blocking};
use toolcell_runtime::AllowedHosts;
use toolcell_runtime::journal::{Time, now};
use toolcell_store::access::Audit;
use toolcell_store::archive::ArchiveError;
use toolcell_store::archive::a2a_server::ServedTasks;

pub use self::http::Vouched;
use self::live::LiveTasks;
use self::peers::Peers;
pub use self::settings::{Settings, toolset_of};
use crate::CARD_PATH;

const ENTRANCE: &str = "a2a";
const RPC_PATH: &str = "/a2a";
/// The paths of [`Server::router`]. Some clients add a slash to the URL that the card gives them.
pub const PATHS: [&str; 3] = [CARD_PATH, RPC_PATH, "/a2a/"];

pub struct Server {
    service: Service,
    settings: Settings,
    peers: Peers,
    push_hosts: AllowedHosts,
    audit: Audit,
    live: LiveTasks,
    started_at: Time,
    /// This is held while states are brought up to date, so that no older reading is stored last.
    refreshing: Mutex<()>,
    /// This is notified when a task has changed, since another of its context may have to follow.
    task_changed: Notify,
    push_queued: Notify,
    /// This is cancelled when the agent's work is suspended, and ends each wait for a task.
    suspended: CancellationToken,
}

impl Server {
    /// Goes on with the tasks that an earlier process has left. The agent must have the
    /// [toolset](toolset_of) of each peer that the config names.
    ///
    /// Fails with [`AgentError::Invalid`] if a peer is granted a tool that the agent lacks.
    pub async fn start(
        service: &Service,
        settings: Settings,
        push_hosts: AllowedHosts,
        audit: Audit,
        suspended: CancellationToken,
    ) -> Result<Arc<Self>, AgentError> {
        let service = service.entrance(ENTRANCE);
        let server = Arc::new(Self {
            peers: Peers::new(&settings, &service).await?,
            service,
            settings,
            push_hosts,
            audit,
            live: LiveTasks::default(),
            started_at: now(),
            refreshing: Mutex::default(),
            task_changed: Notify::new(),
            push_queued: Notify::new(),
            suspended,
        });
        server.recover().await?;
        Ok(server)
    }

    /// Returns the routes, which check the peers' tokens themselves, but not `Host` or `Origin`.
    pub fn router(self: &Arc<Self>) -> Router {
        let [card, rpc, rpc_with_slash] = PATHS;
        Router::new()
            .route(card, get(card::get))
            .route(rpc, post(http::post))
            .route(rpc_with_slash, post(http::post))
            .with_state(self.clone())
    }

    pub fn is_peer(&self, headers: &HeaderMap) -> bool {
        self.peers.identify(headers).is_some()
    }

    /// Takes over the peers' tokens from newer settings. All else stays as it was at the start,
    /// since the agent was built with each peer's tools.
    pub fn update_tokens(&self, newer: &Settings) {
        self.peers.set_tokens(newer);
        for (name, peer) in &newer.peers {
            match self.settings.peers.get(name) {
                None => tracing::warn!("the new A2A peer {name} can call only after a restart"),
                Some(first) if first.tools != peer.tools => {
                    tracing::warn!("the A2A peer {name} keeps its old tools until a restart");
                }
                Some(_) => {}
            }
        }
    }

    /// Follows the agent's work and sends notifications, until `stop` is cancelled. Cancel that
    /// once the agent has drained or closed. What is left then is taken up by the next start.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        tokio::join!(self.follow_outbox(&stop), self.watch_tasks(&stop), self.send_pushes(&stop));
    }

    /// Uses the archive on a thread that may block.
    async fn store<T: Send + 'static>(
        &self,
        work: impl FnOnce(ServedTasks<'_>) -> Result<T, ArchiveError> + Send + 'static,
    ) -> Result<T, AgentError> {
        let home = self.service.agent().home.clone();
        blocking(move || work(ServedTasks(&home.archive))).await
    }
}
