//! What the agent keeps: conversations, proposed edits, and how skills are used.
//!
//! The archive's methods block while another process locks the database, so async code calls them
//! on a blocking thread.

mod conversations;
mod proposals;
mod skills;

use std::path::{Path, PathBuf};

use parking_lot::Mutex;

pub use self::conversations::{ConversationSummary, FoundMessage, StoredConversation};
pub use self::proposals::{Proposal, ProposalState};
pub use self::skills::{SkillState, SkillUse};
use crate::sqlite::{self, Sqlite, make_folder};

const MIGRATIONS: [&str; 1] = [include_str!("../../migrations/agent-1.sql")];

/// Says whether the request or the database is at fault. Each message names the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ArchiveError {
    /// There is no such conversation or proposal, or it is in the wrong state for the request.
    #[error("{0}")]
    Refused(String),
    /// The database is locked or damaged, or cannot be written.
    #[error("{0}")]
    Failed(String),
}

pub type Result<T, E = ArchiveError> = std::result::Result<T, E>;

pub struct Archive {
    folder: PathBuf,
    opened: Mutex<Option<Sqlite>>,
}

impl Archive {
    /// The database in `folder` is opened at first use, so this cannot fail.
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), opened: Mutex::default() }
    }

    fn with<T>(&self, work: impl FnOnce(&Sqlite) -> sqlite::Result<T>) -> Result<T> {
        let file = self.folder.join("agent.db");
        let mut opened = self.opened.lock();
        let open = || {
            make_folder(&self.folder)?;
            Sqlite::open(file.clone(), &MIGRATIONS)
        };
        let outcome =
            opened.take().map_or_else(open, Ok).and_then(|database| work(opened.insert(database)));
        outcome.map_err(|error| match error {
            sqlite::Error::Refused(why) => ArchiveError::Refused(why),
            other => ArchiveError::Failed(other.explain("the archive", &file)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::ProposalState::{Applied, Rejected, Staged};
    use super::*;

    fn move_to(archive: &Archive, id: u32, state: ProposalState) -> Result<()> {
        archive.move_proposal(id, Staged, state, |_: String| Ok(()))
    }

    #[test]
    fn a_missing_conversation_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let found = Archive::new(folder.path()).conversation::<String, String>("last");
        assert!(matches!(found, Err(ArchiveError::Refused(_))));
    }

    #[test]
    fn a_proposal_in_the_wrong_state_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let archive = Archive::new(folder.path());
        let id = archive.propose(&"edits").unwrap();
        assert_eq!(move_to(&archive, id, Rejected), Ok(()));
        let refusal = ArchiveError::Refused(format!("there is no staged proposal {id}"));
        assert_eq!(move_to(&archive, id, Applied), Err(refusal));
    }

    #[test]
    fn a_locked_database_fails() {
        let folder = tempfile::tempdir().unwrap();
        let archive = Archive::new(folder.path());
        // The test would otherwise wait ten seconds for the lock.
        archive.with(|database| database.first("PRAGMA busy_timeout = 0", (), |_| Ok(()))).unwrap();
        let other = rusqlite::Connection::open(folder.path().join("agent.db")).unwrap();
        other.execute_batch("BEGIN IMMEDIATE").unwrap();
        let error = archive.propose(&"edits").unwrap_err();
        assert!(matches!(&error, ArchiveError::Failed(why) if why.contains("locked")), "{error}");

        drop(other);
        assert_eq!(archive.propose(&"edits"), Ok(1));
    }

    #[test]
    fn a_damaged_database_fails() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("agent.db"), "not a database".repeat(100)).unwrap();
        let listed = Archive::new(folder.path()).conversations(1);
        assert!(matches!(listed, Err(ArchiveError::Failed(_))));
    }
}
