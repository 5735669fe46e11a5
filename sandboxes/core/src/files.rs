//! Whole-file operations, on which the file tools are built once for every backend.

use std::io;
use std::time::SystemTime;

use nix::errno::Errno;

use crate::refusal::Refusal;

/// A sandbox's files, by the paths that its script uses. Every method may block.
///
/// # Errors
///
/// A method returns [`FileError::Refused`] if the workspace's rules forbid the operation, and
/// [`FileError::Io`] if the file system fails it. A method that makes a change can also return
/// [`FileError::DiskLimit`] or [`FileError::WriteLimit`].
pub trait Files: Send + Sync {
    /// Returns the metadata of what `path` leads to, following links.
    fn metadata(&self, path: &str) -> FileResult<Metadata>;
    /// Returns the entries of a folder, sorted by name. An entry that is a link is described as a
    /// link, not as its target.
    fn list(&self, path: &str) -> FileResult<Vec<DirEntry>>;
    /// Returns the whole content of a file, or [`FileError::TooLarge`] if it has more than
    /// `max_bytes`.
    fn read(&self, path: &str, max_bytes: u64) -> FileResult<Vec<u8>>;
    /// Creates or replaces a file in one step, and creates the missing folders above it. A file
    /// that is replaced keeps its mode. Returns the file's absolute path, with links resolved, and
    /// whether a folder was created.
    fn write(&self, path: &str, content: &[u8]) -> FileResult<(String, bool)>;
    /// Returns the error that the workspace's rules would give `write`, and changes nothing.
    fn check_write(&self, path: &str) -> FileResult<()>;
    /// Removes a file or a link. It does not remove a folder.
    fn remove(&self, path: &str) -> FileResult<()>;
    /// Moves `from` to `to`, and creates the missing folders above `to`.
    fn rename(&self, from: &str, to: &str) -> FileResult<()>;

    /// Returns the absolute path to which `path` leads, with links followed. The file need not
    /// exist.
    ///
    /// The default returns `path` unchanged. Rules on paths are checked against the result, so an
    /// implementation that can have links must override it.
    fn real_path(&self, path: &str) -> FileResult<String> {
        Ok(path.to_owned())
    }

    /// Reads several files, and returns a result for each in the same order. The default calls
    /// [`read`](Self::read) for each path. Override it where each call costs a round trip.
    fn read_many(&self, paths: &[&str], max_bytes: u64) -> Vec<FileResult<Vec<u8>>> {
        paths.iter().map(|path| self.read(path, max_bytes)).collect()
    }
}

/// The type of a folder's entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// A regular file.
    File,
    Folder,
    /// A symbolic link.
    Link,
    /// A device, pipe or socket.
    Special,
}

/// What `stat` reports about a file, folder or link.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Metadata {
    pub kind: FileKind,
    /// The size in bytes.
    pub size: u64,
    /// The permission bits, such as `0o644`.
    pub mode: u32,
    /// The number of hard links to the file.
    pub links: u64,
    /// When the content was last read.
    pub accessed: SystemTime,
    /// When the content was last written.
    pub modified: SystemTime,
    /// When the content or the metadata last changed.
    pub changed: SystemTime,
    /// The device and inode numbers, which are equal for two names of one file.
    pub identity: (u64, u64),
}

impl Metadata {
    /// Creates the metadata of an entry that has one link, and whose three times are all
    /// `modified`. Its mode is `0o700` for a folder and `0o600` for anything else.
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

/// One entry of a folder's listing.
#[derive(Clone, Debug)]
pub struct DirEntry {
    /// The entry's own name, without the folder's path.
    pub name: String,
    pub metadata: Metadata,
}

/// The result of an operation on a sandbox's files.
pub type FileResult<T> = Result<T, FileError>;

/// Why an operation on a sandbox's files failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileError {
    /// The workspace's rules forbid the operation.
    #[error("{0}")]
    Refused(Refusal),
    /// The change would pass the disk limit. The caller must end the run with
    /// [`crate::Limit::Disk`].
    #[error("the disk limit was reached")]
    DiskLimit,
    /// The change would pass the limit on writes. The run has already been stopped with
    /// [`crate::Limit::Writes`].
    #[error("the write limit was reached")]
    WriteLimit,
    /// The file is larger than the caller was willing to read.
    #[error("it has {size} bytes, and the limit is {max_bytes}")]
    TooLarge { size: u64, max_bytes: u64 },
    /// The file system failed the operation, as when the file does not exist.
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

    /// Whether the error says that the file, or a folder above it, does not exist.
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
