//! The trait that a native backend implements to start Python.

use std::os::unix::net::UnixStream;

use async_trait::async_trait;
use futures::future::BoxFuture;
use toolcell_core::BackendError;

use crate::messages::{Reader, Writer};
use crate::{LauncherFeatures, Plan};

/// Starts Python with [`crate::python_arguments`].
#[async_trait]
pub trait Launcher: Send + Sync + 'static {
    fn name(&self) -> &str;
    /// Returns false if [`LauncherFeatures::mounts`] can never be true for this launcher.
    fn may_mount(&self) -> bool;
    fn is_confined(&self) -> bool {
        true
    }
    /// See [`Capabilities::is_paid`](toolcell_core::Capabilities::is_paid).
    fn is_paid(&self) -> bool {
        false
    }
    async fn features(&self) -> Result<LauncherFeatures, BackendError>;
    async fn launch(&self, plan: &Plan) -> Result<Transport, BackendError>;
    /// Tells the launcher which executable ran, so that it can skip a slow shim next time.
    fn found_python(&self, _path: &str) {}
    /// See [`Backend::close`](toolcell_core::Backend::close).
    async fn close(&self) {}
}

/// The streams of a started Python process, which exits when `writer` closes.
pub struct Transport {
    pub reader: Reader,
    pub writer: Writer,
    /// Returns the socket for tool calls, if there is one. It is called once the supervisor is
    /// ready. See [`LauncherFeatures::direct_rpc`].
    pub rpc: Box<dyn FnOnce() -> Option<UnixStream> + Send>,
    /// Cleans up, and completes when nothing of the sandbox is left. It is first polled after
    /// `writer` has closed, and must then complete soon.
    pub teardown: BoxFuture<'static, ExitReport>,
}

/// What a launcher knows about why its sandbox ended.
#[derive(Clone, Debug, Default)]
pub struct ExitReport {
    /// The end of the process's stderr, or a description of how the process exited.
    pub stderr_tail: String,
    pub ran_out_of_memory: bool,
    pub was_evicted: bool,
}
