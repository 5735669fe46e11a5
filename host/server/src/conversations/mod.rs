//! The routes under `/v1/conversations`, which only translate between HTTP and the agent's service.
//!
//! | Module | Job |
//! |---|---|
//! | `access` | who may see conversations, and which one a path names |
//! | `reading` | list conversations, and show one with its tasks, events and trace |
//! | `messages` | start a conversation, and take its messages |
//! | `control` | cancel, approve, deny and resume |
//! | `reply` | answer with a task's outcome, its events, or only its id |

mod access;
mod control;
mod messages;
mod reading;
mod reply;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use toolcell_agent::home::Home;
use toolcell_agent::{AgentError, Service};
use toolcell_runtime::RunError;

pub use self::control::{go_on_after_answer, waiting_for_run};
use crate::App;
use crate::problem::Problem;

/// The name under which this server's messages are stored, and by which the owner grants it tools.
const ENTRANCE: &str = "http";
/// The memory for messages that have no answer yet. A client need not wait for an answer, so the
/// cap on connections does not bound them.
const MAX_UNANSWERED_BYTES: usize = 256 << 20;
/// A message counts as at least this large, so that at most 1,024 are unanswered at once.
const MIN_MESSAGE_BYTES: usize = 256 << 10;

pub struct Conversations {
    /// The owner can read conversations without an agent. A user with no home folder has none.
    home: Option<Arc<Home>>,
    service: Option<Service>,
    /// There is one permit for each byte of `MAX_UNANSWERED_BYTES`.
    room: Arc<Semaphore>,
}

pub fn routes() -> Router<App> {
    Router::new()
        .route("/v1/conversations", get(reading::list).post(messages::start))
        .route("/v1/conversations/{id}", get(reading::show))
        .route("/v1/conversations/{id}/messages", post(messages::send))
        .route("/v1/conversations/{id}/tasks/{task}", get(reading::task))
        .route("/v1/conversations/{id}/events", get(reading::events))
        .route("/v1/conversations/{id}/trace", get(reading::trace))
        .route("/v1/conversations/{id}/cancel", post(control::cancel))
        .route("/v1/conversations/{id}/approve", post(control::approve))
        .route("/v1/conversations/{id}/deny", post(control::deny))
        .route("/v1/conversations/{id}/resume", post(control::resume))
}

impl Conversations {
    pub fn new(home: Option<Arc<Home>>, service: Option<Service>) -> Self {
        let service = service.map(|service| service.entrance(ENTRANCE));
        let home = service.as_ref().map(|service| service.agent().home.clone()).or(home);
        Self { home, service, room: Arc::new(Semaphore::new(MAX_UNANSWERED_BYTES)) }
    }

    pub fn service(&self) -> Result<&Service, Problem> {
        self.service.as_ref().ok_or_else(|| {
            let why = "this server has no agent; start it as `toolcell serve --model NAME`, or put \
                       `http = [\"*\"]` under [entrances] in a config that names a model";
            Problem(StatusCode::NOT_IMPLEMENTED, why.into())
        })
    }

    /// Reads the archive on a thread that may block.
    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Home) -> Result<T, AgentError> + Send + 'static,
    ) -> Result<T, Problem> {
        let home = self.home.clone().ok_or_else(|| Problem::not_found("conversation"))?;
        let joined = tokio::task::spawn_blocking(move || read(&home)).await;
        Ok(joined.map_err(|panic| AgentError::Storage(panic.to_string()))??)
    }
}

impl App {
    /// Returns the service, unless the server has no agent or is shutting down.
    fn service_for_new_work(&self) -> Result<&Service, Problem> {
        let service = self.conversations.service()?;
        if self.dispatcher.is_draining() {
            return Err(RunError::Draining.into());
        }
        Ok(service)
    }

    /// Takes the room for a message of this size until it has its answer.
    fn reserve_for_message(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Problem> {
        let room = self.conversations.room.clone();
        room.try_acquire_many_owned(bytes.max(MIN_MESSAGE_BYTES) as u32).map_err(|_| {
            let why = "too many messages wait for their answers";
            self.metrics.refused.inc();
            self.dispatcher.refusals.note(why);
            Problem(StatusCode::TOO_MANY_REQUESTS, format!("{why}; try again shortly"))
        })
    }
}
