//! Finds the homes to copy, and keeps other processes out of their SQLite files.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use super::COMPONENTS;
use crate::sql::{Connection, Error, Result, Storage, has_live_host};

/// A tenant's profile can have bots, whose homes are the deepest.
const MAX_DEPTH: usize = 3;

pub struct SourceHome {
    /// The home's folder, and its place in PostgreSQL.
    pub storage: Storage,
    /// The SQLite files that the home has, by the names of their components.
    pub components: BTreeMap<&'static str, Connection>,
}

pub fn homes(main: &Storage) -> Result<Vec<SourceHome>> {
    let mut storages = Vec::new();
    add_with_inner_homes(main.clone(), MAX_DEPTH, &mut storages)?;
    storages.into_iter().map(open).collect()
}

fn add_with_inner_homes(storage: Storage, depth: usize, all: &mut Vec<Storage>) -> Result<()> {
    all.push(storage.clone());
    if depth == 0 {
        return Ok(());
    }
    for name in folders_in(&storage, "tenants")? {
        add_with_inner_homes(storage.of_tenant(&name), depth - 1, all)?;
    }
    for name in folders_in(&storage, "profiles")? {
        add_with_inner_homes(storage.of_profile(&name), depth - 1, all)?;
    }
    Ok(())
}

fn folders_in(storage: &Storage, group: &str) -> Result<Vec<String>> {
    let entries = match storage.folder().with_file_name(group).read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.collect::<Result<Vec<_>, _>>()?,
    };
    let folders = entries.iter().filter(|entry| entry.path().is_dir());
    let mut names =
        Vec::from_iter(folders.filter_map(|entry| entry.file_name().into_string().ok()));
    names.sort();
    Ok(names)
}

fn open(storage: Storage) -> Result<SourceHome> {
    let in_use = || {
        let folder = storage.folder().display();
        Error::Refused(format!(
            "{folder} is in use; stop every toolcell that uses it, and try again"
        ))
    };
    if has_live_host(storage.folder()) {
        return Err(in_use());
    }
    let local = storage.clone().without_database();
    local.check_is_current()?;
    let mut components = BTreeMap::new();
    for component in COMPONENTS.into_iter().filter(|component| local.file(component).exists()) {
        let connection =
            local.open(component).and_then(keep_to_ourselves).map_err(|error| match error {
                Error::Locked(_) => in_use(),
                other => Error::Refused(other.explain(&local, component)),
            })?;
        components.insert(component.name, connection);
    }
    Ok(SourceHome { storage, components })
}

/// Takes a lock that lasts until the connection is closed. It cannot be had while another process
/// has the file's log open, even one that is idle.
fn keep_to_ourselves(connection: Connection) -> Result<Connection> {
    for pragma in ["PRAGMA busy_timeout = 0", "PRAGMA locking_mode = EXCLUSIVE"] {
        connection.first(pragma, (), |_| Ok(()))?;
    }
    connection.write(false, || Ok(()))?;
    Ok(connection)
}
