//! Keeps a file's mode when a script that has no modes of its own rewrites it.
//!
//! A compiled program can neither read nor set a mode, since WASI has none. So where a native
//! program would copy the mode to a new version of a file, the new version gets it from here.

use std::collections::HashMap;

use crate::{FileKind, Metadata};

#[derive(Default)]
pub(super) struct InheritedModes {
    /// The files that the script made, and whether each has only a default mode.
    new_files: HashMap<(u64, u64), bool>,
    /// The mode of each of the user's files that was removed, moved or replaced, by its path then.
    by_path: HashMap<String, u32>,
}

impl InheritedModes {
    pub fn note_new_file(&mut self, file: &Metadata, has_default_mode: bool) {
        self.new_files.insert(file.identity, has_default_mode);
    }

    /// Remembers the mode of a user's file. Call it when the file `was` is no longer at `path`.
    pub fn note_departure(&mut self, path: &str, was: &Metadata) {
        if was.kind == FileKind::File && !self.new_files.contains_key(&was.identity) {
            self.by_path.insert(path.to_owned(), was.mode);
        }
    }

    /// Stops treating a file as one that the script made. Call it when a file's last name is gone,
    /// so that the set of new files does not grow for ever.
    pub fn forget(&mut self, was: &Metadata) {
        self.new_files.remove(&was.identity);
    }

    /// Returns the mode to give a file that has arrived at `path`, if it is a new version of a
    /// user's file.
    pub fn mode_for(&self, path: &str, file: &Metadata) -> Option<u32> {
        // The script could not make a read-only file writable again, so its owner may always write.
        let mode = self.by_path.get(path)? | 0o200;
        (self.new_files.get(&file.identity) == Some(&true) && mode != file.mode).then_some(mode)
    }
}
