//! Finds and runs a program that only some features need, such as the resolver of packages.

use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use tokio::process::Command;

const INSTALL_TIMEOUT: Duration = Duration::from_secs(300);

/// A program whose makers publish it on PyPI, as a wheel of the same name.
pub struct Program {
    pub name: &'static str,
    /// This version is installed if the user has none.
    pub version: &'static str,
}

impl Program {
    /// Returns the user's own copy, or else one in `folder`, which pip installs on first use.
    pub async fn find(&self, folder: &Path) -> Result<PathBuf, String> {
        let Self { name, version } = self;
        let home = folder.join(format!("{name}-{version}"));
        let own = home.join("bin").join(name);
        if let Some(found) = which::which(name).ok().or(own.exists().then(|| own.clone())) {
            return Ok(found);
        }
        let failed = |why: String| {
            format!(
                "{name} is not on the PATH, and pip could not install it ({why}); install {name}"
            )
        };
        let draft = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempdir_in(folder));
        let draft = draft.map_err(|error| failed(error.to_string()))?;
        let mut pip = Command::new("python3");
        pip.args(["-I", "-m", "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:"]);
        pip.arg(format!("{name}=={version}")).arg("--target").arg(draft.path());
        let output = Self::run(pip, INSTALL_TIMEOUT).await.map_err(failed)?;
        // The rename fails if another process has just installed the program, which is as good.
        if output.status.success() {
            std::fs::rename(draft.path(), home).ok();
        }
        let stderr = String::from_utf8_lossy(&output.stderr);
        let last_line = stderr.trim().lines().last().unwrap_or_default();
        own.exists().then_some(own).ok_or_else(|| failed(last_line.into()))
    }

    /// Runs a command to its end. It starts in `/` unless it has a folder of its own, so that it
    /// finds no settings that a script could have left in a workspace.
    pub async fn run(mut command: Command, timeout: Duration) -> Result<Output, String> {
        if command.as_std().get_current_dir().is_none() {
            command.current_dir("/");
        }
        let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
        let output = tokio::time::timeout(timeout, output).await;
        output
            .map_err(|_| format!("no answer within {timeout:?}"))?
            .map_err(|error| error.to_string())
    }
}
