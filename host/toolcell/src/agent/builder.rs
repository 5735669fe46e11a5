//! The builder of an agent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use toolcell_agent::events::EventSink;
use toolcell_agent::model::{connect, key_of};
use toolcell_agent::{ServiceBuilder, Settings};
use toolcell_runtime::ToolInternals;

use super::{Agent, Mode, Price, Provider, Stage};
use crate::builder::AgentSetup;
use crate::{CellBuilder, Error, Tool};

/// Builds an [`Agent`], and decides which models it asks and how.
#[must_use]
pub struct AgentBuilder {
    pub(crate) providers: Vec<Provider>,
    pub(crate) auxiliary: BTreeMap<Stage, Vec<Provider>>,
    pub(crate) settings: Settings,
    pub(crate) sinks: Vec<Arc<dyn EventSink>>,
    pub(super) telemetry: super::telemetry::Telemetry,
    /// The keys of other services than the models, which are kept from scripts as theirs are.
    pub(crate) other_keys: Vec<String>,
    /// Each of these tools comes with the entrances that have it by default.
    pub(crate) optional_tools: Vec<(Tool, Vec<String>)>,
}

fn names(names: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}

impl AgentBuilder {
    pub(super) fn new(provider: Provider) -> Self {
        Self {
            providers: vec![provider],
            auxiliary: BTreeMap::new(),
            settings: Settings::default(),
            sinks: Vec::new(),
            telemetry: Default::default(),
            other_keys: Vec::new(),
            optional_tools: Vec::new(),
        }
    }

    /// Adds a provider to ask when those before it are overloaded, are down, refuse the key, are
    /// out of credit or lack the model. By default there is none.
    pub fn fallback(mut self, provider: Provider) -> Self {
        self.providers.push(provider);
        self
    }

    /// Adds a provider for one stage of the work, such as summaries. A stage tries its own
    /// providers in order, and then the main ones. By default it has none of its own.
    pub fn auxiliary(mut self, stage: Stage, provider: Provider) -> Self {
        self.auxiliary.entry(stage).or_default().push(provider);
        self
    }

    /// Sets how the model reaches tools. The default is [`Mode::Code`].
    pub fn mode(mut self, mode: Mode) -> Self {
        self.settings.mode = mode;
        self
    }

    /// Sets how many replies the model may give for one answer. The default is 30.
    pub fn max_turns(mut self, turns: u32) -> Self {
        self.settings.max_turns = turns;
        self
    }

    /// Sets the size of the model's context window, which the history is compressed to fit. The
    /// default is 128,000 tokens.
    pub fn context_tokens(mut self, tokens: usize) -> Self {
        self.settings.context_tokens = tokens;
        self
    }

    /// Makes no further request once an answer has used this many tokens, with all of its children.
    /// By default there is no limit.
    pub fn max_tokens_total(mut self, tokens: u64) -> Self {
        self.settings.max_tokens_total = Some(tokens);
        self
    }

    /// Limits how many model requests are in flight, over all conversations. By default only each
    /// script's calls of `ask_model` are limited, to 16.
    pub fn max_concurrency(mut self, requests: u16) -> Self {
        self.settings.max_concurrency = Some(requests.max(1).into());
        self
    }

    /// Limits how many children of one run work at once. The default is 8.
    pub fn max_children(mut self, children: u16) -> Self {
        self.settings.max_children = children.max(1).into();
        self
    }

    /// Sets how long a child may work, without its waits for approval. The default is 10 minutes.
    pub fn child_timeout(mut self, timeout: Duration) -> Self {
        self.settings.child_timeout = timeout;
        self
    }

    /// Gives a list of tools a name, which an entrance or a conversation can use in its place.
    pub fn toolset(
        mut self,
        name: impl Into<String>,
        tools: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.settings.toolsets.insert(name.into(), names(tools));
        self
    }

    /// Grants the messages that come in by an entrance only these tools and toolsets. By default an
    /// entrance has all of the cell's.
    pub fn entrance(
        mut self,
        name: impl Into<String>,
        tools: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.settings.entrances.insert(name.into(), names(tools));
        self
    }

    /// Sets what a model's tokens cost. Without a price, events have tokens but no cost.
    pub fn price(mut self, model: impl Into<String>, price: Price) -> Self {
        self.settings.prices.insert(model.into(), price);
        self
    }

    /// Builds the agent and its cell. `cell` decides what the model and its scripts are granted. Its
    /// scripts get `delegate_task` and `ask_model` if its
    /// [`only_tools`](CellBuilder::only_tools) names them.
    ///
    /// Fails as [`CellBuilder::build`] does, and with [`Error::Invalid`] if one of the cell's
    /// variables holds a model's key.
    pub fn build(self, mut cell: CellBuilder) -> Result<Agent, Error> {
        cell.agent =
            Some(AgentSetup { is_required: true, add_to: Box::new(|cell| self.add_to(cell)) });
        let cell = cell.build()?;
        let service = cell.agent.clone().expect("a required agent is built with its cell");
        Ok(Agent { service, cell })
    }

    /// Keeps the keys from a cell's scripts, and gives the cell the agent's tools.
    pub(crate) fn add_to(
        mut self,
        mut cell: CellBuilder,
    ) -> Result<(CellBuilder, ServiceBuilder), Error> {
        let providers = self.providers.iter().chain(self.auxiliary.values().flatten());
        let keys = providers.map(key_of).chain(self.other_keys.iter().map(String::as_str));
        for key in keys.filter(|key| !key.is_empty()) {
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
        cell = self.open_sinks(cell)?;
        for (tool, entrances) in
            self.optional_tools.into_iter().chain(cell.optional_tools.split_off(0))
        {
            // A user's tool of the same name takes this one's place, at every entrance.
            if !cell.tools.iter().any(|own| own.name() == tool.name()) {
                self.settings.optional_tools.insert(tool.name().into(), entrances);
                cell.built_in.push(tool);
            }
        }
        let connect_all = |providers: Vec<Provider>| {
            providers.into_iter().map(connect).collect::<Result<Vec<_>, _>>()
        };
        let home = cell.side_effects.agent_home()?;
        let mut service = ServiceBuilder::new(connect_all(self.providers)?, home, self.settings);
        for (stage, providers) in self.auxiliary {
            service.auxiliary.insert(stage, connect_all(providers)?);
        }
        service.sinks = self.sinks;
        cell.built_in.extend(service.tools());
        if cell.grants_built_in("ask_model") {
            cell.built_in.push(service.ask_model());
        }
        Ok((cell, service))
    }
}
