//! Launches each sandbox through an adapter of its own, and sees that adapter to its end.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use async_trait::async_trait;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStderr};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolcell_core::{BackendError, StderrTail};
use toolcell_process::{LaunchSpec, Launcher, RemotePython, RemoteShell};

use crate::account::{Account, SHIM};

/// What the maker's own system and the shim get, beside the memory of the run.
const SYSTEM_MIB: u64 = 128;
/// A lease lasts this much longer than a run may, which leaves time to set the sandbox up.
const LEASE_MARGIN: Duration = Duration::from_secs(600);
/// How long the host waits for a sandbox to be destroyed, or for a named one to be saved. After
/// that the adapter goes on alone.
const DESTROY_WAIT: Duration = Duration::from_secs(10);
const SAVE_WAIT: Duration = Duration::from_secs(90);
/// This must match `_WARNING` in the adapter's `host.py`.
const WARNING: &str = "warning: ";

pub struct HostedOptions {
    /// The image or template. The default is the maker's own.
    pub image: Option<String>,
    /// The name of a sandbox that keeps its disk from run to run.
    pub name: Option<String>,
    /// A folder to make in the sandbox, so that a new disk has the remote workspace.
    pub folder: Option<String>,
    pub python: RemotePython,
    /// The longest that a run may take.
    pub timeout: Duration,
    /// The folder for the files by which this machine's runs take turns with a named sandbox.
    pub lock_folder: PathBuf,
}

pub struct Hosted {
    account: Account,
    options: HostedOptions,
    /// Stops every adapter that is running, and tracks the tasks that wait for them.
    adapters: Mutex<(CancellationToken, TaskTracker)>,
}

impl Hosted {
    pub fn new(account: Account, options: HostedOptions) -> Self {
        Self { account, options, adapters: Mutex::default() }
    }
}

#[async_trait]
impl Launcher for Hosted {
    fn name(&self) -> &str {
        self.account.maker.name
    }

    fn is_disposable(&self) -> bool {
        self.options.name.is_none()
    }

    fn is_paid(&self) -> bool {
        true
    }

    async fn launch(&self, spec: &LaunchSpec) -> Result<RemoteShell, BackendError> {
        let HostedOptions { image, name, folder, python, lock_folder, .. } = &self.options;
        let id = format!("{:020x}", rand::random::<u128>() >> 48);
        let lease = self.options.timeout.saturating_add(LEASE_MARGIN).min(spec.lifetime);
        let sandbox = json!({
            "id": id,
            "name": name,
            "image": image,
            "memory_mib": spec.memory_bytes.div_ceil(1 << 20) + SYSTEM_MIB,
            "network": spec.network,
            "lease_seconds": lease.as_secs().max(1),
            "lifetime_seconds": spec.lifetime.as_secs().max(1),
            "command": python.command_line(&["-I", "-S", "-c", SHIM], folder.as_deref())?,
        });
        let lock_folder = lock_folder.to_string_lossy();
        let action = json!({"kind": "serve", "spec": sandbox, "lock_folder": lock_folder});
        let mut process = self.account.start_adapter(action).await?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (process.stdin.take(), process.stdout.take(), process.stderr.take())
        else {
            unreachable!("all three are piped")
        };
        let adapter = Adapter {
            process,
            account: self.account.clone(),
            sandbox: name.clone().unwrap_or(id),
            patience: if name.is_some() { SAVE_WAIT } else { DESTROY_WAIT },
        };
        let (stop_all, tasks) = self.adapters.lock().clone();
        let stop = stop_all.child_token();
        let ended = tasks.spawn(adapter.see_to_its_end(stderr, stop.clone()));
        Ok(RemoteShell::new(stdout, stdin, async move {
            stop.cancel();
            ended.await.unwrap_or_default()
        }))
    }

    /// Waits for the sandboxes to end, since a container that exits takes its adapters with it.
    async fn close(&self) {
        let (stop_all, tasks) = std::mem::take(&mut *self.adapters.lock());
        stop_all.cancel();
        tasks.close();
        tasks.wait().await;
    }
}

struct Adapter {
    process: Child,
    account: Account,
    /// The name of its sandbox, or else the id in that sandbox's label.
    sandbox: String,
    patience: Duration,
}

impl Adapter {
    /// Returns what the adapter has said. It closes stderr once the host need not wait any longer.
    async fn see_to_its_end(mut self, stderr: ChildStderr, stop: CancellationToken) -> String {
        let said = StderrTail::default();
        let mut listening = pin!(listen(stderr, &said));
        if stop.run_until_cancelled(&mut listening).await.is_none() {
            // The process has not been reaped, so its id cannot have been reused.
            if let Some(id) = self.process.id() {
                kill(Pid::from_raw(id as i32), Signal::SIGTERM).ok();
            }
            if timeout(self.patience, listening).await.is_err() {
                let title = self.account.maker.title;
                tracing::warn!(
                    "{title} is slow to answer, so its sandbox is ended in the background"
                );
            }
        }
        let status = timeout(Duration::from_secs(1), self.process.wait()).await;
        // SIGTERM kills the adapter only while it is starting, when it has no sandbox yet.
        let signal = status.ok().and_then(|status| status.ok()?.signal());
        let Some(signal) = signal.filter(|signal| *signal != Signal::SIGTERM as i32) else {
            return said.or(String::new());
        };
        if let Err(error) = self.account.reap(Some(&[self.sandbox])).await {
            tracing::warn!("a sandbox may be left until its lease ends: {error}");
        }
        said.or(format!("the SDK's process was ended by signal {signal}"))
    }
}

async fn listen(stderr: ChildStderr, said: &StderrTail) {
    let mut lines = BufReader::new(stderr).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        match line.strip_prefix(WARNING.as_bytes()) {
            Some(warning) => tracing::warn!("{}", String::from_utf8_lossy(warning)),
            None => said.push(&[&line[..], b"\n"].concat()),
        }
    }
}
