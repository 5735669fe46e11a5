//! Finds the other names of a file. A write in place changes them too, so they must be recorded for
//! undo and checked against the rules.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;

use super::resolve::Entry;
use super::{Workspace, walk_files};

/// The names of each file of the workspace that has several, by device and inode.
pub(super) type NamesByFile = HashMap<(u64, u64), Vec<String>>;

impl Workspace {
    /// Returns the other paths in the workspace that name the same file as `entry`. This walks the
    /// workspace at most once in a run, and only if a file with several names is written.
    pub(super) fn other_names(&self, entry: &Entry<'_>) -> Vec<String> {
        let is_wanted = self.is_observed() || self.grant.denied.is_some();
        let file = entry.metadata.filter(|file| file.links > 1 && self.is_project(entry.mount));
        let (Some(file), Some(root), true) = (file, &self.grant.folder, is_wanted) else {
            return Vec::new();
        };
        let mut index = self.names_by_file.lock();
        let index = index.get_or_insert_with(|| {
            let mut index = NamesByFile::new();
            walk_files(root, "", |path, found| {
                if found.nlink() > 1 {
                    index.entry((found.dev(), found.ino())).or_default().push(path.to_owned());
                }
            });
            index
        });
        // A name that the run has made or moved since the walk was recorded then.
        let is_other_name = |path: &&String| {
            let now = self.metadata_if_present(path).ok().flatten();
            **path != entry.path && now.is_some_and(|now| now.identity == file.identity)
        };
        index.get(&file.identity).into_iter().flatten().filter(is_other_name).cloned().collect()
    }
}
