//! The sources from which the bytes behind a [`PathState`] can be read.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::state::{CHUNK_BYTES, chunk_hash, read_range};
use super::{Found, PathState, Workspace};
use crate::FileResult;

/// Gives chunks of files by their hash. A call may block.
pub trait Contents {
    /// Returns `None` for a chunk that it does not have, or has no longer.
    fn chunk(&self, hash: &str) -> io::Result<Option<Vec<u8>>>;
}

/// Two sources, of which the second is asked for what the first lacks.
impl Contents for (&dyn Contents, &dyn Contents) {
    fn chunk(&self, hash: &str) -> io::Result<Option<Vec<u8>>> {
        match self.0.chunk(hash)? {
            Some(bytes) => Ok(Some(bytes)),
            None => self.1.chunk(hash),
        }
    }
}

struct Range {
    offset: u64,
    length: u64,
}

/// The files of a folder, which are read again when a chunk is wanted.
pub struct FolderContents<'a> {
    folder: &'a Workspace,
    /// The path and range of each chunk, by its hash.
    places: HashMap<String, (String, Range)>,
}

impl<'a> FolderContents<'a> {
    pub fn new(folder: &'a Workspace) -> Self {
        Self { folder, places: HashMap::new() }
    }

    /// Describes what is at a path, and remembers where its chunks are.
    pub fn add(&mut self, path: &str) -> FileResult<PathState> {
        self.add_up_to(path, u64::MAX)
    }

    /// Works like [`add`](Self::add), but reads only the first `max_bytes` of a file that may still
    /// be growing.
    pub fn add_up_to(&mut self, path: &str, max_bytes: u64) -> FileResult<PathState> {
        self.add_found(path, self.folder.look(path)?, max_bytes)
    }

    pub(super) fn add_found(
        &mut self,
        path: &str,
        found: Found,
        max_bytes: u64,
    ) -> FileResult<PathState> {
        let mut offset = 0;
        Ok(found.into_state_up_to(max_bytes, |hash, bytes| {
            let range = Range { offset, length: bytes.len() as u64 };
            self.places.insert(hash.to_owned(), (path.to_owned(), range));
            offset += CHUNK_BYTES;
            Ok(())
        })?)
    }
}

impl Contents for FolderContents<'_> {
    fn chunk(&self, hash: &str) -> io::Result<Option<Vec<u8>>> {
        let Some((path, range)) = self.places.get(hash) else { return Ok(None) };
        let Found::File(file) = self.folder.look(path).map_err(io::Error::other)? else {
            return Ok(None);
        };
        let bytes = read_range(&file, range.offset, range.length)?;
        // The file may have been changed since it was hashed.
        Ok((chunk_hash(&bytes) == hash).then_some(bytes))
    }
}

/// Chunks that are set aside in a temporary file. The file has no name, so not even a kill leaves
/// it behind.
#[derive(Default)]
pub struct SavedContents {
    file: Option<File>,
    size: u64,
    places: HashMap<String, Range>,
}

impl SavedContents {
    pub fn save(&mut self, hash: &str, bytes: &[u8]) -> io::Result<()> {
        if self.places.contains_key(hash) {
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            empty => empty.insert(tempfile::tempfile()?),
        };
        file.write_all_at(bytes, self.size)?;
        let range = Range { offset: self.size, length: bytes.len() as u64 };
        self.size += range.length;
        self.places.insert(hash.to_owned(), range);
        Ok(())
    }
}

impl Contents for SavedContents {
    fn chunk(&self, hash: &str) -> io::Result<Option<Vec<u8>>> {
        let Some((file, range)) = self.file.as_ref().zip(self.places.get(hash)) else {
            return Ok(None);
        };
        read_range(file, range.offset, range.length).map(Some)
    }
}
