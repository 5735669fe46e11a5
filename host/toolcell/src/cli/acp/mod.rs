//! `toolcell acp`, which lets an editor drive the agent.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use clap::Args;
use toolcell_acp::{Host, HostError};
use toolcell_agent::Service;
use toolcell_agent::home::Home;
use toolcell_mcp::McpServer;

use crate::cli::cell_builder;
use crate::cli::signals::asked_to_stop;
use crate::with::With;
use crate::{Cell, Config, Error};

#[derive(Args)]
#[command(after_help = "Example:\n  toolcell acp --write --ask write_file")]
pub struct Arguments {}

/// Builds the agent of each of the editor's folders from the command's settings.
struct Agents {
    config: Config,
    home: Arc<Home>,
    workspace: Option<PathBuf>,
    cells: Mutex<Vec<Cell>>,
}

pub async fn run(_arguments: Arguments, config: &Config) -> Result<u8, Error> {
    let real = |path: &PathBuf| {
        path.canonicalize().map_err(|cause| Error::Folder {
            role: "workspace",
            path: path.clone(),
            cause,
        })
    };
    let agents = Agents {
        config: config.clone(),
        home: config.agent_home()?,
        workspace: config.options.workspace.as_ref().map(real).transpose()?,
        cells: Mutex::default(),
    };
    toolcell_acp::serve(agents, tokio::io::stdin(), take_stdout()?, asked_to_stop()?).await?;
    Ok(0)
}

/// Returns stdout, and sends to stderr whatever else this process or its children write there.
fn take_stdout() -> io::Result<tokio::fs::File> {
    let stdout = io::stdout().as_fd().try_clone_to_owned()?;
    nix::unistd::dup2_stdout(io::stderr())?;
    Ok(std::fs::File::from(stdout).into())
}

#[async_trait]
impl Host for Agents {
    fn home(&self) -> Arc<Home> {
        self.home.clone()
    }

    fn workspace(&self) -> Option<&Path> {
        self.workspace.as_deref()
    }

    fn build(
        &self,
        workspace: &Path,
        mut servers: Vec<(String, McpServer)>,
    ) -> Result<Service, HostError> {
        let mut config = self.config.clone();
        config.options.workspace = Some(workspace.into());
        // `toolcell runs` makes a run's cell again from the flags that are stored with it.
        if let Some(invocation) = &mut config.invocation {
            invocation.flags.insert("workspace".into(), vec![workspace.to_string_lossy().into()]);
        }
        // The user's own entry for a server wins, since it may switch some of its tools off.
        let configured = config.mcp_servers()?.named;
        servers.retain(|(name, _)| configured.iter().all(|(own, _)| own != name));
        let cell =
            cell_builder(&config)?.with(servers, |cell, (name, server)| cell.mount(name, server));
        let agent = config.agent_builder()?.build(cell)?;
        self.cells.lock().unwrap_or_else(PoisonError::into_inner).push(agent.cell().clone());
        Ok(agent.service)
    }

    fn check_models(&self, earlier: &[&str]) -> Result<(), HostError> {
        Ok(self.config.check_model_for_resume(earlier)?)
    }

    async fn close(&self) {
        let cells = std::mem::take(&mut *self.cells.lock().unwrap_or_else(PoisonError::into_inner));
        futures::future::join_all(cells.iter().map(Cell::close)).await;
    }
}
