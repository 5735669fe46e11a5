//! Makes a run's calls on one resource happen in the order issued, except that reads overlap.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::RwLock;
use tokio::task::unconstrained;

use crate::Effect;

/// Reads of the run's files at a time. Each may hold a thread and a whole file.
const MAX_FILE_READERS: u32 = 8;
/// Queues that nobody is in are dropped once there are this many.
const MAX_QUEUES: usize = 1024;

/// The next call goes when every clone is dropped, which is when the work is really over.
pub type OrderPermit = Arc<dyn Send + Sync>;

#[derive(PartialEq, Eq, Hash)]
pub enum Resource {
    Files,
    /// By its hash, since a script chooses how long the name is.
    Declared(blake3::Hash),
}

#[derive(Default)]
pub struct Order(Mutex<HashMap<Resource, Arc<RwLock<()>>>>);

impl Order {
    /// Its place is taken when it is first polled.
    pub async fn wait(&self, resource: Resource, effect: Effect) -> OrderPermit {
        let queue = {
            let mut queues = self.0.lock();
            if queues.len() >= MAX_QUEUES {
                queues.retain(|_, queue| Arc::strong_count(queue) > 1);
            }
            let readers =
                if resource == Resource::Files { MAX_FILE_READERS } else { u16::MAX.into() };
            queues
                .entry(resource)
                .or_insert_with(|| Arc::new(RwLock::with_max_readers((), readers)))
                .clone()
        };
        // The lock is fair. Unconstrained, the first poll always takes its place in the queue.
        match effect {
            Effect::Read => Arc::new(unconstrained(queue.read_owned()).await),
            Effect::Write => Arc::new(unconstrained(queue.write_owned()).await),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
            #[test]
            fn gathered_calls_see_what_they_would_one_by_one(calls in prop::collection::vec((0..3u8, any::<bool>(), 0..50u64), 1..200)) {
                let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
                let (order, values) = (&Order::default(), &Mutex::new([None; 3]));
                let call = |(number, &(key, is_write, delay)): (usize, &(u8, bool, u64))| async move {
                    let effect = if is_write { Effect::Write } else { Effect::Read };
                    let _turn = order.wait(Resource::Declared(blake3::hash(&[key])), effect).await;
                    for _ in 0..delay {
     tokio::task::yield_now().await;
    }
                    let value = &mut values.lock()[usize::from(key)];
                    if is_write { value.replace(number) } else { *value }
                };
                let seen = runtime.block_on(futures::future::join_all(calls.iter().enumerate().map(call)));
                for (number, (key, ..)) in calls.iter().enumerate() {
                    let last_write = calls[..number].iter().rposition(|(other, is_write, _)| other == key && *is_write);
                    prop_assert_eq!(seen[number], last_write);
                }
            }
        }
}
