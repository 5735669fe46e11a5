//! Applies retention on PostgreSQL, from a thread of its own, so that no run waits for it.
//!
//! One node sweeps at a time, and a long sweep is followed by a longer rest for all of them.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::database::{Database, Result};
use crate::holds::Reservations;
use crate::retention::Retention;
use crate::sql::Storage;

/// A node tries to sweep at most this often.
const INTERVAL: Duration = Duration::from_secs(1);

/// Dropping the sweeper waits for its sweep, or a short-lived process would never finish one.
#[derive(Default)]
pub struct Sweeper(Option<(Instant, JoinHandle<()>)>);

impl Sweeper {
    pub fn start_if_due(&mut self, storage: &Storage, retention: Retention) {
        let is_over = |(started_at, thread): &(Instant, JoinHandle<()>)| {
            started_at.elapsed() > INTERVAL && thread.is_finished()
        };
        if !self.0.as_ref().is_none_or(is_over) {
            return;
        }
        let storage = storage.clone();
        let thread = std::thread::Builder::new().name("retention".into()).spawn(move || {
            if let Err(error) = sweep(&storage, retention) {
                tracing::warn!("old runs were not forgotten: {}", error.for_journal(&storage));
            }
        });
        self.0 = thread.ok().map(|thread| (Instant::now(), thread));
    }
}

fn sweep(storage: &Storage, retention: Retention) -> Result<()> {
    let database = Database::open(storage, Reservations::default())?;
    database.write_concurrently(&database.host(), false, || {
        let sql = "SELECT 1 FROM next_sweep WHERE at <= now() FOR UPDATE SKIP LOCKED";
        if database.first(sql, (), |_| Ok(()))?.is_none() {
            return Ok(());
        }
        database.forget(retention, true)?;
        let sql = "UPDATE next_sweep SET at = clock_timestamp() + 10 * (clock_timestamp() - now())";
        database.send(sql, ())
    })
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        if let Some((_, thread)) = self.0.take() {
            thread.join().ok();
        }
    }
}
