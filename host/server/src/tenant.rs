//! One tenant of a server: its own state, its own router, and the end of its work.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::response::Response;
use futures::future::{BoxFuture, OptionFuture};
use hyper::service::Service as _;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolcell_agent::Service;
use toolcell_agent::home::Home;
use toolcell_runtime::{Dispatcher, Executor, RunResult, Slots};
use toolcell_store::access::Audit;

use crate::agent::Conversations;
use crate::app::{App, MAX_UNANSWERED_BYTES};
use crate::batches::Batches;
use crate::guard::PeerRoutes;
use crate::metrics::{AgentMetrics, Metrics};
use crate::{body, routes};

/// How long the worker of batches may take to hand back the jobs that were interrupted. Whatever it
/// still has then is taken over once this node is dead.
const HANDING_BACK_TIME: Duration = Duration::from_secs(5);

/// What a tenant is made of. Two tenants must share none of it.
pub struct TenantParts {
    pub executor: Arc<Executor>,
    /// The tenant's share of the server's slots.
    pub slots: Slots,
    /// How many runs may wait for their turn.
    pub runs_queued: usize,
    pub batches: Option<Batches>,
    /// Where the tenant's state is, unless the user has no home folder.
    pub storage: Option<toolcell_store::Storage>,
    /// Where conversations are stored. They can be read even if there is no agent.
    pub home: Option<Arc<Home>>,
    /// The agent that answers messages, if the owner has opened it to HTTP.
    pub agent: Option<Service>,
    /// The sink that the agent was built with, for `/metrics`.
    pub agent_metrics: Arc<AgentMetrics>,
    pub peer_routes: Option<PeerRoutes>,
    #[cfg(feature = "bots")]
    pub bots: toolcell_bots::Bots,
    /// Closes all this. It is awaited once the server has stopped.
    pub close: BoxFuture<'static, ()>,
}

pub struct Tenant {
    pub app: App,
    pub peer_routes: Option<PeerRoutes>,
    router: TowerToHyperService<Router>,
    /// The agent that serves HTTP or peers.
    agent: Option<Service>,
    batch_worker: TaskTracker,
    close: Mutex<Option<BoxFuture<'static, ()>>>,
}

impl Tenant {
    pub fn new(
        name: Arc<str>,
        parts: TenantParts,
        audit: Option<&Audit>,
        end_streams: CancellationToken,
    ) -> Arc<Self> {
        let metrics = Arc::new(Metrics::new(&parts.agent_metrics));
        let on_result = {
            let metrics = metrics.clone();
            move |result: &RunResult| metrics.count(result)
        };
        let batch_worker = TaskTracker::new();
        let queue = parts.batches.map(|Batches { queue, worker }| {
            batch_worker.spawn(worker(parts.slots.clone(), Box::new(on_result.clone())));
            queue
        });
        batch_worker.close();
        let dispatcher = Dispatcher::new(parts.executor, parts.slots, parts.runs_queued, on_result);
        let conversations = Conversations::new(parts.home, parts.agent);
        let of_peers = parts.peer_routes.as_ref().map(|peers| &peers.agent);
        let agent = conversations.service().ok().or(of_peers).cloned();
        if let Some(agent) = &agent {
            agent.share_slots(dispatcher.slots());
        }
        let app = App {
            audit: audit.map(|audit| audit.of_tenant(&name)),
            tenant: name,
            storage: parts.storage,
            queue_places: dispatcher.slots().limit() + parts.runs_queued,
            dispatcher,
            metrics,
            queue,
            conversations: Arc::new(conversations),
            #[cfg(feature = "bots")]
            bots: parts.bots,
            body_budget: Arc::new(body::memory_budget()),
            message_budget: Arc::new(Semaphore::new(MAX_UNANSWERED_BYTES)),
            detached_tasks: TaskTracker::new(),
        };
        let peer_router = parts.peer_routes.as_ref().map(|peers| peers.router.clone());
        let router =
            TowerToHyperService::new(routes::router(app.clone(), peer_router, end_streams));
        let close = Mutex::new(Some(parts.close));
        Arc::new(Self { app, peer_routes: parts.peer_routes, router, agent, batch_worker, close })
    }

    /// Goes on with the messages that an earlier server has left.
    pub async fn recover(&self) -> io::Result<()> {
        let Ok(agent) = self.app.conversations.service() else { return Ok(()) };
        agent.recover().await.map(drop).map_err(io::Error::other)
    }

    pub async fn handle(&self, request: Request) -> Response {
        let Ok(response) = self.router.call(request).await;
        response
    }

    /// Admits no more work and finishes what it has, or interrupts that once `abort` is cancelled.
    pub async fn drain(&self, abort: &CancellationToken) {
        let App { dispatcher, detached_tasks, .. } = &self.app;
        let finish_work = async {
            let answered = OptionFuture::from(self.agent.as_ref().map(Service::drain));
            tokio::join!(dispatcher.drain(), answered, self.batch_worker.wait());
            detached_tasks.close();
            detached_tasks.wait().await;
        };
        if abort.run_until_cancelled(finish_work).await.is_none() {
            let suspend = OptionFuture::from(self.agent.as_ref().map(Service::close));
            let hand_back = tokio::time::timeout(HANDING_BACK_TIME, self.batch_worker.wait());
            _ = tokio::join!(dispatcher.interrupt_all(), suspend, hand_back);
        }
    }

    pub async fn close(&self) {
        let close = self.close.lock().take();
        OptionFuture::from(close).await;
    }
}
