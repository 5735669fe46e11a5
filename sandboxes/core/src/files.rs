//! Whole-file operations, on which the file tools are built once for every backend.

use std::io;
use std::time::SystemTime;

use nix::errno::Errno;

use crate::refusal::Refusal;

/// A sandbox's files, by the paths that its script uses. Every method may block.
pub trait Files: Send + Sync {
    /// Follows links.
    fn metadata(&self, path: &str) -> FileResult<Metadata>;
    /// The entries of a folder, sorted by name. Links are not followed.
    fn list(&self, path: &str) -> FileResult<Vec<DirEntry>>;
    fn read(&self, path: &str, max_bytes: u64) -> FileResult<Vec<u8>>;
    /// Creates missing folders and replaces the file in one step, keeping its mode.
    /// Returns its absolute path, with links resolved, and whether a folder was created.
    fn write(&self, path: &str, content: &[u8]) -> FileResult<(String, bool)>;
    /// Fails as `write` would on the workspace's rules, and changes nothing.
    fn check_write(&self, path: &str) -> FileResult<()>;
    fn remove(&self, path: &str) -> FileResult<()>;
    /// Creates missing folders.
    fn rename(&self, from: &str, to: &str) -> FileResult<()>;

    /// The absolute path at which `path` really is, with links followed. It need not exist.
    /// Rules on paths judge this, so files that can have links must override it.
    fn real_path(&self, path: &str) -> FileResult<String> {
        Ok(path.to_owned())
    }

    /// For backends on which each call costs a round trip.
    fn read_many(&self, paths: &[&str], max_bytes: u64) -> Vec<FileResult<Vec<u8>>> {
        paths.iter().map(|path| self.read(path, max_bytes)).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    File,
    Folder,
    Link,
    /// A device, pipe or socket.
    Special,
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Metadata {
    pub kind: FileKind,
    pub size: u64,
    pub mode: u32,
    pub links: u64,
    pub accessed: SystemTime,
    pub modified: SystemTime,
    pub changed: SystemTime,
    /// Device and inode: equal for two names of one file.
    pub identity: (u64, u64),
}

impl Metadata {
    /// It has one name, is private to its owner, and all its times are `modified`.
    pub fn new(kind: FileKind, size: u64, modified: SystemTime, identity: (u64, u64)) -> Self {
        let mode = if kind == FileKind::Folder { 0o700 } else { 0o600 };
        Self {
            kind,
            size,
            mode,
            links: 1,
            accessed: modified,
            modified,
            changed: modified,
            identity,
        }
    }
}

#[derive(Clone, Debug)]
pub struct DirEntry {
    pub name: String,
    pub metadata: Metadata,
}

pub type FileResult<T> = Result<T, FileError>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileError {
    #[error("{0}")]
    Refused(Refusal),
    /// The run must end with [`crate::Limit::Disk`].
    #[error("the disk limit was reached")]
    DiskLimit,
    /// The run has been stopped with [`crate::Limit::Writes`].
    #[error("the write limit was reached")]
    WriteLimit,
    #[error("it has {size} bytes, and the limit is {max_bytes}")]
    TooLarge { size: u64, max_bytes: u64 },
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl FileError {
    pub(crate) fn is_full_disk(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io(error) if matches!(error.kind(), StorageFull | QuotaExceeded))
    }

    pub(crate) fn is_already_there(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::AlreadyExists)
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::NotFound)
    }
}

impl From<Errno> for FileError {
    fn from(errno: Errno) -> Self {
        Self::Io(errno.into())
    }
}

impl From<Refusal> for FileError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}
