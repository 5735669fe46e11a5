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
/// The cause of a session's end is remembered until a result reports it, for this many sessions.
const MAX_END_CAUSES_KEPT: usize = 1000;

#[derive(Clone)]
pub struct Sessions {
    table: Arc<Mutex<Table>>,
    max: usize,
    idle_timeout: Duration,
}

#[derive(Default)]
struct Table {
    entries: BTreeMap<String, Entry>,
    /// The name of each session that has ended unnoticed, and the cause, with the newest first.
    end_causes: VecDeque<(String, String)>,
}

struct Entry {
    sandbox: Arc<tokio::sync::Mutex<Option<LiveSandbox>>>,
    /// The number of runs that hold the session or wait for it.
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

/// One run's exclusive use of a session. Runs get their leases in the order in which they asked.
pub(crate) struct SessionLease {
    sessions: Sessions,
    pub name: String,
    guard: Option<OwnedMutexGuard<Option<LiveSandbox>>>,
    /// Whether the run has taken the sandbox out. If the run is then dropped, the sandbox is lost
    /// with it.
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

    /// Ends a session, after waiting for any run that holds it. Returns whether there was such a
    /// session.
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
            entry.users += 1;
            entry.expiry = None;
            entry.sandbox.clone()
        };
        let mut lease = SessionLease {
            sessions: self.clone(),
            name: name.to_owned(),
            guard: None,
            is_borrowed: false,
        };
        lease.guard = Some(sandbox.lock_owned().await);
        Ok(lease)
    }

    fn expire_later(&self, name: String) -> Option<AbortOnDropHandle<()>> {
        let table = Arc::downgrade(&self.table);
        let idle_timeout = self.idle_timeout;
        let expire = async move {
            tokio::time::sleep(idle_timeout).await;
            let Some(table) = table.upgrade() else { return };
            let mut table = table.lock();
            if table.entries.get(&name).is_some_and(|entry| entry.users == 0) {
                let expired = table.entries.remove(&name);
                table.note_end_cause(
                    name,
                    format!("it expired after {idle_timeout:?} without a call"),
                );
                tokio::task::spawn_blocking(move || drop(expired));
            }
        };
        Some(AbortOnDropHandle::new(tokio::runtime::Handle::try_current().ok()?.spawn(expire)))
    }
}

impl Table {
    fn note_end_cause(&mut self, name: String, cause: String) {
        self.end_causes.truncate(MAX_END_CAUSES_KEPT - 1);
        self.end_causes.push_front((name, cause));
    }
}

impl SessionLease {
    pub fn peek(&self) -> Option<&LiveSandbox> {
        self.guard.as_ref()?.as_ref()
    }

    pub fn take(&mut self) -> Option<LiveSandbox> {
        let taken = self.guard.as_mut()?.take();
        self.is_borrowed = taken.is_some();
        taken
    }

    pub fn give_back(&mut self, sandbox: Option<LiveSandbox>) {
        self.is_borrowed = false;
        if let Some(guard) = &mut self.guard {
            **guard = sandbox;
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
                self.sessions.table.lock().note_end_cause(self.name.clone(), cause);
                kept.discard().await;
            }
        }
    }

    /// Returns why an earlier session of this name ended, if no result has said so yet.
    pub fn take_end_cause(&self) -> Option<String> {
        let end_causes = &mut self.sessions.table.lock().end_causes;
        Some(end_causes.remove(end_causes.iter().position(|(name, _)| *name == self.name)?)?.1)
    }
}

impl Drop for SessionLease {
    fn drop(&mut self) {
        let mut table = self.sessions.table.lock();
        self.guard = None;
        if self.is_borrowed {
            table.note_end_cause(self.name.clone(), "a call was cancelled".into());
        }
        let Some(entry) = table.entries.get_mut(&self.name) else { return };
        entry.users -= 1;
        entry.last_used = Instant::now();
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
