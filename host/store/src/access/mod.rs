//! Who may use a server, and what they have done: the [`Tokens`] of its tenants, and the [`Audit`]
//! log. Both are kept once for all tenants, beside the state of the default one.
//!
//! No token is ever stored, only its hash.

mod audit;
mod audit_rows;
mod audit_thread;
#[cfg(test)]
mod tests;
mod tokens;

pub use self::audit::{Audit, Event, EventKind};
pub use self::audit_rows::{AuditEntry, AuditQuery};
pub use self::tokens::{Role, TOKEN_PREFIX, Token, Tokens, hash_of};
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
