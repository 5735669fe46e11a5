//! Tracks which process is at work on a run. Each process locks a file of its own, and the kernel
//! frees that lock however the process ends.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::database::{Database, Error, Result, make_folder};

const HOSTS_FOLDER: &str = "hosts";
const HEARTBEAT_FOLDER: &str = "pulses";
/// A lock file that is younger than this is never removed, since its process may be about to lock
/// it.
const MIN_STALE_AGE: Duration = Duration::from_secs(60);

/// This process's lock file. A run's `host` column has the name of such a file.
pub struct Host {
    pub name: String,
    folder: PathBuf,
    _lock: File,
}

pub fn heartbeat_file(folder: &Path, run_id: &str) -> PathBuf {
    folder.join(HEARTBEAT_FOLDER).join(run_id)
}

impl Host {
    pub fn new(state: &Path) -> io::Result<Self> {
        let name = format!("{:016x}", rand::random::<u64>());
        let folder = state.join(HOSTS_FOLDER);
        make_folder(&folder)?;
        make_folder(&state.join(HEARTBEAT_FOLDER))?;
        let lock =
            OpenOptions::new().write(true).create_new(true).mode(0o600).open(folder.join(&name))?;
        lock.lock()?;
        Ok(Self { name, folder, _lock: lock })
    }

    /// Returns whether the host of this name still holds its lock. In doubt the host counts as
    /// alive, since two hosts must never work on one run.
    pub fn is_alive(&self, name: Option<&str>) -> bool {
        name.is_some_and(|name| {
            name == self.name
                || match File::open(self.folder.join(name)) {
                    Ok(file) => file.try_lock_shared().is_err(),
                    Err(error) => error.kind() != io::ErrorKind::NotFound,
                }
        })
    }

    pub fn remove_stale_lock_files(&self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let age = entry
                .metadata()
                .and_then(|metadata| metadata.modified())
                .ok()
                .and_then(|modified| modified.elapsed().ok());
            if age > Some(MIN_STALE_AGE) && !self.is_alive(entry.file_name().to_str()) {
                fs::remove_file(entry.path()).ok();
            }
        }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        fs::remove_file(self.folder.join(&self.name)).ok();
    }
}

impl Database {
    /// Makes this process the run's host. The request is refused while any live host has the run.
    pub fn claim(&self, run: i64) -> Result<()> {
        self.write(false, || {
            let holder = self.first("SELECT host FROM runs WHERE id = ?", [run], |row| {
                row.get::<_, Option<String>>(0)
            })?;
            if self.host.is_alive(holder.flatten().as_deref()) {
                return Err(Error::Claimed);
            }
            self.run("UPDATE runs SET host = ? WHERE id = ?", (&self.host.name, run)).map(drop)
        })
    }
}
