use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, Command};
use tokio::sync::Mutex;
use toolcell_core::PrivateFolder;
use toolcell_core::{BackendError, private_folder};
use toolcell_native::{Launcher, LauncherFeatures, Link, Plan};

use crate::RemotePython;

/// These win over the user's config: nothing of this machine is forwarded, nothing prompts, and
/// a dead connection is noticed.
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
const LOGIN_PATIENCE: Duration = Duration::from_secs(60);
const MAX_BANNER_BYTES: u64 = 64 << 10;

/// The system's client, so that the user's config, agent and known hosts apply.
pub struct Ssh {
    host: String,
    config: Option<PathBuf>,
    python: RemotePython,
    /// Present in a host that makes many runs.
    shared: Option<Mutex<Option<Master>>>,
}

/// Holds a connection open until its stdin closes, which happens however this process ends.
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

    fn shell(&self, more_settings: &[&str], socket_folder: Option<&PrivateFolder>) -> Command {
        let mut command = Command::new("ssh");
        if let Some(config) = &self.config {
            command.arg("-F").arg(config);
        }
        if let Some(folder) = socket_folder {
            command.arg("-S").arg(format!("{}/s", folder.path().display()).replace('%', "%%"));
        }
        command.args(SETTINGS.iter().chain(more_settings).flat_map(|setting| ["-o", setting]));
        command.args(["--", &self.host, "sh"]);
        command
    }

    /// Without one a run connects by itself, and then reports what is wrong.
    async fn connect_master(&self) -> Option<Master> {
        let folder = private_folder().ok()?;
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
        if tokio::time::timeout(LOGIN_PATIENCE, connected).await.ok().flatten().is_none() {
            process.kill().await.ok();
            return None;
        }
        Some(Master { process, _stdin: stdin, folder })
    }

    async fn session(&self) -> Command {
        let Some(shared) = &self.shared else { return self.shell(&[], None) };
        let mut master = shared.lock().await;
        if !master.as_mut().is_some_and(|it| matches!(it.process.try_wait(), Ok(None))) {
            *master = self.connect_master().await;
        }
        self.shell(&["ControlMaster=no"], master.as_ref().map(|it| &it.folder))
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
        self.python.isolation != toolcell_native::Isolation::None
    }

    async fn features(&self) -> Result<LauncherFeatures, BackendError> {
        Ok(LauncherFeatures::remote(self.python.isolation))
    }

    async fn launch(&self, _: &Plan) -> Result<Link, BackendError> {
        self.python.start(self.session().await, "install the OpenSSH client").await
    }
}
