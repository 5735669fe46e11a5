//! The traits that a backend implements, and the types that it exchanges with the runtime.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{Read, Write};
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

/// A way to isolate scripts, such as WASI or a container. It starts a [`Sandbox`] for each run.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Returns the name by which results and error messages refer to this backend.
    fn name(&self) -> &str;

    /// Returns what this backend's sandboxes can do.
    fn capabilities(&self) -> Capabilities;

    /// Starts a sandbox, which serves one run or session and is never used for another.
    ///
    /// # Errors
    ///
    /// Returns [`BackendError::Refused`] if the backend cannot provide all that `spec` asks for,
    /// and [`BackendError::Failed`] if a step of starting the sandbox fails.
    async fn start(&self, spec: SandboxSpec) -> Result<Box<dyn Sandbox>, BackendError>;

    /// Starts a sandbox in which no script will run, and whose files and shell are used only by
    /// tools, while it is [standing by](Sandbox::stand_by). A backend overrides this if it can
    /// offer those without starting an interpreter.
    #[doc(hidden)]
    async fn start_for_tools(&self, spec: SandboxSpec) -> Result<Box<dyn Sandbox>, BackendError> {
        self.start(spec).await
    }

    /// Starts a sandbox in the state that [`Sandbox::save`] wrote. `spec` has its files already.
    #[doc(hidden)]
    async fn restore(
        &self,
        _spec: SandboxSpec,
        _saved: Box<dyn Read + Send>,
    ) -> Result<Box<dyn Sandbox>, BackendError> {
        Err(BackendError::cannot_copy())
    }

    /// Removes whatever the backend started in advance. It is called before the process exits. The
    /// default does nothing.
    async fn close(&self) {}
}

/// A live sandbox. Dropping it kills it.
#[async_trait]
pub trait Sandbox: Send {
    /// Runs a program in the state that the previous program left. It must return promptly once the
    /// execution's [`Control`] stops. After any ending but [`Ending::Finished`] the sandbox is
    /// dead.
    ///
    /// # Errors
    ///
    /// Returns an error only if the sandbox could not run the program. A script that fails, crashes
    /// or reaches a limit gives `Ok`, with an [`Ending`] that says so.
    async fn execute(&mut self, execution: Execution) -> Result<Exit, BackendError>;

    /// Takes in what others have changed in the workspace. It is called between a session's
    /// executions, and returns a warning if it fails. The default does nothing.
    async fn refresh(&mut self) -> Option<String> {
        None
    }

    /// Returns the reason why a session's next execution needs a new sandbox, or `None` if this one
    /// can go on. It is called before that execution. The default returns `None`.
    async fn why_outdated(&mut self) -> Option<String> {
        None
    }

    /// Returns the files that the script sees, on which the file tools work. The default returns
    /// `None`, for a sandbox that offers no files.
    fn files(&self) -> Option<Arc<dyn Files>> {
        None
    }

    /// Returns each view of the files in which `/mnt/data` is a different folder.
    #[doc(hidden)]
    fn data_views(&self) -> Vec<Arc<dyn Files>> {
        self.files().into_iter().collect()
    }

    /// Lets a sandbox go whose last execution is over, once its files have been read.
    #[doc(hidden)]
    async fn shut_down_if_over(&mut self) {}

    /// Whether [`fork`](Self::fork) and [`save`](Self::save) work.
    #[doc(hidden)]
    fn can_be_copied(&self) -> bool {
        false
    }

    /// Starts a sandbox with a copy of this one's interpreter. `spec` has its files already.
    #[doc(hidden)]
    async fn fork(&mut self, _spec: SandboxSpec) -> Result<Box<dyn Sandbox>, BackendError> {
        Err(BackendError::cannot_copy())
    }

    /// Writes the interpreter's state, for [`Backend::restore`]. This call blocks.
    #[doc(hidden)]
    fn save(&mut self, _target: &mut dyn Write) -> Result<(), BackendError> {
        Err(BackendError::cannot_copy())
    }

    /// Returns the changes that have yet to reach the workspace. The default returns `None`, for a
    /// sandbox whose changes reach the workspace as the script makes them.
    #[doc(hidden)]
    fn pending_changes(&self) -> Option<Arc<dyn PendingChanges>> {
        None
    }

    /// Returns how the limits on CPU time, memory, disk and processes are enforced. A limit that is
    /// left out counts as not enforced, and the default leaves out all four.
    fn mechanisms(&self) -> BTreeMap<Limit, Mechanism> {
        BTreeMap::new()
    }

    /// Returns the shell that runs commands in this sandbox. A backend that sets
    /// [`Capabilities::has_shell`] must override the default, which returns `None`.
    fn shell(&self) -> Option<Arc<dyn Shell>> {
        None
    }

    /// Returns this sandbox's files, if another sandbox on this machine can work on them too.
    #[doc(hidden)]
    fn shared_files(&self) -> Option<Arc<Workspace>> {
        None
    }

    /// Takes the place of [`execute`](Self::execute) while only this sandbox's shell and files are
    /// used, until `done` completes. That is so when the script runs on another backend, and when a
    /// model calls tools directly. The flag says whether this is the sandbox's last execution.
    ///
    /// The default only waits. A sandbox with a shell must override it, because its commands have
    /// to be held to the limits and their changes to files brought back.
    ///
    /// # Errors
    ///
    /// The default returns [`BackendError::Refused`] if the sandbox has a shell.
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
    /// Makes all of the changes in the workspace, or makes none and returns the reason. This call
    /// blocks.
    fn flush(&self) -> Result<(), String>;

    /// Takes in what others have changed in the workspace, while the script waits for a tool. Call
    /// it only after a flush has succeeded. This call blocks.
    fn take_in(&self) -> Result<(), String>;
}

/// What a sandbox is granted. It gets nothing else.
#[derive(Clone)]
#[non_exhaustive]
pub struct SandboxSpec {
    /// The language of the programs that the sandbox will run. The default is Python.
    pub language: Language,
    /// What the sandbox may use. [`Sandbox::mechanisms`] reports which limits it enforces.
    pub limits: Limits,
    #[doc(hidden)]
    pub workspace: Arc<Workspace>,
    /// The environment variables that the script is given. The default is none.
    pub env: BTreeMap<String, String>,
    /// Whether the script may use the network. The default is false.
    pub network: bool,
    /// Whether another sandbox should be able to see the same files.
    #[doc(hidden)]
    pub share_files: bool,
    /// Whether the sandbox gets the workspace's packages, which only one that runs scripts needs.
    #[doc(hidden)]
    pub has_packages: bool,
    /// Whether the workspace may change only through [`Self::files`], which keeps what undo needs.
    /// The default is false.
    pub is_transaction: bool,
    /// The log that a backend records to and replays from, if it sets
    /// [`Capabilities::is_replayable`].
    #[doc(hidden)]
    pub replay_log: Arc<ReplayLog>,
}

impl SandboxSpec {
    #[doc(hidden)]
    pub fn new(limits: Limits, workspace: Arc<Workspace>) -> Self {
        Self {
            language: Language::default(),
            limits,
            workspace,
            env: BTreeMap::new(),
            network: false,
            share_files: false,
            has_packages: true,
            is_transaction: false,
            replay_log: Arc::default(),
        }
    }

    /// Returns the workspace, `/mnt/data` and `/tmp` on this machine, behind the user's rules and
    /// the disk limit.
    pub fn files(&self) -> Arc<dyn Files> {
        self.workspace.clone()
    }

    /// Whether the script may change the workspace.
    pub fn is_writable(&self) -> bool {
        self.workspace.is_writable()
    }
}

/// What a backend's sandboxes can do. The default claims nothing beyond running Python.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Capabilities {
    /// Whether its sandboxes can run commands through [`Sandbox::shell`].
    pub has_shell: bool,
    /// The languages that its sandboxes run in addition to Python.
    pub more_languages: Vec<Language>,
    /// Whether its sandboxes can honour [`SandboxSpec::share_files`].
    #[doc(hidden)]
    pub can_share_files: bool,
    /// Whether the guest's clock, randomness and order of replies all come from the replay log.
    #[doc(hidden)]
    pub is_replayable: bool,
    /// Whether its scripts and shells, when they have no network, can change nothing but their
    /// files, and it honours [`SandboxSpec::is_transaction`].
    pub is_confined: bool,
    /// The text that tells a model what the interpreter has and lacks.
    pub description: String,
    /// Whether its Python sandboxes can be forked, saved and restored.
    #[doc(hidden)]
    pub can_fork: bool,
    /// Returns what its Python is, if that is known without starting a sandbox.
    #[doc(hidden)]
    pub python: Option<fn() -> PythonInfo>,
}

/// What a resolver needs to know of a sandbox's Python.
#[doc(hidden)]
#[derive(Clone, Debug, serde::Deserialize)]
pub struct PythonInfo {
    pub version: String,
    /// The platform of compiled wheels, as uv names it. Without one, only pure wheels work.
    pub platform: Option<String>,
    /// The version of each installed distribution, by its name.
    pub installed: BTreeMap<String, String>,
}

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

/// How an execution ended. A script that fails or reaches a limit is an outcome, not an error.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exit {
    /// Why the execution ended.
    pub ending: Ending,
    /// What the execution used.
    pub usage: Usage,
    /// What a script can do instead, if it tried something that this kind of sandbox cannot do.
    /// The model reads these.
    pub hints: Vec<String>,
    /// What the operator can change so that the script works as it is. The model is not shown these.
    pub advice: Vec<String>,
    /// Problems that did not end the execution, and that the result should report.
    pub warnings: Vec<String>,
    /// Whether the sandbox was lost because its machine was needed for something else.
    #[doc(hidden)]
    pub was_evicted: bool,
    /// Whether `/mnt/data` is known to be empty, which saves listing it.
    #[doc(hidden)]
    pub has_no_data: bool,
}

impl Exit {
    /// Creates an exit that has no hints and no warnings.
    pub fn new(ending: Ending, usage: Usage) -> Self {
        let (hints, advice, warnings) = Default::default();
        Self { ending, usage, hints, advice, warnings, was_evicted: false, has_no_data: false }
    }

    #[doc(hidden)]
    pub fn add_hints(&mut self, hints: impl IntoIterator<Item = Hint>) {
        for Hint { for_model, for_operator } in hints {
            self.hints.push(for_model);
            self.advice.extend(for_operator);
        }
    }
}

/// The two ways past an obstacle: another script, or other settings.
#[doc(hidden)]
pub struct Hint {
    pub for_model: String,
    pub for_operator: Option<String>,
}

impl Hint {
    pub fn new(for_model: impl Into<String>, for_operator: impl Into<String>) -> Self {
        Self { for_model: for_model.into(), for_operator: Some(for_operator.into()) }
    }

    pub fn for_model(text: impl Into<String>) -> Self {
        Self { for_model: text.into(), for_operator: None }
    }
}

/// Why an execution ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Ending {
    /// The script ran to its end or raised an exception, and the sandbox can run another.
    Finished(Completion),
    /// The script ended its interpreter, as with `os._exit`.
    Exited(Completion),
    /// The script was stopped from outside, as at a limit.
    Stopped(Stop),
    /// The script brought its interpreter down.
    Crashed { exit_code: u8, cause: String },
    /// The sandbox went silent or broke the protocol. What the script did is unknown.
    Lost(String),
}

/// The CPU time and memory that an execution used. The default is zero for both.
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

/// Why a backend could not start a sandbox or run a program. A script's own failure is an [`Exit`]
/// instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BackendError {
    /// The backend cannot do what was asked, and will not do less.
    #[error("{0}")]
    Refused(String),
    /// A step of the backend's own work failed. [`BackendError::while_trying`] makes this variant.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Failed { action: String, cause: Box<dyn Error + Send + Sync> },
}

impl BackendError {
    #[doc(hidden)]
    pub fn cannot_copy() -> Self {
        Self::Refused(
            "only a Python session on the wasi backend, without --terminal, can be forked or saved"
                .into(),
        )
    }

    /// Returns a function for `map_err` that wraps an error in [`BackendError::Failed`]. The
    /// message reads "cannot `action`: cause", so `action` is a phrase such as "start a thread".
    pub fn while_trying<E>(action: impl Into<String>) -> impl FnOnce(E) -> Self
    where
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        move |cause| Self::Failed { action: action.into(), cause: cause.into() }
    }
}

/// Returns the innermost source of an error, or the error itself if it has no source.
pub fn root_cause<'a>(error: &'a (dyn Error + 'a)) -> &'a (dyn Error + 'a) {
    error.source().map_or(error, |source| root_cause(source))
}

/// A callback for slow preparation, such as compiling a guest. It gets a message when the work
/// starts, and `None` when the work is done.
pub type Progress = Arc<dyn Fn(Option<&str>) + Send + Sync>;
