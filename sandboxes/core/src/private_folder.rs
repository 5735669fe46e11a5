//! Temporary folders that do not outlive the host, even when it is killed.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

pub const PRIVATE_FOLDER_PREFIX: &str = "toolcell-run-";

/// Removes this process's private folders, whose names start with `prefix`, once it has ended.
struct Sweeper {
    prefix: String,
    /// The shell that removes them. It waits for its stdin to close, which happens however this
    /// process ends.
    _process: Option<Child>,
}

static SWEEPER: LazyLock<Sweeper> = LazyLock::new(|| {
    let prefix = format!("{PRIVATE_FOLDER_PREFIX}{:016x}-", rand::random::<u64>());
    let process = Command::new("/bin/sh")
        .args(["-c", r#"read -r _; chmod -R u+rwX -- "$0"*; exec rm -rf -- "$0"*"#])
        .arg(std::env::temp_dir().join(&prefix))
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        // A group of its own keeps the shell out of reach of a signal meant for the host's group.
        .process_group(0)
        .spawn();
    // Without a shell, folders are still removed on every ending but a kill.
    Sweeper { prefix, _process: process.ok() }
});

/// A temporary folder, which is removed with all that it holds when this is dropped.
#[derive(Debug)]
pub struct PrivateFolder(PathBuf);

/// Creates a temporary folder that only this user can enter.
pub fn private_folder() -> io::Result<PrivateFolder> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(&SWEEPER.prefix).permissions(Permissions::from_mode(0o700));
    Ok(PrivateFolder(builder.tempdir()?.keep()))
}

impl PrivateFolder {
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for PrivateFolder {
    fn drop(&mut self) {
        if fs::remove_dir_all(&self.0).is_ok() {
            return;
        }
        // A script, or the kernel, may have left a folder that even its owner cannot enter.
        let mut folders = vec![self.0.clone()];
        while let Some(folder) = folders.pop() {
            if fs::remove_dir(&folder).is_err() {
                fs::set_permissions(&folder, Permissions::from_mode(0o700)).ok();
                let inside = fs::read_dir(folder).into_iter().flatten().flatten();
                let inside =
                    inside.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
                folders.extend(inside.map(|entry| entry.path()));
            }
        }
        fs::remove_dir_all(&self.0).ok();
    }
}
