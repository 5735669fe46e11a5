//! What the agent keeps: conversations, proposed edits, and how skills are used. Its methods block
//! for as long as another process locks the database, so async code calls them on a blocking thread.

mod conversations;
mod proposals;
mod skills;

use std::path::{Path, PathBuf};

use parking_lot::Mutex;

pub use self::conversations::{Found, Listed, Stored};
pub use self::proposals::{Proposal, ProposalState};
pub use self::skills::{SkillState, SkillUse};
use crate::sqlite::{self, Sqlite, make_folder};

const MIGRATIONS: [&str; 1] = [include_str!("../../migrations/agent-1.sql")];

/// The message names the cause.
pub type Result<T> = std::result::Result<T, String>;

pub struct Archive {
    folder: PathBuf,
    opened: Mutex<Option<Sqlite>>,
}

impl Archive {
    /// It is opened at first use.
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), opened: Mutex::default() }
    }

    fn with<T>(&self, work: impl FnOnce(&Sqlite) -> sqlite::Result<T>) -> Result<T> {
        let (file, opened) = (self.folder.join("agent.db"), &mut *self.opened.lock());
        let open = || {
            make_folder(&self.folder)?;
            Sqlite::open(file.clone(), &MIGRATIONS)
        };
        let outcome = opened.take().map_or_else(open, Ok).and_then(|it| work(opened.insert(it)));
        outcome.map_err(|error| error.explain("the archive", &file))
    }
}
