//! One run's use of a server's [`Slots`]. A script needs a slot to run.

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::slots::{Permit, Slots};

/// One run's claim on the slots. The run holds a slot only while its script runs, so that waiting
/// for a session, a person, a model or a slow reader keeps no other run from starting.
pub struct Slot {
    pub slots: Slots,
    runtime: Handle,
    state: Mutex<State>,
}

enum State {
    Queued,
    Held {
        _permit: Permit,
    },
    /// The run has no slot, since this many of its calls are waiting. With none, it is about to
    /// take one again.
    Parked(usize),
    /// A task waits for the next free slot, and then keeps its permit as its output.
    Reclaimed {
        _task: AbortOnDropHandle<Permit>,
    },
    /// The script has stopped, and the run takes no slot again.
    Released,
}

/// A call that waits for a person or a model. Its run lends its slot to others until no such call
/// is left, since a child of any of them may need that slot.
pub struct Parked<'a> {
    slot: &'a Slot,
    is_waiting: bool,
}

impl Slot {
    pub fn new(slots: Slots) -> Self {
        Self { slots, runtime: Handle::current(), state: Mutex::new(State::Queued) }
    }

    /// Waits for a free slot. Runs get theirs in the order in which they asked.
    pub async fn acquire(&self) {
        let permit = self.slots.clone().next_free().await;
        let mut state = self.state.lock();
        if matches!(*state, State::Queued | State::Parked(0)) {
            *state = State::Held { _permit: permit };
        }
    }

    pub fn park(&self) -> Parked<'_> {
        match &mut *self.state.lock() {
            State::Released => {}
            State::Parked(calls) => *calls += 1,
            state => *state = State::Parked(1),
        }
        Parked { slot: self, is_waiting: true }
    }

    pub fn release(&self) {
        *self.state.lock() = State::Released;
    }

    pub fn is_queued(&self) -> bool {
        matches!(*self.state.lock(), State::Queued)
    }
}

impl Parked<'_> {
    /// Waits until the run has a slot again, unless another of its calls is still waiting.
    pub async fn resume(mut self) {
        if self.stop_waiting() {
            self.slot.acquire().await;
        }
    }

    /// Returns whether the run now needs a slot.
    fn stop_waiting(&mut self) -> bool {
        let State::Parked(calls) = &mut *self.slot.state.lock() else { return false };
        *calls -= usize::from(std::mem::take(&mut self.is_waiting));
        *calls == 0
    }
}

/// A script that gives up the call that it waited for continues at once, and cannot be made to
/// wait. Its run therefore takes the next free slot in the background.
impl Drop for Parked<'_> {
    fn drop(&mut self) {
        self.stop_waiting();
        let Slot { slots, runtime, state } = self.slot;
        let mut state = state.lock();
        if matches!(*state, State::Parked(0)) {
            let task = runtime.spawn(slots.clone().next_free());
            *state = State::Reclaimed { _task: AbortOnDropHandle::new(task) };
        }
    }
}
