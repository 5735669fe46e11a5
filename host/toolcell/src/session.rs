//! A handle of one named session.

use std::io::{Cursor, Read};

use crate::{Cell, Error, RunResult, Script};

/// A sandbox that lasts from one run to the next. [`Cell::session`] makes the handle, and the first
/// run makes the sandbox.
///
/// Forks and snapshots need Python on the `wasi` backend. Anywhere else they fail with
/// [`Error::Invalid`].
#[derive(Clone, Debug)]
pub struct Session {
    cell: Cell,
    name: String,
}

impl Cell {
    /// Returns the handle of a session, which need not exist yet.
    pub fn session(&self, name: impl Into<String>) -> Session {
        Session { cell: self.clone(), name: name.into() }
    }
}

impl Session {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs a script with the variables, imports and files that the session's earlier ones have left.
    pub async fn run(&self, script: impl Into<Script>) -> Result<RunResult, Error> {
        self.cell.run(script.into().session(&self.name)).await
    }

    /// Starts a new session with a copy of this one's variables and private files. If the workspace
    /// is writable, the copy's runs are dry runs until it is [applied](Self::apply).
    pub async fn fork(&self, name: impl Into<String>) -> Result<Self, Error> {
        let fork = self.cell.session(name);
        self.cell.executor.fork_session(&self.name, &fork.name).await?;
        Ok(fork)
    }

    /// Makes the changes to the workspace that the session's dry runs have previewed, and returns
    /// their paths. A fork's later runs then change the workspace itself.
    pub async fn apply(&self) -> Result<Vec<String>, Error> {
        Ok(self.cell.executor.apply_session(&self.name).await?)
    }

    /// Returns the session's variables and private files, signed but not encrypted.
    pub async fn snapshot(&self) -> Result<Vec<u8>, Error> {
        let mut file = self.cell.executor.export_session(&self.name).await?;
        let read = move || {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes).map(|_| bytes)
        };
        Ok(tokio::task::spawn_blocking(read).await.map_err(Error::failed)??)
    }

    /// Starts the session, which must not exist yet, from a [`snapshot`](Self::snapshot). One that
    /// was changed, or signed with another key, is refused.
    pub async fn restore(&self, snapshot: Vec<u8>) -> Result<(), Error> {
        Ok(self.cell.executor.import_session(&self.name, Cursor::new(snapshot)).await?)
    }

    /// Ends the session, and returns whether it has ended one. If the session is in a database that
    /// cannot be reached, it stays until it expires.
    pub async fn end(&self) -> bool {
        let ended = self.cell.executor.sessions.end(&self.name).await;
        ended.inspect_err(|error| tracing::warn!("{error}")).unwrap_or_default()
    }
}
