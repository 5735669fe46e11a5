//! A server's work on the batches in its queue, which it may share with other nodes.
//!
//! `claims.rs` claims jobs under one lease and hands in their outcomes, `shares.rs` decides how many,
//! and `claimed_job.rs` runs one. When the lease is lost, the worker drops all that it has, and starts
//! again under a new one.

mod claimed_job;
mod claims;
mod shares;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use toolcell_runtime::Slots;
use toolcell_server::{Batches, OnResult};
use toolcell_store::Store;
use toolcell_store::queue::{Queue, QueueError};

use self::claims::Claims;
use crate::Cell;

/// A node learns within this time of what was submitted to another, or was cancelled there.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

struct Worker {
    cell: Cell,
    journal: Arc<Store>,
    queue: Arc<Queue>,
    /// This is notified when a request to this node has changed the queue.
    changed: Arc<Notify>,
    slots: Slots,
    /// Once this is cancelled, no more jobs start.
    drain: CancellationToken,
    /// Once this is cancelled, the jobs that are running are interrupted.
    abort: CancellationToken,
    on_result: OnResult,
}

/// Returns the queue of a cell's server and its worker. A cell without a journal has neither.
pub fn for_server(cell: &Cell, [drain, abort]: [CancellationToken; 2]) -> Option<Batches> {
    let (cell, journal) = (cell.clone(), cell.store.clone()?);
    let changed = Arc::new(Notify::new());
    let notifier = changed.clone();
    let queue = Queue::new(journal.clone(), move || notifier.notify_one());
    let queue = Arc::new(queue.with_grants(cell.executor.settings.grants.clone()));
    Some(Batches {
        queue: queue.clone(),
        worker: Box::new(move |slots, on_result| {
            let slots = slots.for_batches();
            let worker = Worker { cell, journal, queue, changed, slots, drain, abort, on_result };
            Box::pin(Arc::new(worker).run())
        }),
    })
}

impl Worker {
    async fn run(self: Arc<Self>) {
        while !self.drain.is_cancelled() {
            if self.queue.is_in_use() {
                match self.ask(Queue::host).await {
                    Ok(host) => Claims::new(self.clone(), host).work().await,
                    Err(error) => tracing::debug!("this node has no lease yet: {error}"),
                }
            }
            let change = tokio::time::timeout(POLL_INTERVAL, self.changed.notified());
            self.drain.run_until_cancelled(change).await;
        }
    }

    async fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Queue) -> Result<T, QueueError> + Send + 'static,
    ) -> Result<T, QueueError> {
        let queue = self.queue.clone();
        let outcome = tokio::task::spawn_blocking(move || work(&queue)).await;
        outcome.map_err(|panic| QueueError::Failed(panic.to_string()))?
    }
}
