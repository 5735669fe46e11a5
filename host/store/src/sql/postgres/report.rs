//! What `toolcell doctor` says of the database.

use std::time::{Duration, Instant};

use super::pool::MAX_SESSIONS;
use super::{DatabaseUrl, Node};
use crate::sql::{Error, Result, Row};

#[derive(Debug, serde::Serialize)]
pub struct DatabaseReport {
    pub version: String,
    pub is_encrypted: bool,
    pub checks_certificate: bool,
    /// Whether the client and the server are on one machine.
    pub is_local: bool,
    /// Whether the server waits for its disk, without which a crash of its machine loses commits.
    pub syncs: bool,
    pub live_nodes: u32,
    /// How many nodes the server's limit on connections has room for, when all are busy.
    pub max_nodes: u32,
    pub round_trip_ms: f64,
}

impl DatabaseReport {
    pub fn of(url: &DatabaseUrl, lease: Duration) -> Result<Self> {
        let sql = "SELECT split_part(current_setting('server_version'), ' ', 1),
                       (SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()),
                       coalesce(inet_client_addr() = inet_server_addr(), TRUE),
                       current_setting('fsync') = 'on',
                       (SELECT count(*) FROM node_leases WHERE expires_at > clock_timestamp()),
                       current_setting('max_connections')::int
                           - current_setting('superuser_reserved_connections')::int";
        Node::new(url, lease).leases.with_session(|session| {
            let row = session.query(sql, &[])?.pop();
            let row = row.ok_or_else(|| Error::Sql("a query returned no row".into()))?;
            let (version, is_encrypted, is_local, syncs, live_nodes, connections) =
                (&Row(&row)).try_into()?;
            let sent_at = Instant::now();
            session.run_script("SELECT 1")?;
            Ok(Self {
                version,
                is_encrypted,
                checks_certificate: url.checks_certificate,
                is_local,
                syncs,
                live_nodes,
                max_nodes: u32::div_euclid(connections, MAX_SESSIONS as u32 + 1),
                round_trip_ms: sent_at.elapsed().as_secs_f64() * 1e3,
            })
        })
    }
}
