use std::collections::BTreeMap;
use std::error::Error;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use serde_json::Value;
use tokio::io::AsyncRead;
use toolcell_protocol::{
    CallError, CallErrorKind, Completion, HostRequest, HostResponse, Language, Program,
};

use crate::{Control, Files, Limit, Limits, Mechanism, ReplayLog, Shell, Stop, Workspace};

/// A way to isolate a script.
#[async_trait]
pub trait Backend: Send + Sync {
    /// The name shown in results.
    fn name(&self) -> &str;

    fn capabilities(&self) -> Capabilities;

    /// Starts a sandbox, which serves one run or session and is never used for another.
    async fn start(&self, spec: SandboxSpec) -> Result<Box<dyn Sandbox>, BackendError>;

    /// Starts a sandbox in which no script will run, and whose files and shell are used only by
    /// tools, while it is [standing by](Sandbox::stand_by). A backend overrides this if it can
    /// offer those without starting an interpreter.
    #[doc(hidden)]
    async fn start_for_tools(&self, spec: SandboxSpec) -> Result<Box<dyn Sandbox>, BackendError> {
        self.start(spec).await
    }

    /// Removes what it started in advance, before the process exits.
    async fn close(&self) {}
}

/// A live sandbox. Dropping it kills it.
#[async_trait]
pub trait Sandbox: Send {
    /// Runs a program in the state that the last one left. Returns promptly once the execution's
    /// [`Control`] stops. After any ending but [`Ending::Finished`] the sandbox is dead.
    async fn execute(&mut self, execution: Execution) -> Result<Exit, BackendError>;

    /// Called between a session's executions, to take in what others changed in the workspace.
    /// Returns a warning if it could not.
    async fn refresh(&mut self) -> Option<String> {
        None
    }

    /// Called before a session's next execution. Returns why that needs a new sandbox, if it does.
    async fn why_outdated(&mut self) -> Option<String> {
        None
    }

    /// The files that the script sees.
    fn files(&self) -> Option<Arc<dyn Files>> {
        None
    }

    /// Present if the script's changes do not reach the workspace as it makes them.
    #[doc(hidden)]
    fn pending_changes(&self) -> Option<Arc<dyn PendingChanges>> {
        None
    }

    /// For CPU, memory, disk and processes. One that is left out is not enforced.
    fn mechanisms(&self) -> BTreeMap<Limit, Mechanism> {
        BTreeMap::new()
    }

    /// Present if [`Capabilities::has_shell`] is set.
    fn shell(&self) -> Option<Arc<dyn Shell>> {
        None
    }

    /// Its files, if another sandbox of this machine can work on them too.
    #[doc(hidden)]
    fn shared_files(&self) -> Option<Arc<Workspace>> {
        None
    }

    /// Takes the place of [`execute`](Self::execute) while only this sandbox's shell and files are
    /// used, until `done` completes. That is so when the script runs on another backend, and when a
    /// model calls tools directly.
    ///
    /// The default only waits. A sandbox with a shell must override it, because its commands have
    /// to be held to the limits and their changes to files brought back.
    async fn stand_by(
        &mut self,
        control: Control,
        _is_last: bool,
        done: BoxFuture<'_, ()>,
    ) -> Result<Exit, BackendError> {
        if self.shell().is_some() {
            return Err(BackendError::Refused(
                "this backend's shell works only while it runs a script".into(),
            ));
        }
        let ending = tokio::select! {
            biased;
            reason = control.stopped() => Ending::Stopped(reason),
            () = done => Ending::Finished(Completion::default()),
        };
        Ok(Exit::new(ending, Usage::default()))
    }
}

/// The changes to files that a sandbox has made only in its own view of the workspace.
#[doc(hidden)]
pub trait PendingChanges: Send + Sync {
    /// Makes all of them in the workspace, or none and says why. It blocks.
    fn flush(&self) -> Result<(), String>;
}

/// What a sandbox is granted. It gets nothing else.
#[derive(Clone)]
#[non_exhaustive]
pub struct SandboxSpec {
    pub language: Language,
    pub limits: Limits,
    #[doc(hidden)]
    pub workspace: Arc<Workspace>,
    pub env: BTreeMap<String, String>,
    pub network: bool,
    /// Another sandbox should see the same files.
    #[doc(hidden)]
    pub share_files: bool,
    /// The workspace may change only through [`Self::files`], which keeps what undo needs.
    pub is_transaction: bool,
    /// Used where [`Capabilities::is_replayable`] is set.
    #[doc(hidden)]
    pub replay_log: Arc<ReplayLog>,
}

impl SandboxSpec {
    #[doc(hidden)]
    pub fn new(limits: Limits, workspace: Arc<Workspace>) -> Self {
        let (language, env, network, share_files, is_transaction, replay_log) = Default::default();
        Self { language, limits, workspace, env, network, share_files, is_transaction, replay_log }
    }

    /// The workspace and `/tmp` on this machine, behind the user's rules and the disk limit.
    pub fn files(&self) -> Arc<dyn Files> {
        self.workspace.clone()
    }

    pub fn is_writable(&self) -> bool {
        self.workspace.is_writable()
    }
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Capabilities {
    pub has_shell: bool,
    /// Beside Python.
    pub more_languages: Vec<Language>,
    /// Its sandboxes can honour [`SandboxSpec::share_files`].
    #[doc(hidden)]
    pub can_share_files: bool,
    /// The guest's clock, randomness and order of replies all come from the tape.
    #[doc(hidden)]
    pub is_replayable: bool,
    /// Without a network, its scripts and shells change nothing but their files, and it honours
    /// [`SandboxSpec::is_transaction`].
    pub is_confined: bool,
    /// Tells a model what the interpreter has and lacks.
    pub description: String,
}

/// One program, with everything that it is connected to.
#[non_exhaustive]
pub struct Execution {
    pub program: Program,
    pub stdin: Input,
    pub output: Arc<dyn Output>,
    pub bridge: Arc<dyn Bridge>,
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

pub type Input = Pin<Box<dyn AsyncRead + Send + Sync>>;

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
    /// Completes when there is room.
    async fn ready(&self);
    fn write(&self, stream: OutputStream, bytes: &[u8]);
}

/// The way to the host's tools. Their allow-list, schemas, rules and budgets are behind it.
pub trait Bridge: Send + Sync {
    #[doc(hidden)]
    fn serve(self: Arc<Self>, request: HostRequest) -> BoxFuture<'static, HostResponse>;
}

impl dyn Bridge {
    /// Calls take effect in the order in which their futures are first polled, and dropping one
    /// cancels its call. One that ends the run never completes, so also await [`Control::stopped`].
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

/// How an execution ended. A script that fails or reaches a limit is an outcome, not an error.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exit {
    pub ending: Ending,
    pub usage: Usage,
    /// Advice about what this kind of sandbox cannot do.
    pub hints: Vec<String>,
    pub warnings: Vec<String>,
    /// It was lost because its machine was needed for something else.
    #[doc(hidden)]
    pub was_evicted: bool,
}

impl Exit {
    pub fn new(ending: Ending, usage: Usage) -> Self {
        Self { ending, usage, hints: Vec::new(), warnings: Vec::new(), was_evicted: false }
    }
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Ending {
    Finished(Completion),
    /// The script ended its interpreter, as with `os._exit`.
    Exited(Completion),
    Stopped(Stop),
    /// The script brought its interpreter down.
    Crashed {
        exit_code: u8,
        cause: String,
    },
    /// The sandbox went silent or broke the protocol. What the script did is unknown.
    Lost(String),
}

#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Usage {
    pub cpu_time: Duration,
    pub peak_memory_bytes: u64,
}

impl Usage {
    pub fn new(cpu_time: Duration, peak_memory_bytes: u64) -> Self {
        Self { cpu_time, peak_memory_bytes }
    }
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BackendError {
    /// The backend cannot do what was asked, and will not do less.
    #[error("{0}")]
    Refused(String),
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Failed { action: String, cause: Box<dyn Error + Send + Sync> },
}

impl BackendError {
    /// For `map_err`. `action` completes "cannot ...".
    pub fn while_trying<E>(action: impl Into<String>) -> impl FnOnce(E) -> Self
    where
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        move |cause| Self::Failed { action: action.into(), cause: cause.into() }
    }
}

/// The reason at the bottom of an error's chain.
pub fn root_cause<'a>(error: &'a (dyn Error + 'a)) -> &'a (dyn Error + 'a) {
    error.source().map_or(error, |source| root_cause(source))
}

/// Hears of slow preparation, such as compiling a guest: what is going on, then `None` when done.
pub type Progress = Arc<dyn Fn(Option<&str>) + Send + Sync>;
