//! What can go wrong with a request to a database.

use std::io;

use super::{Component, Storage};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The database works, but the request cannot be met. The text is the whole message.
    #[error("{0}")]
    Refused(String),
    /// Another host has claimed the run.
    #[error("{}", toolcell_runtime::JournalError::Claimed)]
    Claimed,
    #[error(
        "this node's lease on the database ran out, because the node was stopped or cut off for \
         too long; another node may have taken its work over"
    )]
    LeaseLost,
    /// The server does not answer, or the connection to it has broken.
    #[error("{0}")]
    Unreachable(String),
    /// The connection broke during a write, and the server could not be asked how that ended.
    #[error("{0}; the last change may or may not have been stored")]
    InDoubt(String),
    /// Another program holds a lock for longer than this one waits.
    #[error("{0}")]
    Locked(String),
    /// The transaction got in the way of another, and may succeed if it is run again.
    #[error("{0}")]
    Conflict(String),
    /// The database has refused a statement, or a column does not hold what was expected.
    #[error("{0}")]
    Sql(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Whether any other request would now fail too, and only after a wait.
    pub fn is_unavailable(&self) -> bool {
        matches!(self, Self::Locked(_) | Self::Unreachable(_) | Self::InDoubt(_))
    }

    /// Returns the message for the user, which never has the database's password.
    pub fn explain(&self, storage: &Storage, component: &Component) -> String {
        match self {
            Self::Refused(_) | Self::Claimed | Self::LeaseLost => self.to_string(),
            _ => {
                format!("{} {} cannot be used: {self}", component.title, storage.locate(component))
            }
        }
    }
}
