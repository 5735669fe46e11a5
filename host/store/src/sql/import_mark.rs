//! The file which says that a home has been copied into PostgreSQL. Its SQLite files are stale from
//! then on: a token revoked in them would still work, and a run could be resumed from both copies.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Error, Result, Storage, make_folder};

const FILE_NAME: &str = "imported.json";
const FORMAT_VERSION: u32 = 1;

fn path_in(storage: &Storage) -> PathBuf {
    storage.folder().join(FILE_NAME)
}

/// Marks a home as copied into `database`, which must be named without its password.
pub fn write(storage: &Storage, database: &str) -> Result<()> {
    make_folder(storage.folder())?;
    let mut file = std::fs::File::create(path_in(storage))?;
    writeln!(file, "{}", json!({"version": FORMAT_VERSION, "database": database}))?;
    Ok(file.sync_all()?)
}

pub fn remove(storage: &Storage) {
    std::fs::remove_file(path_in(storage)).ok();
}

/// Fails if the home has the mark, whatever that file holds.
pub fn check_absent(storage: &Storage) -> Result<()> {
    let path = path_in(storage);
    let mark: Value = match std::fs::read(&path) {
        Ok(bytes) => serde_json::from_slice(&bytes).unwrap_or_default(),
        Err(error) if error.kind() == ErrorKind::NotFound || !path.exists() => return Ok(()),
        Err(_) => Value::Null,
    };
    Err(Error::Refused(format!(
        "this home was copied into {}, so its own state is out of date; give that database with \
         --database or TOOLCELL_DATABASE, or delete {} to use the old state all the same",
        mark["database"].as_str().unwrap_or("a database"),
        path.display()
    )))
}
