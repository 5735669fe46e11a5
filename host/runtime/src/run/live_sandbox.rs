//! Starts a sandbox, and runs one script at a time in it.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;

use futures::FutureExt;
use toolcell_core::{
    Backend, BackendError, Control, Ending, Enforcement, Execution, Exit, Files, FilesOnly, Input,
    Limit, Limits, Mechanism, ReplayLog, ReplayPhase, Sandbox, SandboxSpec, Stop, Workspace,
};
use toolcell_protocol::{Language, Program, Role};

use super::data_folder::{Collected, DataFolder};
use super::direct::{self, DirectRun};
use super::report::Report;
use super::run_output::{FinishedOutput, RunOutput};
use super::sessions::SessionFacts;
use super::{RunRecording, Settings, source};
use crate::gate::{
    CallInternals, Flusher, Gate, Peer, RunFacts, SandboxAccess, Service, Suspension,
};
use crate::journal::{Durability, Entry, PAGE_CLOSED, ResumeState, recorded_input};
use crate::tools::{Terminal, ToolStateOwner};
use crate::types::{InputFiles, Interrupt, RunError, RunGrant, Script, Stdin};

/// What a run needs a sandbox for.
#[derive(Clone, Copy)]
pub enum SandboxUse {
    Script,
    /// The run makes direct calls, and some of them use files, a shell or kept state.
    Tools,
    /// The run makes direct calls of tools that run on the host.
    Nothing,
}

impl SandboxUse {
    pub fn of(script: &Script, grant: &RunGrant) -> Result<Self, RunError> {
        Ok(match direct::calls_of(script)? {
            None => Self::Script,
            Some(calls) if direct::needs_sandbox(&calls, &grant.tools) => Self::Tools,
            Some(_) => Self::Nothing,
        })
    }
}

/// A sandbox that has been started, with what the host keeps about it. A session holds one between
/// its runs.
pub struct LiveSandbox {
    pub sandbox: Box<dyn Sandbox>,
    pub workspace: Arc<Workspace>,
    pub terminal: Option<Arc<Terminal>>,
    pub tool_state: ToolStateOwner,
    pub grant: RunGrant,
    pub mechanisms: BTreeMap<Limit, Mechanism>,
    pub facts: SessionFacts,
    /// The part that the next script has in grading, and its line to the other part.
    pub peer: Option<(Role, Peer)>,
    /// The replay log of the session's first run. Later runs cannot be replayed.
    replay_log: Arc<ReplayLog>,
}

impl LiveSandbox {
    pub async fn new(
        backend: &dyn Backend,
        sandbox_use: SandboxUse,
        settings: &Settings,
        grant: &RunGrant,
        recording: &RunRecording,
    ) -> Result<Self, RunError> {
        let mut spec = Self::spec(settings, grant);
        spec.is_transaction = recording.files.is_transaction(grant);
        spec.replay_log = recording.replay_log.clone();
        let sandbox = match sandbox_use {
            SandboxUse::Script => backend.start(spec.clone()).await?,
            SandboxUse::Tools => backend.start_for_tools(spec.clone()).await?,
            SandboxUse::Nothing => Box::new(FilesOnly::new(&spec)),
        };
        let has_only_files =
            matches!(sandbox_use, SandboxUse::Tools) && backend.capabilities().can_fork;
        let facts = SessionFacts { has_only_files, ..SessionFacts::default() };
        Self::of(backend, sandbox, spec, grant, facts)
    }

    /// Returns what a sandbox with this grant is started with, which includes its own empty folders.
    pub fn spec(settings: &Settings, grant: &RunGrant) -> SandboxSpec {
        let workspace = Arc::new(Workspace::new(grant.workspace.clone(), grant.limits.disk_bytes));
        let mut spec = SandboxSpec::new(grant.limits.clone(), workspace);
        spec.env.clone_from(&settings.env);
        if grant.guards_changed_paths() {
            // Importing a module of the workspace must not count as changing it.
            spec.env.entry("PYTHONDONTWRITEBYTECODE".into()).or_insert("1".into());
        }
        spec.language = grant.language;
        spec.network = grant.network;
        spec
    }

    pub fn of(
        backend: &dyn Backend,
        sandbox: Box<dyn Sandbox>,
        spec: SandboxSpec,
        grant: &RunGrant,
        facts: SessionFacts,
    ) -> Result<Self, RunError> {
        let tool_state = ToolStateOwner::default();
        if facts.has_used_tool_state {
            tool_state.0.note_loss("the session was copied, or brought back from disk");
        }
        Ok(Self {
            tool_state,
            mechanisms: mechanisms(backend, &*sandbox, &grant.limits)?,
            terminal: sandbox.shell().map(|shell| Arc::new(Terminal::new(shell))),
            sandbox,
            workspace: spec.workspace,
            grant: grant.clone(),
            facts,
            peer: None,
            replay_log: spec.replay_log,
        })
    }

    /// Destroys the sandbox. Removing its folders may take a while, and the future completes when
    /// that is done.
    pub fn discard(self) -> impl Future<Output = ()> {
        let Self { workspace, tool_state, .. } = self;
        let closing = tool_state.0.close();
        let removal =
            workspace.has_private_files().then(|| tokio::task::spawn_blocking(|| drop(workspace)));
        futures::future::join(closing, futures::future::OptionFuture::from(removal)).map(drop)
    }

    /// Connects a script to a gate and to its output, and runs it until it ends or is stopped.
    pub async fn run(
        &mut self,
        mut script: Script,
        mut resume_state: Option<ResumeState>,
        mut interrupt: &mut Interrupt,
        settings: &Settings,
        grant: &RunGrant,
        recording: &RunRecording,
    ) -> Result<Report, RunError> {
        self.facts.runs += 1;
        let is_first = self.facts.runs == 1;
        let stale_warning = if is_first { None } else { self.refresh(recording).await? };
        // A script of toolcell's own has no id, and works on other files than the user's.
        if is_first && !script.id.is_empty() {
            settings.add_inputs(&mut script);
        }
        let data_views = self.sandbox.data_views();
        let uploads = Vec::from_iter(script.files.0.keys().cloned());
        self.fill_data(&data_views, std::mem::take(&mut script.files)).await?;
        // The clock starts here, since a first start may have to compile or download.
        let control = Control::new(grant.limits.timeout);
        if script.job.is_some() || script.raw_output.is_some() || self.peer.is_some() {
            control.discount_load();
        }
        let gate = self.gate(&script, resume_state.as_mut(), settings, grant, recording, &control);
        let output = RunOutput::new(&mut script, settings, grant, &control);

        let max_bytes = grant.limits.max_output_bytes;
        let direct_run = direct::calls_of(&script)?
            .map(|calls| DirectRun::new(calls, settings.secrets.clone(), max_bytes));
        let collector = output.collector.clone();
        let (role, peer) = self.peer.take().unzip();
        let service = Service::new(gate.clone(), grant.language, peer);
        let executing = if let Some(direct_run) = &direct_run {
            let is_last = script.session.is_none();
            direct_run
                .execute(&mut *self.sandbox, gate.clone(), control.clone(), collector, is_last)
                .boxed()
        } else {
            let program = self.program(&mut script, grant.language, role.unwrap_or_default());
            let mut execution =
                Execution::new(program, collector, service.clone(), control.clone());
            execution.stdin = stdin(script.stdin, resume_state, recording, gate.clone());
            self.sandbox.execute(execution)
        };

        let mut executing = AssertUnwindSafe(executing).catch_unwind();
        let mut diverged = pin!(recording.replay_log.diverged().fuse());
        let executed = loop {
            tokio::select! {
                biased;
                () = &mut interrupt => control.stop(Stop::Interrupted),
                () = &mut diverged => control.stop(Stop::Held),
                executed = &mut executing => break executed,
            }
        };
        drop(executing);
        if let Some(slot) = &script.slot {
            slot.release();
        }
        self.tool_state.0.run_ended();
        self.facts.has_used_tool_state = self.tool_state.0.was_used();
        gate.end_children().await;
        let mut exit = executed
            .map_err(|_| BackendError::while_trying("run the script")("the backend panicked"))??;
        // A script that finishes before its kill arrives must not report success.
        if let Some(reason) = control.reason().filter(|reason| *reason != Stop::Lost) {
            exit.ending = Ending::Stopped(reason);
        }

        let collected = self.collect_data(data_views, &exit).await;
        self.sandbox.shut_down_if_over().await;
        // The artifacts folder gets every file, whatever its size.
        exit.warnings.extend(collected.warning.filter(|_| settings.artifacts.is_none()));

        let FinishedOutput { stdout, stderr, was_streamed } =
            output.finish(&mut exit, interrupt).await?;
        let mut counts = gate.counts();
        if let Some(what) = recording.divergence() {
            let why =
                format!("the replay diverged from its record, since {what}. No new call was made");
            counts.suspension.get_or_insert(Suspension::Failed(why));
        }
        // The state that such a call was to act on ends with the run, so no later approval can help.
        let waits_on_state = matches!(&counts.suspension, Some(Suspension::Pending(question))
            if self.facts.has_used_tool_state && gate.tools.now().acts_on_state(&question.tool));
        if waits_on_state {
            recording.note(Entry::Final(PAGE_CLOSED.into()));
        }
        exit.warnings.extend(stale_warning);
        let mut changed_files = self.workspace.take_changed_files();
        if self.workspace.grant().is_private() {
            let was_changed = |path: &String| collected.files.iter().any(|file| file.path == *path);
            changed_files.retain(|path| uploads.binary_search(path).is_err() || was_changed(path));
        }
        Ok(Report {
            files: collected.files,
            images: gate.take_images(),
            grade: None,
            previewed_paths: Vec::new(),
            can_resume: is_first && !waits_on_state && recording.can_resume_after(&counts),
            is_in_session: script.session.is_some(),
            direct_answers: direct_run.map(DirectRun::into_answers),
            exit,
            counts,
            diff: None,
            failed_save: self.workspace.take_failed_save(),
            stdout,
            stderr,
            was_streamed,
            refusals: self.workspace.take_refusals(),
            changed_files,
            mechanisms: self.mechanisms.clone(),
        })
    }

    async fn fill_data(
        &mut self,
        views: &[Arc<dyn Files>],
        files: InputFiles,
    ) -> Result<(), RunError> {
        let folders = &mut self.facts.data;
        folders.resize_with(views.len(), DataFolder::default);
        if !files.0.is_empty() {
            if views.is_empty() {
                return Err(RunError::Invalid("this backend takes no files".into()));
            }
            let (views, mut filled) = (views.to_vec(), folders.clone());
            let fill = move || {
                let mut pairs = filled.iter_mut().zip(&views);
                pairs.try_for_each(|(folder, view)| folder.fill(&**view, &files)).map(|()| filled)
            };
            let outcome =
                tokio::task::spawn_blocking(fill).await.map_err(|_| RunError::panicked())?;
            *folders = outcome.map_err(RunError::Invalid)?;
        }
        folders.iter_mut().for_each(DataFolder::note_start);
        Ok(())
    }

    async fn collect_data(&mut self, views: Vec<Arc<dyn Files>>, exit: &Exit) -> Collected {
        let mut folders = std::mem::take(&mut self.facts.data);
        // A sandbox is also lost when a credential has come into its view, which it may have copied.
        if exit.has_no_data || matches!(exit.ending, Ending::Lost(_)) {
            return Collected::default();
        }
        let collect = move || {
            let mut collected = Collected::default();
            for (folder, view) in folders.iter_mut().zip(&views) {
                folder.collect(&**view, &mut collected);
            }
            (folders, collected)
        };
        let collected;
        (self.facts.data, collected) =
            tokio::task::spawn_blocking(collect).await.unwrap_or_default();
        collected
    }

    /// Prepares a session's sandbox for a later run. Returns a warning if it could not take in what
    /// others have changed in the workspace.
    async fn refresh(&mut self, recording: &RunRecording) -> Result<Option<String>, RunError> {
        recording.note(Entry::Final("it depends on the earlier calls of its session".into()));
        // The record of a change to a file does not wait in the buffer, and must not get there first.
        drop(recording.recorder.as_ref().map(|recorder| recorder.flush(Durability::Soon)));
        self.replay_log.stop();
        if self.workspace.grant().is_held {
            let workspace = self.workspace.clone();
            let refreshed = tokio::task::spawn_blocking(move || workspace.refresh_shadow()).await;
            let refreshed =
                refreshed.unwrap_or_else(|panic| Err(std::io::Error::from(panic).into()));
            refreshed.map_err(BackendError::while_trying("show the session its workspace"))?;
        }
        Ok(self.sandbox.refresh().await)
    }

    /// Makes the gate of a run in this sandbox, and connects the run to the workspace.
    fn gate(
        &self,
        script: &Script,
        resume_state: Option<&mut ResumeState>,
        settings: &Settings,
        grant: &RunGrant,
        recording: &RunRecording,
        control: &Control,
    ) -> Arc<Gate> {
        let recorder = recording.recorder.clone();
        let mut setup =
            settings.gate_setup(&script.id, grant, control, script.approver.clone(), recorder);
        if let Some(parent) = &recording.parent {
            setup.budget = parent.budget_for_child(&script.id, &grant.limits);
        }
        recording.files.attach(&self.workspace, grant, &setup.budget.writes, control);
        setup.log.follow(recording.replay_log.clone());
        let mut earlier_children = Vec::new();
        if let Some(state) = resume_state {
            setup.earlier_answers = state.approvals();
            // Direct calls are fixed in advance, so they are replayed without a replay log.
            let is_replay =
                script.is_direct || recording.replay_log.phase() == ReplayPhase::Playing;
            setup.log.recall(state.take_calls(is_replay), is_replay);
            earlier_children = std::mem::take(&mut state.children);
        }
        setup.run = RunFacts {
            conversation: script.conversation.clone(),
            context: script.context.clone().unwrap_or_default(),
            depth: script.parent.as_ref().map_or(0, |call| call.depth() + 1),
            root: (script.parent.as_ref().map(CallInternals::root))
                .map(|(run_id, conversation)| (run_id.into(), conversation.map(Into::into))),
            is_direct: script.is_direct,
            restrictions: script.all_restrictions(),
        };
        setup.parent.clone_from(&recording.parent);
        setup.children.undo_logs = recording.files.undo_logs.clone();
        setup.children.earlier_changes.clone_from(&recording.files.child_changes);
        setup.children.starts_afresh = !recording.is_replayable;
        setup.slot.clone_from(&script.slot);
        setup.calls_made = script.calls_made.clone();
        setup.write_budget = recording.files.budget();
        setup.sandbox = SandboxAccess {
            files: self.sandbox.files(),
            terminal: self.terminal.clone(),
            state: Some(self.tool_state.0.clone()),
            flusher: self.sandbox.pending_changes().map(Flusher::new),
            held_changes: recording.files.held(),
            workspace: Some(self.workspace.clone()),
        };
        let gate = Gate::new(setup);
        gate.count_earlier_children(&earlier_children);
        gate
    }

    fn program(&self, script: &mut Script, language: Language, role: Role) -> Program {
        let usual = || source::usual_name(language, self.facts.runs);
        let mut program = Program::default();
        program.language = language;
        program.name = script.name.clone().unwrap_or_else(usual);
        program.source = script.code.strip_prefix('\u{feff}').unwrap_or(&script.code).to_owned();
        program.args.clone_from(&script.args);
        program.local_imports = !script.is_relay;
        program.works_in_data = self.workspace.grant().is_private();
        program.inputs = source::inputs_json(std::mem::take(&mut script.inputs), language);
        program.role = role;
        program.last = script.session.is_none();
        program
    }
}

/// Returns a script's stdin, which is recorded as it is read. A resumed run's stdin starts with
/// what was recorded before.
fn stdin(
    source: Stdin,
    resume_state: Option<ResumeState>,
    recording: &RunRecording,
    gate: Arc<Gate>,
) -> Input {
    let is_replay = resume_state.as_ref().is_some_and(|state| state.record.start.is_replayable);
    let recorded = resume_state.map(|state| state.input).unwrap_or_default();
    // Only a replay stops when the recorded input runs out, because a native sandbox asks for stdin
    // whether or not its script does.
    let gate = is_replay.then_some(gate);
    let on_shortfall = move |why: &str| {
        if let Some(gate) = gate {
            gate.begin_suspension(Suspension::Failed(why.into()));
        }
    };
    recorded_input(recorded, source, recording.recorder.clone(), on_shortfall)
}

/// Returns what enforces each limit. Fails if the sandbox cannot enforce a limit that the user has
/// set.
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
