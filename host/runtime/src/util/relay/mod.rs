//! Lets a future and its blocking work take turns on one thread.
//!
//! A script waits for each tool call, and a tool that blocks needs a thread that may. Waking that
//! thread and being woken by it costs several times as much as a quick tool. In a [`Relay`], the
//! thread that has done the work therefore polls the future itself, and then does the next piece of
//! work that the future asks for.
//!
//! The one thing that a relay must never allow is that work which hangs holds up the future, since
//! timeouts and Ctrl-C depend on it. Work thus never runs inside a poll. While it runs the future
//! is free, and any wake-up goes to the task that awaits the relay, which then polls the future.

#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread;

use futures::channel::oneshot;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use parking_lot::{Condvar, Mutex};

/// A worker gives the future back after this many polls in a row that brought no work. A script
/// that computes thus returns to the runtime's threads, and one that is only interrupted between
/// two calls stays.
const MAX_POLLS_WITHOUT_WORK: u32 = 2;

/// A piece of blocking work. It returns the step that delivers its result, so that a worker can
/// take the future first, and the delivery wakes no other thread.
type Work = Box<dyn FnOnce() -> Delivery + Send>;
type Delivery = Box<dyn FnOnce()>;

thread_local! {
    /// The work that was asked for in this poll. It is present only while a relay's future is polled.
    static ASKED: RefCell<Option<Vec<Work>>> = const { RefCell::new(None) };
}

/// Blocking work has panicked, or the runtime shut down before it began.
#[derive(Debug, thiserror::Error)]
#[error("the tool panicked")]
pub struct Panicked;

/// Whether the caller is being polled by a [`Relay`], in which [`unblock`] costs next to nothing.
pub fn is_in_relay() -> bool {
    ASKED.with_borrow(Option::is_some)
}

/// Runs `work` on a thread that may block, whether or not the result is awaited. In a [`Relay`] it
/// begins when the present poll returns, and elsewhere at once.
pub fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Result<T, Panicked>> {
    let (sender, receiver) = oneshot::channel();
    let work: Work = Box::new(move || {
        let result = catch_unwind(AssertUnwindSafe(work));
        Box::new(move || _ = result.map(|result| sender.send(result)))
    });
    ASKED.with_borrow_mut(|asked| match asked {
        Some(asked) => asked.push(work),
        None => drop(tokio::task::spawn_blocking(move || work()())),
    });
    receiver.map_err(|_| Panicked)
}

/// A future that is also polled by the threads which do its [`unblock`] work. Dropping the relay
/// drops the future, and first waits for the end of any such poll.
pub struct Relay<T: Send + 'static>(Arc<Shared<T>>);

struct Shared<T> {
    state: Mutex<State<T>>,
    poll_ended: Condvar,
}

struct State<T> {
    stage: Stage<T>,
    /// Whether the future has been woken since its latest poll began.
    is_woken: bool,
    /// The waker of the task that awaits the relay. It is absent once the relay is being dropped.
    owner: Option<Waker>,
}

enum Stage<T> {
    Free(BoxFuture<'static, T>),
    /// Some thread has taken the future to poll it.
    Taken,
    /// The future has ended. Its outcome is here until the owner takes it.
    Ended(Option<thread::Result<T>>),
}

impl<T: Send + 'static> Relay<T> {
    pub fn new(future: BoxFuture<'static, T>) -> Self {
        let state = State { stage: Stage::Free(future), is_woken: false, owner: None };
        Self(Arc::new(Shared { state: Mutex::new(state), poll_ended: Condvar::new() }))
    }
}

impl<T> State<T> {
    fn take_future(&mut self) -> Option<BoxFuture<'static, T>> {
        self.owner.as_ref()?;
        match std::mem::replace(&mut self.stage, Stage::Taken) {
            Stage::Free(future) => Some(future),
            other => {
                self.stage = other;
                None
            }
        }
    }
}

impl<T: Send + 'static> Shared<T> {
    /// Polls the future once. Returns its next stage, and the work that it has asked for.
    fn poll(self: &Arc<Self>, mut future: BoxFuture<'static, T>) -> (Stage<T>, Vec<Work>) {
        self.state.lock().is_woken = false;
        let waker = Waker::from(self.clone());
        let outer = ASKED.replace(Some(Vec::new()));
        let polled = catch_unwind(AssertUnwindSafe(|| {
            match future.poll_unpin(&mut Context::from_waker(&waker)) {
                Poll::Ready(output) => Stage::Ended(Some(Ok(output))),
                Poll::Pending => Stage::Free(future),
            }
        }));
        let asked = ASKED.replace(outer).unwrap_or_default();
        (polled.unwrap_or_else(|panic| Stage::Ended(Some(Err(panic)))), asked)
    }

    /// Ends a thread's turn with the future, and wakes the owner if it has anything to do.
    fn give_back(&self, stage: Stage<T>) {
        let mut state = self.state.lock();
        let is_due = state.is_woken || matches!(stage, Stage::Ended(_));
        state.stage = stage;
        let owner = state.owner.as_ref().filter(|_| is_due).cloned();
        drop(state);
        self.poll_ended.notify_all();
        if let Some(owner) = owner {
            owner.wake();
        }
    }

    fn start_workers(self: &Arc<Self>, asked: impl IntoIterator<Item = Work>) {
        for work in asked {
            let shared = self.clone();
            tokio::task::spawn_blocking(move || {
                let mut next = Some(work);
                while let Some(work) = next {
                    next = shared.take_turn(work());
                }
            });
        }
    }

    /// Delivers a result, and polls the future unless another thread is doing so. Returns the work
    /// that this thread is to do next.
    fn take_turn(self: &Arc<Self>, deliver: Delivery) -> Option<Work> {
        let future = self.state.lock().take_future();
        deliver();
        let (mut stage, mut asked) = self.poll(future?);
        for _ in 1..MAX_POLLS_WITHOUT_WORK {
            (stage, asked) = match stage {
                Stage::Free(future) if asked.is_empty() && self.state.lock().is_woken => {
                    self.poll(future)
                }
                _ => break,
            };
        }
        self.give_back(stage);
        let mut asked = asked.into_iter();
        let own = asked.next();
        self.start_workers(asked);
        own
    }
}

impl<T: Send + 'static> Wake for Shared<T> {
    fn wake(self: Arc<Self>) {
        let mut state = self.state.lock();
        state.is_woken = true;
        // A thread that has the future looks at the flag when it gives the future back.
        let owner = state.owner.as_ref().filter(|_| matches!(state.stage, Stage::Free(_))).cloned();
        drop(state);
        if let Some(owner) = owner {
            owner.wake();
        }
    }
}

impl<T: Send + 'static> Future for Relay<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let shared = &self.0;
        let mut state = shared.state.lock();
        state.owner = Some(context.waker().clone());
        let outcome = if let Some(future) = state.take_future() {
            drop(state);
            let (mut stage, asked) = shared.poll(future);
            let outcome = stage.take_outcome();
            shared.give_back(stage);
            shared.start_workers(asked);
            outcome
        } else {
            state.stage.take_outcome()
        };
        match outcome {
            Some(outcome) => Poll::Ready(outcome.unwrap_or_else(|panic| resume_unwind(panic))),
            None => Poll::Pending,
        }
    }
}

impl<T> Stage<T> {
    fn take_outcome(&mut self) -> Option<thread::Result<T>> {
        match self {
            Self::Ended(outcome) => outcome.take(),
            _ => None,
        }
    }
}

impl<T: Send + 'static> Drop for Relay<T> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.owner = None;
        self.0.poll_ended.wait_while(&mut state, |state| matches!(state.stage, Stage::Taken));
        let stage = std::mem::replace(&mut state.stage, Stage::Ended(None));
        // Dropping the future may wake it, which takes the lock.
        drop(state);
        drop(stage);
    }
}
