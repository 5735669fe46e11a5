//! The state that one tenant's handlers share, and the room that it gives to runs and messages.

use std::sync::Arc;

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::TaskTracker;
use toolcell_agent::Service;
use toolcell_runtime::{Dispatcher, QueuePlace, RunError};
use toolcell_store::access::Audit;

use crate::agent::Conversations;
use crate::metrics::Metrics;
use crate::problem::Problem;

/// The memory for messages that have no answer yet. A client need not wait for an answer, so the
/// cap on connections does not bound them.
pub const MAX_UNANSWERED_BYTES: usize = 256 << 20;
/// A message counts as at least this large, so that at most 1,024 are unanswered at once.
const MIN_MESSAGE_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct App {
    pub tenant: Arc<str>,
    pub audit: Option<Audit>,
    /// Where the tenant's state is, unless the user has no home folder.
    pub storage: Option<toolcell_store::Storage>,
    /// How many runs may be running or queued.
    pub queue_places: usize,
    pub dispatcher: Arc<Dispatcher>,
    pub metrics: Arc<Metrics>,
    /// The queue of batches, unless the journal is off.
    pub queue: Option<Arc<toolcell_store::queue::Queue>>,
    pub conversations: Arc<Conversations>,
    #[cfg(feature = "bots")]
    pub bots: toolcell_bots::Bots,
    /// The memory for large bodies that are still arriving, with one permit for each byte.
    pub body_budget: Arc<Semaphore>,
    /// The room for unanswered messages, with one permit for each byte.
    pub message_budget: Arc<Semaphore>,
    /// The tasks of [`App::run_detached`], which a shutdown waits for.
    pub detached_tasks: TaskTracker,
}

impl App {
    /// Takes a place in the queue for one run. A full queue is counted in the metrics.
    pub fn reserve_place(&self) -> Result<QueuePlace, RunError> {
        let place = self.dispatcher.reserve();
        if matches!(place, Err(RunError::Busy(_))) {
            self.metrics.refused.inc();
        }
        place
    }

    /// Does `work` in a task of its own. A handler is dropped when its client leaves, which could
    /// otherwise stop the work between a change and its record in the journal.
    pub async fn run_detached<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Problem>> + Send + 'static,
    ) -> Result<T, Problem> {
        let outcome = self.detached_tasks.spawn(work).await;
        outcome.map_err(|error| Problem(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
    }

    /// Returns the service, unless the server has no agent or is shutting down.
    pub fn service_for_new_work(&self) -> Result<&Service, Problem> {
        let service = self.conversations.service()?;
        if self.dispatcher.is_draining() {
            return Err(RunError::Draining.into());
        }
        Ok(service)
    }

    /// Takes the room for a message of this size until it has its answer.
    pub fn reserve_for_message(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Problem> {
        let room = self.message_budget.clone();
        room.try_acquire_many_owned(bytes.max(MIN_MESSAGE_BYTES) as u32).map_err(|_| {
            let why = "too many messages wait for their answers";
            self.metrics.refused.inc();
            self.dispatcher.refusals.note(why);
            Problem(StatusCode::TOO_MANY_REQUESTS, format!("{why}; try again shortly"))
        })
    }
}
