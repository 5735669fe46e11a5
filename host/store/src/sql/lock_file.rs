//! Liveness on one machine. Each process locks a file of its own, and the kernel frees that lock
//! however the process ends.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::host::{Host, Liveness};
use super::make_folder;

const HOSTS_FOLDER: &str = "hosts";
/// A lock file that is younger than this is never removed, since its process may be about to lock
/// it.
const MIN_STALE_AGE: Duration = Duration::from_secs(60);

struct LockFile {
    path: PathBuf,
    _lock: File,
}

/// Locks a new file in a state folder, and returns the host that has the file's name.
pub fn new_host(state: &Path) -> io::Result<Host> {
    let name = format!("{:016x}", rand::random::<u64>());
    let folder = state.join(HOSTS_FOLDER);
    make_folder(&folder)?;
    let path = folder.join(&name);
    let lock = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
    lock.lock()?;
    Ok(Host { name, liveness: Box::new(LockFile { path, _lock: lock }) })
}

fn is_locked(path: &Path) -> bool {
    match File::open(path) {
        Ok(file) => file.try_lock_shared().is_err(),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}

/// Whether any process is at work on what a state folder holds.
pub fn has_live_host(state: &Path) -> bool {
    let mut entries = fs::read_dir(state.join(HOSTS_FOLDER)).into_iter().flatten().flatten();
    entries.any(|entry| is_locked(&entry.path()))
}

pub fn remove_stale_lock_files(state: &Path, own: &Host) {
    for entry in fs::read_dir(state.join(HOSTS_FOLDER)).into_iter().flatten().flatten() {
        let age = entry
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok()
            .and_then(|modified| modified.elapsed().ok());
        if age > Some(MIN_STALE_AGE) && !own.is_alive(entry.file_name().to_str()) {
            fs::remove_file(entry.path()).ok();
        }
    }
}

impl Liveness for LockFile {
    fn is_alive(&self, name: &str) -> bool {
        is_locked(&self.path.with_file_name(name))
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}
