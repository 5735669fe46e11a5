//! Counts the changes in progress, so that a run's files are read only while none is changing.

use std::io;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct ActiveChanges {
    state: Mutex<State>,
    became_idle: Condvar,
}

#[derive(Default)]
struct State {
    count: usize,
    is_closed: bool,
}

impl ActiveChanges {
    pub fn begin(&self) -> io::Result<()> {
        let mut state = self.state.lock();
        if state.is_closed {
            return Err(io::Error::other("the run is over"));
        }
        state.count += 1;
        Ok(())
    }

    pub fn end(&self) {
        let mut state = self.state.lock();
        state.count -= 1;
        if state.count == 0 {
            self.became_idle.notify_all();
        }
    }

    /// Runs `work` if no change is in progress. No change can begin meanwhile, so it must be quick.
    pub fn if_idle<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let state = self.state.lock();
        (state.count == 0).then(work)
    }

    /// Refuses new changes, and blocks until those in progress have finished.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        self.became_idle.wait_while(&mut state, |state| state.count > 0);
    }
}
