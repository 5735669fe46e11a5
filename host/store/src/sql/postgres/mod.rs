//! The PostgreSQL engine.
//!
//! A process is one [`Node`] for each database: a bounded pool of sessions, which all tenants share,
//! and one lease. Every transaction that writes begins with `begin_write`, in
//! `migrations/nodes-postgres-1.sql`, which refuses it unless its lease still holds.

mod engine;
mod lease;
mod migrate;
mod node;
mod pool;
mod report;
mod session;
mod statement;
mod tls;
mod url;

pub use self::node::Node;
pub use self::report::DatabaseReport;
pub use self::statement::quoted;
pub use self::url::{DatabaseUrl, InvalidUrl};
