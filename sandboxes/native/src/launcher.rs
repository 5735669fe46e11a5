use std::os::unix::net::UnixStream;
use std::pin::Pin;

use async_trait::async_trait;
use futures::future::BoxFuture;
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncWrite};
use toolcell_core::BackendError;

use crate::Plan;

pub type Reader = Pin<Box<dyn AsyncRead + Send>>;
pub type Writer = Pin<Box<dyn AsyncWrite + Send>>;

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

/// What the place where sandboxes run can do.
#[derive(Clone, Debug)]
pub struct LauncherFeatures {
    pub isolation: Isolation,
    /// It can mount folders of this machine. Otherwise a workspace is copied.
    pub mounts: bool,
    /// It may be able to put an overlay on such a folder.
    pub layers: bool,
    /// Its private folders can be a file system of a fixed size. Otherwise they are the host's.
    pub has_tmpfs: bool,
    /// The launcher puts the supervisor and the script in a cgroup with the plan's limits.
    pub has_cgroup: bool,
    /// The launcher passes a socket, as descriptor 3 or by a mount, so that calls skip the supervisor.
    pub direct_rpc: bool,
    /// The container has a user of its own, a network that the supervisor must cut, and a stdout
    /// that is kept as a log.
    pub is_pod: bool,
}

impl LauncherFeatures {
    /// One that shares nothing with this machine.
    pub fn remote(isolation: Isolation) -> Self {
        let has_tmpfs = isolation != Isolation::None;
        Self {
            isolation,
            mounts: false,
            layers: false,
            has_tmpfs,
            has_cgroup: false,
            direct_rpc: false,
            is_pod: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    /// The supervisor confines itself, or refuses.
    Kernel,
    /// The launcher makes the supervisor the first process of a container.
    Container,
    /// The user passed `--unconfined`.
    None,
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
