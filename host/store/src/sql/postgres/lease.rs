//! Liveness across machines. A node holds a lease by the database's clock, and renews it from a
//! thread of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::migrate::migrate;
use super::pool::Pool;
use super::session::Session;
use crate::sql::{Component, Params, Result};

const NODES: Component = Component {
    name: "nodes",
    title: "the nodes",
    sqlite: &[],
    postgres: &[include_str!("../../../migrations/nodes-postgres-1.sql")],
};
pub const RENEWALS_PER_LEASE: u32 = 3;
/// With a short lease, a loaded server would otherwise be taken for one that is cut off.
const MIN_REPLY_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Lease {
    /// The fencing number, which is higher than that of every earlier lease.
    pub fence: i64,
    is_lost: AtomicBool,
    /// When the last renewal that succeeded was sent.
    renewed_at: Mutex<Instant>,
}

impl Lease {
    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Ordering::Relaxed)
    }

    fn mark_lost(&self) {
        if !self.is_lost.swap(true, Ordering::Relaxed) {
            let fence = self.fence;
            tracing::warn!("lease {fence} on the database ran out, so its work can store no more");
        }
    }
}

/// A node's successive leases, and the session that keeps them.
pub struct Leases {
    pool: Arc<Pool>,
    session: Mutex<Option<Session>>,
    current: Mutex<Option<Arc<Lease>>>,
    /// Held while a lease is taken, so that the node never has two.
    joining: Mutex<()>,
}

impl Leases {
    pub fn new(pool: Arc<Pool>) -> Self {
        Self {
            pool,
            session: Mutex::default(),
            current: Mutex::default(),
            joining: Mutex::default(),
        }
    }

    /// Makes one attempt at a request on the lease's own session.
    pub fn with_session<T>(&self, request: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let mut kept = self.session.lock();
        let session = match kept.take().filter(Session::is_usable) {
            Some(session) => session,
            None => {
                let mut session = self.pool.connect()?;
                self.pool.enter(&mut session, &self.pool.url.nodes_schema())?;
                migrate(&mut session, &NODES)?;
                session.run_script("SET default_transaction_read_only = off")?;
                session.timeout = MIN_REPLY_TIMEOUT.max(self.pool.lease / RENEWALS_PER_LEASE);
                session
            }
        };
        request(kept.insert(session))
    }

    fn ask<T: rusqlite::types::FromSql>(&self, sql: &str, parameters: impl Params) -> Result<T> {
        self.with_session(|session| session.value(sql, parameters))
    }

    fn held(&self) -> Option<Arc<Lease>> {
        self.current.lock().clone().filter(|lease| !lease.is_lost())
    }

    /// Whether the node has a lease that cannot have run out yet.
    pub fn is_fresh(&self) -> bool {
        self.held().is_some_and(|lease| lease.renewed_at.lock().elapsed() <= self.pool.lease)
    }

    /// Returns the node's lease, and takes a new one if it has none that holds.
    pub fn current(&self) -> Result<Arc<Lease>> {
        // A process that has just been continued must not begin work under a lease that ran out.
        if self.held().is_some_and(|lease| lease.renewed_at.lock().elapsed() > self.pool.lease) {
            self.renew()?;
        }
        self.held().map_or_else(|| self.pool.retry(|| self.join()), Ok)
    }

    fn join(&self) -> Result<Arc<Lease>> {
        let _turn = self.joining.lock();
        if let Some(lease) = self.held() {
            return Ok(lease);
        }
        let renewed_at = Mutex::new(Instant::now());
        let parameters = (&self.pool.node_name, self.pool.lease.as_secs_f64());
        let fence = self.ask("SELECT take_lease(?, ?)", parameters)?;
        let lease = Arc::new(Lease { fence, is_lost: AtomicBool::new(false), renewed_at });
        Ok(self.current.lock().insert(lease).clone())
    }

    /// Extends the lease, and ends those of other nodes that have run out.
    pub fn renew(&self) -> Result<()> {
        let Some(lease) = self.held() else { return Ok(()) };
        self.pool.retry(|| {
            let sent_at = Instant::now();
            if self.ask("SELECT renew_lease(?, ?)", (lease.fence, self.pool.lease.as_secs_f64()))? {
                *lease.renewed_at.lock() = sent_at;
            } else {
                lease.mark_lost();
            }
            Ok(())
        })
    }

    /// Stops renewing the lease of this number, if that is the current one.
    pub fn give_up(&self, fence: i64) {
        self.held().filter(|lease| lease.fence == fence).inspect(|lease| lease.mark_lost());
    }

    /// A lease counts until its row is gone, since until then its node may be about to commit.
    pub fn is_alive(&self, name: &str) -> bool {
        self.ask("SELECT is_lease_held(?)", [name]).unwrap_or(true)
    }

    /// Ends the lease, so that other nodes need not wait for it to run out.
    pub fn leave(&self) {
        let Some(lease) = self.held() else { return };
        if let Some(session) = self.session.lock().as_mut() {
            session.timeout = MIN_REPLY_TIMEOUT;
            session.run("DELETE FROM node_leases WHERE fence = ?", &[lease.fence.into()]).ok();
        }
    }
}
