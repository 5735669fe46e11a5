//! The journal's file, as this process has it open.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use toolcell_runtime::journal::JournalError;

use crate::hosts::Host;
use crate::sqlite::Sqlite;
pub use crate::sqlite::{Error, Result, make_folder};

const FILE_NAME: &str = "journal.db";
const MIGRATIONS: [&str; 2] =
    [include_str!("../migrations/journal-1.sql"), include_str!("../migrations/journal-2.sql")];

pub struct Database {
    sqlite: Sqlite,
    pub folder: PathBuf,
    pub host: Host,
}

impl Database {
    pub fn open(folder: &Path) -> Result<Self> {
        let host = Host::new(folder)?;
        Ok(Self {
            sqlite: Sqlite::open(folder.join(FILE_NAME), &MIGRATIONS)?,
            folder: folder.to_owned(),
            host,
        })
    }
}

impl Deref for Database {
    type Target = Sqlite;

    fn deref(&self) -> &Sqlite {
        &self.sqlite
    }
}

impl Error {
    pub fn for_journal(&self, folder: &Path) -> JournalError {
        match self {
            Self::Refused(why) => JournalError::NotFound(why.clone()),
            Self::Claimed => JournalError::Claimed,
            _ => JournalError::Failed(self.explain("the journal", &folder.join(FILE_NAME))),
        }
    }
}
