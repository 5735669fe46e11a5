//! The WASI backend: CPython, QuickJS or a compiled program, started afresh on wasmtime for each run.

mod advice;
mod cache;
mod clock_and_random;
mod command;
mod engine;
mod filesystem;
mod instance;
mod meter;
mod sandbox;
mod state;
mod stdio;
mod supervise;
mod ticker;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;
use toolcell_core::{Backend, BackendError, Capabilities, FilesOnly, Progress, Sandbox, SandboxSpec};
use toolcell_protocol::Language;

pub use crate::cache::CACHE_FOLDER;
use crate::command::{CommandSandbox, Commands};
use crate::engine::{JAVASCRIPT, PYTHON, Runtime};
use crate::sandbox::WasiSandbox;

mod bindings {
    wasmtime::component::bindgen!({
        path: ["../../guest-sdk/protocol/wit", "../../guest-sdk/python/wit"],
        // Python's world has all that the other guests import.
        world: "toolcell:python/sandbox",
        imports: {
            "toolcell:guest/host.wait-any": async | trappable,
            "toolcell:python/modes.change": async | trappable,
            default: trappable,
        },
        exports: { default: async },
    });
}

#[derive(Clone)]
pub struct WasiOptions {
    /// Where compiled guests are kept. No sandbox may be able to write there.
    pub cache: PathBuf,
    /// Start instances in advance and reuse their mappings: faster for many runs, slower for one.
    pub pooled: bool,
    pub progress: Option<Progress>,
}

pub struct WasiBackend {
    options: WasiOptions,
    python: OnceCell<Arc<Runtime>>,
    javascript: OnceCell<Arc<Runtime>>,
    commands: OnceCell<Arc<Commands>>,
}

impl WasiBackend {
    /// A guest is loaded, or compiled, when its first sandbox starts.
    pub fn new(options: WasiOptions) -> Self {
        let (python, javascript, commands) = Default::default();
        Self { options, python, javascript, commands }
    }
}

#[async_trait]
impl Backend for WasiBackend {
    fn name(&self) -> &str {
        "wasi"
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.can_share_files = true;
        capabilities.is_replayable = true;
        capabilities.more_languages =
            vec![Language::JavaScript, Language::TypeScript, Language::Wasm];
        capabilities.is_confined = true;
        capabilities.description = "Python 3.14 with its standard library and yaml. \
            No subprocesses, sockets or other packages."
            .into();
        capabilities
    }

    async fn start(&self, spec: SandboxSpec) -> Result<Box<dyn Sandbox>, BackendError> {
        refuse_network(&spec)?;
        let (loaded, guest) = match spec.language {
            Language::Python => (&self.python, &PYTHON),
            Language::Wasm => {
                let commands = self
                    .commands
                    .get_or_try_init(async || Commands::new(&self.options))
                    .await?
                    .clone();
                return Ok(Box::new(CommandSandbox { commands, spec }));
            }
            _ => (&self.javascript, &JAVASCRIPT),
        };
        let runtime = loaded.get_or_try_init(|| Runtime::load(guest, &self.options)).await?;
        Ok(Box::new(WasiSandbox::start(runtime.clone(), spec).await?))
    }

    /// The file tools work on the host's own `Workspace`, so they need no guest.
    async fn start_for_tools(&self, spec: SandboxSpec) -> Result<Box<dyn Sandbox>, BackendError> {
        refuse_network(&spec)?;
        Ok(Box::new(FilesOnly::new(&spec)))
    }
}

fn refuse_network(spec: &SandboxSpec) -> Result<(), BackendError> {
    if spec.network {
        return Err(BackendError::Refused(
            "the wasi backend cannot grant a network; use --backend local or docker".into(),
        ));
    }
    Ok(())
}
