//! Runs Python on another machine over SSH.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, Command};
use tokio::sync::Mutex;
use toolcell_core::{BackendError, PrivateFolder, socket_folder};
use toolcell_native::{Isolation, Launcher, LauncherFeatures, Plan, Transport};

use crate::{RemotePython, RemoteShell, child};

/// These settings override the user's config, so that nothing of this machine is forwarded, nothing
/// prompts, and a dead connection is noticed.
const SETTINGS: [&str; 9] = [
    "BatchMode=yes",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "RemoteCommand=none",
    "RequestTTY=no",
    "ServerAliveCountMax=3",
    "ServerAliveInterval=10",
    "Tunnel=no",
];
const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_BANNER_BYTES: u64 = 64 << 10;

/// Launches Python through the system's `ssh`, so that the user's config, agent and known hosts
/// apply.
pub struct Ssh {
    host: String,
    config: Option<PathBuf>,
    python: RemotePython,
    /// The connection that all runs share. It is `None` in a host that makes only one run.
    shared: Option<Mutex<Option<Master>>>,
}

/// An `ssh` control master. It holds a connection open until its stdin closes, which happens
/// however the host's process ends.
struct Master {
    process: Child,
    _stdin: ChildStdin,
    folder: PrivateFolder,
}

impl Ssh {
    pub fn new(
        host: String,
        config: Option<PathBuf>,
        python: RemotePython,
        single_run: bool,
    ) -> Self {
        Self { host, config, python, shared: (!single_run).then(Mutex::default) }
    }

    fn shell(&self, more_settings: &[&str], master_folder: Option<&PrivateFolder>) -> Command {
        let mut command = Command::new("ssh");
        if let Some(config) = &self.config {
            command.arg("-F").arg(config);
        }
        if let Some(folder) = master_folder {
            command.arg("-S").arg(format!("{}/s", folder.path().display()).replace('%', "%%"));
        }
        command.args(SETTINGS.iter().chain(more_settings).flat_map(|setting| ["-o", setting]));
        command.args(["--", &self.host, "sh"]);
        command
    }

    /// Opens the shared connection. If that fails, the run connects by itself and reports the
    /// error.
    async fn connect_master(&self) -> Option<Master> {
        let folder = socket_folder().ok()?;
        let mut command = self.shell(&["ControlMaster=yes", "ControlPersist=no"], Some(&folder));
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = command.spawn().ok()?;
        let (mut stdin, stdout) = process.stdin.take().zip(process.stdout.take())?;
        let connected = async {
            stdin.write_all(b"echo; echo connected\n").await.ok()?;
            let mut lines = BufReader::new(stdout.take(MAX_BANNER_BYTES)).split(b'\n');
            while lines.next_segment().await.ok()?? != b"connected" {}
            Some(())
        };
        if tokio::time::timeout(LOGIN_TIMEOUT, connected).await.ok().flatten().is_none() {
            process.kill().await.ok();
            return None;
        }
        Some(Master { process, _stdin: stdin, folder })
    }

    async fn session(&self) -> Command {
        let Some(shared) = &self.shared else { return self.shell(&[], None) };
        let mut master = shared.lock().await;
        if !master.as_mut().is_some_and(|master| matches!(master.process.try_wait(), Ok(None))) {
            *master = self.connect_master().await;
        }
        self.shell(&["ControlMaster=no"], master.as_ref().map(|master| &master.folder))
    }
}

#[async_trait]
impl Launcher for Ssh {
    fn name(&self) -> &str {
        "ssh"
    }

    fn may_mount(&self) -> bool {
        false
    }

    fn is_confined(&self) -> bool {
        self.python.isolation != Isolation::None
    }

    async fn features(&self) -> Result<LauncherFeatures, BackendError> {
        Ok(LauncherFeatures::remote(self.python.isolation))
    }

    async fn launch(&self, _: &Plan) -> Result<Transport, BackendError> {
        let launching = async {
            child::spawn(self.session().await, "install the OpenSSH client", ()).map(RemoteShell)
        };
        self.python.start(launching).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the arguments of the command for a single run, without starting it.
    fn arguments(host: &str, config: Option<&str>) -> Vec<String> {
        let python = RemotePython { python: "python3".into(), isolation: Isolation::Kernel };
        let ssh = Ssh::new(host.into(), config.map(PathBuf::from), python, true);
        let command = ssh.shell(&[], None);
        command.as_std().get_args().map(|argument| argument.display().to_string()).collect()
    }

    #[test]
    fn nothing_is_forwarded_whatever_the_config_says() {
        let arguments = arguments("worker", Some("/my/config"));
        assert_eq!(arguments[..2], ["-F", "/my/config"]);
        for setting in ["ForwardAgent=no", "ForwardX11=no", "ClearAllForwardings=yes"] {
            assert!(arguments.windows(2).any(|pair| pair == ["-o", setting]), "{setting}");
        }
    }

    #[test]
    fn a_host_that_starts_with_a_dash_is_not_an_option() {
        let arguments = arguments("-v", None);
        assert_eq!(arguments[arguments.len() - 3..], ["--", "-v", "sh"]);
    }
}
