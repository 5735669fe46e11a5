//! A model in a loop with a cell's tools.
//!
//! ```no_run
//! use toolcell::Cell;
//! use toolcell::agent::{Agent, Provider};
//!
//! # async fn example(key: String) -> Result<(), toolcell::Error> {
//! let model = Provider::anthropic("claude-sonnet-4-5").api_key(key);
//! let agent = Agent::builder(model).build(Cell::builder().workspace("services"))?;
//! let outcome = agent.start().await?.ask("Which services have no timeout?").await;
//! println!("{}\n{outcome}", outcome.answer);
//! # Ok(()) }
//! ```

use std::sync::Arc;

use toolcell_agent::Settings;
pub use toolcell_agent::model::Provider;
use toolcell_agent::model::{connect, key_of};
pub use toolcell_agent::{Conversation, Ending, Event, Mode, Outcome, Usage};

use crate::{Cell, CellBuilder, Error, folders};

/// Its conversations, memory and skills are in the cell's home folder. Clones share everything.
#[derive(Clone)]
pub struct Agent {
    pub(crate) inner: Arc<toolcell_agent::Agent>,
    cell: Cell,
}

#[must_use]
pub struct AgentBuilder {
    pub(crate) providers: Vec<Provider>,
    pub(crate) settings: Settings,
}

impl Agent {
    pub fn builder(provider: Provider) -> AgentBuilder {
        AgentBuilder { providers: vec![provider], settings: Settings::default() }
    }

    pub async fn start(&self) -> Result<Conversation, Error> {
        self.inner.conversation(None).await.map_err(Error::from)
    }

    /// A stored conversation, by its id, the id's end, or `last`.
    pub async fn resume(&self, id: &str) -> Result<Conversation, Error> {
        self.inner.conversation(Some(id)).await.map_err(Error::from)
    }

    /// To look at, undo or resume its runs, and to close it.
    pub fn cell(&self) -> &Cell {
        &self.cell
    }
}

impl AgentBuilder {
    /// Is asked when those before it are overloaded, down or refuse the key.
    pub fn fallback(mut self, provider: Provider) -> Self {
        self.providers.push(provider);
        self
    }

    /// By default [`Mode::Code`].
    pub fn mode(mut self, mode: Mode) -> Self {
        self.settings.mode = mode;
        self
    }

    /// The most replies of the model for one answer. By default 30.
    pub fn max_turns(mut self, turns: u32) -> Self {
        self.settings.max_turns = turns;
        self
    }

    /// The model's window. At three quarters of it the history is compressed. By default 128,000.
    pub fn context_tokens(mut self, tokens: usize) -> Self {
        self.settings.context_tokens = tokens;
        self
    }

    /// `cell` says what the model and its scripts are granted.
    pub fn build(self, mut cell: CellBuilder) -> Result<Agent, Error> {
        let home = folders::agent_home(cell.side_effects.home_folder()?);
        cell.built_in.extend(home.steering_tools().into_iter().chain([home.skill_view()]));
        for key in self.providers.iter().map(key_of).filter(|key| !key.is_empty()) {
            if let Some((name, _)) = cell.env.iter().find(|(_, value)| value.trim() == key) {
                return Err(Error::invalid(format!(
                    "{name} is the model's key, which no sandbox may have"
                )));
            }
            // A local server takes any word as its key, and masking that word would spoil results.
            if toolcell_runtime::looks_secret("KEY", key) {
                cell = cell.mask("api_key", key);
            }
        }
        let models = self.providers.into_iter().map(connect).collect::<Result<_, _>>()?;
        let cell = cell.build()?;
        let inner = toolcell_agent::Agent {
            executor: cell.executor.clone(),
            models,
            home,
            settings: self.settings,
        };
        Ok(Agent { inner: Arc::new(inner), cell })
    }
}
