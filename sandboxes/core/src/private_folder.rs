//! Temporary folders that do not outlive the host, even when it is killed.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

pub const PRIVATE_FOLDER_PREFIX: &str = "toolcell-run-";

struct Sweeper {
    prefix: String,
    /// Waits for its stdin to close, which happens however this process ends.
    _process: Option<Child>,
}

static SWEEPER: LazyLock<Sweeper> = LazyLock::new(|| {
    let prefix = format!("{PRIVATE_FOLDER_PREFIX}{:016x}-", rand::random::<u64>());
    let process = Command::new("/bin/sh")
        .args(["-c", r#"read -r _; exec rm -rf -- "$0"*"#])
        .arg(std::env::temp_dir().join(&prefix))
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        // Out of reach of a signal meant for the host's group.
        .process_group(0)
        .spawn();
    // Without a shell, folders are still removed on every ending but a kill.
    Sweeper { prefix, _process: process.ok() }
});

/// A new folder that only this user can enter.
pub fn private_folder() -> io::Result<TempDir> {
    tempfile::Builder::new()
        .prefix(&SWEEPER.prefix)
        .permissions(Permissions::from_mode(0o700))
        .tempdir()
}
