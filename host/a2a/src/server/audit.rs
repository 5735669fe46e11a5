//! Writes to the audit log what peers have asked for, and how their tasks have ended.

use toolcell_store::access::{Event, EventKind};

use super::Server;

impl Server {
    /// Adds an entry about the task among `fields`, if any. A field without a value is left out.
    pub(super) fn audit(&self, event: &str, peer: Option<&str>, fields: &[(&str, Option<&str>)]) {
        let kind = if event == "refusal" { EventKind::Refusal } else { EventKind::Activity };
        let mut entry = peer.into_iter().fold(Event::new(kind, &format!("a2a.{event}")), Event::by);
        for (name, value) in fields {
            entry = match (*name, value.map(|value| self.mask(value))) {
                ("task", Some(task)) => entry.on(&task),
                (_, Some(value)) => entry.with(name, &value),
                (_, None) => entry,
            };
        }
        self.audit.note(entry.via("a2a"));
    }
}
