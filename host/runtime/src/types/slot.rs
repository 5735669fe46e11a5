//! Limits how many of a server's scripts run at once. There are `--jobs` slots, and a script needs
//! one to run.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;

/// One run's claim on the dispatcher's slots. The run holds a slot only while its script runs, so
/// that waiting for a session, a person or a slow reader keeps no other run from starting.
pub struct Slot {
    slots: Arc<Semaphore>,
    runtime: Handle,
    state: Mutex<State>,
}

enum State {
    Queued,
    Held {
        _permit: OwnedSemaphorePermit,
    },
    Parked,
    /// A task waits for the next free slot, and then keeps its permit as its output.
    Reclaimed {
        _task: AbortOnDropHandle<OwnedSemaphorePermit>,
    },
    /// The script has stopped, and the run takes no slot again.
    Released,
}

/// A run that has lent its slot to others while it waits for an approval.
pub struct Parked<'a>(&'a Slot);

async fn next_free(slots: Arc<Semaphore>) -> OwnedSemaphorePermit {
    slots.acquire_owned().await.expect("the dispatcher never closes its semaphore")
}

impl Slot {
    pub fn new(slots: Arc<Semaphore>) -> Self {
        Self { slots, runtime: Handle::current(), state: Mutex::new(State::Queued) }
    }

    /// Waits for a free slot. Runs get theirs in the order in which they asked.
    pub async fn acquire(&self) {
        self.move_to(State::Held { _permit: next_free(self.slots.clone()).await });
    }

    pub fn park(&self) -> Parked<'_> {
        self.move_to(State::Parked);
        Parked(self)
    }

    pub fn release(&self) {
        self.move_to(State::Released);
    }

    pub fn is_queued(&self) -> bool {
        matches!(*self.state.lock(), State::Queued)
    }

    fn move_to(&self, next: State) {
        let mut state = self.state.lock();
        if !matches!(*state, State::Released) {
            *state = next;
        }
    }
}

impl Parked<'_> {
    /// Waits until the run has a slot again.
    pub async fn resume(self) {
        self.0.acquire().await;
    }
}

/// A script that gives up the call it was asked about continues at once, and cannot be made to
/// wait. Its run therefore takes the next free slot in the background.
impl Drop for Parked<'_> {
    fn drop(&mut self) {
        let Slot { slots, runtime, state } = self.0;
        let mut state = state.lock();
        if matches!(*state, State::Parked) {
            let task = runtime.spawn(next_free(slots.clone()));
            *state = State::Reclaimed { _task: AbortOnDropHandle::new(task) };
        }
    }
}
