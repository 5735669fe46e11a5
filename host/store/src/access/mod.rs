//! Who may use a server, and what they have done: the [`Tokens`] of its tenants, and the [`Audit`]
//! log. Both are kept once for all tenants, beside the state of the default one.
//!
//! No token is ever stored, only its hash.

mod audit;
mod audit_rows;
mod audit_thread;
mod tokens;

pub use self::audit::{Audit, Event, EventKind};
pub use self::audit_rows::{AuditEntry, AuditQuery};
pub use self::tokens::{Role, TOKEN_PREFIX, Token, Tokens, hash_of, looks_like_stored_token};
use crate::Storage;
use crate::sql::{self, Component, Connection};

/// The tenant of a server's two own tokens, and of all that was stored without a tenant.
pub const DEFAULT_TENANT: &str = "default";

pub(crate) const ACCESS: Component = Component {
    name: "access",
    title: "the store of tokens and the audit log",
    sqlite: &[include_str!("../../migrations/access-1.sql")],
    postgres: &[include_str!("../../migrations/access-postgres-1.sql")],
};

/// The database could not be read or written. The text is the whole message.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct AccessError(String);

/// The database, which is opened at its first use.
struct Database {
    storage: Storage,
    connection: Option<Connection>,
}

impl Database {
    fn new(storage: Storage) -> Self {
        Self { storage, connection: None }
    }

    /// Whether nothing has been stored so far. A reader then need not create the file.
    fn is_absent(&self) -> bool {
        self.connection.is_none()
            && !self.storage.is_shared()
            && !self.storage.file(&ACCESS).exists()
    }

    fn with<T>(
        &mut self,
        work: impl FnOnce(&Connection) -> sql::Result<T>,
    ) -> Result<T, AccessError> {
        let opened = self.connection.take().map_or_else(|| self.storage.open(&ACCESS), Ok);
        let outcome = opened.and_then(|connection| work(self.connection.insert(connection)));
        outcome.map_err(|error| AccessError(error.explain(&self.storage, &ACCESS)))
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;

    use super::*;
    use crate::testing::{Place, on_both_databases};

    on_both_databases!(
        a_token_made_or_revoked_on_one_node_shows_on_another,
        a_flood_pushes_out_only_the_same_tenants_entries_of_its_kind,
        refusals_past_the_rate_are_counted
    );

    fn all(audit: &Audit, kind: EventKind) -> Vec<Event> {
        let query = AuditQuery { after: Some(0), kind: Some(kind), limit: Some(1000) };
        block_on(audit.entries(query)).unwrap().into_iter().map(|entry| entry.event).collect()
    }

    fn a_token_made_or_revoked_on_one_node_shows_on_another(place: &Place) {
        let [here, there] = [(); 2].map(|()| Tokens::new(place.storage()));
        let before = there.version().unwrap();
        let (token, text) = here.create("acme", Role::Approve, Some("Ada"), "root").unwrap();
        let [seen] = &there.list().unwrap()[..] else { panic!("there is one token") };
        assert_eq!(
            (&seen.hash, seen.role, &seen.revoked_at),
            (&hash_of(&text), Role::Approve, &None)
        );
        let made = there.version().unwrap();

        assert!(here.revoke(&token.id, Some("other"), "root").unwrap().is_none());
        for id_or_text in [&text, &token.id] {
            assert!(here.revoke(id_or_text, None, "root").unwrap().unwrap().revoked_at.is_some());
        }
        assert!(before < made && made < there.version().unwrap());
        let log = all(&Audit::new(place.storage(), 10).of_tenant("acme"), EventKind::Decision);
        assert_eq!(
            Vec::from_iter(log.iter().map(|event| &event.action)),
            ["tokens.create", "tokens.revoke"]
        );
    }

    fn a_flood_pushes_out_only_the_same_tenants_entries_of_its_kind(place: &Place) {
        let quiet = Audit::new(place.storage(), 20);
        let flood = quiet.of_tenant("flood");
        quiet.note(Event::new(EventKind::Activity, "run"));
        let decision = Event::new(EventKind::Decision, "undo");
        let id = block_on(flood.record(decision.clone())).unwrap();
        block_on(flood.conclude(id, decision.outcome("200")));
        for number in 0..500 {
            flood.note(Event::new(EventKind::Activity, "run").on(&number.to_string()));
        }
        let runs = all(&flood, EventKind::Activity);
        assert!((20..=22).contains(&runs.len()), "{}", runs.len());
        assert_eq!(runs.last().unwrap().object.as_deref(), Some("499"));
        assert_eq!(all(&flood, EventKind::Decision)[0].outcome.as_deref(), Some("200"));
        assert_eq!(all(&quiet, EventKind::Activity).len(), 1);
    }

    fn refusals_past_the_rate_are_counted(place: &Place) {
        let audit = Audit::new(place.storage(), 1000);
        for who in std::iter::repeat_n("loud", 100).chain(["quiet"]) {
            audit.note(Event::new(EventKind::Refusal, "run").by(who));
        }
        drop(audit);
        let log = all(&Audit::new(place.storage(), 1000), EventKind::Refusal);
        assert_eq!(log.len(), 62);
        assert_eq!(log[60].who.as_deref(), Some("quiet"));
        assert_eq!((&*log[61].action, &*log[61].detail["count"]), ("audit.left_out", "40"));
    }
}
