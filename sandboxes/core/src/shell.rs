use std::io;
use std::pin::Pin;
use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};

/// Runs commands in a sandbox. The directory and exported variables carry over from one to the
/// next, and every process ends with the sandbox.
pub trait Shell: Send + Sync {
    fn start(&self, command: Command) -> Process;

    /// The directory that earlier commands have left it in, unless that is still the workspace.
    fn directory(&self) -> Option<String> {
        None
    }
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Command {
    pub line: String,
    /// For this command alone.
    pub workdir: Option<String>,
    /// What it changes does not carry over.
    pub is_background: bool,
}

#[non_exhaustive]
pub struct Process {
    pub stdin: Pin<Box<dyn AsyncWrite + Send>>,
    /// Stdout and stderr together. It ends once `exit_code` is known.
    pub output: Pin<Box<dyn AsyncRead + Send>>,
    pub exit_code: BoxFuture<'static, io::Result<u8>>,
    /// Kills the command and everything that it started.
    pub kill: Arc<dyn Fn() + Send + Sync>,
}

impl Process {
    pub fn new(
        stdin: impl AsyncWrite + Send + 'static,
        output: impl AsyncRead + Send + 'static,
        exit_code: impl Future<Output = io::Result<u8>> + Send + 'static,
        kill: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        Self {
            stdin: Box::pin(stdin),
            output: Box::pin(output),
            exit_code: Box::pin(exit_code),
            kill: Arc::new(kill),
        }
    }
}
