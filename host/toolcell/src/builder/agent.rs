//! Builds a cell together with its agent, if it needs one.

use toolcell_agent::ServiceBuilder;
use toolcell_runtime::{MODEL_TOOLS, ToolInternals};

use super::CellBuilder;
use crate::{Cell, Error};

type AddAgent =
    dyn FnOnce(CellBuilder) -> Result<(CellBuilder, ServiceBuilder), Error> + Send + Sync;

/// How a cell gets an agent. That is put off until the cell is built, when its home and its tools
/// are known.
pub(crate) struct AgentSetup {
    /// If this is not set, the cell gets the agent only if its scripts are granted a model.
    pub is_required: bool,
    pub add_to: Box<AddAgent>,
}

impl CellBuilder {
    /// Whether scripts are granted this built-in tool by its name, and no tool of the user's has
    /// taken its place.
    pub(crate) fn grants_built_in(&self, name: &str) -> bool {
        self.granted.iter().flatten().any(|granted| granted == name)
            && !self.tools.iter().any(|tool| tool.name() == name)
    }

    pub(super) fn build_with_agent(mut self) -> Result<Cell, Error> {
        let has_model_tool = MODEL_TOOLS.iter().any(|name| self.grants_built_in(name));
        let Some(setup) = self.agent.take().filter(|setup| setup.is_required || has_model_tool)
        else {
            return self.build_cell();
        };
        let (mut builder, service) = (setup.add_to)(self)?;
        if let Some(invocation) = builder.invocation_with_model.take() {
            builder.side_effects.invocation = invocation;
        }
        let mut cell = builder.build_cell()?;
        cell.agent = Some(service.build(cell.executor.clone())?);
        Ok(cell)
    }
}
