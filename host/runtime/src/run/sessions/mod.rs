//! Sandboxes that are kept from one run to the next, by name.
//!
//! | File | Job |
//! |---|---|
//! | `mod.rs` | the table of sessions, and one run's exclusive use of one |
//! | `idle.rs` | moving idle sessions to disk, and ending those that have expired |
//! | `folder.rs` | the signed files in which they are kept there |
//! | `copies.rs` | forking, restoring, exporting and applying a session |
//! | `store.rs` | the trait of a store through which several hosts share their sessions |
//! | `sharing.rs` | keeping this host's copies in step with that store |

mod copies;
mod folder;
mod idle;
mod sharing;
mod store;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{OnceCell, OwnedMutexGuard};
use tokio_util::task::AbortOnDropHandle;

pub use self::copies::SessionFacts;
use self::folder::SessionFolder;
pub use self::folder::{SessionStorage, header_of};
use self::sharing::HeldLock;
pub use self::store::{
    Locking, NewState, SessionLock, SessionPlace, SessionRecord, SessionStore, SessionUpdate,
};
use crate::run::LiveSandbox;
use crate::types::RunError;

const MAX_NAME_BYTES: usize = 128;
/// The cause of a session's end is remembered until a result reports it, for this many sessions.
const MAX_END_CAUSES_KEPT: usize = 1000;
/// Unless the user sets a limit, there may be this many sessions that have to stay in memory.
const DEFAULT_MAX_UNSAVABLE: usize = 16;
/// Unless the user sets a limit, there may be this many sessions in all.
const DEFAULT_MAX_SESSIONS: usize = 20_000;

#[derive(Clone)]
pub struct Sessions(Arc<Shared>);

struct Shared {
    table: Mutex<Table>,
    max: Option<usize>,
    idle_timeout: Duration,
    storage: SessionStorage,
    /// The folder is opened when sessions are first used, since most hosts have none.
    folder: OnceCell<Arc<SessionFolder>>,
}

#[derive(Default)]
struct Table {
    entries: BTreeMap<String, Entry>,
    /// The sessions that are in memory, and could go to disk.
    loaded: BTreeSet<String>,
    /// The name of each session that has ended unnoticed, and the cause, with the newest first.
    end_causes: VecDeque<(String, String)>,
    /// The forks that have not been applied, with the newest first. A name stays here when a limit,
    /// a reset or expiry ends its sandbox, so that a retry cannot change the workspace.
    unapplied_forks: VecDeque<String>,
}

struct Entry {
    state: Arc<tokio::sync::Mutex<State>>,
    /// The number of runs that hold the session or wait for it.
    users: usize,
    last_used: Instant,
    can_be_saved: bool,
    /// Whether the last run has left no sandbox, in memory or on disk.
    is_empty: bool,
    idling: Option<AbortOnDropHandle<()>>,
}

#[derive(Default)]
struct State {
    sandbox: Option<Box<LiveSandbox>>,
    /// Whether the session's file has all of its present state.
    is_saved: bool,
    /// Which of the shared store's versions this is.
    version: Option<i64>,
}

#[derive(Debug, Serialize)]
pub struct SessionInfo {
    pub name: String,
    pub busy: bool,
    pub idle_seconds: u64,
}

/// What a caller of [`Sessions::enter`] expects of the session.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Entering {
    /// The session is made if there is none.
    Any {
        can_be_saved: bool,
    },
    Existing,
    New,
    /// The session is to be ended, if the shared store has it.
    Ending,
}

/// One run's exclusive use of a session. Runs get their leases in the order in which they asked.
pub(crate) struct SessionLease {
    sessions: Sessions,
    pub name: String,
    guard: Option<OwnedMutexGuard<State>>,
    /// Whether the run has taken the sandbox out. If the run is then dropped, the sandbox is lost
    /// with it.
    is_borrowed: bool,
    /// The session's lock in the shared store, if there is such a store.
    held: Option<HeldLock>,
    /// Whether any host had the session's state when the lock was taken.
    exists_in_store: bool,
}

fn no_room(max: usize) -> RunError {
    RunError::Busy(format!(
        "all {max} sessions are taken; reuse one, or end one by calling it with reset and no code"
    ))
}

impl Entry {
    fn new(can_be_saved: bool) -> Self {
        let (state, last_used) = (Arc::default(), Instant::now());
        Self { state, users: 0, last_used, can_be_saved, is_empty: true, idling: None }
    }
}

impl Sessions {
    pub fn new(max: Option<usize>, idle_timeout: Duration, storage: SessionStorage) -> Self {
        let (table, folder) = Default::default();
        Self(Arc::new(Shared { table, max, idle_timeout, storage, folder }))
    }

    pub fn count(&self) -> usize {
        self.0.table.lock().entries.len()
    }

    pub async fn list(&self) -> Result<Vec<SessionInfo>, RunError> {
        if let Some(store) = self.0.storage.store.clone() {
            return copies::blocking("list the sessions", move || store.list()).await;
        }
        self.folder().await;
        let info = |(name, entry): (&String, &Entry)| SessionInfo {
            name: name.clone(),
            busy: entry.users > 0,
            idle_seconds: if entry.users > 0 { 0 } else { entry.last_used.elapsed().as_secs() },
        };
        Ok(self.0.table.lock().entries.iter().map(info).collect())
    }

    /// Ends a session, after waiting for any run that holds it. Returns whether there was such a
    /// session.
    pub async fn end(&self, name: &str) -> Result<bool, RunError> {
        let entering = if self.is_shared() { Entering::Ending } else { Entering::Existing };
        let lease = match self.enter(name, entering).await {
            Err(RunError::Invalid(_) | RunError::NoSession(_)) => None,
            entered => Some(entered?),
        };
        self.0.table.lock().mark_unapplied_fork(name, false);
        let Some(mut lease) = lease else { return Ok(false) };
        let existed = lease.clear().await || lease.exists_in_store;
        lease.share().await.map(|()| existed)
    }

    fn is_shared(&self) -> bool {
        self.0.storage.store.is_some()
    }

    /// Saves the sessions that are to outlast this host, and ends the others.
    pub async fn close(&self) {
        let Some(folder) = self.0.folder.get() else { return };
        let names = Vec::from_iter(self.0.table.lock().entries.keys().cloned());
        for name in names {
            let state = self.0.table.lock().entries.get(&name).map(|entry| entry.state.clone());
            if let Some(state) = state
                && let Some(live) = &mut state.lock().await.sandbox
            {
                live.tool_state.0.close().await;
            }
            if !(folder.is_lasting && self.save(&name, true).await) {
                // The shared store keeps what it has, for the other hosts.
                if let Ok(mut lease) = self.enter_here(&name, Entering::Existing).await {
                    lease.clear().await;
                }
            }
        }
    }

    pub(crate) async fn enter(
        &self,
        name: &str,
        entering: Entering,
    ) -> Result<SessionLease, RunError> {
        let Some(store) = self.0.storage.store.clone() else {
            return self.enter_here(name, entering).await;
        };
        // Only the store knows whether the session exists. A fork must not wait for a run, though.
        let is_in_use = self.0.table.lock().entries.get(name).is_some_and(|entry| entry.users > 0);
        let here = match entering {
            Entering::Any { .. } => entering,
            Entering::New if is_in_use => entering,
            _ => Entering::Any { can_be_saved: true },
        };
        let mut lease = self.enter_here(name, here).await?;
        lease.lock_in(store, entering).await?;
        Ok(lease)
    }

    /// Enters this host's own entry of a session.
    async fn enter_here(&self, name: &str, entering: Entering) -> Result<SessionLease, RunError> {
        if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            return Err(RunError::Invalid(format!(
                "a session's name has 1 to {MAX_NAME_BYTES} printable bytes"
            )));
        }
        self.folder().await;
        let state = {
            let entries = &mut self.0.table.lock().entries;
            let can_be_saved = entering != Entering::Any { can_be_saved: false };
            match (entries.contains_key(name), entering) {
                (true, Entering::New) => return Err(RunError::SessionExists(name.into())),
                (false, Entering::Existing) => return Err(RunError::NoSession(name.into())),
                (false, _) => self.check_room(entries, can_be_saved)?,
                (true, _) => {}
            }
            let entry = entries.entry(name.to_owned()).or_insert_with(|| Entry::new(can_be_saved));
            entry.users += 1;
            entry.idling = None;
            entry.state.clone()
        };
        let mut lease = SessionLease {
            sessions: self.clone(),
            name: name.to_owned(),
            guard: None,
            is_borrowed: false,
            held: None,
            exists_in_store: false,
        };
        lease.guard = Some(state.lock_owned().await);
        Ok(lease)
    }

    fn check_room(
        &self,
        entries: &BTreeMap<String, Entry>,
        can_be_saved: bool,
    ) -> Result<(), RunError> {
        let (taken, max) = match self.0.max {
            // The shared store counts the sessions of all hosts.
            max if self.is_shared() && (can_be_saved || max.is_some()) => return Ok(()),
            Some(max) => (entries.len(), max),
            None if can_be_saved => (entries.len(), DEFAULT_MAX_SESSIONS),
            None => (
                entries.values().filter(|entry| !entry.can_be_saved).count(),
                DEFAULT_MAX_UNSAVABLE,
            ),
        };
        if taken < max {
            return Ok(());
        }
        Err(no_room(max))
    }
}

impl Table {
    fn mark_unapplied_fork(&mut self, name: &str, is_unapplied: bool) {
        self.unapplied_forks.retain(|other| other != name);
        if is_unapplied {
            self.unapplied_forks.truncate(DEFAULT_MAX_SESSIONS.max(2 * self.entries.len()));
            self.unapplied_forks.push_front(name.to_owned());
        }
    }

    fn note_end_cause(&mut self, name: String, cause: String) {
        self.end_causes.truncate(MAX_END_CAUSES_KEPT - 1);
        self.end_causes.push_front((name, cause));
    }
}

impl SessionLease {
    fn state(&mut self) -> &mut State {
        self.guard.as_mut().expect("a lease that was handed out has its guard")
    }

    fn folder(&self) -> Arc<SessionFolder> {
        self.sessions.0.folder.get().expect("entering a session opens the folder").clone()
    }

    pub fn is_unapplied_fork(&self) -> bool {
        self.peek().is_some_and(|live| live.facts.is_unapplied_fork)
            || self.sessions.0.table.lock().unapplied_forks.contains(&self.name)
    }

    /// Gives the session a sandbox that is a copy, and remembers whether that is an unapplied fork.
    fn give_copy(&mut self, copy: LiveSandbox) {
        self.sessions.0.table.lock().mark_unapplied_fork(&self.name, copy.facts.is_unapplied_fork);
        self.give_back(Some(copy));
    }

    pub fn peek(&self) -> Option<&LiveSandbox> {
        self.guard.as_ref()?.sandbox.as_deref()
    }

    /// Takes the sandbox out in order to change it. Its file is removed, since after a crash that
    /// would bring back a state from before the changes, as if they had not been made.
    pub fn take(&mut self) -> Option<LiveSandbox> {
        if std::mem::take(&mut self.state().is_saved) {
            self.folder().remove(&self.name);
        }
        if let Some(held) = &mut self.held {
            held.is_changing = true;
        }
        let taken = self.state().sandbox.take();
        self.is_borrowed = taken.is_some();
        taken.map(|sandbox| *sandbox)
    }

    pub fn give_back(&mut self, sandbox: Option<LiveSandbox>) {
        self.is_borrowed = false;
        self.state().sandbox = sandbox.map(Box::new);
    }

    /// Destroys the session's state, and returns whether it had any.
    pub async fn clear(&mut self) -> bool {
        let was_saved = self.state().is_saved;
        let ended = self.take();
        self.give_back(None);
        futures::future::OptionFuture::from(ended.map(LiveSandbox::discard)).await.is_some()
            || was_saved
    }

    /// Ends the session's sandbox if it can no longer be trusted with another call, as when it
    /// cannot hide a new credential file. The call then starts afresh, and is told why.
    pub async fn discard_if_outdated(&mut self) {
        let Some(mut kept) = self.take() else { return };
        match kept.sandbox.why_outdated().await {
            None => self.give_back(Some(kept)),
            Some(cause) => {
                self.give_back(None);
                self.note_end_cause(cause);
                kept.discard().await;
            }
        }
    }

    fn note_end_cause(&self, cause: String) {
        self.sessions.0.table.lock().note_end_cause(self.name.clone(), cause);
    }

    /// Returns why an earlier session of this name ended, if no result has said so yet.
    pub fn take_end_cause(&self) -> Option<String> {
        let end_causes = &mut self.sessions.0.table.lock().end_causes;
        Some(end_causes.remove(end_causes.iter().position(|(name, _)| *name == self.name)?)?.1)
    }
}

impl Drop for SessionLease {
    fn drop(&mut self) {
        let table = &mut *self.sessions.0.table.lock();
        if self.is_borrowed {
            table.note_end_cause(self.name.clone(), "a call was cancelled".into());
        }
        let Some(entry) = table.entries.get_mut(&self.name) else { return };
        if let Some(state) = self.guard.take() {
            let is_savable = state.sandbox.as_ref().map(|live| live.sandbox.can_be_copied());
            entry.is_empty = state.sandbox.is_none() && !state.is_saved;
            entry.can_be_saved = is_savable.unwrap_or(entry.can_be_saved);
            match is_savable {
                Some(true) => table.loaded.insert(self.name.clone()),
                _ => table.loaded.remove(&self.name),
            };
        }
        entry.users -= 1;
        entry.last_used = Instant::now();
        if entry.users > 0 {
            return;
        }
        if entry.is_empty {
            table.entries.remove(&self.name);
        } else {
            entry.idling = self.sessions.watch_idle(self.name.clone(), entry.last_used);
        }
    }
}
