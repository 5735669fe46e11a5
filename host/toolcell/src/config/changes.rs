//! Notices when the config file of a running server is edited.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::{Config, Flags};
use crate::Error;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The time and the size of the file, if it exists.
type Version = Option<(SystemTime, u64)>;

pub struct ConfigChanges {
    flags: Flags,
    file: PathBuf,
    last_read: Version,
}

impl Config {
    pub(crate) fn changes(&self) -> Result<ConfigChanges, Error> {
        let file = self.file()?;
        // The file is read once more at the start, since it may have changed after these settings were.
        Ok(ConfigChanges { flags: self.typed_flags.clone(), file, last_read: None })
    }
}

impl ConfigChanges {
    fn version(&self) -> Version {
        // A pipe can be read only once.
        let file = self.file.metadata().ok().filter(|file| file.is_file())?;
        Some((file.modified().ok()?, file.len()))
    }

    /// Waits for the next version of the file, and returns the command's settings with that.
    pub async fn next(&mut self) -> Result<Config, Error> {
        loop {
            let before = self.version();
            tokio::time::sleep(POLL_INTERVAL).await;
            // An editor may empty the file before it writes it, so a version must have lasted a while.
            if before != self.last_read && before == self.version() {
                self.last_read = before;
                return Config::of_command(self.flags.clone());
            }
        }
    }
}
