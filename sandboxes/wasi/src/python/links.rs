//! Remembers the absolute targets that a script gave its symbolic links.
//!
//! The workspace stores such a target as a relative one, since the link may outlive the run. A
//! script that read that back, as `shutil.copytree` does, would make a copy that leads elsewhere.

use std::collections::HashMap;

use toolcell_core::Workspace;
use toolcell_core::workspace::Follow;

/// This bounds the host's memory. A further link reads back as it is stored.
const MAX_LINKS: usize = 4096;

/// The target that the script gave, by the link's real path and the target that is stored there.
#[derive(Default)]
pub struct AbsoluteLinks(HashMap<(String, String), String>);

impl AbsoluteLinks {
    /// Returns each link's path, its stored target and its given target.
    pub fn to_list(&self) -> Vec<[String; 3]> {
        let entry = |((path, stored), given): (&(String, String), &String)| {
            [path, stored, given].map(String::clone)
        };
        self.0.iter().map(entry).collect()
    }

    pub fn from_list(links: Vec<[String; 3]>) -> Self {
        Self(links.into_iter().map(|[path, stored, given]| ((path, stored), given)).collect())
    }

    /// Notes a link that the script has just made.
    pub fn note(&mut self, workspace: &Workspace, path: &str, target: String) {
        let (Ok(path), Ok(stored)) =
            (workspace.canonical(path, Follow::No), workspace.read_link(path))
        else {
            return;
        };
        let is_changed = stored != target;
        let key = (path, stored);
        self.0.remove(&key);
        if is_changed && self.0.len() < MAX_LINKS {
            self.0.insert(key, target);
        }
    }

    /// Returns the target that the script should see for the link at `path`.
    pub fn as_given(&self, workspace: &Workspace, path: &str, stored: String) -> String {
        let key = (workspace.canonical(path, Follow::No).unwrap_or_default(), stored);
        self.0.get(&key).cloned().unwrap_or(key.1)
    }
}
