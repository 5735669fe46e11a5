//! The one place that decides that an execution must stop.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::Limit;

/// Why an execution was stopped from outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// The execution reached this limit.
    Limit(Limit),
    /// The user or the caller cancelled the run.
    Interrupted,
    /// Another sandbox that the execution depends on is gone.
    Lost,
    /// The host stopped the run and will report the reason itself, as when a call needs an approval
    /// that nobody can give.
    Held,
}

/// An execution's kill switch and its deadline, which can pause. Clones share both.
#[derive(Clone, Debug)]
pub struct Control(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    reason: OnceLock<Stop>,
    clock: Mutex<Clock>,
    changed: Notify,
}

#[derive(Debug)]
struct Clock {
    /// The time that was left at the instant `since`.
    remaining: Duration,
    since: Instant,
    pauses: usize,
    /// How many tool calls are running for the script.
    work_in_progress: usize,
    /// How much more time may be given back for waits for a processor.
    refundable: Duration,
}

impl Clock {
    fn is_paused(&self) -> bool {
        self.pauses > 0 && self.work_in_progress == 0
    }

    /// Subtracts the time that has passed since the last update from the time that remains.
    fn charge(&mut self) {
        self.remaining = self.remaining.saturating_sub(self.since.elapsed());
        self.since = Instant::now();
    }

    /// Updates the clock as `charge` does, except that time during a pause costs nothing.
    fn charge_unless_paused(&mut self) {
        if self.is_paused() {
            self.since = Instant::now();
        } else {
            self.charge();
        }
    }
}

/// Timeouts are cut to this, which is longer than any run and short enough for every timer.
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// On a busy host a run may take this many times its time limit, so that it still ends for certain.
const MAX_SLOWDOWN: u32 = 100;

impl Control {
    /// Starts the clock. A `timeout` of more than a year counts as a year.
    #[doc(hidden)]
    pub fn new(timeout: Duration) -> Self {
        let clock = Clock {
            remaining: timeout.min(MAX_TIMEOUT),
            since: Instant::now(),
            pauses: 0,
            work_in_progress: 0,
            refundable: Duration::ZERO,
        };
        Self(Arc::new(Shared {
            reason: OnceLock::new(),
            clock: Mutex::new(clock),
            changed: Notify::new(),
        }))
    }

    /// Leaves the time that the script waits for a processor out of its time limit, so that how it
    /// ends does not depend on the host's load.
    #[doc(hidden)]
    pub fn discount_load(&self) {
        let mut clock = self.0.clock.lock();
        clock.refundable = clock.remaining * MAX_SLOWDOWN;
    }

    /// Whether the backend should report waits for a processor to [`refund`](Self::refund).
    #[doc(hidden)]
    pub fn discounts_load(&self) -> bool {
        !self.0.clock.lock().refundable.is_zero()
    }

    /// Gives back time that the script was ready to run and had no processor.
    #[doc(hidden)]
    pub fn refund(&self, waited: Duration) {
        let mut clock = self.0.clock.lock();
        let refund = waited.min(clock.refundable);
        clock.refundable -= refund;
        clock.remaining += refund;
    }

    /// Asks for the execution to be killed. If this is called more than once, the first reason is
    /// kept.
    pub fn stop(&self, reason: Stop) {
        self.0.reason.get_or_init(|| reason);
        self.0.changed.notify_waiters();
    }

    /// Returns why the execution was stopped, or `None` if it has not been. This does not check the
    /// deadline, as [`stopped`](Self::stopped) does.
    pub fn reason(&self) -> Option<Stop> {
        self.0.reason.get().copied()
    }

    /// Holds the deadline until the guard is dropped, as while a person decides on a call. Only
    /// waiting is free: the time up to the script's last sign of work still counts.
    #[doc(hidden)]
    pub fn pause(&self) -> Pause {
        let mut clock = self.0.clock.lock();
        clock.charge_unless_paused();
        clock.pauses += 1;
        Pause(self.clone())
    }

    /// Says that the script is active, and so was not just waiting for a person's answer.
    #[doc(hidden)]
    pub fn note_work(&self) {
        let mut clock = self.0.clock.lock();
        if clock.is_paused() {
            clock.charge();
            if clock.remaining.is_zero() {
                self.stop(Stop::Limit(Limit::Time));
            }
        }
    }

    /// Keeps the clock running, even through a pause, until the guard is dropped.
    #[doc(hidden)]
    pub fn begin_work(&self) -> Work {
        let mut clock = self.0.clock.lock();
        if clock.is_paused() {
            clock.charge();
            self.0.changed.notify_waiters();
        }
        clock.work_in_progress += 1;
        Work(self.clone())
    }

    fn deadline(&self) -> Option<Instant> {
        let clock = self.0.clock.lock();
        (!clock.is_paused()).then(|| clock.since + clock.remaining)
    }

    /// Returns how long it is until the deadline, if the clock does not pause.
    #[doc(hidden)]
    pub fn time_left(&self) -> Duration {
        let clock = self.0.clock.lock();
        let unpaid = if clock.is_paused() { Duration::ZERO } else { clock.since.elapsed() };
        clock.remaining.saturating_sub(unpaid)
    }

    /// Completes when the clock runs, and the deadline is no more than `left` away.
    #[doc(hidden)]
    pub async fn until_left(&self, left: Duration) {
        loop {
            let changed = self.0.changed.notified();
            match self.deadline() {
                Some(deadline) if deadline <= Instant::now() + left => return,
                Some(deadline) => drop(tokio::time::timeout_at(deadline - left, changed).await),
                None => changed.await,
            }
        }
    }

    /// Completes with the reason when the execution must stop, whether on request or at its
    /// deadline. At the deadline the reason is [`Limit::Time`].
    pub async fn stopped(&self) -> Stop {
        loop {
            let changed = self.0.changed.notified();
            if let Some(reason) = self.reason() {
                return reason;
            }
            match self.deadline() {
                Some(deadline) if deadline <= Instant::now() => self.stop(Stop::Limit(Limit::Time)),
                Some(deadline) => drop(tokio::time::timeout_at(deadline, changed).await),
                None => changed.await,
            }
        }
    }
}

/// The guard that `Control::pause` returns. It holds the deadline until it is dropped.
#[derive(Debug)]
#[must_use = "the deadline runs again when this is dropped"]
pub struct Pause(Control);

impl Drop for Pause {
    fn drop(&mut self) {
        let shared = &self.0.0;
        let mut clock = shared.clock.lock();
        clock.charge_unless_paused();
        clock.pauses -= 1;
        shared.changed.notify_waiters();
    }
}

/// The guard that `Control::begin_work` returns. It keeps the clock running until it is dropped.
#[derive(Debug)]
#[must_use = "the work is over when this is dropped"]
pub struct Work(Control);

impl Drop for Work {
    fn drop(&mut self) {
        let mut clock = self.0.0.clock.lock();
        if clock.pauses > 0 {
            clock.charge();
        }
        clock.work_in_progress -= 1;
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn paused_time_does_not_count() {
        let allowed = Duration::from_millis(300);
        let control = Control::new(allowed);
        let (first, second) = (control.pause(), control.pause());
        drop(first);
        assert!(timeout(2 * allowed, control.stopped()).await.is_err());
        drop(second);
        assert_eq!(control.stopped().await, Stop::Limit(Limit::Time));
    }

    #[tokio::test]
    async fn the_first_reason_stands() {
        let control = Control::new(Duration::MAX);
        control.stop(Stop::Interrupted);
        control.stop(Stop::Limit(Limit::Cpu));
        assert_eq!(control.stopped().await, Stop::Interrupted);
    }
}
