//! A live sandbox, which serves one run or one session.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use nix::sys::signal::Signal;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio_util::task::AbortOnDropHandle;
use toolcell_core::{
    BackendError, Calls, Control, Ending, Enforcement, Execution, Exit, Files, Limit, Mechanism,
    Output, OutputStream, PendingChanges, Sandbox, SandboxSpec, Shell, Stop, Usage, Workspace,
};
use toolcell_protocol::{Completion, MAX_MESSAGE_BYTES, Program};

use crate::changes::ChangeTracker;
use crate::connection::Connection;
use crate::files::RemoteFiles;
use crate::plan::{LocalWorkspace, SENT_PACKAGES_PATH};
use crate::rpc::Rpc;
use crate::shell::NativeShell;
use crate::stream::{ChannelReader, Child, Instruction, Role, Stream, exit_code};
use crate::{Isolation, Plan, hints, messages};

/// How long the supervisor may take to answer once a script is over.
const GRACE: Duration = Duration::from_secs(10);
const PROTOCOL_ERROR: u8 = 1;

pub struct NativeSandbox {
    connection: Connection,
    plan: Plan,
    spec: SandboxSpec,
    script: Option<(Child, Rpc)>,
    shell: Arc<NativeShell>,
    files: Arc<RemoteFiles>,
    shared: Option<Arc<Workspace>>,
    tracker: Arc<ChangeTracker>,
    /// A warning about the workspace, which is added to the result of every execution.
    warning: Option<String>,
    waits_until_gone: bool,
    /// Whether the last execution has left the sandbox unfit for another.
    is_over: bool,
}

impl NativeSandbox {
    pub fn new(
        mut connection: Connection,
        mut plan: Plan,
        local: LocalWorkspace,
        spec: SandboxSpec,
        waits_until_gone: bool,
    ) -> Self {
        if connection.why_unconfined.is_some() {
            plan.isolation = Isolation::None;
        }
        let stream = connection.stream.clone();
        let workspace = spec.workspace.clone();
        let files = Arc::new(RemoteFiles::new(stream.clone(), workspace.clone()));
        let shared = match connection.layer.take() {
            Some(layer) => workspace.seen_through(layer).ok().map(Arc::new),
            None => plan.shares_files().then(|| workspace.clone()),
        };
        if let Some((shared, watch)) = shared.as_ref().zip(local.watch) {
            shared.set_watch(watch);
        }
        let tracker =
            ChangeTracker::new(&plan, workspace, files.clone(), local.listing, &mut connection);
        tracker.correct_disk_mechanism(&mut connection.mechanisms);
        let shell = Arc::new(NativeShell::new(stream));
        let tracker = Arc::new(tracker);
        Self {
            connection,
            plan,
            spec,
            script: None,
            shell,
            files,
            shared,
            tracker,
            warning: local.warning,
            waits_until_gone,
            is_over: false,
        }
    }

    /// Sends the packages to a sandbox that cannot mount them.
    pub async fn send_packages(&mut self) -> Result<(), BackendError> {
        let is_needed = self.plan.packages_path.as_deref() == Some(SENT_PACKAGES_PATH);
        let packages = self.spec.workspace.grant().packages.clone();
        let Some(packages) = packages.filter(|_| is_needed) else { return Ok(()) };
        let files = self.files.clone();
        let send = move || files.send_folder(&packages.folder, SENT_PACKAGES_PATH);
        let action = "send the packages, which count against --disk and --memory here";
        let sent = tokio::task::spawn_blocking(send).await;
        sent.map_err(BackendError::while_trying(action))?
            .map_err(BackendError::while_trying(action))
    }

    fn begin(&self, control: &Control) -> Result<AbortOnDropHandle<()>, BackendError> {
        if self.connection.stream.has_ended() {
            let cause = self.tracker.exposure().unwrap_or("this sandbox has ended".into());
            return Err(BackendError::Refused(cause));
        }
        self.connection.stream.begin(control);
        Ok(AbortOnDropHandle::new(tokio::spawn(self.tracker.clone().watch_disk(control.clone()))))
    }

    fn start_script(&mut self) -> (Child, Rpc) {
        let stream = &self.connection.stream;
        if let Some((requests, replies)) =
            self.connection.direct_rpc.take().map(UnixStream::into_split)
        {
            return (
                stream.spawn(Role::Script, 1, 1),
                Rpc::new(Box::pin(requests), Box::pin(replies)),
            );
        }
        let mut child = stream.spawn(Role::Script, 2, 2);
        let rpc = Rpc::new(Box::pin(child.outputs.remove(1)), Box::pin(child.inputs.remove(1)));
        (child, rpc)
    }

    /// Ends the execution in the sandbox, collects its usage, and saves or reviews its changes.
    async fn finish_execution(
        &mut self,
        ending: Ending,
        is_last: bool,
        control: &Control,
        flush: impl Future<Output = ()>,
    ) -> Exit {
        let stream = self.connection.stream.clone();
        let is_over = is_last || !matches!(ending, Ending::Finished(_));
        let settled = tokio::time::timeout(GRACE, stream.settle(is_over)).await.ok().flatten();
        if settled.is_none() {
            stream.end("it stopped answering".into());
        }
        flush.await;
        if is_over && settled.is_some() {
            stream.close_watch(self.waits_until_gone);
        }

        let mut exit = Exit::new(ending, Usage::default());
        exit.has_no_data = !settled.as_ref().is_some_and(|settled| settled.has_data);
        if let Some(settled) = &settled {
            let cpu_time = Duration::try_from_secs_f64(settled.cpu_seconds).unwrap_or_default();
            exit.usage = Usage::new(cpu_time, settled.peak_memory_bytes);
        } else {
            let exit_report = self.connection.teardown.clone().await;
            if exit_report.ran_out_of_memory {
                control.stop(Stop::Limit(Limit::Memory));
            }
            exit.was_evicted = exit_report.was_evicted;
            let cause = [stream.ended().await, exit_report.stderr_tail].join("; ");
            exit.ending = Ending::Lost(cause.trim_end_matches([';', ' ', '.']).into());
        }
        let tracker = self.tracker.clone();
        let stopper = control.clone();
        let collect_changes =
            move || tracker.collect_changes(settled.map(|settled| settled.has_files), &stopper);
        let failed = |panic| {
            let why = format!("the script's changes to files could not be dealt with: {panic}");
            self.spec.workspace.note_failed_save(why);
            Vec::new()
        };
        // After an exposure no staged change is kept, since the script may have copied the
        // credential into any of its files.
        if !(self.tracker.holds_changes() && self.tracker.exposure().is_some()) {
            exit.warnings =
                tokio::task::spawn_blocking(collect_changes).await.unwrap_or_else(failed);
        } else {
            exit.warnings.push("The script's unsaved changes to files were dropped.".into());
        }
        exit.warnings.extend(self.warning.clone());
        if let Some(cause) = &self.connection.why_unconfined {
            exit.warnings.push(format!(
                "The hosted machine was the script's only boundary, since it allows no confinement \
                 inside it ({cause}). CPU time and memory were limited for each process, processes \
                 were only counted, and disk space was not limited."
            ));
        } else if self.plan.isolation == Isolation::None {
            exit.warnings.push("The script ran unconfined.".into());
        }
        if let Some(reason) = control.reason() {
            exit.ending = Ending::Stopped(reason);
        }
        if let Some(exposure) = self.tracker.exposure() {
            exit.ending = Ending::Lost(exposure);
        }
        self.is_over = is_over || control.reason().is_some();
        exit
    }
}

#[async_trait]
impl Sandbox for NativeSandbox {
    async fn execute(&mut self, execution: Execution) -> Result<Exit, BackendError> {
        let Execution { program, mut stdin, output, bridge, control, .. } = execution;
        let _disk_watch = self.begin(&control)?;
        let (mut child, mut rpc) = self.script.take().unwrap_or_else(|| self.start_script());
        let stream = self.connection.stream.clone();
        let (mut inputs, outputs) =
            stream.open(1, 2, |inputs, outputs| Instruction::Connect { inputs, outputs });
        let _feeding = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::io::copy(&mut stdin, &mut inputs[0]).await
        }));
        let channels = Vec::from_iter(outputs.iter().map(|channel_reader| channel_reader.channel));
        let relays = (outputs.into_iter().zip([OutputStream::Stdout, OutputStream::Stderr])).map(
            |(channel_reader, which)| relay(channel_reader, which, output.clone(), control.clone()),
        );
        let mut relays = AbortOnDropHandle::new(tokio::spawn(futures::future::join_all(relays)));

        let calls = Calls::new(bridge, control.clone(), self.spec.limits.memory_bytes);
        let work = async {
            tokio::select! {
                ending = run(&stream, &mut child, &program) => ending,
                error = rpc.serve(calls, || stream.exposure().is_none()) => Ending::Crashed {
                    exit_code: PROTOCOL_ERROR,
                    cause: format!("it sent a bad request: {error}"),
                },
            }
        };
        let ending = supervise(&self.connection.stream, &control, work).await;
        self.script = Some((child, rpc));

        let mut hint = None;
        if let Ending::Finished(Completion { exception: Some(exception), .. }) = &ending {
            hint = hints::for_exception(exception, &self.plan);
            // The exception is the only sure sign of a full disk, since the file that filled it may
            // be gone again.
            let disk =
                self.connection.mechanisms.get(&Limit::Disk).map(|mechanism| mechanism.enforcement);
            if disk == Some(Enforcement::Enforced) && exception.message.starts_with("[Errno 28]") {
                control.stop(Stop::Limit(Limit::Disk));
            }
        }
        let flush = async {
            for channel in channels {
                stream.send_instruction(&Instruction::Finish { channel });
            }
            tokio::select! {
                _ = &mut relays => {}
                _ = control.stopped() => drop(tokio::time::timeout(GRACE, &mut relays).await),
            }
        };
        let mut exit = self.finish_execution(ending, program.last, &control, flush).await;
        exit.add_hints(hint);
        Ok(exit)
    }

    async fn stand_by(
        &mut self,
        control: Control,
        is_last: bool,
        done: BoxFuture<'_, ()>,
    ) -> Result<Exit, BackendError> {
        let _disk_watch = self.begin(&control)?;
        let work = async {
            done.await;
            Ending::Finished(Completion::default())
        };
        let ending = supervise(&self.connection.stream, &control, work).await;
        Ok(self.finish_execution(ending, is_last, &control, async {}).await)
    }

    async fn shut_down_if_over(&mut self) {
        if self.is_over {
            self.connection.stream.end("its run is over".into());
            if self.waits_until_gone {
                self.connection.teardown.clone().await;
            }
        }
    }

    fn files(&self) -> Option<Arc<dyn Files>> {
        Some(self.files.clone())
    }

    fn pending_changes(&self) -> Option<Arc<dyn PendingChanges>> {
        let grant = self.spec.workspace.grant();
        let reaches_the_host = grant.folder.is_some() && !grant.is_dry_run;
        (self.tracker.holds_changes() && reaches_the_host).then(|| self.tracker.clone() as _)
    }

    fn shell(&self) -> Option<Arc<dyn Shell>> {
        Some(self.shell.clone())
    }

    fn mechanisms(&self) -> BTreeMap<Limit, Mechanism> {
        self.connection.mechanisms.clone()
    }

    async fn why_outdated(&mut self) -> Option<String> {
        let tracker = self.tracker.clone();
        let refreshed = match tokio::task::spawn_blocking(move || tracker.refresh()).await {
            Ok(refreshed) => refreshed.map_err(|error| error.to_string()),
            Err(panicked) => Err(panicked.to_string()),
        };
        let stale =
            |problem| format!("it could not take in what changed in the workspace ({problem})");
        self.tracker.exposure().or(refreshed.err().map(stale))
    }

    fn shared_files(&self) -> Option<Arc<Workspace>> {
        self.shared.clone()
    }
}

/// Waits for `work`, unless the execution is stopped or the sandbox lost first.
async fn supervise(
    stream: &Stream,
    control: &Control,
    work: impl Future<Output = Ending>,
) -> Ending {
    tokio::select! {
        biased;
        reason = control.stopped() => Ending::Stopped(reason),
        cause = stream.ended() => Ending::Lost(cause),
        ending = work => ending,
    }
}

/// Sends the program, and waits until it completes or its process ends without reporting that.
async fn run(stream: &Stream, child: &mut Child, program: &Program) -> Ending {
    let channel = child.outputs[0].channel;
    let mut completed = pin!(async {
        messages::send(&mut child.inputs[0], program, &[]).await?;
        messages::receive(&mut child.outputs[0], MAX_MESSAGE_BYTES as u64, 0).await
    });
    let exited = tokio::select! {
        completed = &mut completed => match completed {
            Ok((completion, _)) => return Ending::Finished(completion),
            Err(_) => (&mut child.exited).await,
        },
        exited = &mut child.exited => {
            // A process that the script forked may hold the pipe open, so the host ends the
            // channel.
            stream.send_instruction(&Instruction::Finish { channel });
            if let Ok((completion, _)) = completed.await {
                return Ending::Exited(completion);
            }
            exited
        }
    };
    match exited {
        Ok(code @ 0..) => Ending::Exited(Completion::new(exit_code(code))),
        Ok(code) => {
            let signal = Signal::try_from(code.wrapping_neg()).map_or("a signal", Signal::as_str);
            Ending::Crashed {
                exit_code: exit_code(code),
                cause: format!("it was ended by {signal}"),
            }
        }
        Err(_) => Ending::Lost(stream.ended().await),
    }
}

async fn relay(
    mut channel_reader: ChannelReader,
    which: OutputStream,
    output: Arc<dyn Output>,
    control: Control,
) {
    let mut chunk = Vec::with_capacity(64 << 10);
    while channel_reader.read_buf(&mut chunk).await.is_ok_and(|size| size > 0) {
        control.note_work();
        output.write(which, &chunk);
        chunk.clear();
        // Once the execution is stopped, only output in transit is left. That must not be lost, so
        // the relay no longer waits for room.
        if !output.has_room() {
            tokio::select! {
                () = output.ready() => {}
                _ = control.stopped() => {}
            }
        }
    }
}
