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
mod duties;
mod events;
pub mod gateway;
mod home_files;
mod inbox;
pub mod jobs;
mod lease;
mod proposals;
pub mod recall;
mod skills;
pub mod stats;
#[cfg(test)]
mod tests;

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::path::Path;

use crate::sql::{self, Component, Connection, Storage};
use parking_lot::{Mutex, ReentrantMutex};

pub use self::conversations::{
    ConversationHeader, ConversationKind, ConversationSummary, NewMessages, StoredConversation,
};
pub use self::duties::{Duty, Holders};
pub use self::events::EventRow;
pub use self::inbox::{Claim, MAX_UNFINISHED_TASKS, NewTask, Task, TaskState, Undelivered};
pub use self::lease::LeaseHold;
pub use self::proposals::*;
pub use self::skills::*;

pub(crate) const ARCHIVE: Component = Component {
    name: "agent",
    title: "the archive",
    sqlite: &MIGRATIONS,
    postgres: &POSTGRES_MIGRATIONS,
};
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
const POSTGRES_MIGRATIONS: [&str; 1] = [concat!(
    include_str!("../../migrations/agent-postgres-1/service.sql"),
    include_str!("../../migrations/agent-postgres-1/skills.sql"),
    include_str!("../../migrations/agent-postgres-1/recall.sql"),
    include_str!("../../migrations/agent-postgres-1/stats.sql"),
    include_str!("../../migrations/agent-postgres-1/deliveries.sql"),
    include_str!("../../migrations/agent-postgres-1/a2a_client.sql"),
    include_str!("../../migrations/agent-postgres-1/a2a_server.sql"),
    include_str!("../../migrations/agent-postgres-1/bots.sql"),
    include_str!("../../migrations/agent-postgres-1/gateway.sql"),
    include_str!("../../migrations/agent-postgres-1/jobs.sql"),
)];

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
    opened: ReentrantMutex<OnceCell<Connection>>,
    lease: Mutex<Option<LeaseHold>>,
    waiting_events: Mutex<VecDeque<EventRow>>,
}

impl Archive {
    /// The database is opened at first use, so this cannot fail.
    pub fn new(storage: impl Into<Storage>) -> Self {
        Self {
            storage: storage.into(),
            opened: ReentrantMutex::default(),
            lease: Mutex::default(),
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

    /// Whether other machines may use the archive too.
    pub fn is_shared(&self) -> bool {
        self.storage.is_shared()
    }

    /// `work` may read the archive again, and is then within the same transaction.
    fn with<T>(&self, work: impl FnOnce(&Connection) -> sql::Result<T>) -> Result<T> {
        let opened = self.opened.lock();
        let database = match opened.get() {
            Some(database) => Ok(database),
            None => self.open().map(|new| opened.get_or_init(|| new)),
        };
        database.and_then(work).map_err(|why| self.explain(why))
    }

    /// Runs `work` in a transaction that also stores the waiting events, so that a stored reply
    /// always has the event with its tokens. With `syncs`, the commit survives a power cut.
    fn write<T>(&self, syncs: bool, work: impl FnOnce(&Connection) -> sql::Result<T>) -> Result<T> {
        let hold = self.is_shared().then(|| self.hold_lease()).transpose()?;
        let mut events = VecDeque::new();
        let written = self.with(|database| {
            events = std::mem::take(&mut *self.waiting_events.lock());
            let with_events = || events::insert(database, &events).and_then(|()| work(database));
            match &hold {
                Some(hold) => database.write_as(hold.host(), syncs, with_events),
                None => database.write(syncs, with_events),
            }
        });
        written.inspect_err(|_| self.keep_events(events))
    }
}

/// Adds what a copy of the tables lacks: the index of words, and the files of memory and skills.
#[cfg_attr(not(feature = "postgres"), expect(dead_code))]
pub(crate) fn import(
    home: &Path,
    source: Option<&Connection>,
    target: &Connection,
) -> sql::Result<()> {
    source.map_or(Ok(()), |source| recall::import(source, target))?;
    home_files::import(home, target)
}
