//! Creates a component's tables in a schema, and brings their format up to date.

use std::time::Duration;

use super::session::Session;
use super::statement::quoted;
use crate::sql::storage::newer_format;
use crate::sql::{Component, Result};

const MIGRATION_TIMEOUT: Duration = Duration::from_secs(3600);

fn version(session: &mut Session, component: &Component) -> Result<usize> {
    let schema = session.schema.clone();
    let sql = "SELECT EXISTS (SELECT FROM pg_tables
               WHERE schemaname = ? AND tablename = 'schema_versions')";
    if !session.value::<bool>(sql, [&schema])? {
        return Ok(0);
    }
    let sql = "SELECT coalesce(max(version), 0) FROM schema_versions WHERE component = ?";
    let (found, known) = (session.value::<u32>(sql, [component.name])?, component.postgres.len());
    if found as usize > known { Err(newer_format(found, known)) } else { Ok(found as usize) }
}

/// Migrates the component in the session's schema. Nodes that start together take turns.
pub fn migrate(session: &mut Session, component: &Component) -> Result<()> {
    if version(session, component)? == component.postgres.len() {
        return Ok(());
    }
    let usual_timeout = std::mem::replace(&mut session.timeout, MIGRATION_TIMEOUT);
    session.send_script("BEGIN READ WRITE; SET LOCAL statement_timeout = 0");
    let migrated = apply_missing(session, component);
    session.timeout = usual_timeout;
    migrated.inspect_err(|_| session.abandon())
}

fn apply_missing(session: &mut Session, component: &Component) -> Result<()> {
    let schema = session.schema.clone();
    let sql = "SELECT pg_advisory_xact_lock(hashtextextended(?, 0))";
    session.send(sql, [format!("migrate {schema}")])?;
    // Even with IF NOT EXISTS, the statement needs a right that the schema's owner may lack.
    let sql = "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = ?)";
    if !session.value::<bool>(sql, [&schema])? {
        session.run_script(&format!("CREATE SCHEMA {}", quoted(&schema)))?;
    }
    session.run_script(&format!(
        "CREATE TABLE IF NOT EXISTS {}.schema_versions (
             component TEXT PRIMARY KEY, version BIGINT NOT NULL)",
        quoted(&schema)
    ))?;
    for migration in &component.postgres[version(session, component)?..] {
        session.run_script(migration)?;
    }
    let sql = "INSERT INTO schema_versions VALUES (?1, ?2)
               ON CONFLICT (component) DO UPDATE SET version = ?2";
    session.send(sql, (component.name, component.postgres.len() as i64))?;
    session.run_script("COMMIT")
}
