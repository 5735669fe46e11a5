//! Tells a server's operator why clients are being turned away.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A reason is not logged again for this long, since a line for every refusal would let one client
/// fill the log's disk, or block its pipe.
const QUIET_PERIOD: Duration = Duration::from_secs(10);

/// Logs each reason at most once in a quiet period, with how often it has applied in all.
#[derive(Default)]
pub struct RefusalLog {
    by_reason: Mutex<HashMap<&'static str, Refusals>>,
}

#[derive(Default)]
struct Refusals {
    total: u64,
    last_logged: Option<Instant>,
}

impl RefusalLog {
    pub fn note(&self, reason: &'static str) {
        let mut by_reason = self.by_reason.lock();
        let refusals = by_reason.entry(reason).or_default();
        refusals.total += 1;
        if refusals.last_logged.is_some_and(|logged| logged.elapsed() < QUIET_PERIOD) {
            return;
        }
        refusals.last_logged = Some(Instant::now());
        let total = refusals.total;
        drop(by_reason);
        tracing::warn!(total, "refused a client: {reason}");
    }
}
