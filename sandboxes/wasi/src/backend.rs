//! The [`Backend`] itself, which picks the guest for a script's language and starts it.

use std::io::Read;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;
use toolcell_core::{Backend, BackendError, Capabilities, FilesOnly, Sandbox, SandboxSpec};
use toolcell_protocol::Language;

use crate::command::{CommandSandbox, Commands};
use crate::javascript::{JavaScript, JavaScriptSandbox};
use crate::options::WasiOptions;
use crate::python::{self, Python, PythonSandbox};

/// The backend that runs each script in a WebAssembly instance of its own.
pub struct WasiBackend {
    options: WasiOptions,
    python: OnceCell<Arc<Python>>,
    javascript: OnceCell<Arc<JavaScript>>,
    commands: OnceCell<Arc<Commands>>,
}

impl WasiBackend {
    /// Creates the backend. A guest is loaded, or compiled, only when its first sandbox starts.
    pub fn new(options: WasiOptions) -> Self {
        Self {
            options,
            python: OnceCell::new(),
            javascript: OnceCell::new(),
            commands: OnceCell::new(),
        }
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
        capabilities.can_fork = true;
        capabilities.python = Some(python::info);
        // The hint for a missing module names every package.
        capabilities.description =
            "Python with numpy, pandas, scipy, matplotlib, yaml and more. No subprocesses or sockets."
                .into();
        capabilities
    }

    async fn start(&self, spec: SandboxSpec) -> Result<Box<dyn Sandbox>, BackendError> {
        refuse_network(&spec)?;
        let options = &self.options;
        Ok(match spec.language {
            Language::Python => {
                let python = self.python.get_or_try_init(async || Python::new(options)).await?;
                Box::new(PythonSandbox::start(python.clone(), spec).await?)
            }
            Language::Wasm => {
                let commands =
                    self.commands.get_or_try_init(async || Commands::new(options)).await?;
                Box::new(CommandSandbox { commands: commands.clone(), spec })
            }
            _ => {
                let javascript =
                    self.javascript.get_or_try_init(|| JavaScript::load(options)).await?;
                Box::new(JavaScriptSandbox::start(javascript.clone(), spec).await?)
            }
        })
    }

    async fn restore(
        &self,
        spec: SandboxSpec,
        saved: Box<dyn Read + Send>,
    ) -> Result<Box<dyn Sandbox>, BackendError> {
        let python = self.python.get_or_try_init(async || Python::new(&self.options)).await?;
        Ok(Box::new(PythonSandbox::restore(python.clone(), spec, saved).await?))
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
