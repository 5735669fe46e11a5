//! The thread that writes the audit log. It stores many events in one commit, so that a run waits
//! for none of them.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use parking_lot::Mutex;

use super::audit_rows::{Stamped, Trimmer};
use super::{AccessError, Database, Event, EventKind};
use crate::Storage;
use crate::sql::{self, Connection};

const WRITE_INTERVAL: Duration = Duration::from_millis(200);
/// This many events wait while the database is out of reach. Further ones are only counted.
const MAX_UNWRITTEN: usize = 50_000;
/// Anybody can cause a refusal, so only this many in a minute are logged for each caller.
const MAX_REFUSALS: u32 = 60;
const REFUSAL_PERIOD: Duration = Duration::from_secs(60);

type Request = Box<dyn FnOnce(&mut Database, &mut Trimmer) + Send>;

pub(super) struct AuditThread {
    storage: Storage,
    max_entries: u32,
    unwritten: Arc<Mutex<Unwritten>>,
    running: OnceLock<(Sender<Request>, Option<JoinHandle<()>>)>,
}

#[derive(Default)]
struct Unwritten {
    events: Vec<Stamped>,
    /// How many events of each tenant have found no room.
    lost: HashMap<Arc<str>, u64>,
    refusals: HashMap<(Arc<str>, Option<String>), Refusals>,
}

/// One caller's refusals in the current period.
struct Refusals {
    since: Instant,
    count: u32,
}

impl Unwritten {
    fn add(&mut self, stamped: Stamped) {
        if stamped.event.kind == EventKind::Refusal {
            let caller = (stamped.tenant.clone(), stamped.event.who.clone());
            let new = || Refusals { since: Instant::now(), count: 0 };
            let refusals = self.refusals.entry(caller).or_insert_with(new);
            refusals.count = refusals.count.saturating_add(1);
            if refusals.count > MAX_REFUSALS {
                return;
            }
        }
        if self.events.len() < MAX_UNWRITTEN {
            self.events.push(stamped);
        } else {
            *self.lost.entry(stamped.tenant).or_default() += 1;
        }
    }

    /// Takes the events, with one more for each group that was left out. Periods of refusals end
    /// once they have lasted for `period`.
    fn take(&mut self, period: Duration) -> Vec<Stamped> {
        let mut events = std::mem::take(&mut self.events);
        let left_out =
            |kind, count: u64| Event::new(kind, "audit.left_out").with("count", &count.to_string());
        for ((tenant, who), Refusals { count, .. }) in
            self.refusals.extract_if(|_, refusals| refusals.since.elapsed() >= period)
        {
            if count > MAX_REFUSALS {
                let event = left_out(EventKind::Refusal, (count - MAX_REFUSALS).into());
                events.push(Stamped::now(tenant, Event { who, ..event }));
            }
        }
        if events.len() < MAX_UNWRITTEN {
            let lost = self.lost.drain();
            events.extend(
                lost.map(|(tenant, count)| {
                    Stamped::now(tenant, left_out(EventKind::Activity, count))
                }),
            );
        }
        events
    }
}

impl AuditThread {
    pub fn new(storage: Storage, max_entries: u32) -> Self {
        Self { storage, max_entries, unwritten: Arc::default(), running: OnceLock::new() }
    }

    pub fn is_started(&self) -> bool {
        self.running.get().is_some()
    }

    /// Starts the thread at its first use. If it cannot be started, every request fails.
    fn requests(&self) -> &Sender<Request> {
        let start = || {
            let (sender, requests) = channel();
            let (database, trimmer) =
                (Database::new(self.storage.clone()), Trimmer::new(self.max_entries));
            let unwritten = self.unwritten.clone();
            let builder = std::thread::Builder::new().name("toolcell-audit".into());
            (sender, builder.spawn(move || serve(database, trimmer, &unwritten, requests)).ok())
        };
        &self.running.get_or_init(start).0
    }

    pub fn note(&self, stamped: Stamped) {
        self.requests();
        self.unwritten.lock().add(stamped);
    }

    /// Does `work` after all earlier events have been written.
    pub async fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection, &mut Trimmer) -> sql::Result<T> + Send + 'static,
    ) -> Result<T, AccessError> {
        let (reply, answer) = oneshot::channel();
        let request: Request = Box::new(move |database, trimmer| {
            reply.send(database.with(|connection| work(connection, trimmer))).ok();
        });
        self.requests().send(request).ok();
        answer.await.unwrap_or_else(|_| Err(AccessError("the audit log's thread is gone".into())))
    }
}

impl Drop for AuditThread {
    fn drop(&mut self) {
        if let Some((requests, Some(thread))) = self.running.take() {
            drop(requests);
            thread.join().ok();
        }
    }
}

fn serve(
    mut database: Database,
    mut trimmer: Trimmer,
    unwritten: &Mutex<Unwritten>,
    requests: Receiver<Request>,
) {
    let mut is_failing = false;
    loop {
        let request = requests.recv_timeout(WRITE_INTERVAL);
        let is_last = matches!(request, Err(RecvTimeoutError::Disconnected));
        let mut events =
            unwritten.lock().take(if is_last { Duration::ZERO } else { REFUSAL_PERIOD });
        if !events.is_empty() {
            let written = database.with(|connection| {
                connection.write(false, || trimmer.insert_all(connection, &events))
            });
            if let Err(error) = &written {
                if !is_failing {
                    tracing::warn!("the audit log is not being written: {error}");
                }
                // The events go back in front of those that have come meanwhile.
                let mut unwritten = unwritten.lock();
                std::mem::swap(&mut unwritten.events, &mut events);
                let room = MAX_UNWRITTEN.saturating_sub(unwritten.events.len()).min(events.len());
                unwritten.events.extend(events.drain(..room));
                for stamped in events {
                    *unwritten.lost.entry(stamped.tenant).or_default() += 1;
                }
            }
            is_failing = written.is_err();
        }
        match request {
            Ok(request) => request(&mut database, &mut trimmer),
            Err(_) if is_last => return,
            Err(_) => {}
        }
    }
}
