//! Forks a session, writes one to its file and reads it back, and applies a fork's changes.
//!
//! A copy takes over the interpreter's memory and the private files as they are. No script runs
//! again, so no side effect is repeated.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use toolcell_core::workspace::CopiedEntry;
use toolcell_core::{BackendError, FileResult, SandboxSpec, framing};

use super::folder::SessionFolder;
use super::{Entering, SessionLease, State};
use crate::run::data_folder::DataFolder;
use crate::run::{Executor, LiveSandbox};
use crate::types::{Restrictions, RunError, RunGrant};

/// What the runtime knows of a sandbox, beyond what its backend does. It is stored with a session.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SessionFacts {
    pub runs: u64,
    /// What the first run asked for, and its own packages. Both hold for the whole session.
    pub restrictions: Restrictions,
    pub requirements: Vec<String>,
    /// What each view of `/mnt/data` holds.
    pub data: Vec<DataFolder>,
    /// Whether this is a fork whose runs are dry runs until it is applied.
    pub is_unapplied_fork: bool,
    /// The dry runs that have changed the session's shadow of the workspace, oldest first.
    pub previewed_runs: Vec<String>,
    /// The paths that those runs have changed.
    pub previewed_paths: BTreeSet<String>,
    /// Whether the sandbox serves direct calls, and has no state but its files.
    #[serde(default)]
    pub has_only_files: bool,
    /// Whether tools have kept something for the session, such as a browser, which no copy has.
    #[serde(default)]
    pub has_used_tool_state: bool,
}

pub(super) async fn blocking<
    T: Send + 'static,
    E: Into<Box<dyn std::error::Error + Send + Sync>> + Send + 'static,
>(
    action: &'static str,
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, RunError> {
    let outcome = tokio::task::spawn_blocking(work).await.map_err(|_| RunError::panicked())?;
    Ok(outcome.map_err(BackendError::while_trying(action))?)
}

impl State {
    /// Writes the sandbox to its file, unless that is up to date. This call blocks.
    pub(super) fn save(&mut self, folder: &SessionFolder, name: &str) -> io::Result<()> {
        let Some(live) = self.sandbox.as_mut().filter(|_| !self.is_saved) else { return Ok(()) };
        let entries = live.workspace.list_for_copy(&live.facts.previewed_paths);
        let entries = entries.map_err(io::Error::other)?;
        folder.write(name, live.facts.is_unapplied_fork, |target| {
            framing::write(target, &(&live.facts, &entries))?;
            for entry in &entries {
                io::copy(
                    &mut live.workspace.content_for_copy(entry).map_err(io::Error::other)?,
                    target,
                )?;
            }
            match live.facts.has_only_files {
                true => Ok(()),
                false => live.sandbox.save(target).map_err(io::Error::other),
            }
        })?;
        self.is_saved = true;
        Ok(())
    }
}

impl Executor {
    /// Starts the session `name` as a copy of `parent`: its variables, imports and private files.
    pub async fn fork_session(&self, parent: &str, name: &str) -> Result<(), RunError> {
        let mut parent = self.enter_copyable(parent).await?;
        let mut child = self.sessions.enter(name, Entering::New).await?;
        self.sessions.make_room().await?;
        let original = parent.state().sandbox.as_mut().expect("it has just been loaded");
        let workspace_grant = &original.grant.workspace;
        let mut facts = original.facts.clone();
        facts.is_unapplied_fork = workspace_grant.writable && !workspace_grant.is_private();
        child.take_end_cause();
        child.give_copy(self.copy(original, facts).await?);
        child.share().await
    }

    /// Makes the changes to the workspace that a session's dry runs have previewed, and returns
    /// their paths. A fork's later runs then change the workspace itself.
    pub async fn apply_session(&self, name: &str) -> Result<Vec<String>, RunError> {
        let mut lease = self.enter_copyable(name).await?;
        let mut facts = lease.peek().expect("it has just been loaded").facts.clone();
        if facts.is_unapplied_fork {
            // A fork that has started afresh has this among what its first run asked for.
            facts.restrictions.dry_run = None;
        }
        let mut runs = Vec::new();
        for run_id in std::mem::take(&mut facts.previewed_runs) {
            // A fork shares its parent's earlier runs, which another fork may have applied.
            if !self.journal()?.load(&run_id).await?.summary.is_applied {
                runs.push(run_id);
            }
        }
        self.check_proposals_together(&runs).await?;
        let mut applied = BTreeSet::new();
        for run_id in runs {
            let report = self.apply(&run_id).await.map_err(|error| match applied.len() {
                0 => error,
                count => RunError::Unsafe(format!(
                    "{count} paths were changed, and then run {run_id} was refused: {error}"
                )),
            });
            applied.extend(report?.applied);
        }
        facts.previewed_paths.clear();
        facts.is_unapplied_fork = false;
        let original = lease.state().sandbox.as_mut().expect("it has just been loaded");
        let copy = self.copy(original, facts).await?;
        lease.clear().await;
        lease.give_copy(copy);
        lease.share().await?;
        Ok(applied.into_iter().collect())
    }

    /// Returns a session's signed file, which [`import_session`](Self::import_session) takes.
    pub async fn export_session(&self, name: &str) -> Result<File, RunError> {
        let mut lease = self.enter_copyable(name).await?;
        let export = move || {
            let (folder, name) = (lease.folder(), lease.name.clone());
            lease.state().save(&folder, &name).and_then(|()| File::open(folder.path(&name)?))
        };
        blocking("save the session", export).await
    }

    pub async fn import_session(
        &self,
        name: &str,
        source: impl Read + Send + 'static,
    ) -> Result<(), RunError> {
        if !self.backend.capabilities().can_fork {
            return Err(RunError::Invalid(BackendError::cannot_copy().to_string()));
        }
        let mut lease = self.sessions.enter(name, Entering::New).await?;
        let (folder, own_name) = (lease.folder(), name.to_owned());
        let adopted = blocking("read it", move || folder.adopt(&own_name, source)).await;
        let restored = async {
            adopted?;
            self.sessions.make_room().await?;
            self.restore(&mut lease).await
        };
        let restored = restored.await;
        lease.state().is_saved = lease.folder().path(name).is_ok_and(|path| path.exists());
        let Some(why) = restored.unwrap_or_else(|error| Some(error.to_string())) else {
            return lease.share().await;
        };
        lease.clear().await;
        lease.share().await?;
        Err(RunError::Invalid(format!("the snapshot is refused: {why}")))
    }

    /// Brings a session that is only on disk back into memory. If that fails, the session starts
    /// afresh, and its next result says why.
    pub(crate) async fn load_session(&self, lease: &mut SessionLease) -> Result<(), RunError> {
        if lease.peek().is_some() {
            return Ok(());
        }
        self.sessions.make_room().await?;
        lease.fetch().await?;
        if !lease.state().is_saved {
            return Ok(());
        }
        match self.restore(lease).await {
            Ok(None) => {}
            Ok(Some(why)) => lease.note_end_cause(format!("{why}; only its files were kept")),
            // Another node may well be able to read the state, so this one must not replace it.
            Err(error) if self.sessions.is_shared() => return Err(error),
            Err(error) => {
                lease.clear().await;
                lease.note_end_cause(format!("its saved state is unusable ({error})"));
            }
        }
        Ok(())
    }

    /// Reads a session's file. Returns why the variables are lost, if only the files could be used.
    async fn restore(&self, lease: &mut SessionLease) -> Result<Option<String>, RunError> {
        let (folder, name) = (lease.folder(), lease.name.clone());
        let open = move || {
            let mut saved = folder.read(&name)?;
            io::Result::Ok((framing::read::<(SessionFacts, Vec<CopiedEntry>)>(&mut saved)?, saved))
        };
        let ((facts, entries), mut saved) = blocking("read it", open).await?;
        let (grant, spec) = self.spec_of_copy(&facts).await?;
        let workspace = spec.workspace.clone();
        let make_files = move || {
            entries
                .iter()
                .try_for_each(|entry| workspace.make_copy(entry, &mut saved))
                .map(|()| saved)
        };
        let saved = blocking("restore its files", make_files).await?;
        spec.workspace.take_changed_files();
        let restored = match facts.has_only_files {
            true => self.backend.start_for_tools(spec.clone()).await,
            false => self.backend.restore(spec.clone(), saved).await,
        };
        let (sandbox, why_lost) = match restored {
            Ok(sandbox) => (sandbox, None),
            Err(BackendError::Refused(why)) => (self.backend.start(spec.clone()).await?, Some(why)),
            Err(error) => return Err(error.into()),
        };
        lease.give_copy(LiveSandbox::of(&*self.backend, sandbox, spec, &grant, facts)?);
        Ok(why_lost)
    }

    /// Enters a session that exists and can be copied, with its sandbox in memory.
    async fn enter_copyable(&self, name: &str) -> Result<SessionLease, RunError> {
        let cannot_copy = || RunError::Invalid(BackendError::cannot_copy().to_string());
        if !self.backend.capabilities().can_fork {
            return Err(cannot_copy());
        }
        let mut lease = self.sessions.enter(name, Entering::Existing).await?;
        self.load_session(&mut lease).await?;
        match lease.peek() {
            None => Err(RunError::NoSession(name.into())),
            Some(live) if !live.sandbox.can_be_copied() => Err(cannot_copy()),
            Some(_) => Ok(lease),
        }
    }

    async fn copy(
        &self,
        original: &mut LiveSandbox,
        facts: SessionFacts,
    ) -> Result<LiveSandbox, RunError> {
        let (grant, spec) = self.spec_of_copy(&facts).await?;
        let (source, target) = (original.workspace.clone(), spec.workspace.clone());
        let paths = facts.previewed_paths.clone();
        let copy_files = move || -> FileResult<()> {
            for entry in source.list_for_copy(&paths)? {
                target.make_copy(&entry, &mut source.content_for_copy(&entry)?)?;
            }
            Ok(())
        };
        blocking("copy the session's files", copy_files).await?;
        spec.workspace.take_changed_files();
        let sandbox = original.sandbox.fork(spec.clone()).await?;
        LiveSandbox::of(&*self.backend, sandbox, spec, &grant, facts)
    }

    /// Works out a copy's grant from this host's settings, so that no file can widen them.
    async fn spec_of_copy(
        &self,
        facts: &SessionFacts,
    ) -> Result<(RunGrant, SandboxSpec), RunError> {
        let mut restrictions = facts.restrictions.clone();
        restrictions.dry_run = restrictions
            .dry_run
            .filter(|is_dry_run| *is_dry_run)
            .or(facts.is_unapplied_fork.then_some(true));
        let mut grant = self.guard_files(self.settings.grant.tightened(&restrictions)?)?;
        if !facts.previewed_paths.is_empty() && !grant.workspace.is_dry_run {
            return Err(RunError::Invalid("it has changes that only a dry run can hold".into()));
        }
        grant.workspace.packages = self.packages(&facts.requirements).await?;
        let spec = LiveSandbox::spec(&self.settings, &grant);
        Ok((grant, spec))
    }
}
