//! One run, from start to result.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use tokio_util::task::AbortOnDropHandle;
use toolcell_core::workspace::Grant;
use toolcell_core::{
    Backend, BackendError, Control, Ending, Enforcement, Execution, Exit, Limit, Limits, Mechanism,
    Sandbox, SandboxSpec, Stop, Usage, Workspace,
};
use toolcell_protocol::Program;
use tracing::Instrument;

use crate::bridge::Service;
use crate::gate::Gate;
use crate::output::{Collector, Live};
use crate::report::Report;
use crate::{Catalog, MAX_SCRIPT_BYTES, RunResult, Script, Secrets, description};

/// What every run of an [`Executor`] is granted.
pub struct Settings {
    pub catalog: Catalog,
    pub limits: Limits,
    pub workspace: Grant,
    pub env: BTreeMap<String, String>,
    pub network: bool,
    pub secrets: Arc<Secrets>,
}

/// The run could not take place. A script that fails is a [`RunResult`] instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    #[error("the script is empty")]
    EmptyScript,
    #[error("the script is larger than the limit of {MAX_SCRIPT_BYTES} bytes")]
    ScriptTooLarge,
    #[error("the {backend} backend cannot enforce {} here ({how}); leave it out or use another backend", .limit.option())]
    Unenforceable { backend: String, limit: Limit, how: String },
    #[error(transparent)]
    Backend(#[from] BackendError),
}

pub struct Executor {
    pub backend: Arc<dyn Backend>,
    pub settings: Settings,
}

impl Executor {
    /// The description of `execute_code` that a model reads.
    pub fn description(&self) -> String {
        description::write(&self.settings, &self.backend.capabilities())
    }

    /// A workspace for one run.
    pub fn workspace(&self) -> Arc<Workspace> {
        let Settings { workspace, limits, .. } = &self.settings;
        Arc::new(Workspace::new(workspace.clone(), limits.disk_bytes, None))
    }

    pub async fn execute(
        &self,
        script: Script,
        workspace: &Arc<Workspace>,
    ) -> Result<RunResult, RunError> {
        if script.code.len() > MAX_SCRIPT_BYTES {
            return Err(RunError::ScriptTooLarge);
        }
        if script.code.trim().is_empty() {
            return Err(RunError::EmptyScript);
        }
        let run_id = uuid::Uuid::now_v7().to_string();
        let span = tracing::info_span!("run", id = run_id, backend = self.backend.name());
        let started = Instant::now();
        let report = self.run(script, workspace).instrument(span.clone()).await?;

        let mut result = report.into_result(&self.settings);
        result.run_id = run_id;
        result.backend = self.backend.name().to_owned();
        result.duration_seconds = started.elapsed().as_micros() as f64 / 1e6;
        result.receipt.files_changed = workspace.changed_files().len() as u64;
        tracing::info!(
            parent: &span,
            status = ?result.status,
            exit_code = result.exit_code,
            calls = result.tool_calls_made,
            seconds = result.duration_seconds,
            "run ended",
        );
        Ok(result)
    }

    /// Runs an empty script, to learn that the backend works and what holds it to each limit.
    pub async fn probe(&self) -> Result<BTreeMap<Limit, Mechanism>, RunError> {
        let report = self.run(Script::new("pass"), &self.workspace()).await?;
        let mechanisms = report.mechanisms.clone();
        match report.into_result(&self.settings).error {
            Some(error) => Err(BackendError::while_trying("run an empty script")(error).into()),
            None => Ok(mechanisms),
        }
    }

    async fn start(&self, workspace: &Arc<Workspace>) -> Result<Box<dyn Sandbox>, BackendError> {
        let mut spec = SandboxSpec::new(self.settings.limits.clone(), workspace.clone());
        spec.env.clone_from(&self.settings.env);
        spec.network = self.settings.network;
        self.backend.start(spec).await
    }

    /// What holds each limit, provided that those the user set do hold.
    fn mechanisms(&self, sandbox: &dyn Sandbox) -> Result<BTreeMap<Limit, Mechanism>, RunError> {
        let mut mechanisms = sandbox.mechanisms();
        for limit in [Limit::Cpu, Limit::Memory, Limit::Disk, Limit::Processes] {
            let nothing = || Mechanism::new(Enforcement::NotEnforced, "nothing limits it");
            let Mechanism { enforcement, how, .. } =
                mechanisms.entry(limit).or_insert_with(nothing);
            if *enforcement >= Enforcement::Sampled && self.settings.limits.is_chosen(limit) {
                let (backend, how) = (self.backend.name().into(), how.clone());
                return Err(RunError::Unenforceable { backend, limit, how });
            }
        }
        let ours = [Limit::Time, Limit::ToolCalls, Limit::Writes];
        mechanisms
            .extend(ours.map(|limit| (limit, Mechanism::new(Enforcement::Enforced, "the host"))));
        Ok(mechanisms)
    }

    async fn run(&self, script: Script, workspace: &Arc<Workspace>) -> Result<Report, RunError> {
        let Settings { catalog, limits, secrets, .. } = &self.settings;
        let Script { code, name, args, stdin, writers, interrupt } = script;
        let mut interrupt = interrupt.fuse();

        let mut sandbox = tokio::select! {
            biased;
            () = &mut interrupt => return Ok(interrupted_at_start()),
            started = self.start(workspace) => started?,
        };
        let mechanisms = self.mechanisms(&*sandbox)?;

        // The clock starts here, since a first start may have to compile or download.
        let control = Control::new(limits.timeout);
        let gate =
            Gate::new(catalog.clone(), limits.clone(), control.clone(), secrets.clone(), &*sandbox);
        let live = writers.as_ref().map(|_| Arc::new(Live::new(secrets)));
        let pump = live.clone().zip(writers).map(|(live, writers)| {
            let control = control.clone();
            AbortOnDropHandle::new(tokio::spawn(async move {
                live.pump(writers).await.inspect_err(|_| control.stop(Stop::Interrupted))
            }))
        });
        let collector = Arc::new(Collector::new(limits.max_output_bytes, secrets, live));

        let source = code.strip_prefix('\u{feff}').map_or_else(|| code.clone(), str::to_owned);
        let program = Program { source, name, args, local_imports: true, last: true };
        let mut execution =
            Execution::new(program, collector.clone(), Service::new(gate.clone()), control.clone());
        if let Some(stdin) = stdin {
            execution.stdin = stdin;
        }
        let mut executing = AssertUnwindSafe(sandbox.execute(execution)).catch_unwind();
        let executed = loop {
            tokio::select! {
                biased;
                () = &mut interrupt => control.stop(Stop::Interrupted),
                executed = &mut executing => break executed,
            }
        };
        let mut exit = executed
            .map_err(|_| BackendError::while_trying("run the script")("the backend panicked"))??;
        // A script must not outrun its kill and report success.
        if let Some(reason) = control.reason().filter(|reason| *reason != Stop::Lost) {
            exit.ending = Ending::Stopped(reason);
        }

        let [stdout, stderr] = collector.finish();
        let was_streamed = pump.is_some();
        if let Some(pump) = pump {
            let pumped = match exit.ending {
                Ending::Stopped(Stop::Interrupted) => {
                    tokio::time::timeout(FLUSH_GRACE, pump).await.ok()
                }
                _ => tokio::select! { pumped = pump => Some(pumped), () = &mut interrupt => None },
            };
            match pumped {
                Some(Ok(Ok(()))) => {}
                Some(Ok(Err(error))) if error.kind() != std::io::ErrorKind::BrokenPipe => {
                    return Err(
                        BackendError::while_trying("write the script's output")(error).into()
                    );
                }
                _ => exit.ending = Ending::Stopped(Stop::Interrupted),
            }
        }
        let refusals = workspace.take_refusals();
        Ok(Report { exit, tally: gate.tally(), stdout, stderr, was_streamed, refusals, mechanisms })
    }
}

/// How long an interrupted run waits for a reader of its output that may have stalled.
const FLUSH_GRACE: std::time::Duration = std::time::Duration::from_secs(1);

fn interrupted_at_start() -> Report {
    let exit = Exit::new(Ending::Stopped(Stop::Interrupted), Usage::default());
    let (tally, stdout, stderr, refusals, mechanisms) = Default::default();
    Report { exit, tally, stdout, stderr, was_streamed: false, refusals, mechanisms }
}
