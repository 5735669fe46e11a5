//! What becomes of a session between its runs: it is saved, leaves the memory, and expires.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::time::sleep_until;
use tokio_util::task::AbortOnDropHandle;

use super::folder::{Header, SessionFolder};
use super::{Entry, Sessions, Shared, State};
use crate::types::RunError;

/// A session that is to survive a crash is saved after this long, and stays in memory.
const SAVE_AFTER: Duration = Duration::from_secs(1);
const UNLOAD_AFTER: Duration = Duration::from_secs(60);
/// Beyond this many sessions in memory, the one that has been idle longest goes to disk at once.
const MAX_LOADED: usize = 32;
/// If sessions cannot be saved, as on a full disk, this many may pile up in memory.
const MAX_LOADED_WITHOUT_DISK: usize = 256;
/// A longer timeout counts as this, which a clock can still add.
const MAX_TIMEOUT: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

impl Sessions {
    /// Opens the folder, and takes in the sessions that an earlier host has left there.
    pub(super) async fn folder(&self) -> &Arc<SessionFolder> {
        let open = async || {
            let (storage, timeout) = (self.0.storage.clone(), self.0.idle_timeout);
            let opened = tokio::task::spawn_blocking(move || SessionFolder::open(storage, timeout));
            let (folder, found) = opened.await.expect("opening the folder does not panic");
            for (Header { name, is_unapplied_fork, .. }, idle_for) in found {
                if is_unapplied_fork {
                    self.0.table.lock().unapplied_forks.push_back(name.clone());
                }
                if idle_for >= timeout {
                    continue;
                }
                let last_used = Instant::now().checked_sub(idle_for).unwrap_or_else(Instant::now);
                let entry = Entry {
                    state: Arc::new(State { is_saved: true, ..State::default() }.into()),
                    last_used,
                    is_empty: false,
                    idling: self.watch_idle(name.clone(), last_used),
                    ..Entry::new(true)
                };
                self.0.table.lock().entries.insert(name, entry);
            }
            Arc::new(folder)
        };
        self.0.folder.get_or_init(open).await
    }

    pub(super) fn idle_timeout(&self) -> Duration {
        self.0.idle_timeout.min(MAX_TIMEOUT)
    }

    pub(super) fn expiry_cause(&self) -> String {
        format!("it expired after {:?} without a call", self.0.idle_timeout)
    }

    /// Starts the task that looks after a session for as long as nothing uses it.
    pub(super) fn watch_idle(&self, name: String, since: Instant) -> Option<AbortOnDropHandle<()>> {
        let weak = Arc::downgrade(&self.0);
        let timeout = self.idle_timeout();
        let is_lasting = self.0.storage.folder.is_some();
        let watch = async move {
            let sessions = |weak: &Weak<Shared>| weak.upgrade().map(Sessions);
            for (delay, unloads) in [(SAVE_AFTER, false), (UNLOAD_AFTER, true)] {
                if delay < timeout && (unloads || is_lasting) {
                    sleep_until((since + delay).into()).await;
                    Box::pin(sessions(&weak)?.save(&name, unloads)).await;
                }
            }
            sleep_until((since + timeout).into()).await;
            Box::pin(sessions(&weak)?.expire(name)).await
        };
        let task = tokio::runtime::Handle::try_current().ok()?.spawn(async { _ = watch.await });
        Some(AbortOnDropHandle::new(task))
    }

    /// Writes a session to its file unless that is up to date, and with `unloads` frees its memory.
    /// Returns whether the session is saved. Once begun, the work goes on if the future is dropped.
    pub(super) async fn save(&self, name: &str, unloads: bool) -> bool {
        let state = self.0.table.lock().entries.get(name).map(|entry| entry.state.clone());
        let Some(state) = state else { return false };
        let folder = self.folder().await.clone();
        let mut state = state.lock_owned().await;
        if state.sandbox.as_ref().is_none_or(|live| !live.sandbox.can_be_copied()) {
            return state.is_saved;
        }
        // A browser cannot go to disk, so its session stays in memory.
        let is_pinned = state.sandbox.as_ref().is_some_and(|live| live.tool_state.0.is_open());
        let unloads = unloads && !is_pinned;
        let (sessions, name) = (self.clone(), name.to_owned());
        let save = move || {
            if let Err(error) = state.save(&folder, &name) {
                tracing::warn!("a session stays in memory, since it cannot be saved: {error}");
            } else if unloads {
                state.sandbox = None;
                sessions.0.table.lock().loaded.remove(&name);
                // The shared store has the file too, and may soon have a newer one.
                if sessions.is_shared() {
                    folder.remove(&name);
                    *state = State::default();
                    return true;
                }
            }
            state.is_saved
        };
        tokio::task::spawn_blocking(save).await.unwrap_or_default()
    }

    /// Moves sessions to disk until there is room in memory for one more.
    pub(crate) async fn make_room(&self) -> Result<(), RunError> {
        let (surplus, mut idle) = {
            let table = self.0.table.lock();
            let Some(surplus) = table.loaded.len().checked_sub(MAX_LOADED - 1) else {
                return Ok(());
            };
            let entries =
                table.loaded.iter().filter_map(|name| Some((table.entries.get(name)?, name)));
            let idle = entries.filter(|(entry, _)| entry.users == 0);
            let idle =
                idle.map(|(entry, name)| (entry.last_used, name.clone(), entry.state.clone()));
            (surplus, Vec::from_iter(idle))
        };
        idle.sort_by_key(|(last_used, ..)| *last_used);
        let mut freed = 0;
        for (_, name, state) in idle {
            if freed == surplus {
                return Ok(());
            }
            // A session that is locked is being used or saved, and waiting for it could deadlock.
            if state.try_lock().is_ok() {
                freed += usize::from(self.save(&name, true).await);
            }
        }
        if self.0.table.lock().loaded.len() < MAX_LOADED_WITHOUT_DISK {
            return Ok(());
        }
        Err(RunError::Busy("there are too many sessions in memory, and none can go to disk".into()))
    }

    async fn expire(&self, name: String) -> Option<()> {
        let folder = self.folder().await;
        let state = self.0.table.lock().entries.get(&name)?.state.clone();
        let mut state = state.lock_owned().await;
        let mut table = self.0.table.lock();
        if table.entries.get(&name)?.users == 0 {
            if state.is_saved {
                folder.remove(&name);
            }
            let expired = (table.entries.remove(&name), std::mem::take(&mut *state));
            table.loaded.remove(&name);
            table.note_end_cause(name, self.expiry_cause());
            tokio::task::spawn_blocking(move || drop(expired));
        }
        Some(())
    }
}
