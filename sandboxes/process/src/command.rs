//! Launches a program of the user's choice, such as a sandbox's client.

use async_trait::async_trait;
use tokio::process::Command;
use toolcell_core::BackendError;

use crate::{LaunchSpec, Launcher, RemoteShell, child};

/// The program gets the host's environment, since it may need credentials. The script does not.
pub struct AnyCommand {
    pub program: String,
    pub arguments: Vec<String>,
}

#[async_trait]
impl Launcher for AnyCommand {
    fn name(&self) -> &str {
        "command"
    }

    async fn launch(&self, spec: &LaunchSpec) -> Result<RemoteShell, BackendError> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).envs([
            ("TOOLCELL_LAUNCH_MEMORY_MIB", spec.memory_bytes.div_ceil(1 << 20).to_string()),
            ("TOOLCELL_LAUNCH_SECONDS", spec.lifetime.as_secs().to_string()),
            ("TOOLCELL_LAUNCH_NETWORK", spec.network.to_string()),
        ]);
        child::spawn(command, "check --command", ()).map(RemoteShell)
    }
}
