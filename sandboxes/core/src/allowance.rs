//! A count with a limit, which a run shares with the runs that it starts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// How much of something a run may spend. What it spends is also spent from its parent's allowance.
#[doc(hidden)]
pub struct Allowance {
    limit: u64,
    spent: AtomicU64,
    parent: Option<Arc<Allowance>>,
}

impl Allowance {
    pub fn new(limit: u64, parent: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self { limit, spent: AtomicU64::new(0), parent })
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// Spends `amount`, or returns false and spends nothing if any allowance lacks the room.
    pub fn try_spend(&self, amount: u64) -> bool {
        let within_limit = |spent: u64| spent.checked_add(amount).filter(|sum| *sum <= self.limit);
        if self.spent.fetch_update(Relaxed, Relaxed, within_limit).is_err() {
            return false;
        }
        let parent_has_room = self.parent.as_ref().is_none_or(|parent| parent.try_spend(amount));
        if !parent_has_room {
            self.spent.fetch_sub(amount, Relaxed);
        }
        parent_has_room
    }

    /// Counts what was spent before the run was resumed, whatever the limits.
    pub fn add_spent(&self, amount: u64) {
        self.spent.fetch_add(amount, Relaxed);
        if let Some(parent) = &self.parent {
            parent.add_spent(amount);
        }
    }

    pub fn refund(&self, amount: u64) {
        self.spent.update(Relaxed, Relaxed, |spent| spent.saturating_sub(amount));
        if let Some(parent) = &self.parent {
            parent.refund(amount);
        }
    }

    pub fn refund_all(&self) {
        self.refund(self.spent.load(Relaxed));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn children_share_what_their_parent_has_left() {
        let parent = Allowance::new(5, None);
        let [first, second] = [4, 9].map(|limit| Allowance::new(limit, Some(parent.clone())));
        assert!(!first.try_spend(5));
        assert!(first.try_spend(3));
        assert!(!second.try_spend(3));
        assert!(second.try_spend(2));
        first.refund_all();
        assert!(parent.try_spend(3));
        assert!(!parent.try_spend(1));
    }
}
