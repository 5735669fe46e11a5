//! What the agent keeps in toolcell's home folder: memory, skills and the archive.

mod curator;
mod drafts;
mod edits;
mod files;
mod front_matter;
mod likeness;
pub(crate) mod memory;
mod proposals;
mod provenance;
mod saved_scripts;
mod skill_changes;
mod skill_folders;
mod skill_tests;
mod skill_view;
mod skills;
mod transfer;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use toolcell_runtime::Executor;
use toolcell_store::Storage;
use toolcell_store::archive::Archive;

pub use self::curator::Finding;
pub(crate) use self::drafts::Draft;
pub use self::edits::Edit;
use self::files::MAX_FILE_BYTES;
pub use self::proposals::Proposal;
pub use self::provenance::{Provenance, Release, SkillRecord};
pub use self::saved_scripts::{CONVERSION_RUN, SavedScript};
pub(crate) use self::skill_changes::SkillChange;
pub use self::skill_folders::FOLDER as SKILLS_FOLDER;
pub use self::skill_tests::{TEST_RUN, describe_tests};
pub(crate) use self::skill_view::VIEW_DESCRIPTION;
pub(crate) use self::skills::INDEX_HEADING;
pub use self::skills::Skill;
use crate::AgentError;

type FindExecutor = dyn Fn() -> Result<Arc<Executor>, AgentError> + Send + Sync;

pub struct Home {
    folder: PathBuf,
    pub archive: Archive,
    find_executor: OnceLock<Box<FindExecutor>>,
}

impl Home {
    pub fn new(folder: PathBuf, state: impl Into<Storage>) -> Self {
        Self { folder, archive: Archive::new(state), find_executor: OnceLock::new() }
    }

    /// Sets where the tests of skills run. `find` is called only when a sandbox is needed.
    pub fn use_executor(
        &self,
        find: impl Fn() -> Result<Arc<Executor>, AgentError> + Send + Sync + 'static,
    ) {
        self.find_executor.get_or_init(|| Box::new(find));
    }

    fn executor(&self) -> Result<Arc<Executor>, AgentError> {
        self.find_executor.get().ok_or_else(|| AgentError::invalid("there is no sandbox"))?()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn home_in(folder: &std::path::Path) -> Home {
        Home::new(folder.join("home"), folder.join("state"))
    }

    fn new_file(path: &str) -> Vec<Edit> {
        vec![Edit { path: path.into(), is_line: false, old: None, new: Some("text".into()) }]
    }

    #[test]
    fn an_unknown_id_or_name_is_invalid() {
        let folder = tempfile::tempdir().unwrap();
        let home = home_in(folder.path());
        assert_eq!(home.release(7), Err(AgentError::invalid("there is no staged proposal 7")));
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
        let id = home.stage(&Default::default(), new_file("notes"), None).unwrap();
        fs::write(&home.folder, "a file in place of the folder").unwrap();
        assert!(matches!(home.release(id), Err(AgentError::Storage(_))));

        fs::remove_file(&home.folder).unwrap();
        home.release(id).unwrap();
        assert_eq!(home.read("notes"), Ok(Some("text".into())));
    }

    #[test]
    fn a_proposal_for_a_file_that_has_changed_is_invalid() {
        let folder = tempfile::tempdir().unwrap();
        let home = home_in(folder.path());
        let id = home.stage(&Default::default(), new_file("notes"), None).unwrap();
        fs::create_dir(&home.folder).unwrap();
        fs::write(home.folder.join("notes"), "the user's text").unwrap();
        let changed = AgentError::invalid("notes has changed since; nothing was written");
        assert_eq!(home.release(id), Err(changed));
    }
}
