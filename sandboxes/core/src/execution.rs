//! One program in a sandbox, and its connections to the host.

use std::pin::Pin;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use serde_json::Value;
use tokio::io::AsyncRead;
use toolcell_protocol::{CallError, CallErrorKind, HostRequest, HostResponse, Program};

use crate::Control;

/// One program, with everything that it is connected to.
#[non_exhaustive]
pub struct Execution {
    /// The code to run, with its name and arguments.
    pub program: Program,
    /// The script's standard input. The default is empty.
    pub stdin: Input,
    /// Where the script's stdout and stderr go.
    pub output: Arc<dyn Output>,
    /// Where the script's tool calls go.
    pub bridge: Arc<dyn Bridge>,
    /// Tells the sandbox when the execution must stop.
    pub control: Control,
}

impl Execution {
    #[doc(hidden)]
    pub fn new(
        program: Program,
        output: Arc<dyn Output>,
        bridge: Arc<dyn Bridge>,
        control: Control,
    ) -> Self {
        Self { program, stdin: Box::pin(tokio::io::empty()), output, bridge, control }
    }
}

/// A script's standard input.
pub type Input = Pin<Box<dyn AsyncRead + Send + Sync>>;

/// One of the two streams to which a script prints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputStream {
    Stdout,
    Stderr,
}

/// Receives what a script prints, as it prints it.
#[async_trait]
pub trait Output: Send + Sync {
    /// Whether more may be written. A slow reader holds the script back.
    fn has_room(&self) -> bool;
    /// Completes when more may be written.
    async fn ready(&self);
    /// Passes on bytes that the script printed. It does not wait for room.
    fn write(&self, stream: OutputStream, bytes: &[u8]);
}

/// A script's only way to the host's tools. The allow-list, schemas, rules and budgets are all
/// checked behind it.
pub trait Bridge: Send + Sync {
    #[doc(hidden)]
    fn serve(self: Arc<Self>, request: HostRequest) -> BoxFuture<'static, HostResponse>;
}

impl dyn Bridge {
    /// Calls a tool and returns its result.
    ///
    /// Calls take effect in the order in which their futures are first polled, and dropping a
    /// future cancels its call. A call that ends the run never completes, so also await
    /// [`Control::stopped`].
    ///
    /// # Errors
    ///
    /// Returns a [`CallError`] if the host refuses the call or the tool fails. Its kind says which.
    pub async fn call(self: Arc<Self>, tool: &str, arguments: &Value) -> Result<Value, CallError> {
        let failed =
            |error: serde_json::Error| CallError::new(CallErrorKind::Failed, error.to_string());
        let arguments = serde_json::value::to_raw_value(arguments).map_err(failed)?;
        match self.serve(HostRequest::Call { name: tool.into(), arguments }).await {
            HostResponse::Call(outcome) => serde_json::from_str(outcome?.get()).map_err(failed),
            _ => unreachable!("a call is answered as a call"),
        }
    }
}
