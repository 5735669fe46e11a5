//! Fences the archive's writes, so that a node that was stopped past its lease can add nothing.
//!
//! Every write is made under the one lease that the archive has. Work that was claimed under it
//! keeps a [`LeaseHold`], and the archive takes a new lease only when the last of those is dropped.
//! Until then it refuses all writes, so no caller has to say on whose behalf it writes.

use std::sync::Arc;

use super::{Archive, Result};
use crate::sql::Host;

/// Stands for work that was claimed under a lease. Its owner must stop once that is lost.
#[derive(Clone)]
pub struct LeaseHold(Arc<Lease>);

struct Lease {
    host: Arc<Host>,
}

impl LeaseHold {
    pub fn is_lost(&self) -> bool {
        self.0.host.is_lost()
    }

    /// Whether this is a lease in a database, and not a lock file.
    pub fn can_be_lost(&self) -> bool {
        self.0.host.fence().is_some()
    }

    pub(super) fn host(&self) -> &Arc<Host> {
        &self.0.host
    }
}

impl Archive {
    /// Returns the lock file or lease by which other processes see that this one is alive.
    pub fn hold_lease(&self) -> Result<LeaseHold> {
        let mut current = self.lease.lock();
        let is_fixed = |hold: &&LeaseHold| !hold.can_be_lost() || Arc::strong_count(&hold.0) > 1;
        if let Some(hold) = current.as_ref().filter(is_fixed) {
            return Ok(hold.clone());
        }
        let host = self.storage.host().map_err(|error| self.explain(error))?;
        if current.as_ref().is_some_and(LeaseHold::is_lost) {
            // These events are of tasks that other nodes have taken over.
            self.waiting_events.lock().clear();
        }
        Ok(current.insert(LeaseHold(Arc::new(Lease { host }))).clone())
    }

    pub(super) fn host(&self) -> Result<Arc<Host>> {
        Ok(self.hold_lease()?.host().clone())
    }
}
