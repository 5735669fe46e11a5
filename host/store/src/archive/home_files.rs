//! The files of memory and skills, which a shared archive has in place of the home folder.

use std::path::Path;

use super::{Archive, Result};
use crate::sql::{self, Connection};

const AT_THE_TOP: [&str; 2] = ["MEMORY.md", "USER.md"];
const SKILLS_FOLDER: &str = "skills";
/// A link to a folder is followed, since a skill may be one. The limit ends a loop of links.
const MAX_DEPTH: usize = 12;

fn put(database: &Connection, path: &str, content: &[u8]) -> sql::Result<()> {
    let sql =
        "INSERT INTO home_files VALUES (?1, ?2) ON CONFLICT (path) DO UPDATE SET content = ?2";
    database.run(sql, (path, content)).map(drop)
}

impl Archive {
    pub fn home_file(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT content FROM home_files WHERE path = ?";
        self.with(|database| database.first(sql, [path], |row| row.get(0)))
    }

    /// Lists the paths of the files in a folder, at any depth.
    pub fn home_files_under(&self, folder: &str) -> Result<Vec<String>> {
        // A zero is the character after the slash.
        let sql = "SELECT path FROM home_files WHERE path > ?1 || '/' AND path < ?1 || '0'
                   ORDER BY path";
        self.with(|database| database.all(sql, [folder], |row| row.get(0)))
    }

    /// Replaces a file or, without content, removes it. Call this while a proposal is
    /// [moved](Self::move_proposal), so that all of its files change together with its state.
    pub fn replace_home_file(&self, path: &str, content: Option<&[u8]>) -> Result<()> {
        self.with(|database| match content {
            Some(content) => put(database, path, content),
            None => database.run("DELETE FROM home_files WHERE path = ?", [path]).map(drop),
        })
    }
}

/// Copies the memory and the skills of a home folder into its new archive.
pub(super) fn import(home: &Path, target: &Connection) -> sql::Result<()> {
    for name in AT_THE_TOP.into_iter().filter(|name| home.join(name).is_file()) {
        put(target, name, &std::fs::read(home.join(name))?)?;
    }
    import_folder(home, SKILLS_FOLDER, false, target)
}

/// Leaves out what the agent does not read either: hidden files, and links inside a skill.
fn import_folder(
    home: &Path,
    folder: &str,
    is_inside_skill: bool,
    target: &Connection,
) -> sql::Result<()> {
    if !home.join(folder).is_dir() || folder.matches('/').count() > MAX_DEPTH {
        return Ok(());
    }
    let mut names = Vec::new();
    for entry in std::fs::read_dir(home.join(folder))? {
        names.extend(entry?.file_name().into_string().ok().filter(|name| !name.starts_with('.')));
    }
    let is_main = |name: &String| !is_inside_skill && name.eq_ignore_ascii_case("SKILL.md");
    let is_of_skill = is_inside_skill || names.iter().any(is_main);
    for name in &names {
        let path = format!("{folder}/{name}");
        let on_disk = home.join(&path);
        if is_of_skill && on_disk.is_symlink() && !is_main(name) {
            continue;
        } else if is_of_skill && on_disk.is_file() {
            put(target, &path, &std::fs::read(on_disk)?)?;
        } else if is_of_skill || name != "node_modules" {
            import_folder(home, &path, is_of_skill, target)?;
        }
    }
    Ok(())
}
