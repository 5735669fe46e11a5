//! A request for one run: its code, and what that code is connected to.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Fuse};
use serde_json::{Map, Value};
use tokio::io::{AsyncRead, AsyncWrite};
use toolcell_core::Input;
use toolcell_protocol::Language;

use crate::approval::Approver;
use crate::tools::Call;
use crate::types::{Case, Grading, InputFiles, Restrictions, ScriptInternals, Slot, Slots};
use crate::util::output::{RawOutput, Writers};

/// This limit is far above what a model can write, and small enough that a larger script is refused
/// before any work is done.
pub const MAX_SCRIPT_BYTES: usize = 4 << 20;
pub const MAX_WASM_BYTES: usize = 32 << 20;

/// Completes when the run is to be interrupted. It may be polled again after that.
pub type Interrupt = Fuse<BoxFuture<'static, ()>>;

/// A value that the tools of one run share. Whoever starts the run, or one of its tools, fills it.
pub type RunContext = Arc<tokio::sync::OnceCell<Arc<dyn Any + Send + Sync>>>;

pub enum Stdin {
    Whole(Vec<u8>),
    Stream(Input),
    /// The stdin of a resumed run, of which only the recorded part is left.
    Gone,
}

/// A script is the code for one run, with its input, output and session. Any string converts into
/// one.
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
    /// The session of which the script's own session starts as a copy.
    pub(crate) fork_from: Option<String>,
    pub(crate) restrictions: Restrictions,
    /// The restrictions that the script's author cannot lift, such as those of its conversation.
    pub(crate) bounds: Option<Restrictions>,
    pub(crate) files: InputFiles,
    pub(crate) inputs: Map<String, Value>,
    pub(crate) grading: Option<Grading>,
    pub(crate) raw_output: Option<Arc<RawOutput>>,
    /// Whether the script gets neither the host's tools nor its workspace.
    pub(crate) is_isolated: bool,
    /// The gate counts the run's calls here, for whoever reports its progress.
    pub(crate) calls_made: Arc<AtomicU64>,
    pub(crate) approver: Option<Approver>,
    /// Whether `code` is a list of the calls that a model made directly, and no program.
    pub(crate) is_direct: bool,
    /// Whether this resumes a run in which release 0.1.0 made such calls from a script of its own.
    pub(crate) is_relay: bool,
    /// Whether `code` is a compiled program in base64. Only the host can make such a script, since
    /// compiling is too costly to let a request ask for it.
    pub(crate) is_compiled: bool,
    /// The id of the script's job, if it is part of a batch.
    pub(crate) job: Option<String>,
    /// The journal's `ResumeState`, if the script continues an earlier run. Its type is hidden,
    /// since the journal is a layer above this one.
    pub(crate) resume_state: Option<Box<dyn Any + Send>>,
    /// A server's run must hold this slot while its script runs, which limits how many run at once.
    pub(crate) slot: Option<Arc<Slot>>,
    /// A run that is not in a server's queue takes its slot from these.
    pub(crate) slots: Option<Slots>,
    /// The id of the conversation whose model wrote the script.
    pub(crate) conversation: Option<String>,
    pub(crate) context: Option<RunContext>,
    /// The call of another run that starts this one.
    pub(crate) parent: Option<Call>,
}

impl Script {
    /// Makes a script from source code. By default it is in the cell's language, has no session, no
    /// arguments and an empty stdin, and a Python script is called `script.py`.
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
            fork_from: None,
            restrictions: Restrictions::default(),
            bounds: None,
            files: InputFiles::default(),
            inputs: Map::new(),
            grading: None,
            raw_output: None,
            is_isolated: false,
            calls_made: Arc::default(),
            approver: None,
            is_direct: false,
            is_relay: false,
            is_compiled: false,
            job: None,
            resume_state: None,
            slot: None,
            slots: None,
            conversation: None,
            context: None,
            parent: None,
        }
    }

    /// Makes a script from a compiled WASI command, of up to 32 MiB.
    pub fn wasm(bytes: &[u8]) -> Self {
        Self::new("").compiled(bytes)
    }

    /// Sets the language of the code. The default is the cell's language.
    pub fn language(mut self, language: Language) -> Self {
        self.restrictions.lang = Some(language);
        self
    }

    /// Returns the `run_id` that the script's result will have.
    pub fn run_id(&self) -> &str {
        &self.id
    }

    /// Runs the script in a named session, whose scripts run one at a time and share their
    /// variables, imports and files. By default a script gets a fresh sandbox.
    pub fn session(self, name: impl Into<String>) -> Self {
        Self { session: Some(name.into()), ..self }
    }

    /// Starts the script's session afresh. With no code, the script only ends the session. The
    /// default is `false`.
    pub fn reset(self, reset: bool) -> Self {
        Self { reset, ..self }
    }

    /// Returns the request's restrictions together with its bounds.
    pub(crate) fn all_restrictions(&self) -> Restrictions {
        match &self.bounds {
            Some(bounds) => self.restrictions.and(bounds),
            None => self.restrictions.clone(),
        }
    }

    pub(crate) fn only_ends_session(&self) -> bool {
        self.reset && self.session.is_some() && self.code.trim().is_empty() && !self.fills_session()
    }

    /// Whether the request gives its session something, and so has a point even without code.
    pub(crate) fn fills_session(&self) -> bool {
        self.session.is_some()
            && !(self.files.0.is_empty() && self.inputs.is_empty() && self.fork_from.is_none())
    }

    /// Puts a file into `/mnt/data` before the script runs. `name` is its path in that folder.
    pub fn file(mut self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.files.insert(name, content.as_ref());
        self
    }

    /// Sets a global variable before the script runs.
    pub fn var(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.inputs.insert(name.into(), value.into());
        self
    }

    /// Grades the script by Python tests, which run in a second sandbox and use its top-level
    /// names. The result then has a [`verdict`](crate::RunResult::verdict).
    pub fn tests(self, code: impl Into<String>) -> Self {
        Self { grading: Some(Grading::Tests { code: code.into(), entry_point: None }), ..self }
    }

    /// Grades the script as [`tests`](Self::tests) does, by tests that define `check(candidate)`, as
    /// HumanEval's do. `check` is called with the function named `entry_point`.
    pub fn tests_of(self, entry_point: impl Into<String>, code: impl Into<String>) -> Self {
        let tests = Grading::Tests { code: code.into(), entry_point: Some(entry_point.into()) };
        Self { grading: Some(tests), ..self }
    }

    /// Grades the script by what it prints for each case's input, in a fresh sandbox each time.
    /// The result then has a [`verdict`](crate::RunResult::verdict).
    pub fn cases(self, cases: impl IntoIterator<Item = Case>) -> Self {
        Self { grading: Some(Grading::Cases(cases.into_iter().collect())), ..self }
    }

    /// Stops the script sooner than the cell's time limit, which is the default. A longer time is
    /// refused.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.restrictions.timeout = Some(timeout);
        self
    }

    /// Makes the run show what it would change, and change nothing. See
    /// [`RunResult::preview`](crate::RunResult::preview). By default a run is a dry run only if the
    /// cell makes all its runs so.
    pub fn dry_run(mut self, is_dry_run: bool) -> Self {
        self.restrictions.dry_run = is_dry_run.then_some(true);
        self
    }

    pub(crate) fn take_interrupt(&mut self) -> BoxFuture<'static, ()> {
        std::mem::replace(&mut self.interrupt, std::future::pending().boxed())
    }

    /// Sets the script's name in tracebacks, as a path in the workspace. Modules beside that path
    /// can be imported. The default is `script.py`, with the extension of the script's language.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Sets the script's command-line arguments. By default it has none.
    pub fn args(self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { args: args.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets the whole of the script's stdin. By default stdin is empty.
    pub fn input(self, stdin: impl Into<Vec<u8>>) -> Self {
        Self { stdin: Stdin::Whole(stdin.into()), ..self }
    }

    /// Connects the script's stdin to a stream. The stream is not read until the script asks for
    /// input, and is then read up to 1 MiB ahead.
    pub fn input_from(self, stdin: impl AsyncRead + Send + Sync + 'static) -> Self {
        Self { stdin: Stdin::Stream(Box::pin(stdin)), ..self }
    }

    /// Also sends output to these writers as it is printed, masked but not cut. A failed write ends
    /// the run. By default output is only collected for the result.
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
