//! What comes before a run starts: refusing a bad request, and waiting for a session and a slot.

use futures::FutureExt;
use toolcell_core::Limit;
use toolcell_protocol::Language;

use super::Executor;
use super::sessions::SessionLease;
use crate::changes::FileRules;
use crate::types::{MAX_SCRIPT_BYTES, MAX_WASM_BYTES, RunError, RunGrant, Script};

impl Executor {
    /// Returns what a script is granted, or refuses it. This starts nothing and waits for nothing.
    pub(crate) fn check(&self, script: &Script) -> Result<RunGrant, RunError> {
        let language = script.restrictions.lang.unwrap_or(self.settings.grant.language);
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
            _ if script.code.trim().is_empty() && !script.only_ends_session() => {
                "the script is empty".into()
            }
            _ => return self.grant_for(script),
        };
        Err(RunError::Invalid(problem))
    }

    fn grant_for(&self, script: &Script) -> Result<RunGrant, RunError> {
        let mut grant = self.settings.grant.tightened(&script.restrictions)?;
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

    /// Waits for the script's session and then for its slot, so that no slot is held by a run that
    /// cannot start yet. If the script is interrupted meanwhile, it stays so and gets no lease.
    pub(super) async fn wait_to_start(
        &self,
        script: &mut Script,
    ) -> Result<Option<SessionLease>, RunError> {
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
}
