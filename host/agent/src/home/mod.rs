//! What the agent keeps in toolcell's home folder: memory, skills and the archive.

mod edits;
mod front_matter;
mod memory;
mod skill_folders;
mod skills;
mod tools;

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use toolcell_store::archive::Archive;

pub use self::edits::Edit;
pub use self::skills::{FOLDER as SKILLS_FOLDER, Skill};
use crate::AgentError;
use crate::text::decode;

const MAX_FILE_BYTES: u64 = 1 << 20;

pub struct Home {
    folder: PathBuf,
    pub archive: Archive,
}

impl Home {
    pub fn new(folder: PathBuf, state: &Path) -> Self {
        Self { folder, archive: Archive::new(state) }
    }

    /// Reads a text file in the home folder. Returns `None` if there is no such file.
    fn read(&self, path: &str) -> Result<Option<String>, AgentError> {
        let mut bytes = Vec::new();
        let read = std::fs::File::open(self.folder.join(path))
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        let cannot_read = |why: &str| format!("cannot read {path}: {why}");
        match read {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(None)
            }
            Err(error) => Err(AgentError::Storage(cannot_read(&error.to_string()))),
            Ok(size) if size as u64 > MAX_FILE_BYTES => {
                Err(AgentError::Invalid(cannot_read("it is larger than 1 MiB")))
            }
            Ok(_) => decode(&bytes).map(Some).map_err(|why| AgentError::Invalid(cannot_read(why))),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn home_in(folder: &Path) -> Home {
        Home::new(folder.join("home"), &folder.join("state"))
    }

    fn new_file(path: &str) -> Vec<Edit> {
        vec![Edit { path: path.into(), is_line: false, old: None, new: Some("text".into()) }]
    }

    #[test]
    fn an_unknown_id_or_name_is_invalid() {
        let folder = tempfile::tempdir().unwrap();
        let home = home_in(folder.path());
        assert_eq!(home.approve(7), Err(AgentError::invalid("there is no staged proposal 7")));
        assert!(matches!(home.skill_named("absent"), Err(AgentError::Invalid(_))));
    }

    #[test]
    fn an_archive_that_cannot_be_opened_is_a_storage_error() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("state"), "a file in place of the folder").unwrap();
        assert!(matches!(home_in(folder.path()).proposals(), Err(AgentError::Storage(_))));
    }

    #[test]
    fn a_proposal_stays_staged_if_the_home_cannot_be_written() {
        let folder = tempfile::tempdir().unwrap();
        let home = home_in(folder.path());
        let id = home.stage(new_file("notes")).unwrap();
        fs::write(&home.folder, "a file in place of the folder").unwrap();
        assert!(matches!(home.approve(id), Err(AgentError::Storage(_))));

        fs::remove_file(&home.folder).unwrap();
        home.approve(id).unwrap();
        assert_eq!(home.read("notes"), Ok(Some("text".into())));
    }

    #[test]
    fn a_proposal_for_a_file_that_has_changed_is_invalid() {
        let folder = tempfile::tempdir().unwrap();
        let home = home_in(folder.path());
        let id = home.stage(new_file("notes")).unwrap();
        fs::create_dir(&home.folder).unwrap();
        fs::write(home.folder.join("notes"), "the user's text").unwrap();
        let changed = AgentError::invalid("notes has changed since; nothing was written");
        assert_eq!(home.approve(id), Err(changed));
    }
}
