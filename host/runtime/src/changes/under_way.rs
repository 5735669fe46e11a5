//! Counts the changes that are under way, so that a run's files are read only once they are still.

use std::io;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct UnderWay {
    state: Mutex<State>,
    became_idle: Condvar,
}

#[derive(Default)]
struct State {
    count: usize,
    is_closed: bool,
}

impl UnderWay {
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

    /// Does quick work during which no change begins, unless one is under way.
    pub fn if_idle<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let state = self.state.lock();
        (state.count == 0).then(work)
    }

    /// Lets the changes that are under way finish, and allows no more. It blocks.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        self.became_idle.wait_while(&mut state, |state| state.count > 0);
    }
}
