//! Starts the adapter for a user's account, and lists or ends the sandboxes that toolcell has there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use toolcell_core::BackendError;
use toolcell_process::InstalledPython;

use crate::Maker;

macro_rules! source {
    ($module:literal) => {
        include_str!(concat!("../python/toolcell_hosted/", $module, ".py"))
    };
}

macro_rules! sources {
    ($($module:literal),*) => {
        [
            ("toolcell_hosted", source!("__init__")),
            $((concat!("toolcell_hosted.", $module), source!($module))),*
        ]
    };
}

const BOOT: &str = source!("boot");
pub(crate) const SHIM: &str = source!("shim");
const SOURCES: &[(&str, &str)] = &sources![
    "daytona",
    "e2b",
    "host",
    "lifecycle",
    "main",
    "maker",
    "modal",
    "pump",
    "shim",
    "vercel"
];

static OWN_PYTHON: OnceLock<PathBuf> = OnceLock::new();

/// Names the interpreter that toolcell is running in, which is where its extras are installed.
pub fn set_own_python(python: PathBuf) {
    OWN_PYTHON.get_or_init(|| python);
}

/// Returns the Python that toolcell was installed for, or else the one on the `PATH`.
fn default_python() -> PathBuf {
    let virtualenv = || {
        let prefix = std::env::current_exe().ok()?.parent()?.parent()?.to_owned();
        prefix.join("pyvenv.cfg").is_file().then_some(prefix)
    };
    OWN_PYTHON.get().cloned().or_else(virtualenv).unwrap_or_else(|| "python3".into())
}

/// An account with a maker. The adapter finds its key in the host's environment.
#[derive(Clone)]
pub struct Account {
    pub(crate) maker: &'static Maker,
    python: InstalledPython,
}

/// A sandbox that has toolcell's label.
#[derive(Debug, Deserialize, Serialize)]
pub struct ListedSandbox {
    pub id: String,
    pub name: Option<String>,
    pub is_running: bool,
}

impl Account {
    /// `sdk_python` is an executable, a name on the `PATH`, or a virtualenv.
    pub fn new(maker: &'static Maker, sdk_python: Option<&Path>) -> Self {
        let python = InstalledPython::find(sdk_python.unwrap_or(&default_python()));
        Self { maker, python }
    }

    /// Returns the paths of the code that runs with the key. A script must not be able to change
    /// them.
    pub fn trusted_paths(&self) -> Vec<PathBuf> {
        let user_packages = dirs::home_dir().map(|home| home.join(".local/lib"));
        let mut paths = self.python.trusted_paths();
        paths.extend(user_packages.filter(|folder| folder.exists()));
        paths
    }

    /// Lists the sandboxes. This starts none, and so also serves as a check of the SDK and the key.
    pub async fn list(&self) -> Result<Vec<ListedSandbox>, BackendError> {
        self.ask("list", json!({"kind": "list"})).await
    }

    /// Ends the sandboxes with these ids or names, or else all, and returns those that it ended. One
    /// with a name keeps its disk.
    pub async fn reap(&self, only: Option<&[String]>) -> Result<Vec<ListedSandbox>, BackendError> {
        self.ask("end", json!({"kind": "reap", "only": only})).await
    }

    /// Destroys the sandbox of this name, with its disk, and returns what it destroyed.
    pub async fn remove(&self, name: &str) -> Result<Vec<ListedSandbox>, BackendError> {
        self.ask("remove", json!({"kind": "remove", "name": name})).await
    }

    async fn ask(&self, verb: &str, action: Value) -> Result<Vec<ListedSandbox>, BackendError> {
        let doing = format!("{verb} the {} sandboxes", self.maker.name);
        let ended = self.start_adapter(action).await?.wait_with_output().await;
        let ended = ended.map_err(BackendError::while_trying(&doing))?;
        serde_json::from_slice(&ended.stdout).map_err(|_| {
            let said = String::from_utf8_lossy(&ended.stderr).trim().to_owned();
            let cause =
                if said.is_empty() { format!("Python ended with {}", ended.status) } else { said };
            BackendError::while_trying(doing)(cause)
        })
    }

    /// Starts the adapter with all three of its streams piped, and sends it `action`.
    pub(crate) async fn start_adapter(&self, action: Value) -> Result<Child, BackendError> {
        let request = json!({"maker": self.maker, "action": action});
        let sources = BTreeMap::from_iter(SOURCES.iter().copied());
        let message = json!({"sources": sources, "request": request}).to_string();
        let mut command = Command::new(self.python.path());
        // Neither the current directory nor PYTHONPATH is searched, since either may be a workspace.
        command.args(["-E", "-c", BOOT, &message.len().to_string()]).current_dir("/");
        // In a process group of its own, the adapter outlives a signal to the host's whole group.
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut adapter = command.spawn().map_err(|error| {
            let action =
                format!("run {} for {}'s SDK", self.python.path().display(), self.maker.title);
            let cause = match self.python.path().is_dir() {
                true => "it is a folder without bin/python, and so no virtualenv".into(),
                false => error.to_string(),
            };
            BackendError::while_trying(action)(format!("{cause}; name a Python with --sdk-python"))
        })?;
        if let Some(stdin) = &mut adapter.stdin {
            // If this write fails, Python has ended, and its stderr will say why.
            stdin.write_all(message.as_bytes()).await.ok();
        }
        Ok(adapter)
    }
}
