use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use toolcell_core::Progress;
use toolcell_core::workspace::Grant;
use toolcell_core::workspace::SCRATCH_PATH;
use toolcell_runtime::{
    Catalog, Executor, Paired, Registry, Secrets, Settings, file_tools, looks_secret,
    terminal_tools,
};

use crate::choice::Surroundings;
use crate::grant::FolderRules;
use crate::{Backend, BackendChoice, Cell, Error, Limits, Tool, folders};

/// Says what scripts are granted.
///
/// By default: the WASI backend, the default [`Limits`], the file tools, an empty private folder,
/// no environment and no network.
#[derive(Default)]
#[must_use]
pub struct CellBuilder {
    backend: BackendChoice,
    terminal: Option<BackendChoice>,
    tools: Vec<Tool>,
    granted: Option<Vec<String>>,
    limits: Limits,
    workspace: Option<PathBuf>,
    remote_workspace: Option<String>,
    writable: bool,
    artifacts: Option<PathBuf>,
    rules: FolderRules,
    env: BTreeMap<String, String>,
    secrets: Secrets,
    network: bool,
    cache: Option<PathBuf>,
    single_run: bool,
    progress: Option<Progress>,
}

impl CellBuilder {
    /// Where scripts run: a [`BackendChoice`], or a [`Backend`] of your own.
    pub fn backend(self, backend: impl Into<BackendChoice>) -> Self {
        Self { backend: backend.into(), ..self }
    }

    /// Gives `terminal` and the file tools a sandbox of their own, on another backend.
    pub fn terminal(self, backend: impl Into<BackendChoice>) -> Self {
        Self { terminal: Some(backend.into()), ..self }
    }

    pub fn tool(mut self, tool: Tool) -> Self {
        self.tools.push(tool);
        self
    }

    /// Grants only these tools or groups. An empty list grants none.
    pub fn only_tools(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { granted: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Makes a folder the script's current directory. It is read-only unless made writable.
    pub fn workspace(self, folder: impl Into<PathBuf>) -> Self {
        Self { workspace: Some(folder.into()), ..self }
    }

    /// Like [`workspace`](Self::workspace), for a folder on the machine that `ssh` or `command` reaches.
    pub fn remote_workspace(self, folder: impl Into<String>) -> Self {
        Self { remote_workspace: Some(folder.into()), ..self }
    }

    pub fn writable(self, writable: bool) -> Self {
        Self { writable, ..self }
    }

    /// Copies the files of the private folder here after each run, replacing those of the same name.
    pub fn artifacts(self, folder: impl Into<PathBuf>) -> Self {
        Self { artifacts: Some(folder.into()), ..self }
    }

    /// Treats more paths as credential files, in `.gitignore` syntax. A leading `!` exempts one.
    pub fn hide(mut self, pattern: impl Into<String>) -> Self {
        self.rules.hide.push(pattern.into());
        self
    }

    /// Keeps paths read-only in a writable workspace, in `.gitignore` syntax.
    pub fn protect(mut self, pattern: impl Into<String>) -> Self {
        self.rules.protect.push(pattern.into());
        self
    }

    /// Keeps scripts from a host file that you trust, such as your config, wherever it lies.
    pub fn reserve(mut self, path: impl Into<PathBuf>) -> Self {
        self.rules.reserved.push(path.into());
        self
    }

    /// Lets scripts change `.git`, and so plant hooks that git will run on the host.
    pub fn allow_git_writes(mut self, allow: bool) -> Self {
        self.rules.allow_git_writes = allow;
        self
    }

    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Like [`env`](Self::env), and masks the value in what is shown or logged.
    pub fn secret(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let (name, value) = (name.into(), value.into());
        self.mask(&name, &value).env(name, value)
    }

    /// Masks a value without giving it to scripts, such as the credential that a tool uses.
    pub fn mask(mut self, name: &str, value: &str) -> Self {
        self.secrets.add(name, value);
        self
    }

    /// Lets scripts open sockets. A backend that cannot grant this refuses to run.
    pub fn network(self, network: bool) -> Self {
        Self { network, ..self }
    }

    /// Where compiled guests are kept. By default `TOOLCELL_CACHE`, else the platform's cache folder.
    pub fn cache(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache: Some(folder.into()), ..self }
    }

    /// Skips the preparation that pays off only over many runs.
    pub fn single_run(self, single_run: bool) -> Self {
        Self { single_run, ..self }
    }

    /// Hears of slow preparation, such as the first compile: what is going on, then `None`.
    pub fn on_progress(self, report: impl Fn(Option<&str>) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(report)), ..self }
    }

    fn build_backend(&mut self) -> Result<Arc<dyn Backend>, Error> {
        let cache = (self.cache.take().or_else(folders::cache))
            .ok_or_else(|| Error::invalid("this user has no cache folder; set TOOLCELL_CACHE"))?;
        let own =
            [toolcell_wasi::CACHE_FOLDER, toolcell_native::CACHE_FOLDER].map(|it| cache.join(it));
        self.rules.reserved.extend(own.into_iter().chain([cache.clone()]));
        self.rules.reserved.extend(folders::home().into_iter().chain(folders::config_file()));

        let (single_run, progress) = (self.single_run, self.progress.take());
        let mut around = Surroundings { cache, single_run, progress, trusted: Vec::new() };
        let mut backend = self.backend.clone().build(&mut around)?;
        if let Some(terminal) = self.terminal.clone() {
            let terminal = terminal.build(&mut around)?;
            if !terminal.capabilities().has_shell {
                return Err(Error::invalid(format!(
                    "{} cannot be the terminal: it has no shell",
                    terminal.name()
                )));
            }
            backend = Arc::new(Paired { script: backend, terminal });
        }
        self.rules.trusted = around.trusted;
        Ok(backend)
    }

    fn build_grant(&self) -> Result<Grant, Error> {
        let is_remote = self.terminal.as_ref().unwrap_or(&self.backend).is_remote();
        let problem = match (&self.workspace, &self.remote_workspace, &self.artifacts) {
            (None, None, artifacts) => return Ok(self.rules.private(artifacts.is_some())),
            (Some(folder), None, None) => {
                return self.rules.grant("workspace", folder, self.writable);
            }
            (None, Some(folder), None) if is_remote => {
                return self.rules.remote(folder, self.writable);
            }
            (None, Some(_), None) => {
                "a remote workspace needs ssh or command as the backend or terminal"
            }
            (Some(_), Some(_), _) => "a run has either a workspace or a remote workspace",
            _ => {
                "artifacts come from the private folder, which a run with a workspace does not have"
            }
        };
        Err(Error::invalid(problem))
    }

    pub fn build(mut self) -> Result<Cell, Error> {
        let backend = self.build_backend()?;
        let workspace = self.build_grant()?;
        let artifacts = self.artifacts.map(|path| {
            let role = "artifacts folder";
            std::fs::create_dir_all(&path).map_err(|cause| Error::Folder {
                role,
                path: path.clone(),
                cause,
            })?;
            self.rules.grant(role, &path, true)
        });

        let mut registry = Registry::default();
        let shell = backend.capabilities().has_shell.then(terminal_tools).into_iter().flatten();
        for tool in file_tools().into_iter().chain(shell).chain(self.tools) {
            registry.add(tool).map_err(Error::invalid)?;
        }
        let catalog = Catalog::new(registry, self.granted.as_deref()).map_err(Error::invalid)?;

        for (name, value) in &self.env {
            if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                return Err(Error::invalid(format!("{name:?} cannot be an environment variable")));
            }
        }
        let host = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        for (name, value) in
            host.chain(self.env.clone()).filter(|(name, value)| looks_secret(name, value))
        {
            self.secrets.add(&name, &value);
        }
        self.env.entry("HOME".into()).or_insert(SCRATCH_PATH.into());

        let executor = Executor {
            backend,
            settings: Settings {
                catalog,
                limits: self.limits,
                workspace,
                env: self.env,
                network: self.network,
                secrets: Arc::new(self.secrets),
            },
        };
        Ok(Cell { executor: Arc::new(executor), artifacts: artifacts.transpose()? })
    }
}
