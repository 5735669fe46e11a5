use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use toolcell_core::workspace::Grant;
use toolcell_core::{BackendError, Workspace};
use toolcell_runtime::Executor;

use crate::{CellBuilder, Error, Limit, Mechanism, RunResult, Script, ToolInfo, artifacts};

/// Runs scripts, each in a fresh sandbox. Clones share everything, and runs may overlap.
#[derive(Clone)]
pub struct Cell {
    pub(crate) executor: Arc<Executor>,
    pub(crate) artifacts: Option<Grant>,
}

impl Cell {
    pub fn builder() -> CellBuilder {
        CellBuilder::default()
    }

    /// `execute_code`. It needs a Tokio runtime with timers. Dropping the future kills the script.
    pub async fn run(&self, script: impl Into<Script>) -> Result<RunResult, Error> {
        let workspace = self.executor.workspace();
        let mut result = self.executor.execute(script.into(), &workspace).await?;
        if !workspace.has_private_files() {
            return Ok(result);
        }
        let settings = &self.executor.settings;
        let target = self
            .artifacts
            .clone()
            .map(|grant| Workspace::new(grant, settings.limits.disk_bytes, None));
        let keep_and_remove =
            move || target.map(|target| artifacts::keep(&workspace, &target)).unwrap_or_default();
        let problems = tokio::task::spawn_blocking(keep_and_remove).await;
        let problems = problems.map_err(BackendError::while_trying("keep the artifacts"))?;
        if let Some(first) = problems.first() {
            let lost =
                format!("{} artifacts could not be kept. The first was {first}.", problems.len());
            let lines = result.warning.take().into_iter().chain([settings.secrets.mask(&lost).0]);
            result.warning = Some(lines.collect::<Vec<_>>().join("\n"));
        }
        Ok(result)
    }

    /// The description of `execute_code` to give a model: the runtime, the limits and the tools.
    pub fn description(&self) -> String {
        self.executor.description()
    }

    /// Runs an empty script, to learn that the backend works here and what holds it to each limit.
    pub async fn probe(&self) -> Result<BTreeMap<Limit, Mechanism>, Error> {
        Ok(self.executor.probe().await?)
    }

    /// The granted tools that match some keywords, best first. All, for an empty query.
    pub fn tools(&self, query: &str) -> Vec<ToolInfo> {
        self.executor.settings.catalog.search(query, usize::MAX)
    }
}

impl fmt::Debug for Cell {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Cell")
            .field("backend", &self.executor.backend.name())
            .finish_non_exhaustive()
    }
}
