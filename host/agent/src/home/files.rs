//! Reads the files of memory and skills. They are in the home folder or, if several nodes share the
//! archive, in that. Paths are relative to the home folder in either case.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read};
use std::path::Path;

use super::Home;
use crate::AgentError;
use crate::text::decode;

pub const MAX_FILE_BYTES: u64 = 1 << 20;

/// The folders and files below one folder.
pub enum Tree<'a> {
    OnDisk(&'a Path),
    /// The archive has no folders, only the paths of files.
    Shared(Vec<String>),
}

impl Tree<'_> {
    /// Lists what is in a folder, by name.
    pub fn names_in(&self, folder: &str) -> Vec<String> {
        let names: BTreeSet<String> = match self {
            Self::OnDisk(home) => {
                let entries = std::fs::read_dir(home.join(folder)).into_iter().flatten().flatten();
                entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
            }
            Self::Shared(paths) => {
                let inside = paths.iter().filter_map(|path| within(folder, path));
                inside.filter_map(|path| path.split('/').next()).map(String::from).collect()
            }
        };
        names.into_iter().collect()
    }

    /// Lists the files in a folder at any depth, without hidden files or links.
    pub fn files_in(&self, folder: &str) -> Vec<String> {
        let folder = match self {
            Self::OnDisk(home) => home.join(folder),
            Self::Shared(paths) => {
                let inside = paths.iter().filter_map(|path| within(folder, path));
                return inside.map(String::from).collect();
            }
        };
        let walk = ignore::WalkBuilder::new(&folder)
            .standard_filters(false)
            .hidden(true)
            .sort_by_file_name(Ord::cmp)
            .build();
        let files =
            walk.flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
        let relative = |path: &Path| Some(path.strip_prefix(&folder).ok()?.to_str()?.to_owned());
        files.filter_map(|entry| relative(entry.path())).collect()
    }
}

fn within<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    path.strip_prefix(folder)?.strip_prefix('/')
}

impl Home {
    pub(super) fn tree(&self, folder: &str) -> Result<Tree<'_>, AgentError> {
        Ok(match self.archive.is_shared() {
            true => Tree::Shared(self.archive.home_files_under(folder)?),
            false => Tree::OnDisk(&self.folder),
        })
    }

    /// Returns a notice if the home folder has what a shared archive was found to lack.
    pub(super) fn why_unread(&self, path: &str) -> Option<String> {
        (self.archive.is_shared() && self.folder.join(path).exists()).then(|| {
            let home = self.folder.display();
            format!(
                "{home}/{path} is not read with --database; `toolcell skills import {home}` copies it \
                 there"
            )
        })
    }

    pub(super) fn is_link(&self, path: &str) -> bool {
        !self.archive.is_shared() && self.folder.join(path).is_symlink()
    }

    /// Returns `None` if there is no such file. Of a file with more than `max_bytes`, it returns at
    /// least one byte more.
    pub(super) fn bytes(&self, path: &str, max_bytes: u64) -> Result<Option<Vec<u8>>, AgentError> {
        if self.archive.is_shared() {
            return Ok(self.archive.home_file(path)?);
        }
        let mut bytes = Vec::new();
        let read = std::fs::File::open(self.folder.join(path))
            .and_then(|file| file.take(max_bytes.saturating_add(1)).read_to_end(&mut bytes));
        match read {
            Ok(_) => Ok(Some(bytes)),
            Err(why) if matches!(why.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Ok(None)
            }
            Err(why) => Err(AgentError::Storage(format!("cannot read {path}: {why}"))),
        }
    }

    /// Reads a text file. Returns `None` if there is no such file.
    pub(super) fn read(&self, path: &str) -> Result<Option<String>, AgentError> {
        let text = |bytes: Vec<u8>| match bytes.len() as u64 {
            ..=MAX_FILE_BYTES => decode(&bytes),
            _ => Err("it is larger than 1 MiB"),
        };
        let text = self.bytes(path, MAX_FILE_BYTES)?.map(text).transpose();
        text.map_err(|why| AgentError::Invalid(format!("cannot read {path}: {why}")))
    }
}
