//! One run, from its request to its result.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use futures::future::BoxFuture;
use toolcell_core::{Backend, BackendError, Ending, Limit, Mechanism, Stop};
use toolcell_protocol::Language;
use tracing::Instrument;

use super::admission::connect;
use super::conclude_files::FinishedScript;
use super::grading::RUNS_WITH_TESTS;
use super::live_sandbox::SandboxUse;
use super::report::Report;
use super::sessions::SessionLease;
use super::{LiveSandbox, RunRecording, Sessions, Settings, source};
use crate::gate::ModelCall;
use crate::journal::ResumeState;
use crate::types::{Grading, Interrupt, RunError, RunGrant, RunResult, Script, SessionState};

/// Runs scripts on one backend, under one host's settings. Every entry point shares one.
pub struct Executor {
    pub backend: Arc<dyn Backend>,
    pub settings: Settings,
    pub sessions: Sessions,
}

impl Executor {
    /// Runs a script. One that fails is an `Ok` result, and an `Err` means that the run could not
    /// take place.
    ///
    /// The future is boxed so that its code is compiled once, here, and not again in each caller's crate.
    pub fn execute(&self, script: Script) -> BoxFuture<'_, Result<RunResult, RunError>> {
        let slots = script.slot.as_ref().map(|slot| &slot.slots).or(script.slots.as_ref());
        let parents = || script.parent.as_ref().and_then(ModelCall::of)?.slots();
        let turns = slots.cloned().or_else(parents).map(|slots| slots.turns().clone());
        let steps = self.take_steps(script).boxed();
        match turns {
            Some(turns) => turns.run(steps).boxed(),
            None => steps,
        }
    }

    /// Takes a run through every step, in order.
    async fn take_steps(&self, mut script: Script) -> Result<RunResult, RunError> {
        let settings = &self.settings;

        // 1. The request is checked, and tightens the host's settings into this run's grant.
        if let Some(code) = source::without_fence(&script.code) {
            script.code = code;
        }
        let mut resume_state = ResumeState::take_from(&mut script);
        let mut script = connect(script, resume_state.as_ref())?;
        // A parent does not end while its call lives, so it ends after this run.
        let _parent_call = script.parent.clone();
        let mut grant = self.check(&script)?;
        script.restrictions.lang = Some(grant.language);
        if let Some(state) = resume_state.take_if(|state| state.record.held_result.is_some()) {
            // This run's script has ended before, and only its changes to files are left.
            return self.finish_held_run(script, state, &grant).await;
        }

        // 2. The run waits for its session and, on a server, for a slot. Its packages are prepared.
        let _turn = match script.grading {
            Some(Grading::Tests { .. }) => RUNS_WITH_TESTS.acquire().await.ok(),
            _ => None,
        };
        let mut lease = self.wait_to_start(&mut script).await?;
        let mut interrupt = script.take_interrupt().fuse();
        let preparing = self.prepare(&mut script, lease.as_mut(), &mut grant);
        let requirements = unless_interrupted(preparing, &mut interrupt).await.transpose()?;
        let started_at = Instant::now();
        let run_id = script.id.clone();
        let span = tracing::info_span!("run", id = run_id, backend = self.backend.name());

        // 3. The journal records the start. A resumed run's files are put back as it found them.
        let mut recording = RunRecording::open(
            &*self.backend,
            settings,
            &grant,
            &mut script,
            resume_state.as_mut(),
        )
        .await?;
        recording.is_read_elsewhere = script.job.is_none()
            && settings.overflow.as_ref().is_some_and(|outputs| outputs.is_shared());
        if let Some(parent) = &recording.parent {
            parent.refund_child(&run_id);
        }

        // Steps 4 to 7 are one future, so that step 8 follows whether they succeed, fail or panic.
        let steps = async {
            if script.only_ends_session() {
                let name = script.session.unwrap_or_default();
                return self.end_session(name, &run_id, &grant).await;
            }
            let interrupted = || Report::of(Ending::Stopped(Stop::Interrupted));
            let Some(requirements) = requirements else {
                return Ok(interrupted().into_result(&run_id, settings, &grant));
            };

            // 4. The run takes its session's sandbox, or has the backend start a fresh one.
            let sandbox_use = SandboxUse::of(&script, &grant)?;
            let obtaining =
                self.obtain_sandbox(lease, script.reset, sandbox_use, &mut grant, &recording);
            let Some(obtained) = unless_interrupted(obtaining, &mut interrupt).await else {
                return Ok(interrupted().into_result(&run_id, settings, &grant));
            };
            let (mut sandbox, lease) = obtained?;
            if sandbox.facts.runs == 0 {
                sandbox.facts.restrictions = script.all_restrictions();
                sandbox.facts.requirements = requirements;
                sandbox.facts.is_unapplied_fork |=
                    lease.as_ref().is_some_and(|lease| lease.is_unapplied_fork());
            }

            // 5. The script runs. Each of its tool calls passes the gate.
            let finished_script = FinishedScript::of(&script);
            let is_reset = script.reset;
            let interrupt = &mut interrupt;
            let running = match script.grading.take() {
                None => sandbox
                    .run(script, resume_state, interrupt, settings, &grant, &recording)
                    .boxed(),
                Some(grading) => {
                    self.grade(grading, &mut sandbox, script, interrupt, &grant, &recording).boxed()
                }
            };
            let mut report = running.await?;
            recording.note_ending(&report.counts);

            // 6. Its changes to files are approved, previewed or kept, and recorded for undo.
            let workspace = &sandbox.workspace;
            let files_agree = self
                .conclude_files(
                    finished_script,
                    workspace,
                    &mut report,
                    &mut recording,
                    &grant,
                    interrupt,
                )
                .await;
            let is_dry_session = grant.workspace.is_dry_run && lease.is_some();
            if !report.previewed_paths.is_empty()
                || (is_dry_session && self.has_descendant_proposal(&run_id).await)
            {
                sandbox.facts.previewed_runs.push(run_id.clone());
                sandbox.facts.previewed_paths.extend(report.previewed_paths.drain(..));
            }

            // 7. The sandbox goes back to its session, or is destroyed.
            let session = release(sandbox, lease, files_agree, is_reset, &mut report).await;

            let was_evicted_unharmed =
                report.exit.was_evicted && recording.is_confined && report.changed_files.is_empty();
            let result = report.into_result(&run_id, settings, &grant);
            let may_run_again = was_evicted_unharmed && result.writes_made == 0;
            Ok(RunResult { session, may_run_again, ..result })
        };
        let outcome = AssertUnwindSafe(steps.instrument(span.clone())).catch_unwind().await;
        let outcome = outcome.unwrap_or_else(|_| Err(RunError::panicked()));

        // 8. The journal records the result.
        let (mut result, failure) = match outcome {
            Ok(result) => (result, None),
            Err(error) => (error.to_result(), Some(error)),
        };
        result.run_id = run_id;
        result.backend = self.backend.name().to_owned();
        result.duration_seconds = started_at.elapsed().as_micros() as f64 / 1e6;
        if let Some(overflow) = &settings.overflow {
            overflow.share(&result.run_id).await;
        }
        recording.close(&mut result, settings, &grant).await;
        if let Some(error) = failure {
            return Err(error);
        }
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

    /// Answers a request that has no code, and only resets its session.
    async fn end_session(
        &self,
        name: String,
        run_id: &str,
        grant: &RunGrant,
    ) -> Result<RunResult, RunError> {
        self.sessions.end(&name).await?;
        let report = Report::of(Ending::Finished(Default::default()));
        let session = Some(SessionState { name, is_new: false, is_alive: false });
        Ok(RunResult { session, ..report.into_result(run_id, &self.settings, grant) })
    }

    /// Returns the session's sandbox if it has one, or else a fresh one.
    async fn obtain_sandbox(
        &self,
        mut lease: Option<SessionLease>,
        is_reset: bool,
        sandbox_use: SandboxUse,
        grant: &mut RunGrant,
        recording: &RunRecording,
    ) -> Result<(LiveSandbox, Option<SessionLease>), RunError> {
        if let Some(lease) = &mut lease {
            if !is_reset {
                lease.discard_if_outdated().await;
            }
            if let Some(kept) = lease.peek().filter(|_| !is_reset) {
                grant.adopt_session_limits(&kept.grant)?;
            } else {
                lease.clear().await;
            }
        }
        let sandbox = match lease.as_mut().and_then(SessionLease::take) {
            Some(kept) => kept,
            None => {
                LiveSandbox::new(&*self.backend, sandbox_use, &self.settings, grant, recording)
                    .await?
            }
        };
        Ok((sandbox, lease))
    }

    /// Returns the reason for each source that has no usable tools, with secrets masked.
    pub fn problems(&self) -> Vec<String> {
        let Settings { grant, secrets, .. } = &self.settings;
        grant.tools.problems().iter().map(|problem| secrets.mask(problem).0).collect()
    }

    /// Runs an empty script, to learn whether the backend works and how it enforces each limit.
    pub async fn probe(&self) -> Result<BTreeMap<Limit, Mechanism>, RunError> {
        let mut grant = self.settings.grant.clone();
        grant.workspace.writable &= !grant.workspace.is_dry_run;
        if grant.language == Language::Wasm {
            grant.language = Language::Python;
        }
        self.check_language(grant.language)?;
        if grant.language == Language::Python {
            grant.workspace.packages = self.packages(&[]).await?;
        }
        Ok(self.run_own_script("0", &grant).await?.1)
    }

    /// Runs a script of toolcell's own, which is not recorded and has to succeed. Returns its
    /// output, and what enforced each limit.
    pub(super) async fn run_own_script(
        &self,
        code: &str,
        grant: &RunGrant,
    ) -> Result<(String, BTreeMap<Limit, Mechanism>), RunError> {
        let settings = &self.settings;
        let mut never = std::future::pending().boxed().fuse();
        let recording = RunRecording::default();
        let script = Script { id: String::new(), ..Script::new(code) };
        let mut sandbox =
            LiveSandbox::new(&*self.backend, SandboxUse::Script, settings, grant, &recording)
                .await?;
        let report = sandbox.run(script, None, &mut never, settings, grant, &recording).await?;
        let result = report.into_result("", settings, grant);
        match result.error {
            Some(error) => Err(BackendError::while_trying("run a script")(error).into()),
            None => Ok((result.output, sandbox.mechanisms)),
        }
    }
}

/// Returns `None` if the run is interrupted before `work` is done.
async fn unless_interrupted<T>(
    work: impl Future<Output = T>,
    interrupt: &mut Interrupt,
) -> Option<T> {
    tokio::select! {
        biased;
        () = interrupt => None,
        done = work => Some(done),
    }
}

/// Gives a sandbox back to its session if it can serve another run, and otherwise destroys it.
/// `files_agree` says whether the sandbox and the workspace still agree about the files.
async fn release(
    sandbox: LiveSandbox,
    lease: Option<SessionLease>,
    files_agree: bool,
    is_reset: bool,
    report: &mut Report,
) -> Option<SessionState> {
    let Some(mut lease) = lease else {
        sandbox.discard().await;
        return None;
    };
    let warnings = &mut report.exit.warnings;
    if let Some(cause) = lease.take_end_cause().filter(|_| !is_reset) {
        warnings.push(format!("The session started afresh, since {cause}."));
    }
    warnings.extend(lease.cut_off_warning().filter(|_| !is_reset));
    let is_alive = files_agree && matches!(report.exit.ending, Ending::Finished(_));
    let state =
        SessionState { name: lease.name.clone(), is_new: sandbox.facts.runs == 1, is_alive };
    let (kept, ended) = if is_alive { (Some(sandbox), None) } else { (None, Some(sandbox)) };
    lease.give_back(kept);
    // The lease ends first, so that the next run need not wait while a sandbox's folders are removed.
    match lease.share().await {
        Err(error) => warnings.push(format!(
            "The session's next call may go on from the state before this one: {error}."
        )),
        Ok(()) if is_alive => {}
        Ok(()) => {
            warnings.push("The session has ended: its variables and private files are lost.".into())
        }
    }
    if let Some(ended) = ended {
        ended.discard().await;
    }
    Some(state)
}
