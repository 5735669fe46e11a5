//! Copies a home, with those of its tenants and profiles, from SQLite into PostgreSQL.
//!
//! The copy is one transaction. While it lasts, no other process can use either side.

mod source;
mod tables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

use self::source::SourceHome;
use crate::database::JOURNAL;
use crate::sql::{Component, Connection, Error, Result, Storage, import_mark};

const COMPONENTS: [&Component; 5] = [
    &JOURNAL,
    &crate::archive::ARCHIVE,
    &crate::access::ACCESS,
    &crate::queue::QUEUE,
    &crate::sessions::SESSIONS,
];

#[derive(Debug, Serialize)]
pub struct ImportedHome {
    pub folder: PathBuf,
    /// How many rows were copied to each table that got any.
    pub rows: BTreeMap<String, u64>,
}

/// Opens every component, which creates or migrates its tables and refuses a newer format.
pub fn check_formats(storage: &Storage) -> Result<()> {
    COMPONENTS.iter().try_for_each(|component| storage.open(component).map(drop))
}

/// Fills the PostgreSQL database of `storage` from the SQLite files in its folder.
///
/// It fails with `Refused`, and copies nothing, if the home is in use or the database has data.
pub fn import(storage: &Storage) -> Result<Vec<ImportedHome>> {
    let Some(database) = storage.database_name() else {
        return Err(Error::Refused("give the database to copy to, with --database URL".into()));
    };
    let homes = source::homes(storage)?;
    if homes.iter().all(|home| home.components.is_empty()) {
        let folder = storage.folder().display();
        return Err(Error::Refused(format!("there is nothing to copy: {folder} has no database")));
    }
    homes.iter().try_for_each(|home| check_formats(&home.storage))?;
    let target = storage.open(&JOURNAL)?;
    let imported = target.write(true, || {
        let imported = homes.iter().map(|home| import_home(home, &target));
        let imported = imported.collect::<Result<Vec<_>>>()?;
        // The marks come before the commit, so that no crash leaves two copies that can be used.
        homes.iter().try_for_each(|home| import_mark::write(&home.storage, &database))?;
        Ok(imported)
    });
    if imported.as_ref().is_err_and(|error| !matches!(error, Error::InDoubt(_))) {
        homes.iter().for_each(|home| import_mark::remove(&home.storage));
    }
    imported
}

fn import_home(home: &SourceHome, target: &Connection) -> Result<ImportedHome> {
    let state = home.storage.folder();
    let folder = state.parent().unwrap_or(Path::new("/"));
    target.send("SELECT set_config('search_path', ?, TRUE)", [home.storage.search_path()])?;
    let tables = tables::lock_empty(target, &home.storage)?;
    let mut rows = BTreeMap::new();
    for source in home.components.values() {
        rows.extend(tables::copy(source, target, &tables)?);
    }
    crate::archive::import(folder, home.components.get(crate::archive::ARCHIVE.name), target)?;
    crate::sessions::import(state, target)?;
    rows.retain(|_, count| *count > 0);
    Ok(ImportedHome { folder: folder.to_owned(), rows })
}
