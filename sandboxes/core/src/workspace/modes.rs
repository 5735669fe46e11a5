//! Keeps a file's mode when a script that has no modes of its own rewrites it.
//!
//! WASI can neither read nor set a mode. So where native Python would copy the mode to a new
//! version of a file, as `fileinput` and `shutil.copymode` do, the new version gets it from here.

use std::collections::{HashMap, HashSet};

use crate::{FileKind, Metadata};

#[derive(Default)]
pub(super) struct InheritedModes {
    /// The files that the script made, which have only a default mode.
    new_files: HashSet<(u64, u64)>,
    /// The mode of each of the user's files that was removed, moved or replaced, by its path then.
    by_path: HashMap<String, u32>,
}

impl InheritedModes {
    pub fn note_new_file(&mut self, file: &Metadata) {
        self.new_files.insert(file.identity);
    }

    /// Call when `was` is no longer at `path`.
    pub fn note_departure(&mut self, path: &str, was: &Metadata) {
        if was.kind == FileKind::File && !self.new_files.contains(&was.identity) {
            self.by_path.insert(path.to_owned(), was.mode);
        }
    }

    /// Call when a file's last name is gone, so that the set of new files does not grow for ever.
    pub fn forget(&mut self, was: &Metadata) {
        self.new_files.remove(&was.identity);
    }

    /// The mode for a file that has arrived at `path`, if it is a new version of the user's.
    pub fn mode_for(&self, path: &str, file: &Metadata) -> Option<u32> {
        // The script could not make a read-only file writable again, so its owner may always write.
        let mode = self.by_path.get(path)? | 0o200;
        (self.new_files.contains(&file.identity) && mode != file.mode).then_some(mode)
    }
}
