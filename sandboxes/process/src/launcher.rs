//! The public interface for a backend that can start `sh` somewhere.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};
use toolcell_core::BackendError;
use toolcell_native::{ExitReport, Isolation, LauncherFeatures, Plan, Transport};

use crate::{RemotePython, child};

/// Starts `sh` in a sandbox somewhere, which is all that a native backend has to do.
///
/// toolcell then starts Python in that shell, and brings its own supervisor, limits, copy of the
/// workspace and `terminal`. The sandbox needs Python 3.9 or later.
#[async_trait]
pub trait Launcher: Send + Sync + 'static {
    /// Returns the name by which results and error messages refer to this backend.
    fn name(&self) -> &str;

    /// Starts a shell for one run or session. The shell must have no terminal, and its streams must
    /// carry every byte unchanged and in order. After an error, close them rather than try again.
    ///
    /// # Errors
    ///
    /// Returns [`BackendError::Refused`] if the sandbox cannot be as `spec` asks, and
    /// [`BackendError::Failed`] if starting it fails.
    async fn launch(&self, spec: &LaunchSpec) -> Result<RemoteShell, BackendError>;

    /// Whether each shell has a machine of its own, which is destroyed afterwards and has a network
    /// only if [`LaunchSpec::network`] says so.
    ///
    /// Where such a machine has no user namespaces, scripts run with it as their only boundary, and
    /// their results say so. The default is false, with which they are refused there.
    fn is_disposable(&self) -> bool {
        false
    }

    /// Whether each sandbox costs money, so that none is started only to check or describe the
    /// backend. The default is false.
    fn is_paid(&self) -> bool {
        false
    }

    /// Completes when no sandbox is left. It is called when the cell is closed. The default does
    /// nothing.
    async fn close(&self) {}
}

/// What a sandbox needs of the machine that a [`Launcher`] starts for it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LaunchSpec {
    /// The script's limit on memory, plus room for the supervisor and the copy of the workspace.
    pub memory_bytes: u64,
    /// The sandbox is never needed for longer than this, so a machine that costs money should end
    /// by itself then.
    pub lifetime: Duration,
    /// Whether the script may use the network.
    pub network: bool,
}

/// The streams of a shell that a [`Launcher`] has started.
pub struct RemoteShell(pub(crate) Transport);

impl RemoteShell {
    /// Takes the shell's streams, and the work of ending its sandbox.
    ///
    /// `end` is first polled once `stdin` has been closed, however the run went, and should complete
    /// within seconds. It returns what is known of why the shell ended, such as the last of its
    /// stderr, which is shown if the sandbox was lost.
    pub fn new(
        stdout: impl AsyncRead + Send + 'static,
        stdin: impl AsyncWrite + Send + 'static,
        end: impl Future<Output = String> + Send + 'static,
    ) -> Self {
        Self(Transport {
            reader: Box::pin(stdout),
            writer: Box::pin(stdin),
            rpc: Box::new(|| None),
            teardown: Box::pin(async {
                ExitReport { stderr_tail: end.await, ..Default::default() }
            }),
        })
    }

    /// Runs a program whose stdin and stdout lead to the shell. The program should exit when its
    /// stdin closes. If it does not, it gets SIGTERM after 5 s, and SIGKILL after 5 s more.
    ///
    /// # Errors
    ///
    /// Returns [`BackendError::Refused`] if the program cannot be run.
    pub fn spawn(command: std::process::Command) -> Result<Self, BackendError> {
        child::spawn(command.into(), "check that it is installed", ()).map(Self)
    }
}

/// Starts Python in each shell of a [`Launcher`].
pub struct ThroughShell {
    pub launcher: Arc<dyn Launcher>,
    pub python: RemotePython,
    pub lifetime: Duration,
}

#[async_trait]
impl toolcell_native::Launcher for ThroughShell {
    fn name(&self) -> &str {
        self.launcher.name()
    }

    fn may_mount(&self) -> bool {
        false
    }

    fn is_confined(&self) -> bool {
        self.python.isolation != Isolation::None
    }

    fn is_paid(&self) -> bool {
        self.launcher.is_paid()
    }

    async fn features(&self) -> Result<LauncherFeatures, BackendError> {
        Ok(LauncherFeatures {
            is_disposable: self.launcher.is_disposable(),
            ..LauncherFeatures::remote(self.python.isolation)
        })
    }

    async fn launch(&self, plan: &Plan) -> Result<Transport, BackendError> {
        let spec = LaunchSpec {
            memory_bytes: plan.total_memory_bytes(),
            lifetime: self.lifetime,
            network: plan.network,
        };
        self.python.start(self.launcher.launch(&spec)).await
    }

    async fn close(&self) {
        self.launcher.close().await;
    }
}
