//! The agent of each folder that the editor has opened.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use agent_client_protocol::Error;
use agent_client_protocol::v1::schema::McpServer;
use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use toolcell_agent::Service;
use toolcell_agent::home::Home;
use toolcell_mcp::broken_server;

use crate::error::{failed, invalid};

const ENTRANCE: &str = "acp";
const MAX_WORKSPACES: usize = 64;

/// Says why the user's settings do not allow something.
pub type HostError = Box<dyn std::error::Error + Send + Sync>;

/// The program that has the user's settings, and builds agents from them.
#[async_trait]
pub trait Host: Send + Sync {
    /// Returns the home folder, which has the conversations.
    fn home(&self) -> Arc<Home>;

    /// Returns the workspace that the settings name, as a canonical path, if they name one.
    fn workspace(&self) -> Option<&Path>;

    /// Builds an agent that has this workspace, and these servers beside those of the settings.
    fn build(
        &self,
        workspace: &Path,
        servers: Vec<(String, toolcell_mcp::McpServer)>,
    ) -> Result<Service, HostError>;

    /// Fails if a history with these models would go to another maker's without the user's choice.
    fn check_models(&self, earlier: &[&str]) -> Result<(), HostError>;

    /// Stops the work of every agent that was built, and their servers.
    async fn close(&self);
}

/// An agent with its folder. Sessions share one if they have the same folder and servers.
pub struct Workspace {
    pub folder: PathBuf,
    pub service: Service,
    servers: Vec<McpServer>,
}

pub struct Workspaces {
    pub host: Box<dyn Host>,
    open: Mutex<Vec<Arc<Workspace>>>,
}

impl Workspaces {
    pub fn new(host: Box<dyn Host>) -> Self {
        Self { host, open: Mutex::default() }
    }

    /// Returns the workspace of a session in `cwd`. One that the settings name stays as it is, since
    /// the user's grants and patterns were written for that very folder.
    pub fn folder_for(&self, cwd: &Path) -> Result<PathBuf, Error> {
        let refuse = |why: &str| invalid(format!("cwd {cwd:?} cannot be used: {why}"));
        if !cwd.is_absolute() {
            return Err(refuse("it must be an absolute path"));
        }
        let folder = cwd.canonicalize().map_err(|cause| refuse(&cause.to_string()))?;
        match self.host.workspace() {
            _ if !folder.is_dir() => Err(refuse("it is not a folder")),
            None => Ok(folder),
            Some(named) if folder.starts_with(named) => Ok(named.into()),
            Some(named) => Err(refuse(&format!(
                "it is outside {named:?}, which --workspace or the config file has set"
            ))),
        }
    }

    pub fn open(&self, folder: PathBuf, servers: Vec<McpServer>) -> Result<Arc<Workspace>, Error> {
        let mut open = self.open.lock();
        if let Some(same) =
            open.iter().find(|other| other.folder == folder && other.servers == servers)
        {
            return Ok(same.clone());
        }
        if open.len() == MAX_WORKSPACES {
            return Err(failed(format!(
                "one process serves {MAX_WORKSPACES} workspaces; restart it"
            )));
        }
        let mounts = servers.iter().filter_map(|server| mount_of(server, &folder)).collect();
        let service = self.host.build(&folder, mounts).map_err(failed)?.entrance(ENTRANCE);
        let workspace = Arc::new(Workspace { folder, service, servers });
        open.push(workspace.clone());
        Ok(workspace)
    }
}

/// Translates one of the editor's servers. One that cannot be used says why, and stops no other.
fn mount_of(server: &McpServer, folder: &Path) -> Option<(String, toolcell_mcp::McpServer)> {
    let pair = |name: &String, value: &String| (name.clone(), Value::from(value.clone()));
    let (name, settings) = match server {
        McpServer::Stdio(server) => {
            let env = Map::from_iter(
                server.env.iter().map(|variable| pair(&variable.name, &variable.value)),
            );
            let (command, cwd) = (server.command.to_string_lossy(), folder.to_string_lossy());
            (&server.name, json!({"command": command, "args": server.args, "env": env, "cwd": cwd}))
        }
        McpServer::Http(server) => {
            let headers = Map::from_iter(
                server.headers.iter().map(|header| pair(&header.name, &header.value)),
            );
            (&server.name, json!({"url": server.url, "headers": headers}))
        }
        McpServer::Sse(server) => {
            let why =
                "it uses the old SSE transport, and toolcell speaks stdio and streamable HTTP";
            return Some((server.name.clone(), broken_server(why.into())));
        }
        _ => return None,
    };
    let read = serde_json::from_value(settings);
    Some((name.clone(), read.unwrap_or_else(|why| broken_server(why.to_string()))))
}
