//! Makes a cell from its builder.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use toolcell_core::workspace::{Grant, PACKAGES_PATH, SCRATCH_PATH};
use toolcell_runtime::packages::{self as package_cache, PackageSettings};
use toolcell_runtime::{
    Confinement, CutOutputs, Executor, FileRules, Paired, Placement, Policy, Registry,
    RegistryError, RunGrant, SessionStorage, Sessions, Settings, ToolInternals, Toolbox,
    check_input_names, file_tools, looks_secret, occasional_tools, terminal_tools, web_tools,
};
use toolcell_store::SharedSessions;

use super::{CellBuilder, grant, packages, patterns};
use crate::backends::BackendContext;
use crate::{Backend, BackendChoice, Cell, Error, folders};

const LOCK_FILE: &str = "workspaces.lock";
/// A backend prepares for this many jobs at once if their number is not known yet.
const USUAL_JOBS: usize = 8;
const SESSION_KEY_VARIABLE: &str = "TOOLCELL_SESSION_KEY";
const DEFAULT_SESSION_TIMEOUT: Duration = Duration::from_secs(30 * 60);

fn placement(choice: &BackendChoice, backend: &dyn Backend) -> Placement {
    let words = [backend.name().to_owned()].into_iter().chain(choice.destination());
    Placement {
        location: Vec::from_iter(words).join(" "),
        is_isolated: backend.capabilities().is_confined,
    }
}

impl CellBuilder {
    /// Whether the user has a tool or a group of this name.
    fn has_own_tool(&self, name: &str) -> bool {
        let tools = self.tools.iter().map(|tool| tool.name());
        let mut all = tools.chain(self.sources.iter().map(|source| source.name()));
        all.any(|own| own.split('.').next() == Some(name))
    }

    /// Grants these tools in place of the name of their set, unless that name is the user's own.
    pub(super) fn resolve_toolset<'a>(
        &mut self,
        toolset: &str,
        tools: impl IntoIterator<Item = &'a str>,
    ) {
        if !self.has_own_tool(toolset)
            && let Some(granted) = &mut self.granted
            && granted.iter().any(|name| name == toolset)
        {
            granted.retain(|name| name != toolset);
            granted.extend(tools.into_iter().map(String::from));
        }
    }

    fn cache_folder(&self) -> Result<PathBuf, Error> {
        let cache = self.cache.clone().or_else(folders::cache);
        cache.ok_or_else(|| Error::invalid("this user has no cache folder; set TOOLCELL_CACHE"))
    }

    fn build_packages(&mut self) -> Result<PackageSettings, Error> {
        let cache = std::path::absolute(self.cache_folder()?)?.join(package_cache::CACHE_FOLDER);
        let mut settings = PackageSettings::new(cache);
        settings.progress = self.progress.clone();
        for requirement in &self.requirements {
            settings
                .with
                .push(requirement.parse().map_err(|why| Error::invalid(format!("--with {why}")))?);
        }
        for name in &self.allowed_packages {
            let stem = name.strip_suffix('*').unwrap_or(name);
            if stem
                .contains(|letter: char| !letter.is_ascii_alphanumeric() && !"-_.".contains(letter))
            {
                let why = "write only a package's name, or the start of names and a *";
                return Err(Error::invalid(format!("--allow-package {name:?}: {why}")));
            }
            settings.allowed.push(package_cache::normalise(name));
        }
        // A native backend has the packages of its own Python.
        if self.backend.kind().is_some_and(|kind| !kind.has_shell) && !self.packages.is_empty() {
            settings.local = Some(packages::gather(&self.packages)?);
            let path = self.env.entry("PYTHONPATH".into()).or_default();
            *path = format!("{path}:{PACKAGES_PATH}").trim_start_matches(':').into();
        }
        Ok(settings)
    }

    fn shared_sessions(&self) -> Option<Arc<SharedSessions>> {
        SharedSessions::new(&self.side_effects.storage().ok()?).map(Arc::new)
    }

    /// Sessions that outlast the cell are kept apart by its grants, since a session has in its
    /// memory whatever its scripts could read. Only the tools and hosts may change.
    fn build_sessions(&self, backend: &dyn Backend, grants: &BTreeMap<String, String>) -> Sessions {
        let state = self.side_effects.home_folder().ok().map(|home| home.join(folders::STATE));
        let mut grants = grants.clone();
        grants.retain(|name, _| !["the list of tools", "--allow-host"].contains(&name.as_str()));
        let hash = blake3::hash(format!("{grants:?} {:?}", self.env).as_bytes());
        let grants = hash.to_hex()[..16].to_owned();
        let is_kept = self.keeps_sessions == Some(true);
        let store = self.shared_sessions().filter(|_| is_kept).map(|store| store as _);
        let has_folder = is_kept && store.is_none() && backend.capabilities().can_fork;
        let folder =
            state.as_ref().filter(|_| has_folder).map(|state| state.join("sessions").join(&grants));
        let storage = SessionStorage {
            folder,
            shared_key: std::env::var(SESSION_KEY_VARIABLE)
                .ok()
                .filter(|key| !key.trim().is_empty())
                // A snapshot is good only for the tenant that has taken it.
                .map(|key| {
                    self.tenant.iter().fold(key, |key, name| format!("{name}/{}", key.trim()))
                }),
            key_file: state.map(|state| state.join("session.key")),
            store,
            grants,
        };
        Sessions::new(
            self.max_sessions,
            self.session_timeout.unwrap_or(DEFAULT_SESSION_TIMEOUT),
            storage,
        )
    }

    fn build_backend(&mut self) -> Result<(Arc<dyn Backend>, Confinement), Error> {
        let cache = self.cache_folder()?;
        self.rules.reserved.extend([
            cache.join(toolcell_wasi::CACHE_FOLDER),
            cache.join(toolcell_core::NATIVE_CACHE_FOLDER),
            cache.join(package_cache::CACHE_FOLDER),
            cache.clone(),
        ]);
        for home in [folders::home(), self.side_effects.home.clone()].into_iter().flatten() {
            self.rules.reserved.extend([home.join(folders::STATE), home]);
        }
        self.rules.reserved.extend(folders::config_file());

        let mut context = BackendContext {
            cache,
            single_run: self.single_run,
            batch_jobs: self.is_for_batch.then(|| self.batch_concurrency.unwrap_or(USUAL_JOBS)),
            timeout: self.limits.timeout,
            remote_workspace: self.remote_workspace.clone(),
            progress: self.progress.clone(),
            trusted: Vec::new(),
        };
        let mut backend = self.backend.clone().build(&mut context)?;
        let script = placement(&self.backend, &*backend);
        let mut confinement = Confinement { terminal: script.clone(), script };
        if let Some(choice) = &self.terminal {
            let terminal = choice.clone().build(&mut context)?;
            confinement.terminal = placement(choice, &*terminal);
            if !terminal.capabilities().has_shell {
                return Err(Error::invalid(format!(
                    "{} cannot be the terminal: it has no shell",
                    terminal.name()
                )));
            }
            backend = Arc::new(Paired { script: backend, terminal });
        }
        self.rules.trusted.extend(context.trusted);
        Ok((backend, confinement))
    }

    fn build_grant(&self) -> Result<Grant, Error> {
        let terminal = self.terminal.as_ref().unwrap_or(&self.backend);
        let problem = match (&self.workspace, &self.remote_workspace, &self.artifacts) {
            (None, None, artifacts) => return self.rules.private(artifacts.is_some()),
            (Some(folder), None, None) => {
                return self.rules.grant("workspace", folder, self.writable);
            }
            (None, Some(folder), None) if terminal.keeps_files() => {
                return self.rules.remote(folder, self.writable);
            }
            (None, Some(_), None) => {
                "a remote workspace needs ssh or command as the backend or terminal, or a hosted \
                 backend with --sandbox-name"
            }
            (Some(_), Some(_), _) => "a run has either a workspace or a remote workspace",
            _ => {
                "artifacts come from the private folder, which a run with a workspace does not have"
            }
        };
        Err(Error::invalid(problem))
    }

    fn build_policy(&self, workspace: &Grant) -> Result<Policy, Error> {
        let other_readings = |glob: &str| {
            let folder = workspace.folder.as_ref();
            folder.map(|folder| patterns::other_readings(glob, folder)).unwrap_or_default()
        };
        let others =
            self.side_effects.rules.iter().flat_map(|rule| rule.for_other_paths(other_readings));
        let rules = self.side_effects.rules.iter().cloned().chain(others);
        Policy::new(rules.collect()).map_err(Error::invalid)
    }

    fn build_tools(
        &mut self,
        backend: &dyn Backend,
        overflow: Option<Arc<CutOutputs>>,
        policy: Arc<Policy>,
    ) -> Result<Toolbox, Error> {
        #[cfg(feature = "browser")]
        {
            let browser_tools = self.build_browser_tools()?;
            self.built_in.extend(browser_tools);
        }
        let user_tools = std::mem::take(&mut self.tools);
        #[cfg(feature = "agent")]
        if let Ok(home) = self.side_effects.home_folder()
            && self.offers_skills
            // Another node may add the first skill to a shared database at any time.
            && (home.join(toolcell_agent::home::SKILLS_FOLDER).is_dir()
                || self.side_effects.storage()?.is_shared())
        {
            self.built_in.push(self.side_effects.agent_home()?.skill_view());
        }
        let mut shell = Vec::new();
        if backend.capabilities().has_shell {
            shell.extend(terminal_tools());
        }
        let web = web_tools(std::mem::take(&mut self.web)).map_err(Error::invalid)?;
        let mut registry = Registry::new(
            std::mem::take(&mut self.effects),
            self.granted.clone().unwrap_or_default(),
            policy.tool_rules(),
            occasional_tools,
        )
        .map_err(Error::invalid)?;
        for tool in user_tools {
            registry.add(tool).map_err(Error::invalid)?;
        }
        for tool in file_tools()
            .into_iter()
            .chain(shell)
            .chain(web)
            .chain(overflow.map(CutOutputs::tool))
            .chain(self.built_in.drain(..))
        {
            // A user's tool wins over a built-in one of the same name, so that a release which adds
            // a built-in tool breaks no program.
            match registry.add(tool) {
                Ok(()) | Err(RegistryError::Duplicate(_)) => {}
                Err(error) => return Err(Error::invalid(error)),
            }
        }
        let sources = std::mem::take(&mut self.sources);
        let all = Toolbox::new(registry, sources).map_err(Error::invalid)?;
        let Some(mut names) = self.granted.clone() else { return Ok(all) };
        names.retain(|name| {
            !(self.excuses_any_tool || self.excused_tools.contains(&name.as_str()))
                || all.only(std::slice::from_ref(name)).is_ok()
        });
        all.only(&names).map_err(Error::invalid)
    }

    /// Checks the settings and builds the cell. No sandbox is needed for that, so use
    /// [`Cell::probe`] to learn whether the backend works.
    ///
    /// Fails with [`Error::Invalid`] for a setting that cannot be used, and with [`Error::Folder`]
    /// if the workspace, the artifacts folder or a package cannot be.
    pub fn build(self) -> Result<Cell, Error> {
        #[cfg(feature = "a2a")]
        return self.build_with_a2a();
        #[cfg(all(feature = "agent", not(feature = "a2a")))]
        return self.build_with_agent();
        #[cfg(not(feature = "agent"))]
        self.build_cell()
    }

    pub(super) fn build_cell(mut self) -> Result<Cell, Error> {
        let kind = self.backend.kind();
        self.batch_concurrency = self.batch_concurrency.or(kind.and_then(|kind| kind.default_jobs));
        if self.workspace.is_none() && self.remote_workspace.is_none() {
            let rules = &mut self.rules;
            rules.excused_patterns.append(&mut rules.patterns_for_any_workspace);
        }
        let (backend, confinement) = self.build_backend()?;
        // The store is opened before the grant is built, so that a workspace that holds the journal
        // masks it.
        let store = self.side_effects.open_store()?;
        self.writable |= self.side_effects.is_dry_run;
        let mut workspace = self.build_grant()?;
        let lock_file = self
            .side_effects
            .home_folder()
            .ok()
            .map(|home| home.join(folders::STATE).join(LOCK_FILE));
        workspace.lock_file.clone_from(&lock_file);
        workspace.is_dry_run = self.side_effects.is_dry_run;
        let packages = self.build_packages()?;
        self.files.check().and(check_input_names(&self.inputs)).map_err(Error::invalid)?;
        // Output that was cut is kept for a later script to read. A single run has no later script,
        // and the jobs of a batch must not see each other's output.
        let overflow = (!self.single_run && !self.is_for_batch).then(|| {
            // Without a journal, the user wants nothing of a run stored.
            let shared = store.as_ref().and_then(|_| self.shared_sessions());
            CutOutputs::new(shared.map(|shared| shared as _))
        });
        let hosts =
            [self.web.allowed_hosts.clone(), self.web.credentials.keys().cloned().collect()]
                .concat();
        let policy = Arc::new(self.build_policy(&workspace)?);
        let tools = self.build_tools(&*backend, overflow.clone(), policy.clone())?;
        let artifacts = self.artifacts.take().map(|path| {
            let role = "artifacts folder";
            std::fs::create_dir_all(&path).map_err(|cause| Error::Folder {
                role,
                path: path.clone(),
                cause,
            })?;
            let mut target = self.rules.grant(role, &path, true)?;
            target.lock_file = lock_file;
            Ok::<_, Error>(target)
        });

        for (name, value) in &self.env {
            if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                return Err(Error::invalid(format!("{name:?} cannot be an environment variable")));
            }
        }
        // A tenant has none of the host's variables, and could confirm a guess at one by its mask.
        let host = std::env::vars_os()
            .filter(|_| self.tenant.is_none())
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        for (name, value) in
            host.chain(self.env.clone()).filter(|(name, value)| looks_secret(name, value))
        {
            self.secrets.add(&name, &value);
        }
        #[cfg(feature = "mcp")]
        if let Ok(home) = self.side_effects.home_folder() {
            for mount in &self.mounts {
                mount.use_logins_in(&home.join(folders::STATE), &mut self.secrets);
            }
        }
        self.env.entry("HOME".into()).or_insert(SCRATCH_PATH.into());

        let grant = RunGrant {
            language: self.language,
            tools,
            limits: self.limits.clone(),
            workspace,
            network: self.network,
            confinement,
        };
        let journal_home = store.as_ref().and_then(|_| self.side_effects.home_folder().ok());
        let mut grants = grant::summary(&*backend, &grant, &self.rules, &self.env, &hosts);
        grants.extend(grant::summary_of_inputs(&packages, &self.files, &self.inputs));
        let sessions = self.build_sessions(&*backend, &grants);
        let settings = Settings {
            file_rules: FileRules::new(&policy, &grant.tools),
            grants: Arc::new(grants),
            grant,
            env: self.env,
            files: self.files,
            inputs: self.inputs,
            packages,
            checks_first: self.checks_first,
            secrets: Arc::new(self.secrets),
            artifacts: artifacts.transpose()?,
            overflow,
            policy,
            approver: self.side_effects.approver,
            approval_timeout: self.side_effects.approval_timeout,
            journal: store.clone().map(|store| store as _),
            keeps_undo: self.side_effects.keeps_undo,
            options: Arc::new(self.side_effects.invocation),
        };
        Ok(Cell {
            executor: Arc::new(Executor { backend, settings, sessions }),
            store,
            journal_home,
            batch_concurrency: self.batch_concurrency,
            #[cfg(feature = "agent")]
            agent: None,
        })
    }
}
