//! What the runtime needs of a place in which several hosts keep their sessions.

use std::fs::File;
use std::io::{self, Write};
use std::time::Duration;

use super::SessionInfo;

/// One host's hold on a session. The number is random, so no two holds are alike.
#[derive(Clone, Debug)]
pub struct SessionLock {
    pub name: String,
    pub number: i64,
}

/// Where the state of a session is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum SessionPlace {
    /// The session has no state, since it is new or has ended.
    #[default]
    Nowhere,
    Store,
    /// The sandbox cannot be saved, and the host that has it is alive.
    Host,
    DeadHost,
    /// The state was there, and no call has come for too long.
    Expired,
}

#[derive(Clone, Debug, Default)]
pub struct SessionRecord {
    pub place: SessionPlace,
    /// The number of the lock under which the state was stored.
    pub version: Option<i64>,
    /// The hash of the grants that the session was started with.
    pub grants: String,
    pub is_unapplied_fork: bool,
    /// Whether a holder has died or given up since the state was stored.
    pub was_cut_off: bool,
}

pub enum Locking {
    Locked(SessionRecord),
    /// A live host holds the session.
    Held,
    /// The session is new, and there are too many others.
    NoRoom,
}

/// The state in which a holder leaves a session.
pub enum NewState<'a> {
    Nothing,
    /// The sandbox stays in the memory of this host.
    OnThisHost,
    File(&'a mut File),
}

pub struct SessionUpdate<'a> {
    pub state: NewState<'a>,
    pub grants: &'a str,
    pub is_unapplied_fork: bool,
    pub idle_timeout: Duration,
}

/// The sessions that several hosts share. Every method blocks.
///
/// A lock lasts until it is given up or its host dies. A host that only seemed dead has then lost
/// the lock, and can neither read nor store the session with it.
pub trait SessionStore: Send + Sync {
    /// Returns the secret with which all hosts sign their sessions.
    fn signing_secret(&self) -> io::Result<String>;
    /// Takes a session, which need not exist. A new one is refused if there are `max` others.
    fn lock(&self, lock: &SessionLock, max: Option<usize>) -> io::Result<Locking>;
    /// Writes the session's file to `target`.
    fn read(&self, lock: &SessionLock, target: &mut dyn Write) -> io::Result<()>;
    /// Replaces the session's state and gives up the lock, in one step.
    fn store(&self, lock: &SessionLock, update: SessionUpdate<'_>) -> io::Result<()>;
    /// Gives up the lock, if it is still held, and leaves the state as it was.
    fn unlock(&self, lock: &SessionLock, was_cut_off: bool) -> io::Result<()>;
    fn list(&self) -> io::Result<Vec<SessionInfo>>;
}
