//! The builder of a cell. `build.rs` turns its settings into what the runtime needs.

#[cfg(feature = "a2a")]
pub(crate) mod a2a;
#[cfg(feature = "agent")]
pub(crate) mod agent;
#[cfg(feature = "browser")]
mod browser;
mod build;
pub(crate) mod grant;
mod packages;
mod patterns;
mod side_effects;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};
use toolcell_core::Progress;
use toolcell_runtime::{InputFiles, Secrets, ToolSource, WebSettings};

#[cfg(feature = "agent")]
pub(crate) use self::agent::AgentSetup;
use self::grant::FolderRules;
use self::side_effects::SideEffectSettings;
use crate::{BackendChoice, Cell, Effects, Language, Limits, Tool};

/// Builds a [`Cell`], and decides what its scripts are granted.
///
/// By default a cell has the WASI backend, the default [`Limits`], the file tools, an empty private
/// folder, no environment and no network. It keeps a journal of runs in toolcell's home folder.
#[derive(Default)]
#[must_use]
pub struct CellBuilder {
    language: Language,
    backend: BackendChoice,
    terminal: Option<BackendChoice>,
    pub(crate) tools: Vec<Tool>,
    /// The built-in tools to add beside the usual ones, such as the agent's.
    pub(crate) built_in: Vec<Tool>,
    /// Scripts get `skill_view` if the home that is chosen in the end has skills.
    pub(crate) offers_skills: bool,
    /// The names in `granted` that are passed over if the cell has no such tool.
    pub(crate) excused_tools: &'static [&'static str],
    /// Whether that holds for every name in `granted`.
    pub(crate) excuses_any_tool: bool,
    /// The tenant whose cell this is, unless that is the default one.
    pub(crate) tenant: Option<String>,
    #[cfg(feature = "agent")]
    pub(crate) agent: Option<AgentSetup>,
    /// The flags that are stored with each run if the cell has an agent. They include the model's.
    #[cfg(feature = "agent")]
    pub(crate) invocation_with_model: Option<Value>,
    /// The tools that the cell has only together with an agent, each with the entrances that have
    /// it by default.
    #[cfg(feature = "agent")]
    pub(crate) optional_tools: Vec<(Tool, Vec<String>)>,
    #[cfg(feature = "a2a")]
    pub(crate) a2a: a2a::A2aSettings,
    granted: Option<Vec<String>>,
    limits: Limits,
    pub(crate) workspace: Option<PathBuf>,
    remote_workspace: Option<String>,
    writable: bool,
    pub(crate) artifacts: Option<PathBuf>,
    files: InputFiles,
    inputs: Map<String, Value>,
    packages: Vec<PathBuf>,
    requirements: Vec<String>,
    allowed_packages: Vec<String>,
    checks_first: bool,
    sources: Vec<Arc<dyn ToolSource>>,
    /// The sources that are MCP servers. They learn where logins are kept once the home is known.
    #[cfg(feature = "mcp")]
    mounts: Vec<toolcell_mcp::Mount>,
    effects: BTreeMap<String, Effects>,
    pub(crate) web: WebSettings,
    #[cfg(feature = "browser")]
    pub(crate) browser: toolcell_browser::Settings,
    wants_browser: Option<bool>,
    max_sessions: Option<usize>,
    session_timeout: Option<Duration>,
    pub(crate) keeps_sessions: Option<bool>,
    pub(crate) rules: FolderRules,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) secrets: Secrets,
    network: bool,
    pub(crate) cache: Option<PathBuf>,
    single_run: bool,
    /// How many jobs of a batch run at once, if the settings say so.
    pub(crate) batch_concurrency: Option<usize>,
    /// Whether the cell will run one batch and nothing else.
    pub(crate) is_for_batch: bool,
    progress: Option<Progress>,
    pub(crate) side_effects: SideEffectSettings,
}

impl Cell {
    /// Returns a builder with the default settings. It reads no config file: use
    /// [`Config`](crate::Config) for that.
    pub fn builder() -> CellBuilder {
        CellBuilder::default()
    }
}

impl CellBuilder {
    /// Chooses where scripts run: on a [`BackendChoice`], or on a [`Backend`](crate::Backend) of
    /// your own. The default is [`BackendChoice::wasi`].
    pub fn backend(self, backend: impl Into<BackendChoice>) -> Self {
        Self { backend: backend.into(), ..self }
    }

    /// Gives `terminal` and the file tools a sandbox of their own, on another backend. By default
    /// they work in the script's sandbox.
    pub fn terminal(self, backend: impl Into<BackendChoice>) -> Self {
        Self { terminal: Some(backend.into()), ..self }
    }

    /// Sets the language of scripts that name none, which is also the one that
    /// [`Cell::description`] tells a model to write. The default is Python.
    pub fn language(self, language: Language) -> Self {
        Self { language, ..self }
    }

    /// Adds a tool that scripts can call. It replaces a built-in tool of the same name.
    pub fn tool(mut self, tool: Tool) -> Self {
        self.tools.push(tool);
        self
    }

    /// Adds an MCP server's tools as the group `name`. The server's credentials stay on the host,
    /// and are masked.
    #[cfg(feature = "mcp")]
    pub fn mount(mut self, name: impl Into<String>, server: toolcell_mcp::McpServer) -> Self {
        let mount = toolcell_mcp::Mount::new(name.into(), server, &mut self.secrets);
        self.rules.trusted.extend(mount.files());
        self.sources.push(Arc::new(mount.clone()));
        self.mounts.push(mount);
        self
    }

    /// Adds the operations of an HTTP API as the group `name`. The API's credentials stay on the
    /// host and are masked, and scripts cannot change a document that lies in the workspace.
    ///
    /// ```no_run
    /// # fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let shop = toolcell::OpenApi::new("shop.yaml").token(std::env::var("SHOP_TOKEN")?);
    /// let cell = toolcell::Cell::builder().mount_openapi("shop", shop).build()?;
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "openapi")]
    pub fn mount_openapi(mut self, name: impl Into<String>, api: crate::OpenApi) -> Self {
        let mount = toolcell_openapi::Mount::new(name.into(), api, &mut self.secrets);
        self.rules.trusted.extend(mount.file());
        self.sources.push(Arc::new(mount));
        self
    }

    /// Declares the effects of a tool, or of a group such as a mounted server. They override what
    /// the tools declare themselves.
    pub fn effects(mut self, name: impl Into<String>, effects: Effects) -> Self {
        self.effects.insert(name.into(), effects);
        self
    }

    /// Adds `web_extract`, `http_request` and the browser tools, and lets them reach a host such as
    /// `example.com`, `*.example.com`, `*` or `10.0.0.0/8`. A private address must be allowed as an
    /// address. By default no host is allowed.
    pub fn allow_host(mut self, host: impl Into<String>) -> Self {
        self.web.allowed_hosts.push(host.into());
        self
    }

    /// Allows a host, and adds a header to requests for it. The script never holds the value.
    pub fn credential(
        mut self,
        host: impl Into<String>,
        header: impl Into<String>,
        value: impl Into<String>,
    ) -> Self {
        let header = header.into();
        let value = value.into();
        self.secrets.add_setting(&header, &value);
        self.web.credentials.entry(host.into()).or_default().insert(header, value);
        self
    }

    /// Makes a pure-Python wheel or folder importable on `wasi`.
    pub fn package(mut self, wheel_or_folder: impl Into<PathBuf>) -> Self {
        self.packages.push(wheel_or_folder.into());
        self
    }

    /// Installs a package and its dependencies for every script, from a requirement such as
    /// `rich>=13`. Only wheels are taken, and on `wasi` only those of pure Python.
    pub fn with_package(mut self, requirement: impl Into<String>) -> Self {
        self.requirements.push(requirement.into());
        self
    }

    /// Lets a script ask for a package in its PEP 723 block. A `*` at the end of the name stands for
    /// any text. By default a script can have nothing downloaded.
    pub fn allow_package(mut self, name: impl Into<String>) -> Self {
        self.allowed_packages.push(name.into());
        self
    }

    /// Has each script's tool calls type-checked, and refuses a script in which one is wrong. By
    /// default a wrong call fails only when the script comes to it.
    pub fn check(self, checks_first: bool) -> Self {
        Self { checks_first, ..self }
    }

    /// Puts a file into the `/mnt/data` of every sandbox. [`Script::file`](crate::Script::file) does
    /// that for one run.
    pub fn file(mut self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.files.insert(name, content.as_ref());
        self
    }

    /// Sets a global variable in every sandbox. [`Script::var`](crate::Script::var) does that for one
    /// run.
    pub fn var(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.inputs.insert(name.into(), value.into());
        self
    }

    /// Keeps sessions of Python on `wasi` in the home folder, so that a later cell with the same
    /// grants finds them. By default they end with the cell.
    pub fn keep_sessions(self, keeps_sessions: bool) -> Self {
        Self { keeps_sessions: Some(keeps_sessions), ..self }
    }

    /// Sets how many sessions there may be at once. By default there may be 20,000 of Python on
    /// `wasi`, which go to disk while they are idle, and 16 of any other kind.
    pub fn max_sessions(self, count: usize) -> Self {
        Self { max_sessions: Some(count), ..self }
    }

    /// Ends a session after this long without a run. The default is 30 minutes.
    pub fn session_timeout(self, idle: Duration) -> Self {
        Self { session_timeout: Some(idle), ..self }
    }

    /// Grants only these tools or groups. An empty list grants none. By default all are granted.
    pub fn only_tools(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { granted: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Sets what each run may use, such as time and memory. The default is [`Limits::default`].
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Makes a folder the script's current directory. It is read-only unless you make it
    /// [`writable`](Self::writable). By default a script starts in its private `/mnt/data`.
    pub fn workspace(self, folder: impl Into<PathBuf>) -> Self {
        Self { workspace: Some(folder.into()), ..self }
    }

    /// Works like [`workspace`](Self::workspace), for a folder on the machine that the `ssh` or
    /// `command` backend reaches.
    pub fn remote_workspace(self, folder: impl Into<String>) -> Self {
        Self { remote_workspace: Some(folder.into()), ..self }
    }

    /// Lets scripts change the workspace. By default they can only read it.
    pub fn writable(self, writable: bool) -> Self {
        Self { writable, ..self }
    }

    /// Copies the files of the private folder to `folder` after each run, replacing those of the
    /// same name. By default they are discarded. A cell with a workspace cannot have artifacts.
    pub fn artifacts(self, folder: impl Into<PathBuf>) -> Self {
        Self { artifacts: Some(folder.into()), ..self }
    }

    /// Treats more paths as credential files, in `.gitignore` syntax. A leading `!` exempts one.
    /// The full path of a file in the workspace works too. A pattern that cannot match is an error.
    pub fn hide(mut self, pattern: impl Into<String>) -> Self {
        self.rules.hide.push(pattern.into());
        self
    }

    /// Keeps paths read-only in a writable workspace. The patterns are written as for
    /// [`hide`](Self::hide).
    pub fn protect(mut self, pattern: impl Into<String>) -> Self {
        self.rules.protect.push(pattern.into());
        self
    }

    /// Keeps scripts away from a host file that you trust, such as your config, even if it lies in
    /// the workspace. Toolcell's own home and cache are always reserved.
    pub fn reserve(mut self, path: impl Into<PathBuf>) -> Self {
        self.rules.reserved.push(path.into());
        self
    }

    /// Lets scripts change `.git`, and so plant hooks that git will run on the host. By default
    /// they cannot.
    pub fn allow_git_writes(mut self, allow: bool) -> Self {
        self.rules.allow_git_writes = allow;
        self
    }

    /// Sets an environment variable in the sandbox. By default none of the host's is passed on.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Sets a variable as [`env`](Self::env) does, and masks its value in what is shown or logged.
    pub fn secret(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let name = name.into();
        let value = value.into();
        self.mask(&name, &value).env(name, value)
    }

    /// Masks a value without giving it to scripts, such as the credential that a tool uses.
    pub fn mask(mut self, name: &str, value: &str) -> Self {
        self.secrets.add(name, value);
        self
    }

    /// Lets scripts open sockets, which by default they cannot. A backend that cannot grant this
    /// refuses to run.
    pub fn network(self, network: bool) -> Self {
        Self { network, ..self }
    }

    /// Sets the folder where compiled guests are kept. The default is `TOOLCELL_CACHE`, or else
    /// `toolcell` in the platform's cache folder.
    pub fn cache(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache: Some(folder.into()), ..self }
    }

    /// Skips the preparation that pays off only over many runs, such as starting sandboxes in
    /// advance. By default a cell prepares for many runs.
    pub fn single_run(self, single_run: bool) -> Self {
        Self { single_run, ..self }
    }

    /// Calls `report` during slow preparation, such as the first compile. It gets a message that
    /// says what is going on, and `None` once that is over. By default nothing is reported.
    pub fn on_progress(self, report: impl Fn(Option<&str>) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(report)), ..self }
    }
}
