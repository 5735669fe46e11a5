//! What the agent keeps in toolcell's home folder: memory, skills and the archive.

mod edits;
mod memory;
mod skills;
mod tools;

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use toolcell_store::archive::Archive;

pub use self::edits::Edit;
pub use self::skills::{FOLDER as SKILLS_FOLDER, Skill};
pub use self::tools::Hit;

const MAX_FILE_BYTES: u64 = 1 << 20;

pub struct Home {
    folder: PathBuf,
    pub archive: Archive,
}

impl Home {
    pub fn new(folder: PathBuf, state: &Path) -> Self {
        Self { folder, archive: Archive::new(state) }
    }

    /// `None` if there is no such file.
    fn read(&self, path: &str) -> Result<Option<String>, String> {
        let mut bytes = Vec::new();
        let read = std::fs::File::open(self.folder.join(path))
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        match read {
            Err(error)
                if [ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&error.kind()) =>
            {
                return Ok(None);
            }
            Err(error) => Err(error.to_string()),
            Ok(size) if size as u64 > MAX_FILE_BYTES => Err("it is larger than 1 MiB".into()),
            Ok(_) => crate::decode(&bytes).map(Some).map_err(str::to_owned),
        }
        .map_err(|why| format!("cannot read {path}: {why}"))
    }
}
