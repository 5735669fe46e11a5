//! A live sandbox, and running one script in it.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Fuse};
use tokio_util::task::AbortOnDropHandle;
use toolcell_core::{
    Backend, BackendError, Control, Ending, Enforcement, Execution, Limit, Limits, Mechanism,
    ReplayLog, Sandbox, SandboxSpec, Stop, Workspace,
};
use toolcell_protocol::{Language, Program};

use crate::bridge::Service;
use crate::gate::{Gate, Suspension};
use crate::journal::{Entry, recorded_input};
use crate::output::{Collector, LiveOutput};
use crate::recording::RunRecording;
use crate::report::Report;
use crate::terminal::Terminal;
use crate::{RunError, RunGrant, Script, Settings};

/// How long an interrupted run waits for a reader of its output that may have stalled.
const FLUSH_GRACE: Duration = Duration::from_secs(1);
/// How long a server's client may take over the output that is left when its script has stopped.
/// Elsewhere there is no limit, since the reader is the user's own pipe and keeps nobody waiting.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);

pub type Interrupt = Fuse<BoxFuture<'static, ()>>;

pub struct LiveSandbox {
    pub sandbox: Box<dyn Sandbox>,
    pub workspace: Arc<Workspace>,
    pub terminal: Option<Arc<Terminal>>,
    pub grant: RunGrant,
    pub mechanisms: BTreeMap<Limit, Mechanism>,
    pub runs: u64,
    /// That of its first run.
    replay_log: Arc<ReplayLog>,
}

impl LiveSandbox {
    pub async fn new(
        backend: &dyn Backend,
        settings: &Settings,
        grant: &RunGrant,
        recording: &RunRecording,
    ) -> Result<Self, RunError> {
        let workspace = Arc::new(Workspace::new(grant.workspace.clone(), grant.limits.disk_bytes));
        let mut spec = SandboxSpec::new(grant.limits.clone(), workspace.clone());
        spec.env.clone_from(&settings.env);
        if grant.guards_changed_paths() {
            // Importing a module of the workspace must not count as changing it.
            spec.env.entry("PYTHONDONTWRITEBYTECODE".into()).or_insert("1".into());
        }
        (spec.language, spec.network) = (grant.language, grant.network);
        (spec.is_transaction, spec.replay_log) =
            (recording.files.is_transaction(grant), recording.replay_log.clone());
        let sandbox = backend.start(spec).await?;
        Ok(Self {
            mechanisms: mechanisms(backend, &*sandbox, &grant.limits)?,
            terminal: sandbox.shell().map(|shell| Arc::new(Terminal::new(shell))),
            sandbox,
            workspace,
            grant: grant.clone(),
            runs: 0,
            replay_log: recording.replay_log.clone(),
        })
    }

    /// Removing its folders may take a while. The future completes when that is done.
    pub fn discard(self) -> impl Future<Output = ()> {
        let Self { workspace, .. } = self;
        let removal =
            workspace.has_private_files().then(|| tokio::task::spawn_blocking(|| drop(workspace)));
        futures::future::OptionFuture::from(removal).map(drop)
    }

    pub async fn run(
        &mut self,
        mut script: Script,
        mut interrupt: &mut Interrupt,
        settings: &Settings,
        grant: &RunGrant,
        recording: &RunRecording,
    ) -> Result<Report, RunError> {
        self.runs += 1;
        let mut stale = None;
        if self.runs > 1 {
            recording.note(Entry::Final("it depends on the earlier calls of its session".into()));
            self.replay_log.stop();
            if self.workspace.grant().is_held {
                let workspace = self.workspace.clone();
                let refreshed =
                    tokio::task::spawn_blocking(move || workspace.refresh_shadow()).await;
                let refreshed =
                    refreshed.unwrap_or_else(|panic| Err(std::io::Error::from(panic).into()));
                refreshed.map_err(BackendError::while_trying("show the session its workspace"))?;
            }
            stale = self.sandbox.refresh().await;
        }
        // The clock starts here, since a first start may have to compile or download.
        let control = Control::new(grant.limits.timeout);
        recording.files.attach(&self.workspace, grant, &control);
        let gate = Gate::new(&mut script, settings, grant, recording, control.clone(), Some(self));
        let live = script.writers.as_ref().map(|_| Arc::new(LiveOutput::new(&settings.secrets)));
        let pump = live.clone().zip(script.writers.take()).map(|(live, writers)| {
            let control = control.clone();
            AbortOnDropHandle::new(tokio::spawn(async move {
                live.pump(writers).await.inspect_err(|_| control.stop(Stop::Interrupted))
            }))
        });
        let keeps_overflow = settings.overflow.is_some();
        let collector =
            Collector::new(grant.limits.max_output_bytes, keeps_overflow, &settings.secrets, live);
        let collector = Arc::new(collector);

        let bridge = Service::new(gate.clone());
        let mut execution = Execution::new(
            self.program(&script, grant.language),
            collector.clone(),
            bridge,
            control.clone(),
        );
        let recorded = script
            .resume_state
            .take()
            .map(|resume_state| (resume_state.input, resume_state.record.start.is_replayable));
        // A native sandbox asks for stdin whether or not its script does.
        let (recorded, holder) = recorded.map_or((Vec::new(), None), |(input, is_replay)| {
            (input, is_replay.then(|| gate.clone()))
        });
        let stop = move |why: &str| {
            holder.iter().for_each(|gate| gate.begin_suspension(Suspension::Failed(why.into())))
        };
        execution.stdin = recorded_input(recorded, script.stdin, recording.recorder.clone(), stop);
        let mut diverged = pin!(recording.replay_log.diverged().fuse());
        let mut executing = AssertUnwindSafe(self.sandbox.execute(execution)).catch_unwind();
        let executed = loop {
            tokio::select! {
                biased;
                () = &mut interrupt => control.stop(Stop::Interrupted),
                () = &mut diverged => control.stop(Stop::Held),
                executed = &mut executing => break executed,
            }
        };
        if let Some(slot) = &script.slot {
            slot.release();
        }
        let mut exit = executed
            .map_err(|_| BackendError::while_trying("run the script")("the backend panicked"))??;
        // A script must not outrun its kill and report success.
        if let Some(reason) = control.reason().filter(|reason| *reason != Stop::Lost) {
            exit.ending = Ending::Stopped(reason);
        }

        let [stdout, stderr] = collector.finish();
        let mut was_streamed = pump.is_some();
        if let Some(pump) = pump {
            let pumped = match exit.ending {
                Ending::Stopped(Stop::Interrupted) => {
                    tokio::time::timeout(FLUSH_GRACE, pump).await.ok()
                }
                _ => tokio::select! {
                    pumped = pump => Some(pumped),
                    () = &mut interrupt => None,
                    () = tokio::time::sleep(DRAIN_TIMEOUT), if script.slot.is_some() => {
                        was_streamed = false;
                        None
                    }
                },
            };
            match pumped {
                Some(Ok(Ok(()))) => {}
                None if !was_streamed => exit.warnings.push(format!(
                    "The end of the output was not streamed, since the client had not read it \
                     {DRAIN_TIMEOUT:?} after the script stopped."
                )),
                Some(Ok(Err(error))) if error.kind() != std::io::ErrorKind::BrokenPipe => {
                    return Err(
                        BackendError::while_trying("write the script's output")(error).into()
                    );
                }
                _ => exit.ending = Ending::Stopped(Stop::Interrupted),
            }
        }
        let mut counts = gate.counts();
        if let Some(what) = recording.divergence() {
            let why =
                format!("the replay diverged from its record, since {what}. No new call was made");
            counts.suspension.get_or_insert(Suspension::Failed(why));
        }
        exit.warnings.extend(stale);
        Ok(Report {
            can_resume: self.runs == 1 && recording.can_resume_after(&counts),
            exit,
            counts,
            diff: None,
            failed_save: self.workspace.take_failed_save(),
            stdout,
            stderr,
            was_streamed,
            refusals: self.workspace.take_refusals(),
            changed_files: self.workspace.take_changed_files(),
            mechanisms: self.mechanisms.clone(),
        })
    }

    fn program(&self, script: &Script, language: Language) -> Program {
        let extension = match language {
            Language::JavaScript => "js",
            Language::TypeScript => "ts",
            Language::Wasm => "wasm",
            _ => "py",
        };
        // A traceback may pass through functions of a session's earlier scripts.
        let usual = || match self.runs {
            1 => format!("script.{extension}"),
            number => format!("script-{number}.{extension}"),
        };
        let mut program = Program::default();
        (program.language, program.name) = (language, script.name.clone().unwrap_or_else(usual));
        program.source = script.code.strip_prefix('\u{feff}').unwrap_or(&script.code).to_owned();
        program.args.clone_from(&script.args);
        (program.local_imports, program.last) = (!script.is_relay, script.session.is_none());
        program
    }
}

/// What holds each limit, provided that those the user set do hold.
fn mechanisms(
    backend: &dyn Backend,
    sandbox: &dyn Sandbox,
    limits: &Limits,
) -> Result<BTreeMap<Limit, Mechanism>, RunError> {
    let mut mechanisms = sandbox.mechanisms();
    for limit in [Limit::Cpu, Limit::Memory, Limit::Disk, Limit::Processes] {
        let nothing = || Mechanism::new(Enforcement::NotEnforced, "nothing limits it");
        let Mechanism { enforcement, how, .. } = mechanisms.entry(limit).or_insert_with(nothing);
        if *enforcement >= Enforcement::Sampled && limits.is_chosen(limit) {
            return Err(RunError::Unenforceable {
                backend: backend.name().into(),
                limit,
                how: how.clone(),
            });
        }
    }
    let ours = [Limit::Time, Limit::ToolCalls, Limit::Writes];
    mechanisms.extend(ours.map(|limit| (limit, Mechanism::new(Enforcement::Enforced, "the host"))));
    Ok(mechanisms)
}
