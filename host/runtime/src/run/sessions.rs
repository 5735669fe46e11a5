//! Sandboxes that are kept from one run to the next, by name.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::OwnedMutexGuard;
use tokio_util::task::AbortOnDropHandle;

use crate::run::LiveSandbox;
use crate::types::RunError;

const MAX_NAME_BYTES: usize = 128;
/// Sessions whose end nobody has been told of yet.
const MAX_LOSSES_KEPT: usize = 1000;

#[derive(Clone)]
pub struct Sessions {
    table: Arc<Mutex<Table>>,
    max: usize,
    idle_timeout: Duration,
}

#[derive(Default)]
struct Table {
    entries: BTreeMap<String, Entry>,
    losses: VecDeque<(String, String)>,
}

struct Entry {
    sandbox: Arc<tokio::sync::Mutex<Option<LiveSandbox>>>,
    /// Runs that have it or wait for it.
    users: usize,
    last_used: Instant,
    expiry: Option<AbortOnDropHandle<()>>,
}

#[derive(Debug, Serialize)]
pub struct SessionInfo {
    name: String,
    busy: bool,
    idle_seconds: u64,
}

/// One run's use of a session. Runs take their turns in the order in which they came.
pub(crate) struct SessionLease {
    sessions: Sessions,
    pub name: String,
    slot: Option<OwnedMutexGuard<Option<LiveSandbox>>>,
    /// The sandbox is out, and goes down with the run if that is dropped.
    is_borrowed: bool,
}

impl Sessions {
    pub fn new(max: usize, idle_timeout: Duration) -> Self {
        Self { table: Arc::default(), max, idle_timeout }
    }

    pub fn list(&self) -> Vec<SessionInfo> {
        let info = |(name, entry): (&String, &Entry)| SessionInfo {
            name: name.clone(),
            busy: entry.users > 0,
            idle_seconds: if entry.users > 0 { 0 } else { entry.last_used.elapsed().as_secs() },
        };
        self.table.lock().entries.iter().map(info).collect()
    }

    /// Waits for a run that has it. Returns whether there was such a session.
    pub async fn end(&self, name: &str) -> bool {
        if !self.table.lock().entries.contains_key(name) {
            return false;
        }
        let Ok(mut lease) = self.enter(name).await else { return false };
        let ended = lease.take();
        lease.give_back(None);
        futures::future::OptionFuture::from(ended.map(LiveSandbox::discard)).await.is_some()
    }

    pub async fn end_all(&self) {
        for session in self.list() {
            self.end(&session.name).await;
        }
    }

    pub(crate) async fn enter(&self, name: &str) -> Result<SessionLease, RunError> {
        if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            return Err(RunError::Invalid(format!(
                "a session's name has 1 to {MAX_NAME_BYTES} printable bytes"
            )));
        }
        let sandbox = {
            let entries = &mut self.table.lock().entries;
            if entries.len() >= self.max && !entries.contains_key(name) {
                return Err(RunError::Busy(format!(
                    "all {} sessions are taken; reuse one, or end one by calling it with reset and no code",
                    self.max
                )));
            }
            let new = || Entry {
                sandbox: Arc::default(),
                users: 0,
                last_used: Instant::now(),
                expiry: None,
            };
            let entry = entries.entry(name.to_owned()).or_insert_with(new);
            (entry.users, entry.expiry) = (entry.users + 1, None);
            entry.sandbox.clone()
        };
        let mut lease = SessionLease {
            sessions: self.clone(),
            name: name.to_owned(),
            slot: None,
            is_borrowed: false,
        };
        lease.slot = Some(sandbox.lock_owned().await);
        Ok(lease)
    }

    fn expire_later(&self, name: String) -> Option<AbortOnDropHandle<()>> {
        let (table, idle_timeout) = (Arc::downgrade(&self.table), self.idle_timeout);
        let expire = async move {
            tokio::time::sleep(idle_timeout).await;
            let Some(table) = table.upgrade() else { return };
            let mut table = table.lock();
            if table.entries.get(&name).is_some_and(|entry| entry.users == 0) {
                let expired = table.entries.remove(&name);
                table.note_loss(name, format!("it expired after {idle_timeout:?} without a call"));
                tokio::task::spawn_blocking(move || drop(expired));
            }
        };
        Some(AbortOnDropHandle::new(tokio::runtime::Handle::try_current().ok()?.spawn(expire)))
    }
}

impl Table {
    fn note_loss(&mut self, name: String, cause: String) {
        self.losses.truncate(MAX_LOSSES_KEPT - 1);
        self.losses.push_front((name, cause));
    }
}

impl SessionLease {
    pub fn peek(&self) -> Option<&LiveSandbox> {
        self.slot.as_ref()?.as_ref()
    }

    pub fn take(&mut self) -> Option<LiveSandbox> {
        let taken = self.slot.as_mut()?.take();
        self.is_borrowed = taken.is_some();
        taken
    }

    pub fn give_back(&mut self, sandbox: Option<LiveSandbox>) {
        self.is_borrowed = false;
        if let Some(slot) = &mut self.slot {
            **slot = sandbox;
        }
    }

    /// Ends the session's sandbox if it can no longer be trusted with another call, as when it
    /// cannot hide a new credential file. The call then starts afresh, and is told why.
    pub async fn discard_if_outdated(&mut self) {
        let Some(mut kept) = self.take() else { return };
        match kept.sandbox.why_outdated().await {
            None => self.give_back(Some(kept)),
            Some(cause) => {
                self.give_back(None);
                self.sessions.table.lock().note_loss(self.name.clone(), cause);
                kept.discard().await;
            }
        }
    }

    /// Why an earlier session of this name ended, if no result has said so.
    pub fn take_loss(&self) -> Option<String> {
        let losses = &mut self.sessions.table.lock().losses;
        Some(losses.remove(losses.iter().position(|(name, _)| *name == self.name)?)?.1)
    }
}

impl Drop for SessionLease {
    fn drop(&mut self) {
        let mut table = self.sessions.table.lock();
        self.slot = None;
        if self.is_borrowed {
            table.note_loss(self.name.clone(), "a call was cancelled".into());
        }
        let Some(entry) = table.entries.get_mut(&self.name) else { return };
        (entry.users, entry.last_used) = (entry.users - 1, Instant::now());
        if entry.users > 0 {
            return;
        }
        if entry.sandbox.try_lock().is_ok_and(|sandbox| sandbox.is_none()) {
            table.entries.remove(&self.name);
        } else {
            entry.expiry = self.sessions.expire_later(self.name.clone());
        }
    }
}
