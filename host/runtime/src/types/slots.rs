//! The `--jobs` slots of a server, and how its tenants share them.
//!
//! A script keeps its slot until it stops, so a slot cannot be taken back for a tenant that comes
//! later. Some are therefore kept free: a tenant gets at most about two thirds of what the others
//! leave. A slot that becomes free goes to the tenant that has the fewest.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Turns;

/// One tenant's share of a server's slots. Clones are the same share.
#[derive(Clone)]
pub struct Slots {
    pool: Arc<Mutex<Pool>>,
    index: usize,
    turns: Turns,
    priority: Priority,
}

#[derive(Clone, Copy, PartialEq)]
enum Priority {
    Request,
    Batch,
}

struct Pool {
    count: usize,
    free: usize,
    /// How many slots have been given out so far.
    served: u64,
    shares: Vec<Share>,
}

#[derive(Default)]
struct Share {
    limit: usize,
    held: usize,
    last_served: u64,
    /// The runs that wait, by their priority.
    waiting: [VecDeque<oneshot::Sender<Permit>>; 2],
}

/// One slot, which is given back when this is dropped.
pub(super) struct Permit {
    pool: Arc<Mutex<Pool>>,
    index: usize,
}

impl Slots {
    /// Makes `count` slots, and returns the share of their first tenant.
    pub fn new(count: usize) -> Self {
        let shares = vec![Share { limit: count, ..Share::default() }];
        let pool = Arc::new(Mutex::new(Pool { count, free: count, served: 0, shares }));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { pool, index: 0, turns: Turns::new(cores), priority: Priority::Request }
    }

    /// Returns the share of one more tenant, which never holds more than `limit` slots.
    pub fn add_tenant(&self, limit: usize) -> Self {
        let mut pool = self.pool.lock();
        let limit = limit.min(pool.count);
        pool.shares.push(Share { limit, ..Share::default() });
        let index = pool.shares.len() - 1;
        Self { pool: self.pool.clone(), index, turns: self.turns.add_tenant(), ..*self }
    }

    /// Returns this share as the jobs of batches use it. They wait behind the tenant's requests, and
    /// leave those one slot unless there is no other.
    pub fn for_batches(&self) -> Self {
        Self { priority: Priority::Batch, ..self.clone() }
    }

    /// Returns the most slots that this tenant can ever hold.
    pub fn limit(&self) -> usize {
        self.pool.lock().shares[self.index].limit
    }

    /// Whether the server has other tenants too.
    pub fn is_shared(&self) -> bool {
        self.pool.lock().shares.len() > 1
    }

    /// Returns this tenant's share of the processors.
    pub fn turns(&self) -> &Turns {
        &self.turns
    }

    /// Waits for a slot. One tenant's runs get theirs in the order in which they asked.
    pub(super) async fn next_free(self) -> Permit {
        let granted = {
            let mut pool = self.pool.lock();
            if pool.may_take(self.index, self.priority) {
                pool.take(self.index);
                return Permit { pool: self.pool.clone(), index: self.index };
            }
            let (grant, granted) = oneshot::channel();
            let waiting = &mut pool.shares[self.index].waiting[self.priority as usize];
            // Runs that were cancelled must not pile up while no slot becomes free.
            if waiting.len() == waiting.capacity() {
                waiting.retain(|grant| !grant.is_closed());
            }
            waiting.push_back(grant);
            granted
        };
        granted.await.expect("the pool keeps every sender until it has a slot for it")
    }
}

impl Pool {
    fn may_take(&self, index: usize, priority: Priority) -> bool {
        let Share { held, limit, .. } = self.shares[index];
        let spare = usize::from(priority == Priority::Batch && held > 0);
        let (held, free) = (held + spare, self.free.saturating_sub(spare));
        let is_alone = self.shares.len() == 1;
        free > 0 && held < limit && (is_alone || held <= 2 * (free - 1))
    }

    fn take(&mut self, index: usize) {
        self.free -= 1;
        self.served += 1;
        self.shares[index].held += 1;
        self.shares[index].last_served = self.served;
    }

    /// Takes a slot for the run that is next, if there is one that may have it.
    fn next_grant(&mut self) -> Option<(usize, oneshot::Sender<Permit>)> {
        loop {
            let next_of = |(index, share): (usize, &Share)| {
                let priority = [Priority::Request, Priority::Batch]
                    .into_iter()
                    .find(|priority| !share.waiting[*priority as usize].is_empty())?;
                let rank = (share.held, share.last_served);
                self.may_take(index, priority).then_some((rank, index, priority))
            };
            let next = self.shares.iter().enumerate().filter_map(next_of);
            let (_, index, priority) = next.min_by_key(|(rank, ..)| *rank)?;
            let grant = self.shares[index].waiting[priority as usize].pop_front()?;
            if !grant.is_closed() {
                self.take(index);
                return Some((index, grant));
            }
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let grants = {
            let mut pool = self.pool.lock();
            pool.free += 1;
            pool.shares[self.index].held -= 1;
            Vec::from_iter(std::iter::from_fn(|| pool.next_grant()))
        };
        // The lock is free by now, since a permit whose run has just left is dropped here.
        for (index, grant) in grants {
            grant.send(Self { pool: self.pool.clone(), index }).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::BoxFuture;

    use super::*;

    fn take_all(slots: &Slots) -> Vec<Permit> {
        std::iter::from_fn(|| slots.clone().next_free().now_or_never()).collect()
    }

    fn waiting(slots: &Slots) -> BoxFuture<'static, Permit> {
        let mut next = slots.clone().next_free().boxed();
        assert!((&mut next).now_or_never().is_none());
        next
    }

    #[test]
    fn a_tenant_that_is_alone_gets_every_slot() {
        assert_eq!(take_all(&Slots::new(8)).len(), 8);
    }

    #[test]
    fn a_flood_leaves_slots_for_those_who_come_later() {
        let first = Slots::new(64);
        let tenants = [first.add_tenant(64), first.add_tenant(64), first.add_tenant(64), first];
        let held = tenants.each_ref().map(take_all);
        assert_eq!(held.each_ref().map(Vec::len), [43, 14, 5, 1]);
    }

    #[test]
    fn a_batch_leaves_a_slot_for_a_request_and_waits_behind_requests() {
        let alone = Slots::new(8);
        for slots in [Slots::new(8).add_tenant(8), alone] {
            let mut held = take_all(&slots.for_batches());
            let _job = waiting(&slots.for_batches());
            let for_requests = take_all(&slots);
            assert_eq!(for_requests.len(), 1);
            let request = waiting(&slots);
            held.pop();
            assert!(request.now_or_never().is_some());
        }
        assert_eq!(take_all(&Slots::new(1).for_batches()).len(), 1);
    }

    #[test]
    fn a_tenant_stays_within_its_own_limit() {
        assert_eq!(take_all(&Slots::new(8).add_tenant(2)).len(), 2);
    }

    #[test]
    fn tenants_take_turns_however_many_runs_one_of_them_has_queued() {
        let flood = Slots::new(1);
        let other = flood.add_tenant(1);
        let held = take_all(&flood);
        let mut queued = Vec::from_iter((0..50).map(|_| waiting(&flood)));
        let (next, after_it) = (waiting(&other), waiting(&other));
        drop(held);
        drop(next.now_or_never().expect("the other tenant is first"));
        drop(queued.remove(0).now_or_never().expect("the flood is second"));
        assert!(after_it.now_or_never().is_some());
    }

    #[test]
    fn a_run_that_leaves_the_queue_loses_no_slot() {
        let slots = Slots::new(1);
        let held = take_all(&slots);
        let (early, late, last) = (waiting(&slots), waiting(&slots), waiting(&slots));
        drop((early, held, late));
        assert!(last.now_or_never().is_some());
        assert_eq!(take_all(&slots).len(), 1);
    }
}
