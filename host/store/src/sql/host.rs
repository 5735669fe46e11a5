//! Tells which processes are still at work.

/// How a host shows that it is alive: by a lock file on SQLite, and by a lease on PostgreSQL.
pub trait Liveness: Send + Sync {
    /// Whether another host, which has this name, is alive.
    fn is_alive(&self, name: &str) -> bool;

    fn is_lost(&self) -> bool {
        false
    }

    fn give_up(&self) {}

    fn fence(&self) -> Option<i64> {
        None
    }
}

/// This process, as the holder of runs, tasks and jobs.
pub struct Host {
    /// What the `host` column of a row that this process holds is set to.
    pub name: String,
    pub(super) liveness: Box<dyn Liveness>,
}

impl Host {
    /// Returns whether the host of this name is alive. In doubt it counts as alive, since two hosts
    /// must never work on one run. A host that is found dead can commit nothing more.
    pub fn is_alive(&self, name: Option<&str>) -> bool {
        name.is_some_and(|name| {
            (name == self.name && !self.is_lost()) || self.liveness.is_alive(name)
        })
    }

    /// Whether this host's lease is known to be over. [`Storage::host`](super::Storage::host) then
    /// returns a new one.
    pub fn is_lost(&self) -> bool {
        self.liveness.is_lost()
    }

    /// Lets this host's lease run out, so that whatever it holds can be taken over.
    pub(crate) fn give_up(&self) {
        self.liveness.give_up();
    }

    /// Returns the number of this host's lease, which no other lease has had. SQLite has none.
    pub fn fence(&self) -> Option<i64> {
        self.liveness.fence()
    }
}
