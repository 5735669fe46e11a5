//! Keeps each tenant's home, workspace and artifacts out of the workspace of every other.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{PLACEHOLDER, TABLE};
use crate::builder::grant::paths_inside;
use crate::source::resolve;
use crate::{Config, Error, folders};

fn is_same_folder(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

impl Config {
    /// Lists the folders and files of events that tenants' tables name. A path with the placeholder
    /// is cut before the name that has it, and is marked as holding the folders of many.
    fn folders_of_tenants(&self) -> Vec<(PathBuf, bool)> {
        let mut found = Vec::new();
        for tables in &self.tables {
            let entries = tables.entries(TABLE).unwrap_or_default();
            let given = entries
                .values()
                .flat_map(|entry| ["workspace", "artifacts", "events"].map(|key| &entry[key]));
            for path in given.filter_map(Value::as_str) {
                let whole = PathBuf::from(resolve(path, &tables.folder));
                let fixed =
                    whole.iter().take_while(|part| !part.to_string_lossy().contains(PLACEHOLDER));
                found.push((fixed.collect(), path.contains(PLACEHOLDER)));
            }
        }
        found
    }

    pub(super) fn folders_of_all(&self) -> Vec<PathBuf> {
        let of_tenants = self.folders_of_tenants().into_iter().map(|(folder, _)| folder);
        of_tenants.chain(self.own_folders().cloned()).collect()
    }

    pub(super) fn own_folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.options.workspace.iter().chain(&self.options.artifacts)
    }

    /// Returns the folders that this tenant's workspace must not show, should it contain them.
    pub(super) fn folders_to_reserve(&self) -> Vec<PathBuf> {
        let of_owner = self.from_owner.as_ref().map(|owner| owner.paths.clone());
        let mut others = of_owner.unwrap_or_else(|| self.folders_of_all());
        // Two tenants that are given the very same folder are meant to share it.
        others.retain(|other| {
            !self.own_folders().any(|own| own == other || is_same_folder(own, other))
        });
        if let Ok(home) = self.owners_home() {
            others.extend([home.join(folders::TENANTS), home.join(folders::STATE), home]);
        }
        others
    }

    /// Refuses a folder that lies in a workspace of this server, and that was not in the config at the
    /// server's start. That workspace's cell would show it.
    pub(super) fn check_is_hidden(&self, folder: &Path) -> Result<(), Error> {
        let was_named = |(named, holds_many): &(PathBuf, bool)| {
            folder == named || (*holds_many && folder.starts_with(named))
        };
        let shows_it = |outer: &PathBuf| {
            let inside = outer.canonicalize().map(|outer| paths_inside(&outer, folder));
            inside.is_ok_and(|paths| paths.iter().any(|path| !path.is_empty()))
        };
        if self.folders_of_tenants().iter().any(was_named)
            || !self.folders_of_all().iter().any(shows_it)
        {
            return Ok(());
        }
        let folder = folder.display();
        Err(Error::Invalid(format!(
            "{folder} lies in another workspace; restart the server to hide it there"
        )))
    }

    /// Refuses a workspace whose very folders are the tenants', since they cannot be listed ahead.
    pub(super) fn check_parents_of_folders(&self) -> Result<(), Error> {
        for (folder, _) in self.folders_of_tenants().iter().filter(|(_, holds_many)| *holds_many) {
            if self.own_folders().any(|own| is_same_folder(own, folder)) {
                return Err(Error::Invalid(format!(
                    "{} holds the folders of all tenants, so it cannot be the server's workspace",
                    folder.display()
                )));
            }
        }
        Ok(())
    }
}
