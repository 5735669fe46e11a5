//! The cell, which is what a program runs scripts with.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;
use toolcell_runtime::Executor;

use crate::{CheckReport, Error, Limit, Mechanism, RunResult, Script, ToolInfo};

/// Runs scripts, each in a fresh sandbox or in that of its session. Clones of a cell share
/// everything, and runs may overlap. A cell needs a Tokio runtime with timers and I/O.
#[derive(Clone)]
pub struct Cell {
    pub(crate) executor: Arc<Executor>,
    pub(crate) store: Option<Arc<toolcell_store::Store>>,
    /// The home folder that holds the journal, unless the journal is off.
    pub(crate) journal_home: Option<PathBuf>,
    /// How many jobs of a batch run at once, if the settings or the backend decide that.
    pub(crate) batch_concurrency: Option<usize>,
    /// The agent whose tools the cell has. They hold it only weakly, so the cell keeps it alive.
    #[cfg(feature = "agent")]
    pub(crate) agent: Option<toolcell_agent::Service>,
}

impl Cell {
    /// Runs a script, which is what `execute_code` does. A script that fails or reaches a limit is
    /// an `Ok` result. Dropping the future kills the script.
    pub async fn run(&self, script: impl Into<Script>) -> Result<RunResult, Error> {
        Ok(self.executor.execute(script.into()).await?)
    }

    /// Returns the description of `execute_code` to give a model. It covers the runtime, the limits
    /// and the tools.
    pub async fn description(&self) -> String {
        self.executor.description().await
    }

    /// Returns the JSON Schema of `execute_code`'s arguments, which [`run_json`](Self::run_json)
    /// takes.
    pub fn input_schema(&self) -> Value {
        self.executor.execute_code_schema().into()
    }

    /// Runs what a model asked for. Even a bad request gives a result, which the model can act on.
    /// A `timeout` above the cell's limit is lowered to it.
    pub async fn run_json(&self, arguments: Value) -> RunResult {
        let script = self.executor.script_from_model(arguments);
        let outcome = async { self.executor.execute(script?).await };
        outcome.await.unwrap_or_else(|error| error.to_result())
    }

    /// Returns the executor, with which the Python package tells a model's mistakes from its
    /// programmer's.
    #[doc(hidden)]
    pub fn executor(&self) -> &Executor {
        &self.executor
    }

    /// Runs an empty script to check that the backend works here, and returns the mechanism that
    /// enforces each limit.
    pub async fn probe(&self) -> Result<BTreeMap<Limit, Mechanism>, Error> {
        Ok(self.executor.probe().await?)
    }

    /// Prepares the backend and checks that it works, unless that would start a sandbox that costs
    /// money.
    #[doc(hidden)]
    pub async fn warm_up(&self) -> Result<(), Error> {
        if !self.executor.backend.capabilities().is_paid {
            self.probe().await?;
        }
        Ok(())
    }

    /// Finds unknown tools and wrong arguments in a Python script without running it, and lists the
    /// tools with side effects that it names. It needs the type checker `ty`, and installs that in
    /// the cache if it is not on the `PATH`.
    pub async fn check(&self, code: &str) -> Result<CheckReport, Error> {
        Ok(self.executor.check_code(code).await?)
    }

    /// Returns the granted tools that match the keywords in `query`, best first. An empty query
    /// returns all of them.
    pub async fn tools(&self, query: &str) -> Vec<ToolInfo> {
        self.executor.settings.grant.tools.complete().await.search(query, usize::MAX)
    }

    /// Ends the sessions, or saves those that are to be kept, and lets mounted servers exit cleanly.
    /// Dropping the cell kills them instead.
    pub async fn close(&self) {
        #[cfg(feature = "agent")]
        if let Some(agent) = &self.agent {
            agent.close().await;
        }
        self.executor.sessions.close().await;
        self.executor.settings.grant.tools.close().await;
        self.executor.backend.close().await;
        self.flush().await;
    }

    /// Waits until the journal has every run so far.
    #[doc(hidden)]
    pub async fn flush(&self) {
        if let Some(store) = &self.store {
            store.flush().await.ok();
        }
    }
}

impl fmt::Debug for Cell {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let backend = self.executor.backend.name();
        formatter.debug_struct("Cell").field("backend", &backend).finish_non_exhaustive()
    }
}
