//! Builds a cell with the tools that call other agents, if anything names them.

use std::collections::BTreeMap;
use std::sync::Arc;

use toolcell_a2a::client::{AgentSettings, Audience, Client, TOOL_NAMES};
use toolcell_runtime::{AllowedHosts, ToolInternals};

use super::CellBuilder;
use crate::{Cell, Error};

/// This name stands for all five tools, in `--tools` and in `[entrances]`.
pub(crate) const TOOLSET: &str = "a2a";

#[derive(Default)]
pub(crate) struct A2aSettings {
    /// An entry that cannot be read, as when its variable is not set, stops only the runs that have
    /// one of the tools.
    pub agents: BTreeMap<String, Result<AgentSettings, String>>,
    /// The tools that the list of some entrance names, with toolsets resolved.
    pub named_by_entrances: Vec<String>,
    /// Whether [`TOOLSET`] stands for the tools, and not for something of the user's.
    pub has_toolset: bool,
}

impl CellBuilder {
    pub(super) fn build_with_a2a(mut self) -> Result<Cell, Error> {
        let settings = std::mem::take(&mut self.a2a);
        if settings.has_toolset {
            self.resolve_toolset(TOOLSET, TOOL_NAMES);
        }
        let granted =
            Vec::from_iter(TOOL_NAMES.into_iter().filter(|name| self.grants_built_in(name)));
        let has_agent = self.may_have_entrances();
        let is_optional =
            |name: &str| has_agent && settings.named_by_entrances.iter().any(|named| named == name);
        if granted.is_empty() && !TOOL_NAMES.into_iter().any(is_optional) {
            return self.build_with_agent();
        }

        let mut agents = BTreeMap::new();
        for (name, agent) in settings.agents {
            let agent =
                agent.map_err(|why| Error::invalid(format!("[a2a_agents.{name}]: {why}")))?;
            agents.insert(name, agent);
        }
        let hosts = AllowedHosts::new(&self.web.allowed_hosts).map_err(Error::invalid)?;
        let home = self.side_effects.agent_home()?;
        let client = Arc::new(Client::new(agents, hosts, home).map_err(Error::Invalid)?);
        let audience = |name: &str| match granted.contains(&name) {
            true => Audience::AnyRun,
            false => Audience::Conversations,
        };
        for tool in client.tools(audience) {
            if granted.contains(&tool.name()) {
                self.built_in.push(tool);
            } else if is_optional(tool.name()) {
                self.optional_tools.push((tool, Vec::new()));
            }
        }
        let cell = self.build_with_agent()?;
        client.use_secrets(cell.executor.settings.secrets.clone());
        Ok(cell)
    }

    /// Whether the cell gets an agent, without which it has no optional tools.
    fn may_have_entrances(&self) -> bool {
        self.agent.as_ref().is_some_and(|setup| setup.is_required)
            || toolcell_runtime::MODEL_TOOLS.iter().any(|name| self.grants_built_in(name))
    }
}
