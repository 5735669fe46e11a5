//! The interface through which the terminal tool runs commands in a sandbox.

use std::io;
use std::pin::Pin;
use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};

/// Runs commands in a sandbox. The directory and exported variables carry over from one to the
/// next, and every process ends with the sandbox.
pub trait Shell: Send + Sync {
    /// Starts a command and returns without waiting for it. A failure to start it is reported
    /// through [`Process::exit_code`].
    fn start(&self, command: Command) -> Process;

    /// Returns the directory in which earlier commands have left the shell, or `None` if that is
    /// still the workspace. The default returns `None`.
    fn directory(&self) -> Option<String> {
        None
    }
}

/// A command for a [`Shell`] to run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Command {
    /// The command line, in the shell's syntax.
    pub line: String,
    /// The directory in which to run this one command. With the default, `None`, it runs in the
    /// shell's current directory.
    pub workdir: Option<String>,
    /// Whether the command runs in the background, in which case its changes to the directory and
    /// to variables do not carry over. The default is false.
    pub is_background: bool,
}

/// A command that a [`Shell`] has started.
#[non_exhaustive]
pub struct Process {
    /// The command's standard input.
    pub stdin: Pin<Box<dyn AsyncWrite + Send>>,
    /// The command's stdout and stderr together. The stream ends once `exit_code` is known.
    pub output: Pin<Box<dyn AsyncRead + Send>>,
    /// Completes with the command's exit code, or with an error if the sandbox could not run the
    /// command to its end.
    pub exit_code: BoxFuture<'static, io::Result<u8>>,
    /// Kills the command and everything that it started.
    pub kill: Arc<dyn Fn() + Send + Sync>,
}

impl Process {
    /// Boxes the four parts of a process. Each argument becomes the field of the same name.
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
