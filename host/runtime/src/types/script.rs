use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Fuse};
use tokio::io::{AsyncRead, AsyncWrite};
use toolcell_core::Input;
use toolcell_protocol::Language;

use crate::approval::Approver;
use crate::types::{Restrictions, ScriptInternals, Slot};
use crate::util::output::Writers;

/// Far above what a model can write, and small enough to refuse before any work is done.
pub const MAX_SCRIPT_BYTES: usize = 4 << 20;
pub const MAX_WASM_BYTES: usize = 32 << 20;

/// Completes when the run is to be interrupted. It may be polled again after that.
pub type Interrupt = Fuse<BoxFuture<'static, ()>>;

pub enum Stdin {
    Whole(Vec<u8>),
    Stream(Input),
    /// That of a resumed run, of which there is only the record.
    Gone,
}

/// Code to run, and what it is connected to. Any string converts into one.
pub struct Script {
    pub(crate) id: String,
    pub(crate) code: String,
    pub(crate) name: Option<String>,
    pub(crate) args: Vec<String>,
    pub(crate) stdin: Stdin,
    pub(crate) writers: Option<Writers>,
    pub(crate) interrupt: BoxFuture<'static, ()>,
    pub(crate) session: Option<String>,
    pub(crate) reset: bool,
    pub(crate) restrictions: Restrictions,
    /// For whoever reports its progress.
    pub(crate) calls_made: Arc<AtomicU64>,
    pub(crate) approver: Option<Approver>,
    /// Whether `code` is a list of the calls that a model made directly, and no program.
    pub(crate) is_direct: bool,
    /// Whether this resumes a run in which release 0.1.0 made such calls from a script of its own.
    pub(crate) is_relay: bool,
    /// Only the host can make one: compiling is too costly to let a request ask for it.
    pub(crate) is_compiled: bool,
    /// If it is a job of a batch: its id.
    pub(crate) job: Option<String>,
    /// The journal's `ResumeState`, if the script continues an earlier run. Its type is hidden,
    /// since the journal is a layer above this one.
    pub(crate) resume_state: Option<Box<dyn Any + Send>>,
    /// A server's runs take turns, and must hold this while their scripts run.
    pub(crate) slot: Option<Arc<Slot>>,
}

impl Script {
    /// By default it is called `script.py`, and has no arguments and an empty stdin.
    pub fn new(code: impl Into<String>) -> Self {
        Self {
            id: uuid::Uuid::now_v7().to_string(),
            code: code.into(),
            name: None,
            args: Vec::new(),
            stdin: Stdin::Whole(Vec::new()),
            writers: None,
            interrupt: std::future::pending().boxed(),
            session: None,
            reset: false,
            restrictions: Restrictions::default(),
            calls_made: Arc::default(),
            approver: None,
            is_direct: false,
            is_relay: false,
            is_compiled: false,
            job: None,
            resume_state: None,
            slot: None,
        }
    }

    /// A compiled WASI command, of up to 32 MiB.
    pub fn wasm(bytes: &[u8]) -> Self {
        Self::new("").compiled(bytes)
    }

    /// Instead of the cell's own.
    pub fn language(mut self, language: Language) -> Self {
        self.restrictions.lang = Some(language);
        self
    }

    /// The `run_id` that its result will have.
    pub fn run_id(&self) -> &str {
        &self.id
    }

    /// Shares variables, imports and files with the other scripts of this session, which run in turn.
    pub fn session(self, name: impl Into<String>) -> Self {
        Self { session: Some(name.into()), ..self }
    }

    /// Starts the session afresh. With no code, it only ends the session.
    pub fn reset(self, reset: bool) -> Self {
        Self { reset, ..self }
    }

    pub(crate) fn only_ends_session(&self) -> bool {
        self.reset && self.session.is_some() && self.code.trim().is_empty()
    }

    /// Stops it sooner than the cell's limit would.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.restrictions.timeout = Some(timeout);
        self
    }

    /// Shows what it would change, and changes nothing. See [`RunResult::preview`](crate::RunResult::preview).
    pub fn dry_run(mut self, is_dry_run: bool) -> Self {
        self.restrictions.dry_run = is_dry_run.then_some(true);
        self
    }

    pub(crate) fn take_interrupt(&mut self) -> BoxFuture<'static, ()> {
        std::mem::replace(&mut self.interrupt, std::future::pending().boxed())
    }

    /// Its name in tracebacks, as a path in the workspace. Modules beside it can be imported.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    pub fn args(self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { args: args.into_iter().map(Into::into).collect(), ..self }
    }

    pub fn input(self, stdin: impl Into<Vec<u8>>) -> Self {
        Self { stdin: Stdin::Whole(stdin.into()), ..self }
    }

    /// Stdin that is read once the script asks for it, and then up to 1 MiB ahead.
    pub fn input_from(self, stdin: impl AsyncRead + Send + Sync + 'static) -> Self {
        Self { stdin: Stdin::Stream(Box::pin(stdin)), ..self }
    }

    /// Also sends output here as it is printed, masked but not cut. A failed write ends the run.
    pub fn stream_to(
        self,
        stdout: impl AsyncWrite + Send + 'static,
        stderr: impl AsyncWrite + Send + 'static,
    ) -> Self {
        Self { writers: Some([Box::pin(stdout), Box::pin(stderr)]), ..self }
    }

    /// Ends the run as interrupted when `signal` completes, keeping what was printed.
    pub fn interrupt_on(self, signal: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { interrupt: signal.boxed(), ..self }
    }
}

impl<T: Into<String>> From<T> for Script {
    fn from(code: T) -> Self {
        Self::new(code)
    }
}

impl fmt::Debug for Script {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Script").field("name", &self.name).finish_non_exhaustive()
    }
}
