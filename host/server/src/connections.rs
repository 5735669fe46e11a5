//! Caps the open connections, and decides which one gives way to a new one.
//!
//! Connections that have shown a token are counted apart from those that have not, so a stranger
//! can never take the room of a client. Each tenant's are counted apart too, and a tenant gets at most
//! two thirds of the room that the others leave. A connection that waits for a run is never evicted.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use futures::FutureExt;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use toolcell_runtime::{Dispatcher, TurnTaker, Turns};

use crate::App;
use crate::credentials::Credentials;
use crate::problem::Problem;

/// The server raises its soft limit on file descriptors to this, as far as the hard limit lets it.
const WANTED_DESCRIPTORS: u64 = 16 << 10;
const MAX_TOKENLESS: usize = 2048;
/// How many connections a tenant may have, beside one for each place in its queue.
const MAX_WITHOUT_RUN: usize = 1024;
/// A new connection has at least this long to show its token, however many others come after it.
const TOKEN_GRACE: Duration = Duration::from_millis(100);
/// Where there are several tenants, a connection that is in use stays for this long. Its client would
/// only connect again, and that work is done before it is known whose turn it takes.
const SHARED_GRACE: Duration = Duration::from_secs(2);
const ADMIT_RETRY_DELAY: Duration = Duration::from_millis(5);

pub struct Connections {
    dispatcher: Arc<Dispatcher>,
    max_tokenless: usize,
    max_authenticated: usize,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    next_id: u64,
    tokenless: HashMap<u64, Entry>,
    by_tenant: HashMap<Arc<str>, HashMap<u64, Entry>>,
}

struct Entry {
    /// When the connection was accepted or, once it has shown a token, when it was last used.
    since: Instant,
    /// How many runs the connection is waiting for.
    runs: usize,
    eviction: CancellationToken,
}

/// One open connection. Dropping it frees its room.
pub struct Connection {
    connections: Arc<Connections>,
    id: u64,
    eviction: CancellationToken,
    has_sent_request: AtomicBool,
    client: Mutex<Option<Client>>,
}

/// Who has sent a connection's latest request. A proxy sends those of many on one connection.
struct Client {
    tenant: Arc<str>,
    turns: Turns,
    credentials: Credentials,
    /// This task closes the connection when a stored token is revoked.
    _revocation: Option<AbortOnDropHandle<()>>,
}

/// Keeps a connection from being evicted while it waits for a run. Closing it would cancel the run,
/// or lose the run's result.
pub struct RunGuard(Arc<Connection>);

/// Closes the longest unused connection that waits for no run and has been unused for at least
/// `grace`. Returns whether there was one.
fn evict_oldest(entries: &mut HashMap<u64, Entry>, grace: Duration) -> bool {
    let now = Instant::now();
    let evictable =
        entries.iter().filter(|(_, entry)| entry.runs == 0 && now - entry.since >= grace);
    let oldest = evictable.min_by_key(|(_, entry)| entry.since).map(|(id, _)| *id);
    let Some(entry) = oldest.and_then(|id| entries.remove(&id)) else { return false };
    entry.eviction.cancel();
    true
}

impl Table {
    fn authenticated(&mut self, id: u64) -> Option<&mut Entry> {
        self.by_tenant.values_mut().find_map(|entries| entries.get_mut(&id))
    }

    fn remove(&mut self, id: u64) -> Option<Entry> {
        self.by_tenant
            .values_mut()
            .chain([&mut self.tokenless])
            .find_map(|entries| entries.remove(&id))
    }
}

impl Connections {
    /// Sets the caps so that three eighths of the process's file descriptors stay free for
    /// sandboxes, tools and the journal.
    pub fn new(dispatcher: Arc<Dispatcher>) -> io::Result<Arc<Self>> {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let wanted = soft.max(hard.min(WANTED_DESCRIPTORS));
        let descriptors =
            setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).map_or(soft, |()| wanted);
        let descriptors = usize::try_from(descriptors).unwrap_or(usize::MAX);
        Ok(Arc::new(Self {
            dispatcher,
            max_tokenless: (descriptors / 8).min(MAX_TOKENLESS),
            max_authenticated: descriptors / 2,
            table: Mutex::default(),
        }))
    }

    /// Registers a connection that has just been accepted, and waits for room if there is none.
    pub async fn admit(self: &Arc<Self>) -> Arc<Connection> {
        loop {
            if let Some(connection) = self.try_admit() {
                return Arc::new(connection);
            }
            tokio::time::sleep(ADMIT_RETRY_DELAY).await;
        }
    }

    fn try_admit(self: &Arc<Self>) -> Option<Connection> {
        let mut table = self.table.lock();
        let is_full = table.tokenless.len() >= self.max_tokenless;
        if is_full && !evict_oldest(&mut table.tokenless, TOKEN_GRACE) {
            return None;
        }
        table.next_id += 1;
        let id = table.next_id;
        let eviction = CancellationToken::new();
        let entry = Entry { since: Instant::now(), runs: 0, eviction: eviction.clone() };
        table.tokenless.insert(id, entry);
        drop(table);
        if is_full {
            self.note_refusal("too many connections have shown no token, so the oldest was closed");
        }
        let (has_sent_request, client) = Default::default();
        Some(Connection { connections: self.clone(), id, eviction, has_sent_request, client })
    }

    pub fn note_refusal(&self, reason: &'static str) {
        self.dispatcher.refusals.note(reason);
    }
}

impl Connection {
    /// Completes when the connection must be closed to make room for another.
    pub async fn evicted(&self) {
        self.eviction.cancelled().await;
    }

    pub fn note_request(&self) {
        self.has_sent_request.store(true, Relaxed);
    }

    pub fn has_sent_request(&self) -> bool {
        self.has_sent_request.load(Relaxed)
    }

    pub fn note_refusal(&self, reason: &'static str) {
        self.connections.note_refusal(reason);
    }

    /// Gives `taker` to the tenant whose work this connection now does, and returns it.
    pub fn update_taker<'a>(&self, taker: &'a mut Option<TurnTaker>) -> Option<&'a mut TurnTaker> {
        if let Some(Client { turns, .. }) = &*self.client.lock()
            && !taker.as_ref().is_some_and(|taker| taker.is_of(turns))
        {
            *taker = Some(turns.taker());
        }
        taker.as_mut()
    }

    /// Notes that a request on this connection has shown a token of this tenant. If the tenant's
    /// connections are at their cap and none can be closed, this one stays among the tokenless. It can
    /// still cancel or approve those runs from there.
    pub fn authenticate(&self, app: &App, credentials: &Credentials) {
        self.set_client(app, credentials);
        let mut table = self.connections.table.lock();
        let own = table.by_tenant.entry(app.tenant.clone()).or_default();
        if let Some(entry) = own.get_mut(&self.id) {
            entry.since = Instant::now();
            return;
        }
        let (own, all) = (own.len(), table.by_tenant.values().map(HashMap::len).sum());
        let free = self.connections.max_authenticated.saturating_sub(all);
        let is_shared = app.dispatcher.slots().is_shared();
        let is_full = free == 0
            || own >= app.queue_places + MAX_WITHOUT_RUN
            || (is_shared && own > 2 * (free - 1));
        let Some(entry) = table.remove(self.id) else { return };
        let entry = Entry { since: Instant::now(), runs: 0, ..entry };
        let own = table.by_tenant.entry(app.tenant.clone()).or_default();
        let grace = if is_shared { SHARED_GRACE } else { Duration::ZERO };
        if is_full && !evict_oldest(own, grace) {
            table.tokenless.insert(self.id, entry);
            return;
        }
        own.insert(self.id, entry);
        drop(table);
        if is_full {
            self.note_refusal("there are too many connections, so the longest unused was closed");
        }
    }

    fn set_client(&self, app: &App, credentials: &Credentials) {
        let mut client = self.client.lock();
        let is_same = |client: &Client| {
            client.tenant == app.tenant && client.credentials.has_same_stored_tokens(credentials)
        };
        if client.as_ref().is_some_and(is_same) {
            return;
        }
        let watch = || {
            let (revoked, eviction) = (credentials.clone().revoked(), self.eviction.clone());
            AbortOnDropHandle::new(tokio::spawn(revoked.map(move |()| eviction.cancel())))
        };
        *client = Some(Client {
            tenant: app.tenant.clone(),
            turns: app.dispatcher.slots().turns().clone(),
            credentials: credentials.clone(),
            _revocation: credentials.has_stored_token().then(watch),
        });
    }

    /// Protects this connection from eviction until the guard is dropped. It fails with 429 if the
    /// connection found no room among the authenticated ones.
    pub fn hold_for_run(self: &Arc<Self>) -> Result<RunGuard, Problem> {
        if let Some(entry) = self.connections.table.lock().authenticated(self.id) {
            entry.runs += 1;
            return Ok(RunGuard(self.clone()));
        }
        self.note_refusal("every connection waits for a run; see ulimit -n");
        let why = "the server has no room for another connection; try again shortly";
        Err(Problem(StatusCode::TOO_MANY_REQUESTS, why.into()))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.connections.table.lock().remove(self.id);
    }
}

impl Drop for RunGuard {
    fn drop(&mut self) {
        let Connection { connections, id, .. } = &*self.0;
        if let Some(entry) = connections.table.lock().authenticated(*id) {
            entry.runs = entry.runs.saturating_sub(1);
            entry.since = Instant::now();
        }
    }
}
