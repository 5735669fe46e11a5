//! Shares a server's processors among its tenants.
//!
//! Scripts on `wasi` and the handlers of requests all run on the same worker threads, one for each
//! core. A tenant's tasks therefore take turns: while another tenant is active, only so many of
//! them are polled at once that one worker stays free, and a short request finds it waiting.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A tenant counts as active for this long after its last turn.
const ACTIVE_FOR: Duration = Duration::from_secs(10);
/// A tenant counts as busy for this long after one of its tasks had to wait for a turn.
const BUSY_FOR: Duration = Duration::from_millis(100);

thread_local! {
    /// Whether this thread is in a turn, which then covers every future that it polls.
    static HAS_TURN: Cell<bool> = const { Cell::new(false) };
}

/// One tenant's share of the processors. Clones are the same share.
#[derive(Clone)]
pub struct Turns {
    cores: Arc<Mutex<Cores>>,
    index: usize,
}

struct Cores {
    count: usize,
    next_ticket: u64,
    shares: Vec<Share>,
}

#[derive(Default)]
struct Share {
    in_turn: usize,
    last_turn: Option<Instant>,
    last_wait: Option<Instant>,
    /// The tasks that wait for a turn, by their tickets.
    waiting: BTreeMap<u64, Waker>,
}

/// One task's place among those that take turns.
pub struct TurnTaker {
    turns: Turns,
    /// A task keeps its ticket until it has had its turn, so that it cannot be overtaken for ever.
    ticket: Option<u64>,
}

struct Turn<'a>(&'a Turns);

impl Turns {
    pub(super) fn new(count: usize) -> Self {
        let cores = Cores { count, next_ticket: 0, shares: vec![Share::default()] };
        Self { cores: Arc::new(Mutex::new(cores)), index: 0 }
    }

    pub(super) fn add_tenant(&self) -> Self {
        let mut cores = self.cores.lock();
        cores.shares.push(Share::default());
        Self { cores: self.cores.clone(), index: cores.shares.len() - 1 }
    }

    pub fn taker(&self) -> TurnTaker {
        TurnTaker { turns: self.clone(), ticket: None }
    }

    /// Polls `work` only in this tenant's turns.
    pub async fn run<T>(self, work: impl Future<Output = T>) -> T {
        let (mut taker, mut work) = (self.taker(), pin!(work));
        poll_fn(|context| taker.poll(context, |context| work.as_mut().poll(context))).await
    }

    /// Changes this tenant's share, and wakes as many of its tasks as there is room for then.
    fn change_and_wake(&self, change: impl FnOnce(&mut Share)) {
        let woken = {
            let mut cores = self.cores.lock();
            change(&mut cores.shares[self.index]);
            if cores.shares[self.index].waiting.is_empty() {
                return;
            }
            let room = cores.room(self.index, Instant::now());
            let waiting = &mut cores.shares[self.index].waiting;
            Vec::from_iter(std::iter::from_fn(|| waiting.pop_first()).take(room))
        };
        woken.into_iter().for_each(|(_, waker)| waker.wake());
    }
}

impl Cores {
    /// Returns how many more of a tenant's tasks may be polled now. The busy tenants have equal
    /// parts of all cores but one, and each can always use one.
    fn room(&self, index: usize, now: Instant) -> usize {
        let others = self.shares.iter().enumerate().filter(|(other, _)| *other != index);
        let is_within = |span, time: Option<Instant>| time.is_some_and(|time| now - time < span);
        if !others.clone().any(|(_, share)| is_within(ACTIVE_FOR, share.last_turn)) {
            return usize::MAX;
        }
        let busy = 1 + others.filter(|(_, share)| is_within(BUSY_FOR, share.last_wait)).count();
        ((self.count - 1) / busy).max(1).saturating_sub(self.shares[index].in_turn)
    }
}

impl TurnTaker {
    pub fn is_of(&self, turns: &Turns) -> bool {
        self.turns.index == turns.index
    }

    /// Calls `poll` if the tenant may have another turn now, and otherwise waits for that.
    pub fn poll<T>(
        &mut self,
        context: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        if HAS_TURN.get() {
            return poll(context);
        }
        let (index, now) = (self.turns.index, Instant::now());
        let mut cores = self.turns.cores.lock();
        if cores.room(index, now) == 0 {
            cores.next_ticket += 1;
            let ticket = *self.ticket.get_or_insert(cores.next_ticket);
            cores.shares[index].waiting.insert(ticket, context.waker().clone());
            cores.shares[index].last_wait = Some(now);
            return Poll::Pending;
        }
        let share = &mut cores.shares[index];
        let _stale_waker = self.ticket.take().and_then(|ticket| share.waiting.remove(&ticket));
        share.in_turn += 1;
        share.last_turn = Some(now);
        drop(cores);
        HAS_TURN.set(true);
        let _turn = Turn(&self.turns);
        poll(context)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        HAS_TURN.set(false);
        self.0.change_and_wake(|share| share.in_turn -= 1);
    }
}

/// A task that was woken for a turn and then ends passes that turn on.
impl Drop for TurnTaker {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.turns.change_and_wake(|share| drop(share.waiting.remove(&ticket)));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    use std::task::Wake;

    use super::*;

    #[derive(Default)]
    struct Woken(AtomicBool);

    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, SeqCst);
        }
    }

    /// Calls `work` in a turn, as another worker would. Returns `None` if there is no turn.
    fn in_turn<T: Send>(turns: &Turns, work: impl FnOnce() -> T + Send) -> Option<T> {
        let poll = || {
            let mut context = Context::from_waker(Waker::noop());
            match turns.taker().poll(&mut context, |_| Poll::Ready(work())) {
                Poll::Ready(outcome) => Some(outcome),
                Poll::Pending => None,
            }
        };
        std::thread::scope(|scope| scope.spawn(poll).join().unwrap())
    }

    /// Returns how many turns a tenant gets at once, of at most `wanted`.
    fn at_once(turns: &Turns, wanted: usize) -> usize {
        let more = || in_turn(turns, || 1 + at_once(turns, wanted - 1));
        if wanted == 0 { 0 } else { more().unwrap_or_default() }
    }

    #[test]
    fn a_flood_has_every_core_until_another_tenant_is_active_and_then_leaves_one() {
        let flood = Turns::new(8);
        let other = flood.add_tenant();
        assert_eq!(at_once(&flood, 8), 8);
        assert_eq!(at_once(&other, 1), 1);
        assert_eq!(at_once(&flood, 8), 7);
    }

    #[test]
    fn busy_tenants_have_equal_parts_and_each_has_at_least_one_core() {
        let now = Instant::now();
        let busy = || Share { last_turn: Some(now), last_wait: Some(now), ..Share::default() };
        for (count, tenants, part) in [(9, 2, 4), (9, 4, 2), (2, 5, 1), (1, 2, 1)] {
            let shares = Vec::from_iter((0..tenants).map(|_| busy()));
            let cores = Cores { count, next_ticket: 0, shares };
            assert_eq!(cores.room(0, now), part);
            assert_eq!(cores.room(0, now + BUSY_FOR), (count - 1).max(1));
            assert_eq!(cores.room(0, now + ACTIVE_FOR), usize::MAX);
        }
    }

    #[test]
    fn the_first_task_that_waits_is_woken_and_passes_its_turn_on_if_it_ends() {
        let flood = Turns::new(2);
        at_once(&flood.add_tenant(), 1);
        let woken = [(); 2].map(|()| Arc::new(Woken::default()));
        let mut takers = [flood.taker(), flood.taker()];
        in_turn(&flood, || {
            HAS_TURN.set(false);
            for (taker, woken) in takers.iter_mut().zip(&woken) {
                let waker = Waker::from(woken.clone());
                let polled = taker.poll(&mut Context::from_waker(&waker), |_| Poll::Ready(()));
                assert!(polled.is_pending());
            }
        });
        let seen = || woken.each_ref().map(|woken| woken.0.load(SeqCst));
        assert_eq!(seen(), [true, false]);
        let [first, _second] = takers;
        drop(first);
        assert_eq!(seen(), [true, true]);
    }
}
