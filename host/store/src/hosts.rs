//! Which process is at work on a run. Each holds a lock, which the kernel frees however it ends.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::database::{Database, Error, Result, make_folder};

const HOSTS: &str = "hosts";
const HEARTBEAT_FOLDER: &str = "pulses";
/// A younger file may be about to be locked.
const SETTLED: Duration = Duration::from_secs(60);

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
        let (name, folder) = (format!("{:016x}", rand::random::<u64>()), state.join(HOSTS));
        make_folder(&folder)?;
        make_folder(&state.join(HEARTBEAT_FOLDER))?;
        let lock =
            OpenOptions::new().write(true).create_new(true).mode(0o600).open(folder.join(&name))?;
        lock.lock()?;
        Ok(Self { name, folder, _lock: lock })
    }

    /// In doubt it is, since two hosts must never work on one run.
    pub fn is_alive(&self, name: Option<&str>) -> bool {
        name.is_some_and(|name| {
            name == self.name
                || match File::open(self.folder.join(name)) {
                    Ok(file) => file.try_lock_shared().is_err(),
                    Err(error) => error.kind() != io::ErrorKind::NotFound,
                }
        })
    }

    pub fn forget_the_dead(&self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let age =
                entry.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
            if age > Some(SETTLED) && !self.is_alive(entry.file_name().to_str()) {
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
    pub fn claim(&self, run: i64) -> Result<()> {
        self.write(false, || {
            let holder = self.first("SELECT host FROM runs WHERE id = ?", [run], |row| {
                row.get::<_, Option<String>>(0)
            })?;
            if self.host.is_alive(holder.flatten().as_deref()) {
                return Err(Error::Refused(
                    "the run is still going on, or is being resumed or undone".into(),
                ));
            }
            self.run("UPDATE runs SET host = ? WHERE id = ?", (&self.host.name, run)).map(drop)
        })
    }
}
