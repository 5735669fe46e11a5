//! This process, as one of those that share a database.

use std::fmt;
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::DatabaseUrl;
use super::engine::Postgres;
use super::lease::{Lease, Leases, RENEWALS_PER_LEASE};
use super::migrate::migrate;
use super::pool::Pool;
use crate::sql::host::Liveness;
use crate::sql::storage::Server;
use crate::sql::{Component, Connection, Host, Result, Storage};

/// The nodes of this process, so that all who name one database share its pool and its lease.
static NODES: Mutex<Vec<Weak<Node>>> = Mutex::new(Vec::new());

pub struct Node {
    pub(super) pool: Arc<Pool>,
    pub(super) leases: Arc<Leases>,
    /// The process that made the node. A forked child inherits its sockets, but not its threads.
    process: u32,
    renewer: Once,
}

struct HeldLease {
    node: Arc<Node>,
    lease: Arc<Lease>,
}

impl Storage {
    /// Keeps the state in PostgreSQL instead. A node that has not renewed its lease for the time
    /// `lease` counts as dead.
    pub fn with_database(self, url: &DatabaseUrl, lease: Duration) -> Self {
        self.on_node(Node::shared(url, lease))
    }

    pub(crate) fn on_node(self, node: Arc<Node>) -> Self {
        self.on_server(node)
    }
}

impl Node {
    pub fn new(url: &DatabaseUrl, lease: Duration) -> Arc<Self> {
        let pool = Arc::new(Pool::new(url.clone(), lease));
        let leases = Arc::new(Leases::new(pool.clone()));
        Arc::new(Self { pool, leases, process: std::process::id(), renewer: Once::new() })
    }

    pub fn shared(url: &DatabaseUrl, lease: Duration) -> Arc<Self> {
        let mut nodes = NODES.lock();
        nodes.retain(|node| node.strong_count() > 0);
        let same = nodes.iter().filter_map(Weak::upgrade).find(|node| {
            node.process == std::process::id() && node.pool.url == *url && node.pool.lease == lease
        });
        same.unwrap_or_else(|| {
            let node = Self::new(url, lease);
            nodes.push(Arc::downgrade(&node));
            node
        })
    }

    /// Returns the current lease, which is renewed from now on.
    pub(super) fn lease(self: &Arc<Self>) -> Result<Arc<Lease>> {
        let lease = self.leases.current()?;
        let mut started = Ok(());
        self.renewer.call_once(|| {
            let (leases, pause) =
                (Arc::downgrade(&self.leases), self.pool.lease / RENEWALS_PER_LEASE);
            let thread = std::thread::Builder::new().name("lease".into());
            started = thread.spawn(move || keep_renewing(&leases, pause)).map(drop);
        });
        started?;
        Ok(lease)
    }
}

fn keep_renewing(leases: &Weak<Leases>, pause: Duration) {
    loop {
        std::thread::sleep(pause);
        let Some(leases) = leases.upgrade() else { return };
        if let Err(error) = leases.renew() {
            tracing::warn!("the lease on the database cannot be renewed: {error}");
        }
    }
}

impl Server for Node {
    fn open(self: Arc<Self>, namespace: &str, component: &Component) -> Result<Connection> {
        // Taking the lease creates the functions that a component's tables may use.
        self.lease()?;
        let schema = self.pool.url.schema_of(namespace);
        self.pool.retry(|| migrate(&mut *self.pool.lend(&schema)?, component))?;
        Ok(Connection(Box::new(Postgres::new(self, schema, component))))
    }

    fn host(self: Arc<Self>) -> Result<Host> {
        let lease = self.lease()?;
        let name = lease.fence.to_string();
        Ok(Host { name, liveness: Box::new(HeldLease { node: self, lease }) })
    }

    fn has_lease(&self) -> bool {
        self.leases.is_fresh()
    }

    fn search_path(&self, namespace: &str) -> String {
        self.pool.url.search_path(&self.pool.url.schema_of(namespace))
    }
}

impl fmt::Display for Node {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pool.url.fmt(formatter)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            self.leases.leave();
        } else {
            std::mem::forget(self.leases.clone());
        }
    }
}

impl Liveness for HeldLease {
    fn is_alive(&self, name: &str) -> bool {
        self.node.leases.is_alive(name)
    }

    fn is_lost(&self) -> bool {
        self.lease.is_lost()
    }

    fn give_up(&self) {
        self.node.leases.give_up(self.lease.fence);
    }

    fn fence(&self) -> Option<i64> {
        Some(self.lease.fence)
    }
}
