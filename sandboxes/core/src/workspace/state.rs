//! Describes what is at a path, so that it can be compared, stored and made again.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::SystemTime;

use nix::errno::Errno;
use nix::fcntl::AtFlags;
use nix::sys::stat::fstatat;
use serde::{Deserialize, Serialize};

use super::resolve::{Entry, Follow, Place};
use super::{Attributes, Workspace};
use crate::{FileError, FileKind, FileResult, Metadata};

/// Files are hashed, stored and moved in chunks of this size, so that none is ever whole in memory.
pub const CHUNK_BYTES: u64 = 4 << 20;

/// A user and a group, by number.
pub type Owner = (u32, u32);

/// A file's device, inode and time of creation. The time tells apart two files that had one inode
/// in turn.
pub type FileId = (u64, u64, u64);

/// What is at a path. The journal stores this shape, so a new field must be optional.
///
/// A state without an owner was made by a script. What it replaces then keeps its owner, and a
/// folder keeps its set-group-ID and sticky bits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum PathState {
    Nothing,
    Folder {
        mode: u32,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        owner: Option<Owner>,
    },
    Link {
        target: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        owner: Option<Owner>,
    },
    File(FileState),
    /// A device, pipe or socket.
    Special,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileState {
    pub mode: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    /// The hash of each chunk of the content, in order.
    pub chunks: Vec<String>,
    /// The file's id, if it has several names. All of those names then have the same value here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hard_link: Option<FileId>,
    #[serde(default, skip_serializing_if = "Attributes::is_empty")]
    pub attributes: Attributes,
}

impl PathState {
    /// Whether the two have the same kind, content and permissions, whoever owns them.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(one), Self::File(other)) => {
                one.mode == other.mode && one.chunks == other.chunks
            }
            (Self::Folder { mode, .. }, Self::Folder { mode: other, .. }) => {
                mode & 0o777 == other & 0o777
            }
            (Self::Link { target, .. }, Self::Link { target: other, .. }) => target == other,
            _ => self == other,
        }
    }

    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. })
    }

    /// Whether a file, a link or a special file is there.
    pub fn is_non_folder(&self) -> bool {
        !self.is_folder() && *self != Self::Nothing
    }

    pub fn file(&self) -> Option<&FileState> {
        match self {
            Self::File(file) => Some(file),
            _ => None,
        }
    }

    /// Returns the hashes of a file's chunks. Anything but a file has none.
    pub fn chunks(&self) -> &[String] {
        self.file().map_or(&[], |file| &file.chunks)
    }

    /// Returns the state as a script made it, without the owner and attributes that it had in a
    /// private folder.
    pub fn without_owner(mut self) -> Self {
        match &mut self {
            Self::Folder { owner, .. } | Self::Link { owner, .. } => *owner = None,
            Self::File(file) => {
                file.owner = None;
                file.attributes = Attributes::default();
            }
            Self::Nothing | Self::Special => {}
        }
        self
    }
}

/// What is at a path, before a file's content has been read.
pub enum Found {
    /// A regular file. It must be read at offsets, since a script may share the handle.
    File(File),
    Other(PathState),
}

impl Found {
    /// Reads a file to its end. `each_chunk` gets the hash and the bytes of every chunk.
    pub fn into_state(
        self,
        each_chunk: impl FnMut(&str, Vec<u8>) -> io::Result<()>,
    ) -> io::Result<PathState> {
        self.into_state_up_to(u64::MAX, each_chunk)
    }

    pub(super) fn into_state_up_to(
        self,
        max_bytes: u64,
        mut each_chunk: impl FnMut(&str, Vec<u8>) -> io::Result<()>,
    ) -> io::Result<PathState> {
        let file = match self {
            Self::File(file) => file,
            Self::Other(state) => return Ok(state),
        };
        let metadata = file.metadata()?;
        let mut chunks = Vec::new();
        let size = metadata.len().min(max_bytes);
        for offset in (0..size).step_by(CHUNK_BYTES as usize) {
            let bytes = read_range(&file, offset, CHUNK_BYTES.min(size - offset))?;
            let hash = chunk_hash(&bytes);
            each_chunk(&hash, bytes)?;
            chunks.push(hash);
        }
        Ok(PathState::File(FileState {
            mode: metadata.mode() & 0o7777,
            owner: Some((metadata.uid(), metadata.gid())),
            chunks,
            hard_link: (metadata.nlink() > 1).then(|| file_id(&metadata)),
            attributes: Attributes::of(&file),
        }))
    }
}

pub fn file_id(metadata: &std::fs::Metadata) -> FileId {
    let created = metadata.created().ok();
    let since_epoch = created.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    (metadata.dev(), metadata.ino(), since_epoch.unwrap_or_default().as_nanos() as u64)
}

pub fn chunk_hash(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..32].to_owned()
}

/// Reads `length` bytes, or fewer if the file has become shorter.
pub(super) fn read_range(file: &File, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    struct Reader<'a> {
        file: &'a File,
        offset: u64,
    }
    impl Read for Reader<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let count = self.file.read_at(buffer, self.offset)?;
            self.offset += count as u64;
            Ok(count)
        }
    }
    let mut bytes = Vec::with_capacity(length as usize);
    Reader { file, offset }.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Enough of a file's metadata to tell, without reading it, that it was edited or replaced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    /// The time of modification, in nanoseconds since the Unix epoch.
    pub modified: u64,
}

impl From<&Metadata> for Stamp {
    fn from(metadata: &Metadata) -> Self {
        let since_epoch = metadata.modified.duration_since(SystemTime::UNIX_EPOCH);
        Self {
            inode: metadata.identity.1,
            size: metadata.size,
            modified: since_epoch.unwrap_or_default().as_nanos() as u64,
        }
    }
}

impl Workspace {
    /// Returns what is at a path, which is relative to the workspace. No link is followed, so a
    /// path that leads through a link has nothing at it.
    pub fn look(&self, path: &str) -> FileResult<Found> {
        match self.entry_if_reachable(path)? {
            Some(entry) => self.look_at(&entry),
            None => Ok(Found::Other(PathState::Nothing)),
        }
    }

    /// Returns what [`look`](Self::look) finds, with a file's content hashed.
    pub fn state_of(&self, path: &str) -> FileResult<PathState> {
        Ok(self.look(path)?.into_state(|_, _| Ok(()))?)
    }

    /// Returns the metadata of what is at a path, or `None` if nothing is. No link is followed.
    pub fn metadata_if_present(&self, path: &str) -> FileResult<Option<Metadata>> {
        Ok(self.entry_if_reachable(path)?.and_then(|entry| entry.metadata))
    }

    /// Resolves a path without following links. Returns `None` if a folder on the way is missing,
    /// or is not a folder.
    pub(super) fn entry_if_reachable(&self, path: &str) -> FileResult<Option<Entry<'_>>> {
        use io::ErrorKind::{NotADirectory, NotFound};
        match self.resolve(path, Follow::Never) {
            Ok(Place::Entry(entry)) => Ok(Some(entry)),
            Ok(_) => Err(Errno::EISDIR.into()),
            Err(FileError::Io(error)) if matches!(error.kind(), NotFound | NotADirectory) => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    pub(super) fn look_at(&self, entry: &Entry<'_>) -> FileResult<Found> {
        let Some(found) = entry.metadata else { return Ok(Found::Other(PathState::Nothing)) };
        let stat = || fstatat(&entry.parent, entry.name(), AtFlags::AT_SYMLINK_NOFOLLOW);
        Ok(Found::Other(match found.kind {
            FileKind::File => return Ok(Found::File(entry.open(false)?)),
            FileKind::Folder => {
                let stat = stat()?;
                #[allow(clippy::unnecessary_cast, reason = "the type differs between systems")]
                let mode = stat.st_mode as u32 & 0o7777;
                PathState::Folder { mode, owner: Some((stat.st_uid, stat.st_gid)) }
            }
            FileKind::Link => {
                let stat = stat()?;
                let owner = Some((stat.st_uid, stat.st_gid));
                PathState::Link { target: entry.link_target()?, owner }
            }
            FileKind::Special => PathState::Special,
        }))
    }
}
