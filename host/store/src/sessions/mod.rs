//! The sessions and the cut output that the nodes of one PostgreSQL database share.
//!
//! A session's row has a lock, which counts while its holder's lease does. Taking the lock replaces
//! its number, and every later statement names that number, so a holder that only seemed dead can
//! change nothing.

#[cfg(feature = "postgres")]
mod import;
mod outputs;
#[cfg(all(test, feature = "postgres"))]
mod tests;

use std::io::{self, Read, Seek, Write};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use toolcell_runtime::sharing::{
    Locking, NewState, SessionInfo, SessionLock, SessionPlace, SessionRecord, SessionStore,
    SessionUpdate,
};

#[cfg(feature = "postgres")]
pub(crate) use self::import::import;
use crate::sql::{self, Component, Connection, Error, Host, Row, Storage};

pub(crate) const SESSIONS: Component = Component {
    name: "sessions",
    title: "the sessions",
    sqlite: &[],
    postgres: &[include_str!("../../migrations/sessions-postgres-1.sql")],
};
const PART_BYTES: u64 = 4 << 20;
const CLEANING_INTERVAL: Duration = Duration::from_secs(60);
const HAS_STATE: &str = "place IN ('store', 'host') AND expires_at > now()";
const IS_LOCKED: &str = "EXISTS (SELECT 1 FROM node_leases WHERE node_leases.name = holder)";
const HAS_LIVE_HOST: &str = "EXISTS (SELECT 1 FROM node_leases WHERE node_leases.name = host)";
const UNLOCKED: &str = "lock = NULL, holder = NULL";

pub struct SharedSessions {
    storage: Storage,
    idle_connections: Mutex<Vec<Connection>>,
    cleaned_at: Mutex<Option<Instant>>,
}

fn lock_is_lost() -> Error {
    Error::Refused("another node has taken the session over".into())
}

/// Reads a session's row, and returns `None` if a live node holds the session.
fn read_record(host: &Host, row: &Row<'_>) -> sql::Result<Option<SessionRecord>> {
    let holder: Option<String> = row.get("holder")?;
    if host.is_alive(holder.as_deref()) {
        return Ok(None);
    }
    let place = match row.get::<_, String>("place")?.as_str() {
        "nowhere" => SessionPlace::Nowhere,
        _ if row.get("has_expired")? => SessionPlace::Expired,
        "store" => SessionPlace::Store,
        _ if host.is_alive(row.get::<_, Option<String>>("host")?.as_deref()) => SessionPlace::Host,
        _ => SessionPlace::DeadHost,
    };
    Ok(Some(SessionRecord {
        place,
        version: row.get("version")?,
        grants: row.get("grants")?,
        is_unapplied_fork: row.get("is_unapplied_fork")?,
        was_cut_off: holder.is_some() || row.get("was_cut_off")?,
    }))
}

/// Whether `max` sessions other than this one have a state or are about to get one.
fn is_full(database: &Connection, name: &str, max: usize) -> sql::Result<bool> {
    let sql = format!(
        "SELECT count(*) FROM sessions WHERE name != ? AND ({IS_LOCKED}
         OR ({HAS_STATE} AND (place = 'store' OR {HAS_LIVE_HOST})))"
    );
    Ok(database.first(&sql, [name], |row| row.get::<_, i64>(0))? >= Some(max as i64))
}

/// Removes the row of a session of which there is nothing to remember.
fn forget_if_blank(database: &Connection, name: &str) -> sql::Result<()> {
    let sql = "DELETE FROM sessions WHERE name = ? AND place = 'nowhere' AND lock IS NULL
               AND NOT is_unapplied_fork AND NOT was_cut_off";
    database.send(sql, [name])
}

fn write_parts(database: &Connection, name: &str, file: &mut dyn Read) -> sql::Result<()> {
    for number in 0_i64.. {
        let mut part = Vec::new();
        if file.take(PART_BYTES).read_to_end(&mut part)? == 0 {
            break;
        }
        database.run("INSERT INTO session_parts VALUES (?, ?, ?)", (name, number, part))?;
    }
    Ok(())
}

impl SharedSessions {
    /// Returns `None` unless the storage is a database that several nodes can share.
    pub fn new(storage: &Storage) -> Option<Self> {
        let (idle_connections, cleaned_at) = Default::default();
        storage.is_shared().then(|| Self { storage: storage.clone(), idle_connections, cleaned_at })
    }

    fn with<T>(&self, work: impl FnOnce(&Connection) -> sql::Result<T>) -> io::Result<T> {
        let idle = self.idle_connections.lock().pop();
        let done = idle.map_or_else(|| self.storage.open(&SESSIONS), Ok).and_then(|database| {
            let done = work(&database);
            self.idle_connections.lock().push(database);
            done
        });
        done.map_err(|error| io::Error::other(error.explain(&self.storage, &SESSIONS)))
    }

    /// Frees the space of expired sessions. A row stays longer, so that the next call is told.
    fn clean(&self, database: &Connection) -> sql::Result<()> {
        let mut cleaned_at = self.cleaned_at.lock();
        if cleaned_at.is_some_and(|at| at.elapsed() < CLEANING_INTERVAL) {
            return Ok(());
        }
        *cleaned_at = Some(Instant::now());
        drop(cleaned_at);
        let expire = format!(
            "WITH expired AS (
                 UPDATE sessions SET place = 'expired', {UNLOCKED}
                 WHERE place IN ('store', 'host') AND expires_at <= now() AND NOT {IS_LOCKED}
                 RETURNING name
             ) DELETE FROM session_parts WHERE session IN (SELECT name FROM expired)"
        );
        let forget = format!(
            "DELETE FROM sessions WHERE NOT {IS_LOCKED} AND expires_at < now()
                 - CASE WHEN is_unapplied_fork THEN interval '30 days' ELSE interval '1 day' END"
        );
        database.write(false, || database.run(&expire, ()).and(database.run(&forget, ())).map(drop))
    }
}

impl SessionStore for SharedSessions {
    fn signing_secret(&self) -> io::Result<String> {
        let sql = "SELECT secret FROM session_secret";
        let secret = self.with(|database| database.first(sql, (), |row| row.get(0)))?;
        secret.ok_or_else(|| io::Error::other("the database has no secret for sessions"))
    }

    fn lock(&self, lock: &SessionLock, max: Option<usize>) -> io::Result<Locking> {
        let SessionLock { name, number } = lock;
        let add =
            "INSERT INTO sessions (name) VALUES (?1) ON CONFLICT (name) DO UPDATE SET name = ?1
                   RETURNING place, version, host, grants, is_unapplied_fork, was_cut_off, holder,
                       expires_at <= now() AS has_expired";
        let take = "UPDATE sessions SET lock = ?, holder = ?, was_cut_off = ? WHERE name = ?";
        self.with(|database| {
            self.clean(database)?;
            let host = self.storage.host()?;
            database.write_concurrently(&host, false, || {
                let found = database.first(add, [name], |row| read_record(&host, row))?;
                let Some(record) = found.flatten() else { return Ok(Locking::Held) };
                if let Some(max) = max
                    && !matches!(record.place, SessionPlace::Store | SessionPlace::Host)
                    && is_full(database, name, max)?
                {
                    return forget_if_blank(database, name).map(|()| Locking::NoRoom);
                }
                database.send(take, (number, &host.name, record.was_cut_off, name))?;
                Ok(Locking::Locked(record))
            })
        })
    }

    fn read(&self, lock: &SessionLock, target: &mut dyn Write) -> io::Result<()> {
        let sql = "SELECT content FROM sessions LEFT JOIN session_parts
                       ON session = name AND number = ? WHERE name = ? AND lock = ?";
        self.with(|database| {
            for part in 0_i64.. {
                let found =
                    database.first(sql, (part, &lock.name, lock.number), |row| row.get(0))?;
                let content: Option<Vec<u8>> = found.ok_or_else(lock_is_lost)?;
                let Some(content) = content else { break };
                target.write_all(&content)?;
            }
            Ok(())
        })
    }

    fn store(&self, lock: &SessionLock, mut update: SessionUpdate<'_>) -> io::Result<()> {
        let SessionLock { name, number } = lock;
        let place = match update.state {
            NewState::Nothing => "nowhere",
            NewState::OnThisHost => "host",
            NewState::File(_) => "store",
        };
        let sql = format!(
            "UPDATE sessions SET place = ?, version = lock, host = ?, grants = ?,
                 is_unapplied_fork = ?, was_cut_off = FALSE, used_at = now(),
                 expires_at = now() + make_interval(secs => ?), {UNLOCKED}
             WHERE name = ? AND lock = ?"
        );
        let SessionUpdate { grants, is_unapplied_fork, idle_timeout, .. } = update;
        let seconds = idle_timeout.as_secs_f64();
        self.with(|database| {
            let host = self.storage.host()?;
            database.write_concurrently(&host, false, || {
                let row = (place, &host.name, grants, is_unapplied_fork, seconds, name, number);
                if database.run(&sql, row)? == 0 {
                    return Err(lock_is_lost());
                }
                database.send("DELETE FROM session_parts WHERE session = ?", [name])?;
                if let NewState::File(file) = &mut update.state {
                    // The transaction is run again if its connection is lost.
                    file.rewind()?;
                    write_parts(database, name, file)?;
                }
                forget_if_blank(database, name)
            })
        })
    }

    fn unlock(&self, lock: &SessionLock, was_cut_off: bool) -> io::Result<()> {
        let sql = format!(
            "UPDATE sessions SET was_cut_off = was_cut_off OR ?, {UNLOCKED}
             WHERE name = ? AND lock = ?"
        );
        self.with(|database| {
            database.write_concurrently(&*self.storage.host()?, false, || {
                database.send(&sql, (was_cut_off, &lock.name, lock.number))?;
                forget_if_blank(database, &lock.name)
            })
        })
    }

    fn list(&self) -> io::Result<Vec<SessionInfo>> {
        let sql = format!(
            "SELECT name, {IS_LOCKED}, floor(extract(epoch FROM now() - used_at))::bigint
             FROM sessions
             WHERE {IS_LOCKED} OR ({HAS_STATE} AND (place = 'store' OR {HAS_LIVE_HOST}))
             ORDER BY name"
        );
        self.with(|database| {
            database.all(&sql, (), |row| {
                let (name, busy, idle): (_, _, i64) = row.try_into()?;
                Ok(SessionInfo {
                    name,
                    busy,
                    idle_seconds: if busy { 0 } else { idle.max(0) as u64 },
                })
            })
        })
    }
}
