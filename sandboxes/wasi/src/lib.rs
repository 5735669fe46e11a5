//! The WASI backend: a snapshot of CPython, started afresh on wasmtime for each run.

mod advice;
mod cache;
mod engine;
mod filesystem;
mod instance;
mod meter;
mod sandbox;
mod state;
mod stdio;
mod ticker;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;
use toolcell_core::{Backend, BackendError, Capabilities, Progress, Sandbox, SandboxSpec};

pub use crate::cache::CACHE_FOLDER;
use crate::engine::Runtime;
use crate::sandbox::WasiSandbox;

mod bindings {
    wasmtime::component::bindgen!({
        path: "../../guest-sdk/protocol/wit",
        imports: { "toolcell:guest/host.wait-any": async | trappable, default: trappable },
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
    runtime: OnceCell<Arc<Runtime>>,
}

impl WasiBackend {
    /// The guest is loaded, or compiled, when the first sandbox starts.
    pub fn new(options: WasiOptions) -> Self {
        Self { options, runtime: OnceCell::new() }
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
        capabilities.replays_with = Some(format!("python-{:.24}", env!("PYTHON_GUEST_HASH")));
        capabilities.is_confined = true;
        capabilities.description = "Python 3.14 with its standard library and yaml. \
            No subprocesses, sockets or other packages."
            .into();
        capabilities
    }

    async fn start(&self, spec: SandboxSpec) -> Result<Box<dyn Sandbox>, BackendError> {
        if spec.network {
            return Err(BackendError::Refused(
                "the wasi backend cannot grant a network; use --backend local or docker".into(),
            ));
        }
        let runtime = self.runtime.get_or_try_init(|| Runtime::load(&self.options)).await?;
        Ok(Box::new(WasiSandbox::start(runtime.clone(), spec).await?))
    }
}
