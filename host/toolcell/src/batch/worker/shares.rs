//! Decides how many jobs a node claims of each batch.

use std::collections::HashMap;
use std::time::Duration;

/// Only a batch whose jobs end within this time has more claimed than can start. Longer jobs are
/// left to whichever node is free first.
const SHORT_JOB: Duration = Duration::from_secs(1);
const MAX_CLAIMED_AHEAD: usize = 256;

pub struct Shares {
    jobs_at_once: usize,
    batches: HashMap<i64, Share>,
    /// How many jobs have been chosen so far.
    served: u64,
}

#[derive(Default)]
struct Share {
    claimed: usize,
    /// How many short jobs have ended since the last choice.
    short_jobs: usize,
    last_served: u64,
}

impl Shares {
    pub fn new(jobs_at_once: usize) -> Self {
        Self { jobs_at_once, batches: HashMap::new(), served: 0 }
    }

    pub fn note_claim(&mut self, batch: i64) {
        self.batches.entry(batch).or_default().claimed += 1;
    }

    /// A job that got no result has no `running_time`.
    pub fn note_end(&mut self, batch: i64, running_time: Option<Duration>) {
        let share = self.batches.entry(batch).or_default();
        share.claimed -= 1;
        share.short_jobs += usize::from(running_time.is_some_and(|time| time < SHORT_JOB));
    }

    /// Returns how many jobs to claim of each batch in `free`. Each job goes to the batch of which
    /// the node has the fewest.
    pub fn choose(&mut self, free: Vec<i64>) -> Vec<(i64, usize)> {
        self.batches.retain(|key, share| share.claimed > 0 || free.contains(key));
        let claimed = self.batches.values().map(|share| share.claimed).sum::<usize>();
        let short_jobs = self.batches.values().map(|share| share.short_jobs).sum::<usize>();
        let room = self.jobs_at_once + (2 * short_jobs).min(MAX_CLAIMED_AHEAD);
        let equal_part = self.jobs_at_once.div_ceil(free.len().max(1));
        let mut wanted = Vec::from_iter(free.into_iter().map(|key| (key, 0)));
        for total in claimed..room {
            let rank = |(key, count): &(i64, usize)| {
                let none = Share::default();
                let share = self.batches.get(key).unwrap_or(&none);
                let count = share.claimed + count;
                let fits = total < self.jobs_at_once || share.short_jobs > 0 || count < equal_part;
                fits.then_some((count, share.last_served))
            };
            let ranked = wanted.iter_mut().filter_map(|batch| Some((rank(batch)?, batch)));
            let Some((_, (key, count))) = ranked.min_by_key(|(rank, _)| *rank) else { break };
            *count += 1;
            self.served += 1;
            self.batches.entry(*key).or_default().last_served = self.served;
        }
        self.batches.values_mut().for_each(|share| share.short_jobs = 0);
        wanted.retain(|(_, count)| *count > 0);
        wanted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_short_jobs_are_claimed_ahead_and_long_ones_still_get_their_part() {
        let mut shares = Shares::new(4);
        assert_eq!(shares.choose(vec![1]), [(1, 4)]);
        for (running_time, wanted) in [(SHORT_JOB, (2, 2)), (Duration::ZERO, (10, 2))] {
            (0..4).for_each(|_| shares.note_claim(1));
            (0..4).for_each(|_| shares.note_end(1, Some(running_time)));
            assert_eq!(shares.choose(vec![1, 2]), [(1, wanted.0), (2, wanted.1)]);
        }
    }

    #[test]
    fn batches_take_turns_at_one_slot() {
        let mut shares = Shares::new(1);
        let chosen = [(); 4].map(|()| shares.choose(vec![1, 2, 3])[0].0);
        assert_eq!(chosen, [1, 2, 3, 1]);
    }
}
