//! What the runtime asks of a sandbox, and what a backend says that its sandboxes can do.

use std::collections::BTreeMap;
use std::sync::Arc;

use toolcell_protocol::Language;

use crate::{Files, Limits, ReplayLog, Workspace};

/// What a sandbox is granted. It gets nothing else.
#[derive(Clone)]
#[non_exhaustive]
pub struct SandboxSpec {
    /// The language of the programs that the sandbox will run. The default is Python.
    pub language: Language,
    /// What the sandbox may use. [`Sandbox::mechanisms`](crate::Sandbox::mechanisms) reports which
    /// limits it enforces.
    pub limits: Limits,
    #[doc(hidden)]
    pub workspace: Arc<Workspace>,
    /// The environment variables that the script is given. The default is none.
    pub env: BTreeMap<String, String>,
    /// Whether the script may use the network. The default is false.
    pub network: bool,
    /// Whether another sandbox should be able to see the same files.
    #[doc(hidden)]
    pub share_files: bool,
    /// Whether the sandbox gets the workspace's packages, which only one that runs scripts needs.
    #[doc(hidden)]
    pub has_packages: bool,
    /// Whether the workspace may change only through [`Self::files`], which keeps what undo needs.
    /// The default is false.
    pub is_transaction: bool,
    /// The log that a backend records to and replays from, if it sets
    /// [`Capabilities::is_replayable`].
    #[doc(hidden)]
    pub replay_log: Arc<ReplayLog>,
}

impl SandboxSpec {
    #[doc(hidden)]
    pub fn new(limits: Limits, workspace: Arc<Workspace>) -> Self {
        Self {
            language: Language::default(),
            limits,
            workspace,
            env: BTreeMap::new(),
            network: false,
            share_files: false,
            has_packages: true,
            is_transaction: false,
            replay_log: Arc::default(),
        }
    }

    /// Returns the workspace, `/mnt/data` and `/tmp` on this machine, behind the user's rules and
    /// the disk limit.
    pub fn files(&self) -> Arc<dyn Files> {
        self.workspace.clone()
    }

    /// Whether the script may change the workspace.
    pub fn is_writable(&self) -> bool {
        self.workspace.is_writable()
    }
}

/// What a backend's sandboxes can do. The default claims nothing beyond running Python.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Capabilities {
    /// Whether its sandboxes can run commands through [`Sandbox::shell`](crate::Sandbox::shell).
    pub has_shell: bool,
    /// The languages that its sandboxes run in addition to Python.
    pub more_languages: Vec<Language>,
    /// Whether its sandboxes can honour [`SandboxSpec::share_files`].
    #[doc(hidden)]
    pub can_share_files: bool,
    /// Whether the guest's clock, randomness and order of replies all come from the replay log.
    #[doc(hidden)]
    pub is_replayable: bool,
    /// Whether its scripts and shells, when they have no network, can change nothing but their
    /// files, and it honours [`SandboxSpec::is_transaction`].
    pub is_confined: bool,
    /// The text that tells a model what the interpreter has and lacks.
    pub description: String,
    /// Whether each sandbox costs money, so that none is started only to check or describe the
    /// backend.
    pub is_paid: bool,
    /// Whether its Python sandboxes can be forked, saved and restored.
    #[doc(hidden)]
    pub can_fork: bool,
    /// Returns what its Python is, if that is known without starting a sandbox.
    #[doc(hidden)]
    pub python: Option<fn() -> PythonInfo>,
}

/// What a resolver needs to know of a sandbox's Python.
#[doc(hidden)]
#[derive(Clone, Debug, serde::Deserialize)]
pub struct PythonInfo {
    pub version: String,
    /// The platform of compiled wheels, as uv names it. Without one, only pure wheels work.
    pub platform: Option<String>,
    /// The version of each installed distribution, by its name.
    pub installed: BTreeMap<String, String>,
}
