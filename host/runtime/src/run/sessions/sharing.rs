//! Keeps this host's copy of a session in step with the store that several hosts share.
//!
//! A run holds the session's lock in the store, and stores the new state before it returns its
//! result. The copy in memory serves the next run only if the store still has its version.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::copies::blocking;
use super::store::{
    Locking, NewState, SessionLock, SessionPlace, SessionRecord, SessionStore, SessionUpdate,
};
use super::{DEFAULT_MAX_SESSIONS, Entering, SessionLease, no_room};
use crate::types::RunError;

/// The pause before another try for a lock starts with the first time, and doubles up to the second.
const LOCK_PAUSES: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(200)];
/// A session that is to be new waits only this long for its lock. A fork holds its parent meanwhile,
/// so two forks could wait for each other.
const MAX_WAIT_OF_NEW: Duration = Duration::from_secs(1);
const UNLOCK_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// A lock in the store, which is given up when this is dropped.
pub(super) struct HeldLock {
    store: Arc<dyn SessionStore>,
    lock: SessionLock,
    record: SessionRecord,
    /// Whether the store may have the lock. That is so from the request on, whose reply can be lost.
    may_be_held: bool,
    /// Whether the holder has begun to change the session.
    pub is_changing: bool,
}

impl Drop for HeldLock {
    fn drop(&mut self) {
        let runtime = tokio::runtime::Handle::try_current().ok().filter(|_| self.may_be_held);
        let Some(runtime) = runtime else { return };
        let (store, lock, was_cut_off) = (self.store.clone(), self.lock.clone(), self.is_changing);
        let unlock = move || store.unlock(&lock, was_cut_off);
        // Other hosts wait for the lock for as long as this one lives, so it must not be forgotten.
        runtime.spawn(async move {
            while blocking("unlock the session", unlock.clone()).await.is_err() {
                tokio::time::sleep(UNLOCK_RETRY_INTERVAL).await;
            }
        });
    }
}

impl SessionLease {
    /// Waits for the session's lock in the store, and drops this host's copy if that is out of date.
    pub(super) async fn lock_in(
        &mut self,
        store: Arc<dyn SessionStore>,
        entering: Entering,
    ) -> Result<(), RunError> {
        let held = self.wait_for_lock(store, entering).await?;
        let SessionRecord { place, version, is_unapplied_fork, was_cut_off, .. } = held.record;
        let has_state = !matches!(place, SessionPlace::Nowhere | SessionPlace::Expired);
        let was_here = has_state && self.state().version == version;
        if !was_here {
            self.clear().await;
            self.state().version = None;
        }
        let exists = self.peek().is_some()
            || place == SessionPlace::Store
            || (place == SessionPlace::Host && !was_here && !was_cut_off);
        // What this host remembers of the session's end may be older than another host's calls.
        let own_cause = self.take_end_cause().filter(|_| was_here);
        let end_cause = match place {
            _ if exists => None,
            SessionPlace::Expired => Some(self.sessions.expiry_cause()),
            SessionPlace::DeadHost => Some("the node that had it has stopped".into()),
            _ => own_cause.or(was_cut_off.then(|| "a call was cut off".into())),
        };
        if let Some(cause) = end_cause {
            self.note_end_cause(cause);
        }
        self.sessions.0.table.lock().mark_unapplied_fork(&self.name, is_unapplied_fork);
        self.exists_in_store = exists;
        self.held = Some(held);
        match entering {
            Entering::New if exists => Err(RunError::SessionExists(self.name.clone())),
            Entering::Existing if !exists => Err(RunError::NoSession(self.name.clone())),
            _ => Ok(()),
        }
    }

    async fn wait_for_lock(
        &mut self,
        store: Arc<dyn SessionStore>,
        entering: Entering,
    ) -> Result<HeldLock, RunError> {
        let may_create = matches!(entering, Entering::Any { .. } | Entering::New);
        let max = may_create.then(|| self.sessions.0.max.unwrap_or(DEFAULT_MAX_SESSIONS));
        let (began, mut pause) = (Instant::now(), LOCK_PAUSES[0]);
        loop {
            let (store, folder) = (store.clone(), self.folder());
            let lock = SessionLock { name: self.name.clone(), number: rand::random() };
            // The guard is made on the thread, so that it gives the lock up if the run is dropped.
            let try_lock = move || {
                folder.learn_key(|| store.signing_secret())?;
                let record = SessionRecord::default();
                let mut held =
                    HeldLock { store, lock, record, may_be_held: true, is_changing: false };
                let locking = held.store.lock(&held.lock, max)?;
                held.may_be_held = matches!(locking, Locking::Locked(_));
                io::Result::Ok((held, locking))
            };
            match blocking("lock the session", try_lock).await? {
                (mut held, Locking::Locked(record)) => {
                    held.record = record;
                    return Ok(held);
                }
                (_, Locking::NoRoom) => return Err(no_room(max.unwrap_or_default())),
                _ if entering == Entering::New && began.elapsed() > MAX_WAIT_OF_NEW => {
                    return Err(RunError::SessionExists(self.name.clone()));
                }
                _ => tokio::time::sleep(pause).await,
            }
            pause = (pause * 2).min(LOCK_PAUSES[1]);
        }
    }

    /// Brings the session's file from the store, unless this host has the present state. Fails if
    /// the state is out of this host's reach.
    pub(super) async fn fetch(&mut self) -> Result<(), RunError> {
        let is_here = self.peek().is_some() || self.state().is_saved;
        let Some(held) = self.held.as_ref().filter(|_| self.exists_in_store && !is_here) else {
            return Ok(());
        };
        let name = &self.name;
        if held.record.place != SessionPlace::Store {
            return Err(RunError::SessionElsewhere(name.clone()));
        }
        if held.record.grants != self.sessions.0.storage.grants {
            return Err(RunError::Invalid(format!(
                "the session {name:?} was started with other grants than this node has, so it \
                 cannot go on here; use another name, or call it with reset"
            )));
        }
        let (store, lock, version) = (held.store.clone(), held.lock.clone(), held.record.version);
        let folder = self.folder();
        let download = move || {
            let mut draft = folder.draft()?;
            store.read(&lock, &mut draft).map(|()| draft)
        };
        // The file gets its name only here, since a dropped run's download may end at any time.
        let draft = blocking("fetch the session", download).await?;
        let kept = self.folder().keep(draft, &self.name);
        kept.map_err(toolcell_core::BackendError::while_trying("keep the session"))?;
        let state = self.state();
        (state.is_saved, state.version) = (true, version);
        Ok(())
    }

    /// Ends a session whose sandbox another host has. That host drops it at its next look.
    pub async fn end_elsewhere(&mut self) -> Result<(), RunError> {
        let Some(held) = self.held.take() else { return Ok(()) };
        let end = move || {
            let (state, idle_timeout) = (NewState::Nothing, Duration::ZERO);
            let update =
                SessionUpdate { state, grants: "", is_unapplied_fork: false, idle_timeout };
            held.store.store(&held.lock, update)
        };
        blocking("end the session", end).await
    }

    /// Returns a warning if the session goes on from before a call whose end was never stored.
    pub fn cut_off_warning(&self) -> Option<String> {
        let was_cut_off = self.held.as_ref().is_some_and(|held| held.record.was_cut_off);
        (was_cut_off && self.exists_in_store).then(|| {
            "An earlier call of the session was cut off. The variables and private files are as \
             they were before that call."
                .into()
        })
    }

    /// Ends the lease, and first puts the session's present state in the store if there is one.
    /// Once begun, the work goes on if the future is dropped.
    pub async fn share(mut self) -> Result<(), RunError> {
        let Some(mut held) = self.held.take() else { return Ok(()) };
        held.is_changing = true;
        let share = move || {
            let stored = self.store_state(&held);
            held.may_be_held = stored.is_err();
            // The next run must not go on from a state that the other hosts do not have.
            self.state().version = stored.is_ok().then_some(held.lock.number);
            stored
        };
        blocking("store the session", share).await
    }

    /// This call blocks.
    fn store_state(&mut self, held: &HeldLock) -> io::Result<()> {
        let (folder, name) = (self.folder(), self.name.clone());
        let mut file;
        let state = match self.peek() {
            None => NewState::Nothing,
            Some(live) if live.sandbox.can_be_copied() || live.facts.has_only_files => {
                self.state().save(&folder, &name)?;
                file = File::open(folder.path(&name)?)?;
                NewState::File(&mut file)
            }
            Some(_) => NewState::OnThisHost,
        };
        let update = SessionUpdate {
            state,
            grants: &self.sessions.0.storage.grants,
            is_unapplied_fork: self.is_unapplied_fork(),
            idle_timeout: self.sessions.idle_timeout(),
        };
        held.store.store(&held.lock, update)
    }
}
