//! Opens a node's sessions, and lends a bounded number of them to all its tenants.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::runtime::{Builder, Runtime};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::session::Session;
use super::{DatabaseUrl, tls};
use crate::sql::{Error, Result};

/// The lease has one more session, so that a busy pool cannot delay its renewal.
pub const MAX_SESSIONS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A statement may take this much longer than a lease, so that it outlasts a stopped node's locks.
const STATEMENT_MARGIN: Duration = Duration::from_secs(10);
/// The client waits this much longer than the server lets a statement take.
const REPLY_MARGIN: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub struct Pool {
    pub url: DatabaseUrl,
    pub lease: Duration,
    /// The start of the `application_name` of each of this node's sessions.
    pub node_name: String,
    driver: OnceLock<Result<Driver, String>>,
    sessions: Mutex<Sessions>,
    returned: Condvar,
    has_connected: AtomicBool,
    /// The first and the latest of the attempts to connect that have failed in a row.
    outage: Mutex<Option<(Instant, Instant)>>,
}

struct Driver {
    runtime: Runtime,
    tls: MakeRustlsConnect,
}

#[derive(Default)]
struct Sessions {
    idle: Vec<Session>,
    lent: usize,
}

/// A session that goes back to the pool when it is dropped, unless it is broken.
pub struct Lent {
    pool: Arc<Pool>,
    session: Option<Session>,
}

/// Spaces the attempts at one request, and ends them after a lease.
pub struct Attempts<'a> {
    pool: &'a Pool,
    first_failure: Option<Instant>,
    pause: Duration,
}

impl Pool {
    pub fn new(url: DatabaseUrl, lease: Duration) -> Self {
        Self {
            url,
            lease,
            node_name: format!("toolcell {:016x}", rand::random::<u64>()),
            driver: OnceLock::new(),
            sessions: Mutex::default(),
            returned: Condvar::new(),
            has_connected: AtomicBool::new(false),
            outage: Mutex::default(),
        }
    }

    fn driver(&self) -> Result<&Driver> {
        let start = || -> Result<Driver, Box<dyn std::error::Error>> {
            let tls = tls::connector(&self.url)?;
            let mut runtime = Builder::new_multi_thread();
            runtime.worker_threads(1).thread_name("postgres").enable_all();
            Ok(Driver { runtime: runtime.build()?, tls })
        };
        let driver = self.driver.get_or_init(|| start().map_err(|why| why.to_string()));
        driver.as_ref().map_err(|why| Error::Sql(why.clone()))
    }

    pub fn session_name(&self, id: i64) -> String {
        format!("{} {id:x}", self.node_name)
    }

    /// Opens a session that is not counted in the pool. It can write only in a transaction that says
    /// so, which keeps a stray statement from getting round the fence.
    pub fn connect(&self) -> Result<Session> {
        let Driver { runtime, tls } = self.driver()?;
        let id = rand::random();
        let mut config = self.url.config.clone();
        config.application_name(self.session_name(id));
        let timeout = config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        config.connect_timeout(timeout.min(self.lease));
        let timeout = timeout * config.get_hosts().len().max(1) as u32;
        let connected = Session::connect(id, config, tls.clone(), runtime.handle(), timeout);
        let mut session = connected.inspect_err(|_| {
            let (since, now) = (self.down_since(), Instant::now());
            *self.outage.lock() = Some((since.unwrap_or(now), now));
        })?;
        let statement_timeout = self.lease + STATEMENT_MARGIN;
        // A commit that a crash of the server takes back would leave a gap in a run's record.
        session.run_script(&format!(
            "SET statement_timeout = {}; SET idle_in_transaction_session_timeout = {};
             SET default_transaction_read_only = on; SET client_min_messages = error; SET jit = off;
             SET default_transaction_isolation = 'read committed'; SET tcp_keepalives_idle = 60;
             SELECT set_config('synchronous_commit', 'on', false)
             WHERE current_setting('synchronous_commit') = 'off'",
            statement_timeout.as_millis(),
            self.lease.as_millis(),
        ))?;
        session.timeout = statement_timeout + REPLY_MARGIN;
        self.has_connected.store(true, Ordering::Relaxed);
        *self.outage.lock() = None;
        Ok(session)
    }

    /// Returns when the present outage began. A failure that no other has followed for a lease is
    /// over, since the node would have tried to renew its lease meanwhile.
    fn down_since(&self) -> Option<Instant> {
        let outage = self.outage.lock().filter(|(_, latest)| latest.elapsed() < self.lease);
        outage.map(|(first, _)| first)
    }

    /// Makes `schema` the one in which the session's statements find their tables.
    pub fn enter(&self, session: &mut Session, schema: &str) -> Result<()> {
        if session.schema != schema {
            session.schema.clear();
            session.run_script(&format!("SET search_path = {}", self.url.search_path(schema)))?;
            session.schema = schema.into();
        }
        Ok(())
    }

    /// Lends a session that is in `schema`, and waits for one if all are lent.
    pub fn lend(self: &Arc<Self>, schema: &str) -> Result<Lent> {
        let mut sessions = self.sessions.lock();
        let patience = self.lease + STATEMENT_MARGIN;
        self.returned.wait_while_for(&mut sessions, |all| all.lent >= MAX_SESSIONS, patience);
        if sessions.lent >= MAX_SESSIONS {
            let why = format!("all {MAX_SESSIONS} connections have been busy for {patience:.0?}");
            return Err(Error::Locked(why));
        }
        sessions.lent += 1;
        sessions.idle.retain(Session::is_usable);
        // A change of schema costs a round trip, and the server plans each statement anew.
        let idle = match sessions.idle.iter().rposition(|session| session.schema == schema) {
            Some(index) => Some(sessions.idle.remove(index)),
            None => (!sessions.idle.is_empty()).then(|| sessions.idle.remove(0)),
        };
        drop(sessions);
        let mut lent = Lent { pool: self.clone(), session: idle };
        if lent.session.is_none() {
            lent.session = Some(self.connect()?);
        }
        self.enter(&mut lent, schema)?;
        Ok(lent)
    }

    pub fn attempts(&self) -> Attempts<'_> {
        Attempts { pool: self, first_failure: None, pause: FIRST_PAUSE }
    }

    /// Repeats a request that does no harm if it is made twice, while the server is out of reach.
    pub fn retry<T>(&self, mut request: impl FnMut() -> Result<T>) -> Result<T> {
        let mut attempts = self.attempts();
        loop {
            match request() {
                Err(error) => attempts.pause_after(error)?,
                done => return done,
            }
        }
    }
}

impl Attempts<'_> {
    /// Waits before the next attempt, or returns the error if there should be none. A server that has
    /// never answered is not waited for, since the URL is likelier to be wrong.
    pub fn pause_after(&mut self, error: Error) -> Result<()> {
        let pool = self.pool;
        if !matches!(error, Error::Unreachable(_) | Error::Conflict(_)) {
            return Err(error);
        }
        let first = *self.first_failure.get_or_insert_with(Instant::now);
        let since = pool.down_since().map_or(first, |down| down.min(first));
        if since.elapsed() > pool.lease || !pool.has_connected.load(Ordering::Relaxed) {
            return Err(error);
        }
        tracing::debug!("a request to {} is repeated: {error}", pool.url);
        std::thread::sleep(self.pause.mul_f64(0.5 + rand::random::<f64>()));
        self.pause = LONGEST_PAUSE.min(2 * self.pause);
        Ok(())
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // Dropping a runtime blocks, which is forbidden within another.
        if let Some(Ok(driver)) = self.driver.take() {
            driver.runtime.shutdown_background();
        }
    }
}

impl Deref for Lent {
    type Target = Session;

    fn deref(&self) -> &Session {
        self.session.as_ref().expect("a session is lent only once it is open")
    }
}

impl DerefMut for Lent {
    fn deref_mut(&mut self) -> &mut Session {
        self.session.as_mut().expect("a session is lent only once it is open")
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let mut sessions = self.pool.sessions.lock();
        sessions.lent -= 1;
        match self.session.take() {
            Some(session) if session.is_usable() => sessions.idle.push(session),
            // What has broken one session has probably broken the idle ones too.
            Some(_) => sessions.idle.clear(),
            None => {}
        }
        self.pool.returned.notify_one();
    }
}
