//! Copies the saved sessions of a home folder into the database, with the key that has signed them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use toolcell_runtime::sharing::header_of_session;

use super::write_parts;
use crate::sql::{self, Connection};

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// `state` is the home's folder of state. Each set of grants has a folder of sessions in it, and of
/// two sessions with one name the later is kept. Each gets a day for its next call.
pub fn import(state: &Path, target: &Connection) -> sql::Result<()> {
    if let Ok(secret) = fs::read_to_string(state.join("session.key")) {
        target.run("UPDATE session_secret SET secret = ?", [secret])?;
    }
    let files = entries(&state.join("sessions")).flat_map(|folder| entries(&folder));
    let mut files = Vec::from_iter(
        files.filter(|file| file.extension().is_some_and(|ending| ending == "session")),
    );
    files.sort_by_key(|file| {
        std::cmp::Reverse(file.metadata().and_then(|metadata| metadata.modified()).ok())
    });
    let sql = "INSERT INTO sessions (name, place, version, grants, is_unapplied_fork, expires_at)
               VALUES (?, 'store', ?, ?, ?, now() + interval '1 day') ON CONFLICT DO NOTHING";
    for file in files {
        let header = header_of_session(&file)?;
        let grants = file.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
        let row = (&header.name, rand::random::<i64>(), &*grants, header.is_unapplied_fork);
        if target.run(sql, row)? == 1 {
            write_parts(target, &header.name, &mut File::open(&file)?)?;
        }
    }
    Ok(())
}
