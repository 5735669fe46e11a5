//! The agent's events. They wait in memory, and go to the disk with the next write of any kind.

use std::collections::VecDeque;

use serde::de::DeserializeOwned;
use toolcell_runtime::journal::Time;

use super::{Archive, Result, conversations};
use crate::columns::Json;
use crate::sql::{self, Connection};

/// While the archive cannot be written, only this many of the latest events are kept for it.
const MAX_WAITING_EVENTS: usize = 1000;

pub struct EventRow {
    pub at: Time,
    pub conversation: Option<String>,
    pub node: String,
    pub event_type: &'static str,
    /// The whole event, as JSON.
    pub event: String,
}

pub(super) fn insert(database: &Connection, events: &VecDeque<EventRow>) -> sql::Result<()> {
    for EventRow { at, conversation, node, event_type, event } in events {
        let sql = "INSERT INTO events (at, conversation, node, type, event) VALUES (?, ?, ?, ?, ?)";
        database.send(sql, (at, conversation, node, event_type, event))?;
    }
    Ok(())
}

impl Archive {
    /// Keeps an event for the next write, and returns how many now wait. This method does not block.
    pub fn note_event(&self, event: EventRow) -> usize {
        let mut waiting = self.waiting_events.lock();
        waiting.push_back(event);
        waiting.len()
    }

    /// Puts back the events of a write that has failed.
    pub(super) fn keep_events(&self, mut unstored: VecDeque<EventRow>) {
        let mut waiting = self.waiting_events.lock();
        unstored.append(&mut waiting);
        let surplus = unstored.len().saturating_sub(MAX_WAITING_EVENTS);
        if surplus > 0 {
            tracing::warn!("{surplus} events are lost, since the archive cannot be written");
        }
        *waiting = unstored.split_off(surplus);
    }

    pub fn flush_events(&self) -> Result<()> {
        if self.waiting_events.lock().is_empty() {
            return Ok(());
        }
        self.write(false, |_| Ok(()))
    }

    /// Returns the events of a node and of all below it, oldest first. A run that has started
    /// children or asked a model outside any conversation is a node under its own id.
    pub fn events_under<E: DeserializeOwned>(&self, node: &str) -> Result<Vec<E>> {
        self.flush_events()?;
        // A slash is the character after the dot.
        let sql = "SELECT event FROM events WHERE node >= ?1 AND node < ?1 || '/' ORDER BY id";
        self.with(|database| database.all(sql, [node], |row| Ok(row.get::<_, Json<E>>(0)?.0)))
    }

    /// Returns the events of a conversation and of its descendants, oldest first.
    pub fn events_of<E: DeserializeOwned>(&self, conversation: &str) -> Result<Vec<E>> {
        self.flush_events()?;
        let sql = "SELECT event FROM inbox JOIN events
                       ON events.node >= inbox.node AND events.node < inbox.node || '/'
                   WHERE inbox.conversation = ? ORDER BY events.id";
        self.with(|database| {
            let id = conversations::find(database, conversation)?;
            database.all(sql, [id], |row| Ok(row.get::<_, Json<E>>(0)?.0))
        })
    }
}
