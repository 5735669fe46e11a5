//! Makes a run's calls on one resource happen in the order issued, except that reads overlap.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::RwLock;
use tokio::task::unconstrained;
use toolcell_protocol::{CallError, CallErrorKind};

use super::{ActiveCall, Gate};
use crate::tools::{Effect, OrderPermit, PreparedCall};

/// This many reads of the run's files may overlap. Each may hold a thread and a whole file.
const MAX_FILE_READERS: u32 = 8;
/// Empty queues are dropped once there are this many queues.
const MAX_QUEUES: usize = 1024;

#[derive(PartialEq, Eq, Hash)]
pub enum Resource {
    Files,
    /// What tools keep between calls. Even reads do not overlap here, since they may turn a page.
    KeptState,
    /// A declared resource is kept as the hash of its name, since a script chooses how long the
    /// name is.
    Declared(blake3::Hash),
}

#[derive(Default)]
pub struct CallOrder(Mutex<HashMap<Resource, Arc<RwLock<()>>>>);

impl CallOrder {
    /// Waits for the earlier calls on `resource`. The call takes its place in the queue when the
    /// future is first polled.
    pub async fn wait(&self, resource: Resource, effect: Effect) -> OrderPermit {
        let queue = {
            let mut queues = self.0.lock();
            if queues.len() >= MAX_QUEUES {
                queues.retain(|_, queue| Arc::strong_count(queue) > 1);
            }
            let readers = match resource {
                Resource::Files => MAX_FILE_READERS,
                Resource::KeptState => 1,
                Resource::Declared(_) => u16::MAX.into(),
            };
            queues
                .entry(resource)
                .or_insert_with(|| Arc::new(RwLock::with_max_readers((), readers)))
                .clone()
        };
        // The lock is fair. Without `unconstrained`, tokio could make the first poll yield before
        // the call has joined the queue.
        match effect {
            Effect::Read => Arc::new(unconstrained(queue.read_owned()).await),
            Effect::Write => Arc::new(unconstrained(queue.write_owned()).await),
        }
    }
}

/// Returns what a call touches, if its tool works on files, keeps state or declares a resource.
pub fn resource_of(call: &PreparedCall) -> Result<Option<Resource>, CallError> {
    let tool = call.tool();
    let declared =
        tool.effects.resource_of(&call.arguments, &tool.input_schema).map_err(|why| {
            CallError::new(
                CallErrorKind::Failed,
                format!("{} is wrongly declared: {why}", tool.name),
            )
        })?;
    let declared = declared.map(|name| Resource::Declared(blake3::hash(name.as_bytes())));
    let own = tool.uses_files.then_some(Resource::Files);
    Ok(own.or(tool.keeps_state.then_some(Resource::KeptState)).or(declared))
}

impl Gate {
    /// Waits for the earlier calls on `resource`. A new call of a resumed run also waits until the
    /// replay has caught up, so that it is not made if the replay diverges.
    pub(super) async fn wait_in_order(
        &self,
        resource: Option<Resource>,
        effect: Effect,
        call: &mut ActiveCall<'_>,
    ) {
        if let Some(resource) = resource {
            call.order_permit = Some(self.order.wait(resource, effect).await);
        }
        if !call.is_replayed {
            self.log.replay_log.caught_up().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A call is a resource's key, whether it writes, and how often it yields before it acts.
    type TestCall = (u8, bool, u64);

    /// Makes the calls together, and returns the number of the last write that each one saw.
    fn gather(calls: &[TestCall]) -> Vec<Option<usize>> {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let order = &CallOrder::default();
        let values = &Mutex::new([None; 3]);
        let call = |(number, &(key, is_write, delay)): (usize, &TestCall)| async move {
            let effect = if is_write { Effect::Write } else { Effect::Read };
            let _permit = order.wait(Resource::Declared(blake3::hash(&[key])), effect).await;
            for _ in 0..delay {
                tokio::task::yield_now().await;
            }
            let value = &mut values.lock()[usize::from(key)];
            if is_write { value.replace(number) } else { *value }
        };
        runtime.block_on(futures::future::join_all(calls.iter().enumerate().map(call)))
    }

    proptest! {
        #[test]
        fn gathered_calls_see_what_they_would_one_by_one(
            calls in prop::collection::vec((0..3u8, any::<bool>(), 0..50u64), 1..200)
        ) {
            let seen = gather(&calls);
            for (number, (key, ..)) in calls.iter().enumerate() {
                let writes_key = |(other, is_write, _): &TestCall| other == key && *is_write;
                prop_assert_eq!(seen[number], calls[..number].iter().rposition(writes_key));
            }
        }
    }
}
