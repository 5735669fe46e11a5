//! The right to run a script, which `--jobs` runs have at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// One run's claim on the dispatcher's slots. The run holds a slot only while its script runs, so
/// that waiting for a session or for a slow reader keeps no other run from starting.
pub(crate) struct Slot {
    slots: Arc<Semaphore>,
    permit: Mutex<Option<OwnedSemaphorePermit>>,
    was_acquired: AtomicBool,
}

impl Slot {
    pub(super) fn new(slots: Arc<Semaphore>) -> Self {
        Self { slots, permit: Mutex::default(), was_acquired: AtomicBool::new(false) }
    }

    /// Waits for a free slot. Runs get theirs in the order in which they asked.
    pub async fn acquire(&self) {
        let permit = self.slots.clone().acquire_owned().await;
        *self.permit.lock() = Some(permit.expect("the dispatcher never closes its semaphore"));
        self.was_acquired.store(true, Relaxed);
    }

    pub fn release(&self) {
        self.permit.lock().take();
    }

    /// Whether the run has left the queue.
    pub(super) fn was_acquired(&self) -> bool {
        self.was_acquired.load(Relaxed)
    }
}
