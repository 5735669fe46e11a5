//! Remembers under which lease this process began its work on each run.
//!
//! A node that has lost its lease takes a new one, but another node may have resumed its runs by
//! then. So a run stays bound to the lease under which it was started or claimed.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::sql::{Error, Host, Result};

struct Hold {
    row: i64,
    fence: i64,
}

/// While this is kept, the runs that it covers can be started, claimed and written only under one
/// lease.
pub struct Reservation {
    prefix: String,
    fence: Option<i64>,
}

#[derive(Clone, Default)]
pub struct Reservations(Arc<Mutex<Vec<Weak<Reservation>>>>);

impl Reservations {
    pub fn add(&self, prefix: String, host: &Host) -> Arc<Reservation> {
        let reservation = Arc::new(Reservation { prefix, fence: host.fence() });
        let mut all = self.0.lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&reservation));
        reservation
    }
}

/// It stays empty on SQLite, where a host lasts as long as its process.
pub struct Holds {
    runs: HashMap<String, Hold>,
    reservations: Reservations,
}

impl Holds {
    pub fn new(reservations: Reservations) -> Self {
        Self { runs: HashMap::new(), reservations }
    }

    pub fn add(&mut self, run_id: &str, row: i64, host: &Host) {
        if let Some(fence) = host.fence() {
            self.runs.insert(run_id.into(), Hold { row, fence });
        }
    }

    pub fn remove(&mut self, run_id: &str) {
        self.runs.remove(run_id);
    }

    /// Returns the `id` of a run that this process holds, which saves a round trip.
    pub fn row_of(&self, run_id: &str) -> Option<i64> {
        self.runs.get(run_id).map(|hold| hold.row)
    }

    /// Fails if the run is bound to another lease than that of `host`.
    pub fn check(&self, run_id: &str, host: &Host) -> Result<()> {
        let Some(fence) = host.fence() else { return Ok(()) };
        let is_stale = match self.runs.get(run_id) {
            Some(hold) => hold.fence != fence,
            None => (self.reservations.0.lock().iter().filter_map(Weak::upgrade)).any(|reserved| {
                reserved.fence != Some(fence) && run_id.starts_with(&reserved.prefix)
            }),
        };
        if is_stale { Err(Error::LeaseLost) } else { Ok(()) }
    }
}
