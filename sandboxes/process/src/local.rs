//! Runs the Python of the host's own machine.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use async_trait::async_trait;
use command_fds::{CommandFdExt, FdMapping};
use tokio::process::Command;
use toolcell_core::{BackendError, NATIVE_CACHE_FOLDER};
use toolcell_native::{Isolation, Launcher, LauncherFeatures, Plan, Transport, python_arguments};

use crate::{InstalledPython, child};

const REMEDY: &str = "install Python 3.9 or later, or name one with --python";
/// Python inherits only these variables, which a version manager's shim needs to find it.
const INHERITED: [&str; 4] = ["PATH", "HOME", "TMPDIR", "PYENV_VERSION"];
/// The descriptor on which the supervisor expects the socket for tool calls.
const RPC_FD: i32 = 3;

/// Launches this machine's Python, in which the supervisor confines itself.
pub struct Local {
    python: InstalledPython,
    /// The executable that really ran. Later launches use it directly, in case `python` is a shim.
    resolved_python: OnceLock<PathBuf>,
    cache: String,
    isolation: Isolation,
}

impl Local {
    /// `python` is an executable, a name on the `PATH`, or a virtualenv.
    pub fn new(python: &Path, cache: &Path, isolation: Isolation) -> Self {
        let cache = cache.join(NATIVE_CACHE_FOLDER);
        let cache = std::path::absolute(&cache).unwrap_or(cache);
        Self {
            python: InstalledPython::find(python),
            resolved_python: OnceLock::new(),
            cache: cache.to_str().unwrap_or_default().to_owned(),
            isolation,
        }
    }

    /// Returns the paths of the code that runs before the confinement.
    pub fn trusted_paths(&self) -> Vec<PathBuf> {
        self.python.trusted_paths()
    }
}

#[async_trait]
impl Launcher for Local {
    fn name(&self) -> &str {
        "local"
    }

    fn may_mount(&self) -> bool {
        self.isolation == Isolation::Kernel
    }

    fn is_confined(&self) -> bool {
        self.isolation != Isolation::None
    }

    async fn features(&self) -> Result<LauncherFeatures, BackendError> {
        let mounts = self.may_mount();
        Ok(LauncherFeatures {
            mounts,
            layers: mounts,
            direct_rpc: true,
            ..LauncherFeatures::remote(self.isolation)
        })
    }

    async fn launch(&self, _: &Plan) -> Result<Transport, BackendError> {
        let (ours, theirs) =
            UnixStream::pair().map_err(BackendError::while_trying("make a socket"))?;
        let python = self.resolved_python.get().map_or(self.python.path(), PathBuf::as_path);
        let mut command = Command::new(python);
        let inherited = INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        // Python starts in `/`, since a file in the current directory could tell a shim what to
        // run.
        command.args(python_arguments(&self.cache)).current_dir("/").env_clear().envs(inherited);
        let socket = FdMapping { parent_fd: theirs.into(), child_fd: RPC_FD };
        command.fd_mappings(vec![socket]).expect("one mapping cannot collide");
        Ok(Transport { rpc: Box::new(|| Some(ours)), ..child::spawn(command, REMEDY, ())? })
    }

    fn found_python(&self, path: &str) {
        self.resolved_python.get_or_init(|| path.into());
    }
}
