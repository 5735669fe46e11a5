//! One run, from its request to its result.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use toolcell_core::{Backend, BackendError, Ending, Limit, Mechanism, Stop};
use tracing::Instrument;

use crate::file_ending::FileEnding;
use crate::recording::RunRecording;
use crate::report::Report;
use crate::sessions::SessionLease;
use crate::started::{Interrupt, LiveSandbox};
use crate::{
    FileRules, Language, MAX_SCRIPT_BYTES, MAX_WASM_BYTES, RunGrant, RunResult, Script,
    SessionState, Sessions, changes, description,
};
use crate::{RunError, Settings};

pub struct Executor {
    pub backend: Arc<dyn Backend>,
    pub settings: Settings,
    pub sessions: Sessions,
}

impl Executor {
    /// The description of `execute_code` that a model reads.
    pub async fn description(&self) -> String {
        let Settings { grant, secrets, .. } = &self.settings;
        let catalog = grant.tools.complete().await;
        secrets.mask(&description::write(grant, &catalog, &self.backend.capabilities())).0
    }

    /// Why some sources of tools have none.
    pub fn problems(&self) -> Vec<String> {
        let Settings { grant, secrets, .. } = &self.settings;
        grant.tools.problems().iter().map(|problem| secrets.mask(problem).0).collect()
    }

    /// Runs an empty script, to learn that the backend works and what holds it to each limit.
    pub async fn probe(&self) -> Result<BTreeMap<Limit, Mechanism>, RunError> {
        let (settings, mut never) = (&self.settings, std::future::pending().boxed().fuse());
        // Nothing can be written, so nothing needs a record.
        let (recording, mut grant) = (RunRecording::default(), settings.grant.clone());
        grant.workspace.writable &= !grant.workspace.is_dry_run;
        if grant.language == Language::Wasm {
            grant.language = Language::Python;
        }
        self.check_language(grant.language)?;
        let mut started = LiveSandbox::new(&*self.backend, settings, &grant, &recording).await?;
        let report =
            started.run(Script::new("0"), &mut never, settings, &grant, &recording).await?;
        match report.into_result("", settings, &settings.grant).error {
            Some(error) => Err(BackendError::while_trying("run an empty script")(error).into()),
            None => Ok(started.mechanisms),
        }
    }

    /// Whatever can be refused before anything is started or waited for.
    pub(crate) fn check(&self, script: &Script) -> Result<RunGrant, RunError> {
        let language = script.restrictions.lang.unwrap_or(self.settings.grant.language);
        self.check_language(language)?;
        let problem = match script {
            _ if script.is_compiled != (language == Language::Wasm) => {
                "a compiled program must be given as a file, and not as code".into()
            }
            _ if script.is_compiled && script.session.is_some() => {
                "a compiled program cannot have a session".into()
            }
            _ if script.is_compiled
                && script.code.trim_end_matches('=').len() * 3 / 4 > MAX_WASM_BYTES =>
            {
                format!("the program is larger than the limit of {MAX_WASM_BYTES} bytes")
            }
            _ if !script.is_compiled && script.code.len() > MAX_SCRIPT_BYTES => {
                format!("the script is larger than the limit of {MAX_SCRIPT_BYTES} bytes")
            }
            _ if script.code.trim().is_empty() && !script.only_ends_session() => {
                "the script is empty".into()
            }
            _ => return self.guard_files(self.settings.grant.tightened(&script.restrictions)?),
        };
        Err(RunError::Invalid(problem))
    }

    fn check_language(&self, language: Language) -> Result<(), RunError> {
        if language == Language::Python
            || self.backend.capabilities().more_languages.contains(&language)
        {
            return Ok(());
        }
        let name = self.backend.name();
        Err(RunError::Invalid(format!(
            "the {name} backend runs only Python; run {language:?} on wasi, with --terminal {name} if it needs a shell"
        )))
    }

    /// Sets how the run's changes to files are guarded, or refuses a run in which they cannot be.
    fn guard_files(&self, mut grant: RunGrant) -> Result<RunGrant, RunError> {
        let counts_paths = grant.limits.is_chosen(Limit::Writes);
        let workspace_grant = &mut grant.workspace;
        if workspace_grant.is_dry_run && self.settings.journal.is_none() {
            return Err(RunError::Invalid(
                "a dry run is refused, since it needs the journal".into(),
            ));
        }
        if !workspace_grant.writable || workspace_grant.is_private() {
            return Ok(grant);
        }
        let rules = self.settings.file_rules.as_ref();
        if workspace_grant.remote_folder.is_some() && (rules.is_some() || counts_paths) {
            let what =
                if rules.is_some() { "a rule that covers write_file" } else { "--max-writes" };
            return Err(RunError::Invalid(format!(
                "{what} cannot hold in a remote workspace, which is changed in place; use --workspace"
            )));
        }
        workspace_grant.denied = rules.and_then(FileRules::denied_paths);
        workspace_grant.is_held =
            !workspace_grant.is_dry_run && rules.is_some_and(FileRules::must_hold_changes);
        Ok(grant)
    }

    pub async fn execute(&self, mut script: Script) -> Result<RunResult, RunError> {
        let mut grant = self.check(&script)?;
        script.restrictions.lang = Some(grant.language);
        if script.is_relay {
            grant.tools = grant.tools.for_model();
        }
        if let Some(resume_state) =
            script.resume_state.take_if(|resume_state| resume_state.record.held_result.is_some())
        {
            return self.finish_held_run(script, *resume_state, &grant).await;
        }
        let lease = self.wait_to_start(&mut script).await?;
        let (run_id, started) = (script.id.clone(), Instant::now());
        let span = tracing::info_span!("run", id = run_id, backend = self.backend.name());
        let mut recording =
            RunRecording::open(&*self.backend, &self.settings, &grant, &mut script).await?;
        let running =
            self.run(script, lease, grant.clone(), &mut recording).instrument(span.clone());
        let outcome = AssertUnwindSafe(running).catch_unwind().await;
        let outcome = outcome.unwrap_or_else(|_| Err(RunError::panicked()));
        let (mut result, failure) = match outcome {
            Ok(result) => (result, None),
            Err(error) => (error.to_result(), Some(error)),
        };
        result.run_id = run_id;
        result.backend = self.backend.name().to_owned();
        result.duration_seconds = started.elapsed().as_micros() as f64 / 1e6;
        recording.close(&mut result, &self.settings, &grant).await;
        failure.map_or(Ok(()), Err)?;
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

    /// Waits for the script's session and then for its slot, so that no slot is held by a run that
    /// cannot start yet. If the script is interrupted meanwhile, it stays so and has no turn.
    async fn wait_to_start(&self, script: &mut Script) -> Result<Option<SessionLease>, RunError> {
        if script.only_ends_session() {
            return Ok(None);
        }
        let Script { session, slot, interrupt, .. } = script;
        let waiting = async {
            let lease = match session {
                Some(name) => Some(self.sessions.enter(name).await?),
                None => None,
            };
            if let Some(slot) = slot {
                slot.acquire().await;
            }
            Ok(lease)
        };
        tokio::select! {
            biased;
            () = &mut *interrupt => {
                *interrupt = std::future::ready(()).boxed();
                Ok(None)
            }
            lease = waiting => lease,
        }
    }

    async fn run(
        &self,
        mut script: Script,
        lease: Option<SessionLease>,
        mut grant: RunGrant,
        recording: &mut RunRecording,
    ) -> Result<RunResult, RunError> {
        let (settings, id, session) = (&self.settings, script.id.clone(), script.session.clone());
        let state =
            |is_new, is_alive| session.clone().map(|name| SessionState { name, is_new, is_alive });
        if let Some(name) = session.as_ref().filter(|_| script.only_ends_session()) {
            self.sessions.end(name).await;
            let result =
                Report::of(Ending::Finished(Default::default())).into_result(&id, settings, &grant);
            return Ok(RunResult { session: state(false, false), ..result });
        }
        let mut interrupt: Interrupt = script.take_interrupt().fuse();
        let obtained = tokio::select! {
            biased;
            () = &mut interrupt => None,
            obtained = self.obtain(lease, script.reset, &mut grant, recording) => Some(obtained?),
        };
        let Some((mut started, lease)) = obtained else {
            return Ok(
                Report::of(Ending::Stopped(Stop::Interrupted)).into_result(&id, settings, &grant)
            );
        };
        let earlier_loss =
            lease.as_ref().and_then(SessionLease::take_loss).filter(|_| !script.reset);
        let ending = FileEnding {
            run_id: &id,
            approver: script.approver.clone(),
            subfolder: script.job.as_deref().or(session.as_deref()).map(changes::folder_name),
        };
        let mut report = started.run(script, &mut interrupt, settings, &grant, recording).await?;
        recording.note_ending(&report.counts);
        let is_in_step = self
            .conclude_files(
                ending,
                &started.workspace,
                &mut report,
                recording,
                &grant,
                &mut interrupt,
            )
            .await;
        if grant.workspace.remote_folder.is_some() {
            let why = settings.why_no_undo(&grant);
            report
                .exit
                .warnings
                .extend(why.map(|why| format!("There is no undo for this run's files: {why}.")));
        }

        let is_alive =
            lease.is_some() && is_in_step && matches!(report.exit.ending, Ending::Finished(_));
        let warnings = &mut report.exit.warnings;
        warnings.extend(
            earlier_loss.map(|cause| format!("The session started afresh, since {cause}.")),
        );
        if lease.is_some() && !is_alive {
            warnings
                .push("The session has ended: its variables and private files are lost.".into());
        }
        let session = state(started.runs == 1, is_alive);
        let (kept, ended) = if is_alive { (Some(started), None) } else { (None, Some(started)) };
        if let Some(mut lease) = lease {
            lease.give_back(kept);
        }
        if let Some(ended) = ended {
            ended.discard().await;
        }
        let may_run_again =
            report.exit.was_evicted && recording.is_confined && report.changed_files.is_empty();
        let result = report.into_result(&id, settings, &grant);
        Ok(RunResult { session, may_run_again: may_run_again && result.writes_made == 0, ..result })
    }

    /// The session's sandbox if it has one, or else a fresh one.
    async fn obtain(
        &self,
        mut lease: Option<SessionLease>,
        reset: bool,
        grant: &mut RunGrant,
        recording: &RunRecording,
    ) -> Result<(LiveSandbox, Option<SessionLease>), RunError> {
        if let Some(lease) = &mut lease {
            if !reset {
                lease.discard_if_outdated().await;
            }
            if let Some(kept) = lease.peek().filter(|_| !reset) {
                grant.join(&kept.grant)?;
            } else if let Some(old) = lease.take() {
                lease.give_back(None);
                old.discard().await;
            }
        }
        let started = match lease.as_mut().and_then(SessionLease::take) {
            Some(kept) => kept,
            None => LiveSandbox::new(&*self.backend, &self.settings, grant, recording).await?,
        };
        Ok((started, lease))
    }
}
