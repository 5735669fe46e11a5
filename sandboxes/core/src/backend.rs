//! The traits that a backend implements.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use toolcell_protocol::Completion;

use crate::{
    BackendError, Capabilities, Control, Ending, Execution, Exit, Files, Limit, Mechanism,
    SandboxSpec, Shell, Usage, Workspace,
};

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

/// A callback for slow preparation, such as compiling a guest. It gets a message when the work
/// starts, and `None` when the work is done.
pub type Progress = Arc<dyn Fn(Option<&str>) + Send + Sync>;
