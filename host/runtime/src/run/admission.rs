//! What comes before a run starts: refusing a bad request, and waiting for a session and a slot.

use std::sync::Arc;

use futures::FutureExt;
use toolcell_core::Limit;
use toolcell_protocol::Language;

use super::sessions::{Entering, SessionLease};
use super::{Executor, source};
use crate::changes::FileRules;
use crate::gate::{CallInternals, ModelCall};
use crate::journal::{ResumeState, cannot_resume};
use crate::types::{
    Grading, MAX_SCRIPT_BYTES, MAX_WASM_BYTES, Restrictions, RunError, RunGrant, Script,
    ScriptInternals, Slot,
};

const TERMINAL_IS_LOST: &str = "no call was made: the conversation has moved to another node, so \
    the terminal's state and the private files are lost. The next call starts afresh";

/// Gives a child run its parent's restrictions, slots and stop, and any run its claim on a slot.
pub(super) fn connect(
    mut script: Script,
    resumed: Option<&ResumeState>,
) -> Result<Script, RunError> {
    if let Some(state) = resumed {
        let recorded = state.record.start.parent.as_ref().map(|parent| &parent.run_id);
        if recorded != script.parent.as_ref().map(|call| &call.run_id) {
            return Err(cannot_resume("it goes on only under the run that started it"));
        }
    }
    if let Some(call) = script.parent.clone() {
        let no_parent = || RunError::Invalid("that call's tool does not start runs".into());
        let parent = ModelCall::of(&call).filter(|call| call.starts_runs).ok_or_else(no_parent)?;
        script.slots = parent.slots().or(script.slots);
        let interrupt = futures::future::select(script.take_interrupt(), call.stopped().boxed());
        script = script.within(&call.restrictions()).interrupt_on(interrupt.map(drop));
    }
    if let Some(slots) = script.slots.take() {
        script.slot.get_or_insert_with(|| Arc::new(Slot::new(slots)));
    }
    Ok(script)
}

impl Executor {
    /// Returns what a script would be granted within these bounds.
    pub fn grant_within(&self, bounds: &Restrictions) -> Result<RunGrant, RunError> {
        self.guard_files(self.settings.grant.tightened(bounds)?)
    }

    /// Returns what a script is granted, or refuses it. This starts nothing and waits for nothing.
    pub(crate) fn check(&self, script: &Script) -> Result<RunGrant, RunError> {
        let chosen =
            script.restrictions.lang.or(script.bounds.as_ref().and_then(|bounds| bounds.lang));
        let language = chosen.unwrap_or(self.settings.grant.language);
        self.check_language(language)?;
        let problem = match script {
            _ if script.is_direct => return self.grant_for(script),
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
            _ if script.is_compiled && !script.inputs.is_empty() => {
                "a compiled program has no variables to set; pass it input or args".into()
            }
            _ if script.fork_from.is_some() && script.session.is_none() => {
                "fork_from needs a session, which names the copy".into()
            }
            _ if let Err(why) =
                script.files.check().and(source::check_input_names(&script.inputs)) =>
            {
                why
            }
            _ if let Some(grading) = &script.grading => match grading.check() {
                Err(why) => why,
                Ok(()) if script.session.is_some() => {
                    "a graded script cannot have a session".into()
                }
                Ok(())
                    if language != Language::Python && matches!(grading, Grading::Tests { .. }) =>
                {
                    "tests need a solution in Python; use cases for another language".into()
                }
                // An empty solution is a wrong one, and no mistake of the caller's.
                Ok(()) => return self.grant_for(script),
            },
            _ if script.code.trim().is_empty()
                && !script.only_ends_session()
                && !script.fills_session() =>
            {
                "the script is empty".into()
            }
            _ => return self.grant_for(script),
        };
        Err(RunError::Invalid(problem))
    }

    fn grant_for(&self, script: &Script) -> Result<RunGrant, RunError> {
        // Only the bounds may name a tool that steers the agent.
        if let Some(names) = &script.restrictions.tools {
            let known = self.settings.grant.tools.only(names);
            known.map_err(|error| RunError::Widened(error.to_string()))?;
        }
        let mut grant = self.settings.grant.tightened(&script.all_restrictions())?;
        // A program runs once for each case, so whatever it changed would be changed many times.
        if let Some(Grading::Cases(_)) = script.grading {
            grant.tools = grant.isolated().tools;
            grant.workspace.writable = grant.workspace.is_private();
            grant.workspace.is_dry_run = false;
        }
        if script.is_isolated {
            let isolated = grant.isolated();
            (grant.tools, grant.workspace) = (isolated.tools, isolated.workspace);
        }
        if script.is_direct || script.is_relay {
            grant.tools = grant.tools.for_model();
        }
        self.guard_files(grant)
    }

    pub(super) fn check_language(&self, language: Language) -> Result<(), RunError> {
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
    pub(super) fn guard_files(&self, mut grant: RunGrant) -> Result<RunGrant, RunError> {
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

    /// Does what may take a while before a run starts: it brings the session back from disk, checks
    /// the script's tool calls, and prepares its packages. Returns the script's own requirements.
    pub(super) async fn prepare(
        &self,
        script: &mut Script,
        lease: Option<&mut SessionLease>,
        grant: &mut RunGrant,
    ) -> Result<Vec<String>, RunError> {
        let mut kept_requirements = None;
        if let Some(lease) = lease {
            match script.reset {
                true => self.sessions.make_room().await?,
                false => match self.load_session(lease).await {
                    // A model cannot reset the session of its direct calls, so it is told only once.
                    Err(RunError::SessionElsewhere(_)) if script.is_direct => {
                        lease.end_elsewhere().await?;
                        return Err(RunError::Invalid(TERMINAL_IS_LOST.into()));
                    }
                    loaded => loaded?,
                },
            }
            if lease.is_unapplied_fork() {
                script.restrictions.dry_run = Some(true);
                *grant = self.grant_for(script)?;
            }
            if let Some(kept) = lease.peek().filter(|_| !script.reset) {
                kept_requirements = Some(kept.facts.requirements.clone());
            }
        }
        if grant.language != Language::Python || script.is_direct || script.only_ends_session() {
            return Ok(Vec::new());
        }
        // A solution that was refused would get no verdict, and so would not count as a failure.
        let is_graded = script.grading.is_some();
        if self.settings.checks_first && !is_graded && script.code.contains("host_tools") {
            let report = self.check_against(&script.code, &grant.tools.complete().await).await?;
            if !report.errors.is_empty() {
                let errors =
                    String::from_iter(report.errors.iter().map(|problem| format!("\n  {problem}")));
                let why =
                    format!("the script was not run, since its tool calls are wrong:{errors}");
                return Err(RunError::Invalid(why));
            }
        }
        let mut requirements = match self.own_requirements(&script.code).await {
            Err(RunError::Invalid(_)) if is_graded => Vec::new(),
            found => found?,
        };
        if let Some(kept) = kept_requirements {
            if let Some(new) = requirements.iter().find(|requirement| !kept.contains(requirement)) {
                return Err(RunError::Invalid(format!(
                    "packages are fixed when a session starts, and this one lacks {new}; pass reset too"
                )));
            }
            requirements = kept;
        }
        grant.workspace.packages = self.packages(&requirements).await?;
        Ok(requirements)
    }

    /// Waits for the script's session and then for its slot, so that no slot is held by a run that
    /// cannot start yet. If the script is interrupted meanwhile, it stays so and gets no lease.
    pub(super) async fn wait_to_start(
        &self,
        script: &mut Script,
    ) -> Result<Option<SessionLease>, RunError> {
        if script.only_ends_session() {
            return Ok(None);
        }
        let is_python = script.restrictions.lang == Some(Language::Python);
        let Script { session, slot, interrupt, fork_from, reset, .. } = script;
        let waiting = async {
            let mut lease = None;
            if let Some(name) = session {
                if let Some(parent) = fork_from.take().filter(|parent| parent != name) {
                    if std::mem::take(reset) {
                        self.sessions.end(name).await?;
                    }
                    self.fork_session(&parent, name).await?;
                }
                let can_be_saved = is_python && self.backend.capabilities().can_fork;
                lease = Some(self.sessions.enter(name, Entering::Any { can_be_saved }).await?);
            }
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
}
