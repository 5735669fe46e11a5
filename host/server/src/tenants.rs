//! The tenants of a server, each of which is opened once.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, StatusCode};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared, join_all};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolcell_runtime::RunError;
use toolcell_store::access::Audit;

use crate::credentials::Credentials;
use crate::problem::Problem;
use crate::tenant::{Tenant, TenantParts};

/// A tenant that could not be opened is tried again after this long: at a request, and unasked.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];

/// Makes the parts of the tenant with this name. The error is for the server's log.
pub type OpenTenant =
    Box<dyn Fn(&str) -> BoxFuture<'static, Result<TenantParts, String>> + Send + Sync>;

/// A tenant that is open or on its way, or else the time at which opening it failed.
type Opening = Shared<BoxFuture<'static, Result<Arc<Tenant>, Instant>>>;

pub struct Tenants {
    pub default: Arc<Tenant>,
    pub audit: Option<Audit>,
    open_tenant: OpenTenant,
    others: Mutex<BTreeMap<Arc<str>, Opening>>,
    /// This is closed once the server drains.
    openings: TaskTracker,
    end_streams: CancellationToken,
}

impl Tenants {
    pub fn new(
        default: Arc<Tenant>,
        open_tenant: OpenTenant,
        audit: Option<Audit>,
        end_streams: CancellationToken,
    ) -> Arc<Self> {
        let (others, openings) = Default::default();
        Arc::new(Self { default, audit, open_tenant, others, openings, end_streams })
    }

    /// Returns the tenant of a request's tokens, or the default one if it has shown none.
    pub async fn of(&self, credentials: &Credentials) -> Result<Arc<Tenant>, Problem> {
        let name = credentials.holders().next().map(|holder| &holder.tenant);
        let Some(name) = name.filter(|name| **name != self.default.app.tenant) else {
            return Ok(self.default.clone());
        };
        let opening = self.opening(name, RETRY_DELAYS[0]).ok_or(RunError::Draining)?;
        opening.await.map_err(|_| {
            // The cause may quote the owner's settings.
            let why = format!("the tenant {name} cannot be opened; the server's log says why");
            Problem(StatusCode::SERVICE_UNAVAILABLE, why)
        })
    }

    /// Returns the tenant that has a peer with this request's token.
    pub fn of_peer(&self, headers: &HeaderMap) -> Option<Arc<Tenant>> {
        let has_peer = |tenant: &Arc<Tenant>| {
            tenant.peer_routes.as_ref().is_some_and(|peers| (peers.is_peer)(headers))
        };
        self.all().into_iter().find(has_peer)
    }

    /// Opens a tenant in the background, so that its scheduled and queued work goes on unasked.
    pub fn wake(&self, name: &Arc<str>) {
        if *name != self.default.app.tenant {
            self.opening(name, RETRY_DELAYS[1]);
        }
    }

    /// Begins to open a tenant unless that has been done. Once the server drains, it opens none.
    fn opening(&self, name: &Arc<str>, retry_delay: Duration) -> Option<Opening> {
        let mut others = self.others.lock();
        let is_due = |opening: &Opening| matches!(opening.peek(), Some(Err(at)) if at.elapsed() >= retry_delay);
        if let Some(opening) = others.get(name).filter(|opening| !is_due(opening)) {
            return Some(opening.clone());
        }
        if self.openings.is_closed() {
            return None;
        }
        let (parts, audit) = ((self.open_tenant)(name), self.audit.clone());
        let (own_name, end_streams) = (name.clone(), self.end_streams.clone());
        let open = async move {
            let parts = parts.await.map_err(|why| {
                tracing::warn!("the tenant {own_name} cannot be opened: {why}");
                Instant::now()
            })?;
            let tenant = Tenant::new(own_name.clone(), parts, audit.as_ref(), end_streams);
            if let Err(error) = tenant.recover().await {
                tracing::warn!("the unanswered messages of {own_name} do not go on: {error}");
            }
            Ok(tenant)
        };
        // A panic would otherwise reach everyone who looks at this tenant, and so stop the server.
        let open = AssertUnwindSafe(open).catch_unwind();
        let opening = open.map(|opened| opened.unwrap_or(Err(Instant::now()))).boxed().shared();
        // A task of its own finishes the work even if the request that has caused it is dropped.
        self.openings.spawn(opening.clone());
        others.insert(name.clone(), opening.clone());
        Some(opening)
    }

    fn all(&self) -> Vec<Arc<Tenant>> {
        let others = self.others.lock();
        let open = others.values().filter_map(|opening| opening.peek()?.as_ref().ok());
        [&self.default].into_iter().chain(open).cloned().collect()
    }

    /// See [`Tenant::drain`].
    pub async fn drain(&self, abort: &CancellationToken) {
        let others = {
            let others = self.others.lock();
            self.openings.close();
            Vec::from_iter(others.values().cloned())
        };
        let drain_other = async |opening: Opening| {
            // A tenant whose database is out of reach may never finish opening.
            let opened = tokio::select! {
                biased;
                opened = opening => opened.ok(),
                () = abort.cancelled() => None,
            };
            if let Some(tenant) = opened {
                tenant.drain(abort).await;
            }
        };
        tokio::join!(self.default.drain(abort), join_all(others.into_iter().map(drain_other)));
    }

    pub async fn close(&self) {
        join_all(self.all().iter().map(|tenant| tenant.close())).await;
        if let Some(audit) = &self.audit {
            audit.flush().await;
        }
    }
}
