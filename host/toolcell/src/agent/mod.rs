//! Runs a model in a loop with a cell's tools, until it has answered a question.
//!
//! ```no_run
//! use toolcell::Cell;
//! use toolcell::agent::{Agent, Provider};
//!
//! # async fn example(key: String) -> Result<(), toolcell::Error> {
//! let model = Provider::anthropic("claude-sonnet-5-6").api_key(key);
//! let agent = Agent::builder(model).build(Cell::builder().workspace("services"))?;
//! let outcome = agent.start().await?.ask("Which services have no timeout?").await;
//! println!("{}\n{outcome}", outcome.answer);
//! # Ok(()) }
//! ```

mod builder;
mod context;
mod learning;
mod recall;
mod telemetry;

pub use toolcell_agent::model::Provider;
use toolcell_agent::service::view;
pub use toolcell_agent::service::view::{ConversationView, ListedConversation, TaskView};
pub use toolcell_agent::settings::Price;
pub use toolcell_agent::{
    AgentError, Conversation, ConversationOptions, Ending, Event, Input, Message, Mode, Outcome,
    Receipt, Stage, TraceEvent, Usage,
};
pub use toolcell_runtime::Approver;
pub use toolcell_store::archive::TaskState;

pub use self::builder::AgentBuilder;
pub use self::context::*;
pub use self::recall::Embeddings;
pub use self::telemetry::*;
use crate::{Cell, Error};

/// Holds conversations in which a model answers with a cell's scripts and tools. It keeps its
/// conversations, memory and skills in the cell's home folder. Clones share everything.
#[derive(Clone)]
pub struct Agent {
    pub(crate) service: toolcell_agent::Service,
    cell: Cell,
}

impl Agent {
    /// Returns a builder of an agent that asks this provider's model, with the default settings.
    pub fn builder(provider: Provider) -> AgentBuilder {
        AgentBuilder::new(provider)
    }

    /// Returns the same agent for another entrance than `rust`. Its messages get the tools that
    /// [`AgentBuilder::entrance`] has granted to that one.
    pub fn entrance(&self, name: &str) -> Self {
        Self { service: self.service.entrance(name), cell: self.cell.clone() }
    }

    /// Starts a new conversation.
    pub async fn start(&self) -> Result<Conversation, Error> {
        self.start_with(ConversationOptions::default()).await
    }

    /// Starts a new conversation with options of its own, which are stored with it.
    pub async fn start_with(&self, options: ConversationOptions) -> Result<Conversation, Error> {
        Ok(self.service.start(options).await?)
    }

    /// Goes on with a stored conversation. `id` is its id, the start or end of its id, or `last`.
    pub async fn resume(&self, id: &str) -> Result<Conversation, Error> {
        Ok(self.service.conversation(id).await?)
    }

    /// Lists up to `limit` conversations, starting with the one that was updated last.
    pub async fn conversations(&self, limit: u32) -> Result<Vec<ListedConversation>, Error> {
        let home = self.service.agent().home.clone();
        Ok(toolcell_agent::blocking(move || view::conversations(&home, limit)).await?)
    }

    /// Goes on with the messages that came in by this entrance, and that a crash or a shutdown has
    /// left unanswered. It takes only those of an agent with the same models and grants.
    pub async fn recover(&self) -> Result<Vec<Receipt>, Error> {
        Ok(self.service.recover().await?)
    }

    /// Lists up to `limit` outcomes of this entrance's messages that nobody has received, oldest
    /// first, each with the [id of its task](Receipt::task_id).
    pub async fn undelivered(&self, limit: u32) -> Result<Vec<(i64, Outcome)>, Error> {
        Ok(self.service.undelivered(limit).await?)
    }

    /// Records that a task's outcome has reached its sender.
    pub async fn acknowledge(&self, task_id: i64) -> Result<(), Error> {
        Ok(self.service.acknowledge(task_id).await?)
    }

    /// Returns the agent's cell, with which you can look at, undo or resume its runs. Close that
    /// cell when you are done with the agent.
    pub fn cell(&self) -> &Cell {
        &self.cell
    }

    /// Waits for the answers and reviews that are under way, and then closes the cell.
    pub async fn finish(&self) {
        self.service.drain().await;
        self.cell.close().await;
    }
}
