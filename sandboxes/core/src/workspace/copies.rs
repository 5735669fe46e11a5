//! Lists the files that only one sandbox has, and makes them again in another.
//!
//! Both steps use the same operations as a script, so a copy keeps to the rules and the disk limit.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{Follow, OpenFile, OpenOptions, WORKSPACE_PATH, Workspace};
use crate::{FileKind, FileResult, Files, Metadata};

const CHUNK_BYTES: u64 = 1 << 20;

/// One step of a copy. A list of them is in an order in which they can be taken.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CopiedEntry {
    Folder {
        path: String,
        mode: u32,
    },
    File {
        path: String,
        mode: u32,
        modified: SystemTime,
        size: u64,
    },
    /// A further name of the file at `original`.
    HardLink {
        path: String,
        original: String,
    },
    Link {
        path: String,
        target: String,
    },
    /// A path that the workspace has, and the sandbox has removed from its shadow.
    Removed {
        path: String,
    },
}

impl Workspace {
    /// Lists all that the private folders hold, and the state of these paths of the workspace.
    pub fn list_for_copy(&self, changed: &BTreeSet<String>) -> FileResult<Vec<CopiedEntry>> {
        let mut found = Vec::new();
        let mut entries = Vec::new();
        // A folder sorts before its contents, which have to be removed first.
        for path in changed.iter().rev() {
            let absolute = format!("{WORKSPACE_PATH}/{path}");
            match self.metadata_if_present(path)? {
                Some(metadata) => found.push((absolute, metadata)),
                None => entries.push(CopiedEntry::Removed { path: absolute }),
            }
        }
        found.reverse();
        let mut folders = Vec::from_iter(
            [&self.scratch, self.data_mount()].map(|mount| mount.guest_path.to_owned()),
        );
        while let Some(folder) = folders.pop() {
            for entry in self.read_folder(&folder)? {
                let path = format!("{folder}/{}", entry.name);
                if entry.metadata.kind == FileKind::Folder {
                    folders.push(path.clone());
                }
                found.push((path, entry.metadata));
            }
        }
        let mut first_names = HashMap::new();
        for (path, Metadata { kind, mode, modified, size, identity, .. }) in found {
            entries.push(match kind {
                FileKind::Folder => CopiedEntry::Folder { path, mode },
                FileKind::Link => CopiedEntry::Link { target: self.read_link(&path)?, path },
                _ => match first_names.entry(identity).or_insert_with(|| path.clone()) {
                    first if *first == path => CopiedEntry::File { path, mode, modified, size },
                    first => CopiedEntry::HardLink { path, original: first.clone() },
                },
            });
        }
        Ok(entries)
    }

    /// Returns the bytes that belong to an entry, which only a file has.
    pub fn content_for_copy(&self, entry: &CopiedEntry) -> FileResult<Box<dyn Read>> {
        let CopiedEntry::File { path, size, .. } = entry else { return Ok(Box::new(io::empty())) };
        let file = self.open(path, Follow::No, OpenOptions::default())?;
        Ok(Box::new(file.file.try_clone()?.take(*size)))
    }

    /// Takes one step of a copy. For a file, it reads exactly that file's bytes from `content`.
    pub fn make_copy(&self, entry: &CopiedEntry, content: &mut dyn Read) -> FileResult<()> {
        let kind_at = |path: &str| self.stat(path, Follow::No).ok().map(|found| found.kind);
        let clear = |path: &str| match kind_at(path) {
            Some(FileKind::Folder) => self.remove_folder(path),
            Some(_) => self.remove(path),
            None => Ok(()),
        };
        match entry {
            CopiedEntry::Removed { path } => clear(path),
            CopiedEntry::Folder { path, mode } => {
                if kind_at(path) != Some(FileKind::Folder) {
                    clear(path)?;
                    self.create_folder(path, Some(*mode))?;
                }
                self.set_mode(path, *mode)
            }
            CopiedEntry::Link { path, target } => {
                clear(path).and_then(|()| self.create_link(target, path))
            }
            CopiedEntry::HardLink { path, original } => {
                clear(path).and_then(|()| self.create_hard_link(original, path))
            }
            CopiedEntry::File { path, mode, modified, size } => {
                clear(path)?;
                let options = OpenOptions { write: true, create: true, ..OpenOptions::default() };
                self.open(path, Follow::No, options)?.fill(content, *size)?;
                self.set_mode(path, *mode)?;
                self.set_times(path, Follow::No, None, Some(*modified))
            }
        }
    }
}

impl OpenFile {
    /// Writes exactly `size` bytes of `content` from the start of the file.
    pub fn fill(&self, content: &mut dyn Read, size: u64) -> FileResult<()> {
        let mut buffer = vec![0; size.min(CHUNK_BYTES) as usize];
        for offset in (0..size).step_by(CHUNK_BYTES as usize) {
            let chunk = &mut buffer[..(size - offset).min(CHUNK_BYTES) as usize];
            content.read_exact(chunk)?;
            self.write_at(chunk, Some(offset))?;
        }
        Ok(())
    }
}
