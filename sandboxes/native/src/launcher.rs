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
    /// False if no site of its ever [`mounts`](LauncherFeatures::mounts).
    fn may_mount(&self) -> bool;
    fn is_confined(&self) -> bool {
        true
    }
    async fn features(&self) -> Result<LauncherFeatures, BackendError>;
    async fn launch(&self, plan: &Plan) -> Result<Link, BackendError>;
    /// Hears which executable ran, so that a slow shim is needed only once.
    fn found_python(&self, _path: &str) {}
    /// See [`Backend::close`](toolcell_core::Backend::close).
    async fn close(&self) {}
}

/// A started Python. It exits when `writer` closes.
pub struct Link {
    pub reader: Reader,
    pub writer: Writer,
    /// Called once the supervisor is ready. See [`LauncherFeatures::direct_rpc`].
    pub rpc: Box<dyn FnOnce() -> Option<UnixStream> + Send>,
    /// First polled once `writer` is closed. Completes soon, when nothing of the sandbox is left.
    pub gone: BoxFuture<'static, ExitReport>,
}

#[derive(Clone, Debug, Default)]
pub struct ExitReport {
    /// The end of its stderr, and how it exited.
    pub stderr_tail: String,
    pub ran_out_of_memory: bool,
    pub was_evicted: bool,
}
