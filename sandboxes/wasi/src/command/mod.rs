//! Runs a compiled WASI command, of preview 1 or 2.

mod compile;
mod preview1;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::Semaphore;
use toolcell_core::{
    BackendError, Ending, Execution, Exit, Files, Limit, Mechanism, Sandbox, SandboxSpec,
};
use toolcell_protocol::Completion;
use wasmtime::Engine;
use wasmtime::component::Linker;
use wasmtime_wasi::p2::bindings::{Command, CommandPre};

use crate::cache::CACHE_FOLDER;
use crate::component::ComponentState;
use crate::component::linker;
use crate::engine::{Guests, engine, failed};
use crate::options::WasiOptions;
use crate::supervise;
use crate::ticker::Ticker;

/// What all the commands of a backend share.
pub struct Commands {
    engine: Engine,
    linker: Linker<ComponentState>,
    ticker: Ticker,
    cache: PathBuf,
    /// A compile cannot be stopped, so there is only one at a time.
    compiler: Arc<Semaphore>,
}

pub struct CommandSandbox {
    pub commands: Arc<Commands>,
    pub spec: SandboxSpec,
}

impl Commands {
    pub fn new(options: &WasiOptions) -> Result<Arc<Self>, BackendError> {
        // The engine has no pool, since a pool's slots would not fit every program.
        let engine = engine(Guests::Components, false).map_err(failed("set up wasmtime"))?;
        let mut linker = linker(&engine).map_err(failed("set up wasmtime"))?;
        preview1::add_to_linker(&mut linker).map_err(failed("set up wasmtime"))?;
        Ok(Arc::new(Self {
            linker,
            ticker: Ticker::start(engine.clone())
                .map_err(BackendError::while_trying("start a thread"))?,
            engine,
            // This folder has a lock of its own, so that a slow program keeps no interpreter
            // waiting.
            cache: options.cache.join(CACHE_FOLDER).join("programs"),
            compiler: Arc::new(Semaphore::new(1)),
        }))
    }

    async fn link(
        self: &Arc<Self>,
        base64: String,
    ) -> Result<CommandPre<ComponentState>, BackendError> {
        let component = self.load(base64).await?;
        let linked = self.linker.instantiate_pre(&component).and_then(CommandPre::new);
        linked.map_err(|error| compile::refusal(format!("{error:#}")))
    }
}

#[async_trait]
impl Sandbox for CommandSandbox {
    async fn execute(&mut self, mut execution: Execution) -> Result<Exit, BackendError> {
        let commands = &self.commands;
        let control = execution.control.clone();
        let linked = tokio::select! {
            linked = commands.link(std::mem::take(&mut execution.program.source)) => linked?,
            reason = control.stopped() => {
                return Ok(Exit::new(Ending::Stopped(reason), Default::default()));
            }
        };
        let program = &execution.program;
        let arguments = [std::slice::from_ref(&program.name), &program.args].concat();
        let mut store =
            ComponentState::of_command(&self.spec, &arguments).into_store(&commands.engine);
        let active = store.data_mut().begin(execution, &self.spec.limits);
        // Instantiating is metered as well, since the start functions are the guest's code too.
        let run = async {
            let command: Command = linked.instantiate_async(&mut store).await?;
            let has_failed = command.wasi_cli_run().call_run(&mut store).await?.is_err();
            Ok(Ending::Exited(Completion::new(has_failed.into())))
        };
        let returned = supervise::metered(run, &active, &commands.ticker).await;
        Ok(store.data_mut().end(returned, &active))
    }

    fn mechanisms(&self) -> BTreeMap<Limit, Mechanism> {
        supervise::mechanisms()
    }

    fn files(&self) -> Option<Arc<dyn Files>> {
        Some(self.spec.files())
    }
}
