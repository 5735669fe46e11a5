//! Caps the open connections, and decides which one gives way to a new one.
//!
//! Connections that have shown a token are counted apart from those that have not, so a stranger
//! can never take the room of a client. A connection that waits for a run is never evicted.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use nix::sys::resource::{Resource, getrlimit};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use toolcell_runtime::Dispatcher;

use crate::problem::Problem;

const MAX_TOKENLESS: usize = 512;
/// How many connections with a token there may be, beside one for each place in the queue.
const MAX_WITHOUT_RUN: usize = 1024;
/// A new connection has at least this long to show its token, however many others come after it.
const TOKEN_GRACE: Duration = Duration::from_millis(100);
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
    authenticated: HashMap<u64, Entry>,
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
}

/// Keeps a connection from being evicted while it waits for a run. Closing it would cancel the run,
/// or lose the run's result.
pub struct RunGuard(Arc<Connection>);

/// Closes the longest unused connection that waits for no run and has been unused for at least
/// `grace`. Returns whether there was one.
fn evict_oldest(entries: &mut HashMap<u64, Entry>, grace: Duration) -> bool {
    let evictable =
        entries.iter().filter(|(_, entry)| entry.runs == 0 && entry.since.elapsed() >= grace);
    let oldest = evictable.min_by_key(|(_, entry)| entry.since).map(|(id, _)| *id);
    let Some(entry) = oldest.and_then(|id| entries.remove(&id)) else { return false };
    entry.eviction.cancel();
    true
}

impl Connections {
    /// Sets the caps so that three eighths of the process's file descriptors stay free for
    /// sandboxes, tools and the journal.
    pub fn new(dispatcher: Arc<Dispatcher>, queue_places: usize) -> io::Result<Arc<Self>> {
        let (descriptors, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let descriptors = usize::try_from(descriptors).unwrap_or(usize::MAX);
        Ok(Arc::new(Self {
            dispatcher,
            max_tokenless: (descriptors / 8).min(MAX_TOKENLESS),
            max_authenticated: (descriptors / 2).min(queue_places + MAX_WITHOUT_RUN),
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
        let has_sent_request = AtomicBool::new(false);
        Some(Connection { connections: self.clone(), id, eviction, has_sent_request })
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

    /// Notes that a request on this connection has shown a token. If the authenticated connections
    /// are at their cap and all wait for runs, this one stays among the tokenless. It can still
    /// cancel or approve those runs from there.
    pub fn authenticate(&self) {
        let mut table = self.connections.table.lock();
        if let Some(entry) = table.authenticated.get_mut(&self.id) {
            entry.since = Instant::now();
            return;
        }
        let is_full = table.authenticated.len() >= self.connections.max_authenticated;
        if is_full && !evict_oldest(&mut table.authenticated, Duration::ZERO) {
            return;
        }
        if let Some(entry) = table.tokenless.remove(&self.id) {
            table.authenticated.insert(self.id, Entry { since: Instant::now(), ..entry });
        }
        drop(table);
        if is_full {
            self.note_refusal("there are too many connections, so the longest unused was closed");
        }
    }

    /// Protects this connection from eviction until the guard is dropped. It fails with 429 if the
    /// connection found no room among the authenticated ones.
    pub fn hold_for_run(self: &Arc<Self>) -> Result<RunGuard, Problem> {
        if let Some(entry) = self.connections.table.lock().authenticated.get_mut(&self.id) {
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
        let mut table = self.connections.table.lock();
        table.tokenless.remove(&self.id);
        table.authenticated.remove(&self.id);
    }
}

impl Drop for RunGuard {
    fn drop(&mut self) {
        let Connection { connections, id, .. } = &*self.0;
        if let Some(entry) = connections.table.lock().authenticated.get_mut(id) {
            entry.runs -= 1;
            entry.since = Instant::now();
        }
    }
}
