//! What the agent keeps: conversations, their tasks and events, proposed edits, how skills are
//! used, and the state of jobs, bots, peers and chats.
//!
//! The archive's methods block while another process locks the database, so async code calls them
//! on a blocking thread.

pub mod a2a_client;
pub mod a2a_server;
pub mod bots;
mod conversations;
pub mod deliveries;
mod events;
pub mod gateway;
mod inbox;
pub mod jobs;
mod proposals;
pub mod recall;
mod skills;
pub mod stats;

use std::collections::VecDeque;
use std::sync::Arc;

use crate::sql::{self, Component, Connection, Host, Storage};
use parking_lot::Mutex;

pub use self::conversations::{
    ConversationHeader, ConversationKind, ConversationSummary, NewMessages, StoredConversation,
};
pub use self::events::EventRow;
pub use self::inbox::{Claim, MAX_UNFINISHED_TASKS, NewTask, Task, TaskState, Undelivered};
pub use self::proposals::*;
pub use self::skills::*;

pub(crate) const ARCHIVE: Component =
    Component { name: "agent", title: "the archive", sqlite: &MIGRATIONS, postgres: &[] };
const MIGRATIONS: [&str; 2] = [
    include_str!("../../migrations/agent-1.sql"),
    concat!(
        include_str!("../../migrations/agent-2/service.sql"),
        include_str!("../../migrations/agent-2/recall.sql"),
        include_str!("../../migrations/agent-2/skills.sql"),
        include_str!("../../migrations/agent-2/stats.sql"),
        include_str!("../../migrations/agent-2/deliveries.sql"),
        include_str!("../../migrations/agent-2/a2a_client.sql"),
        include_str!("../../migrations/agent-2/a2a_server.sql"),
        include_str!("../../migrations/agent-2/bots.sql"),
        include_str!("../../migrations/agent-2/gateway.sql"),
        include_str!("../../migrations/agent-2/jobs.sql"),
    ),
];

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
    storage: Storage,
    opened: Mutex<Option<Connection>>,
    host: Mutex<Option<Arc<Host>>>,
    waiting_events: Mutex<VecDeque<EventRow>>,
}

impl Archive {
    /// The database is opened at first use, so this cannot fail.
    pub fn new(storage: impl Into<Storage>) -> Self {
        Self {
            storage: storage.into(),
            opened: Mutex::default(),
            host: Mutex::default(),
            waiting_events: Mutex::default(),
        }
    }

    fn open(&self) -> sql::Result<Connection> {
        self.storage.open(&ARCHIVE)
    }

    fn explain(&self, error: sql::Error) -> ArchiveError {
        match error {
            sql::Error::Refused(why) => ArchiveError::Refused(why),
            other => ArchiveError::Failed(other.explain(&self.storage, &ARCHIVE)),
        }
    }

    fn with<T>(&self, work: impl FnOnce(&Connection) -> sql::Result<T>) -> Result<T> {
        let mut opened = self.opened.lock();
        let database = opened.take().map_or_else(|| self.open(), Ok);
        database.and_then(|database| work(opened.insert(database))).map_err(|why| self.explain(why))
    }

    /// Runs `work` in a transaction that also stores the waiting events, so that a stored reply
    /// always has the event with its tokens. With `syncs`, the commit survives a power cut.
    fn write<T>(&self, syncs: bool, work: impl FnOnce(&Connection) -> sql::Result<T>) -> Result<T> {
        let mut events = VecDeque::new();
        let written = self.with(|database| {
            events = std::mem::take(&mut *self.waiting_events.lock());
            database.write(syncs, || {
                events::insert(database, &events)?;
                work(database)
            })
        });
        written.inspect_err(|_| self.keep_events(events))
    }

    /// Returns the lock file or the lease by which other processes see that this one is alive.
    fn host(&self) -> Result<Arc<Host>> {
        let mut host = self.host.lock();
        if let Some(host) = host.as_ref().filter(|host| !host.is_lost()) {
            return Ok(host.clone());
        }
        let new = self.storage.host().map_err(|error| self.explain(error))?;
        Ok(host.insert(new).clone())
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
        let id = archive.propose(&Origin::default(), &"edits", None).unwrap();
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
        let error = archive.propose(&Origin::default(), &"edits", None).unwrap_err();
        assert!(matches!(&error, ArchiveError::Failed(why) if why.contains("locked")), "{error}");

        drop(other);
        assert_eq!(archive.propose(&Origin::default(), &"edits", None), Ok(1));
    }

    #[test]
    fn a_damaged_database_fails() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("agent.db"), "not a database".repeat(100)).unwrap();
        let listed = Archive::new(folder.path()).conversations(1);
        assert!(matches!(listed, Err(ArchiveError::Failed(_))));
    }
}
