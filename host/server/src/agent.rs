//! The server's handle on the agent, and on the conversations that are stored.

use std::sync::Arc;

use axum::http::StatusCode;
use toolcell_agent::home::Home;
use toolcell_agent::{AgentError, Service};

use crate::problem::Problem;

/// The name under which this server's messages are stored, and by which the owner grants it tools.
pub const ENTRANCE: &str = "http";

pub struct Conversations {
    /// The owner can read conversations without an agent. A user with no home folder has none.
    pub home: Option<Arc<Home>>,
    service: Option<Service>,
}

impl Conversations {
    pub fn new(home: Option<Arc<Home>>, service: Option<Service>) -> Self {
        let service = service.map(|service| service.entrance(ENTRANCE));
        let home = service.as_ref().map(|service| service.agent().home.clone()).or(home);
        Self { home, service }
    }

    pub fn service(&self) -> Result<&Service, Problem> {
        self.service.as_ref().ok_or_else(|| {
            let why = "this server has no agent; start it as `toolcell serve --model NAME`, or put \
                       `http = [\"*\"]` under [entrances] in a config that names a model. A tenant \
                       needs a model in its own table";
            Problem(StatusCode::NOT_IMPLEMENTED, why.into())
        })
    }

    /// Reads the archive on a thread that may block.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Home) -> Result<T, AgentError> + Send + 'static,
    ) -> Result<T, Problem> {
        let home = self.home.clone().ok_or_else(|| Problem::not_found("conversation"))?;
        let joined = tokio::task::spawn_blocking(move || read(&home)).await;
        Ok(joined.map_err(|panic| AgentError::Storage(panic.to_string()))??)
    }
}
