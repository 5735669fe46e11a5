//! Makes an agent's builder from the options and the tables.

#[cfg(feature = "a2a")]
mod a2a_server;
#[cfg(feature = "bots")]
pub(super) mod bots;
mod context;
mod endpoint;
#[cfg(feature = "jobs")]
mod jobs;
mod learning;
mod recall;
mod telemetry;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use self::endpoint::Endpoint;
use super::Config;
use super::values::AgentMode;
use crate::Error;
use crate::agent::{Agent, AgentBuilder, Mode, Price, Provider};
use crate::builder::AgentSetup;
use crate::with::With;

/// The entrances that the command and the Python package have.
const ENTRANCES: [&str; 10] =
    ["terminal", "http", "python", "rust", "acp", "a2a", "gateway", "job", "bot", "room"];

impl Config {
    /// Returns the builder of an agent with the model that these settings choose, and its
    /// fallbacks. Pass [`builder`](Self::builder) to its `build`.
    ///
    /// Fails with [`Error::Invalid`] if the model's key is not in the environment.
    pub fn agent_builder(&self) -> Result<AgentBuilder, Error> {
        let builder = self.with_models().and_then(|builder| self.with_limits(builder));
        let parts = [
            context::apply,
            learning::apply,
            recall::apply,
            telemetry::apply,
            #[cfg(feature = "a2a")]
            a2a_server::apply,
            #[cfg(feature = "bots")]
            bots::apply,
        ];
        let builder = builder.and_then(|builder| {
            parts.iter().try_fold(builder, |builder, apply| apply(self, builder))
        });
        builder.map_err(Error::Invalid)
    }

    /// Whether the user has opened the agent to a server's clients, who can then spend money and read
    /// the user's conversations. A model in the config file may be meant for the terminal alone.
    #[cfg(feature = "server")]
    pub(crate) fn has_model(&self) -> bool {
        if let Some(owner) = &self.from_owner {
            return owner.names_model;
        }
        let mut flags = self.invocation.iter().flat_map(|command| command.flags.keys());
        flags.any(|flag| ["model", "base-url", "provider"].contains(&flag.as_str()))
            || self.tables.iter().any(|tables| {
                tables.all.get("entrances").is_some_and(|all| all.get("http").is_some())
            })
    }

    /// Returns the builder of an agent that is needed only for its tools, and must not be asked.
    pub(crate) fn agent_builder_without_model() -> AgentBuilder {
        Agent::builder(Provider::openai("none").base_url("http://model.invalid/v1"))
    }

    /// Whether the user has neither chosen a model nor set the key of a default one.
    #[cfg(feature = "gateway")]
    pub(crate) fn lacks_any_model(&self) -> bool {
        let options = &self.options;
        let is_chosen =
            options.model.is_some() || options.provider.is_some() || options.api_key_env.is_some();
        !is_chosen && self.first_endpoint().provider(false, &self.variables).is_err()
    }

    /// Returns how a cell of these settings gets its agent, if its scripts are granted a model.
    pub(super) fn agent_setup(&self) -> AgentSetup {
        let config = self.clone();
        let add_to = move |cell| match config.asks_no_model {
            true => {
                let builder = Self::agent_builder_without_model();
                // An approved run of a bot may go on to call `message_agent`.
                #[cfg(feature = "bots")]
                let builder = bots::apply(&config, builder).map_err(Error::Invalid)?;
                builder.add_to(cell)
            }
            false => config.agent_builder()?.add_to(cell),
        };
        AgentSetup { is_required: false, add_to: Box::new(add_to) }
    }

    /// Reads the entries of a table from every source, with the stronger ones winning.
    fn table<T: DeserializeOwned>(&self, table: &str) -> Result<BTreeMap<String, T>, String> {
        let mut all = BTreeMap::new();
        for tables in &self.tables {
            for (name, entry) in tables.entries(table)? {
                let read =
                    T::deserialize(entry).map_err(|why| format!("[{table}] {name}: {why}"))?;
                all.insert(name, read);
            }
        }
        Ok(all)
    }

    fn with_models(&self) -> Result<AgentBuilder, String> {
        let mut first = self.first_endpoint();
        first.request.extend(self.table("request")?);
        let mut builder = Agent::builder(first.provider(false, &self.variables)?);
        let mut fallbacks = Vec::new();
        for tables in &self.tables {
            fallbacks.extend(tables.list("fallback")?);
        }
        for (index, entry) in fallbacks.into_iter().enumerate() {
            let provider = Endpoint::deserialize(entry)
                .map_err(|error| error.to_string())
                .and_then(|endpoint| endpoint.provider(true, &self.variables))
                .map_err(|why| format!("[[fallback]] {}: {why}", index + 1))?;
            builder = builder.fallback(provider);
        }
        let prices = self.table::<Price>("prices")?;
        if let Some((model, _)) = prices.iter().find(|(_, price)| !price.is_valid()) {
            return Err(format!("[prices] {model}: a price cannot be negative"));
        }
        Ok(builder.with(prices, |builder, (model, price)| builder.price(model, price)))
    }

    fn with_limits(&self, builder: AgentBuilder) -> Result<AgentBuilder, String> {
        let options = &self.options;
        let mode = options.mode.map(|mode| match mode {
            AgentMode::Code => Mode::Code,
            AgentMode::Direct => Mode::Direct,
            AgentMode::Both => Mode::Both,
        });
        let entrances = self.table::<Vec<String>>("entrances")?;
        // A misspelt name would leave the entrance that was meant with every tool.
        if let Some(name) = entrances.keys().find(|name| !ENTRANCES.contains(&name.as_str())) {
            return Err(format!(
                "[entrances]: there is no {name:?}; they are {}",
                ENTRANCES.join(", ")
            ));
        }
        #[cfg(feature = "a2a")]
        let builder = self.with_a2a_toolset(builder);
        Ok(builder
            .with(mode, AgentBuilder::mode)
            .with(options.max_turns.map(u32::from), AgentBuilder::max_turns)
            .with(options.context_tokens.map(|tokens| tokens.0), AgentBuilder::context_tokens)
            .with(options.max_tokens_total.map(u64::from), AgentBuilder::max_tokens_total)
            .with(options.max_concurrency.map(u16::from), AgentBuilder::max_concurrency)
            .with(options.max_children.map(u16::from), AgentBuilder::max_children)
            .with(options.child_timeout, AgentBuilder::child_timeout)
            .with(self.table::<Vec<String>>("toolsets")?, |builder, (name, tools)| {
                builder.toolset(name, tools)
            })
            .with(entrances, |builder, (name, tools)| builder.entrance(name, tools)))
    }
}
