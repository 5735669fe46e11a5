//! Hides the folders that a resumed run made before, and that had to stay because other runs use
//! them.
//!
//! The replay must find the workspace as its run did, so it does not see such a folder until it
//! makes it again.

use std::collections::BTreeSet;

use nix::unistd::{UnlinkatFlags, unlinkat};

use super::{Mount, Workspace};
use crate::FileResult;

impl Workspace {
    /// Hides these folders until the script makes them. An empty set shows all again.
    pub fn hide_until_made(&self, folders: BTreeSet<String>) {
        *self.kept_folders.write() = folders;
    }

    pub(super) fn is_hidden_until_made(&self, mount: &Mount, path: &str) -> bool {
        self.is_project(mount) && self.kept_folders.read().contains(path)
    }

    /// Stops hiding a folder that the script is making. Returns whether it was hidden, in which
    /// case it already exists.
    pub(super) fn reveal(&self, mount: &Mount, path: &str) -> bool {
        self.is_project(mount) && self.kept_folders.write().remove(path)
    }

    /// Really removes a hidden folder, since something else is about to take its name.
    pub(super) fn remove_hidden_folder(&self, mount: &Mount, path: &str) -> FileResult<()> {
        if !self.is_hidden_until_made(mount, path) {
            return Ok(());
        }
        let inside = format!("{path}/");
        let is_in_the_way = |folder: &String| folder == path || folder.starts_with(&inside);
        let folders: Vec<_> = self.kept_folders.write().extract_if(.., is_in_the_way).collect();
        for folder in folders.iter().rev() {
            if let Some(entry) = self.entry_if_reachable(folder)? {
                unlinkat(&entry.parent, entry.name(), UnlinkatFlags::RemoveDir)?;
            }
        }
        Ok(())
    }
}
