//! Builds the service in two steps, since its executor is built from its tools.

use std::collections::BTreeMap;
use std::sync::Arc;

use toolcell_runtime::{Executor, Tool};

use super::{Service, Setup, Shared, delegation};
use crate::events::{EventLog, EventSink, Stage};
use crate::home::Home;
use crate::late::Late;
use crate::model::{Model, Models};
use crate::recall::Recall;
use crate::{Agent, AgentError, ConversationOptions, Settings};
use crate::{ask_model, input, learning, plan, session_search};

/// The entrance of a program that uses the library.
const FIRST_ENTRANCE: &str = "rust";

pub struct ServiceBuilder {
    /// The models of each stage that has its own. Every such chain ends in the main models.
    pub auxiliary: BTreeMap<Stage, Vec<Arc<dyn Model>>>,
    pub sinks: Vec<Arc<dyn EventSink>>,
    models: Vec<Arc<dyn Model>>,
    home: Arc<Home>,
    settings: Settings,
    agent: Late<Agent>,
    shared: Late<Shared>,
}

impl ServiceBuilder {
    /// The preferred model comes first, and its fallbacks follow. The list must not be empty.
    pub fn new(models: Vec<Arc<dyn Model>>, home: Arc<Home>, settings: Settings) -> Self {
        let (agent, shared) = (Late::new(), Late::new());
        Self {
            auxiliary: BTreeMap::new(),
            sinks: Vec::new(),
            models,
            home,
            settings,
            agent,
            shared,
        }
    }

    /// Returns the agent's own tools. The agent has those that its executor is built with. They all
    /// steer the agent, so a script gets one only if the user grants it by name.
    pub fn tools(&self) -> Vec<Tool> {
        let mut tools = learning::tools(&self.home, &self.agent);
        tools.extend([session_search::tool(&self.agent), plan::tool(&self.agent)]);
        tools.push(delegation::tool(&self.shared));
        tools.extend(input::tools(&self.agent));
        tools
    }

    /// Returns `ask_model`, which is of use to scripts alone.
    pub fn ask_model(&self) -> Tool {
        ask_model::tool(&self.agent)
    }

    pub fn build(self, executor: Arc<Executor>) -> Result<Service, AgentError> {
        let Self { auxiliary, sinks, models, home, settings, .. } = self;
        let secrets = executor.settings.secrets.clone();
        let recall = Recall::with_settings(home.clone(), &settings.recall, secrets)?;
        let agent = Arc::new(Agent {
            executor,
            models: Models::new(models, auxiliary, &settings),
            recall,
            events: EventLog::new(home.clone(), sinks),
            home,
            settings,
            slots: Default::default(),
        });
        for entrance in agent.settings.entrances.keys() {
            let checked = ConversationOptions::default().grant(&agent, entrance);
            checked
                .map_err(|why| AgentError::Invalid(format!("the entrance {entrance}: {why}")))?;
        }
        self.agent.set(&agent);
        let shared = Arc::new(Shared {
            setup: Setup::of_agent(&agent),
            agent,
            claimed: Default::default(),
            released: Default::default(),
            approvers: Default::default(),
            tasks: Default::default(),
            reviews: Default::default(),
            review_reports: Default::default(),
            entrances_taking_over: Default::default(),
        });
        self.shared.set(&shared);
        Ok(Service { shared, entrance: FIRST_ENTRANCE.into() })
    }
}
