//! Opening a file, and reading and writing it within the disk limit.

use std::fs::File;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::sync::{Arc, OnceLock};

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, fstat};

use super::ledger::Ledger;
use super::resolve::{Entry, Follow, Place, metadata};
use super::{Change, Refusal, Workspace};
use crate::{FileKind, FileResult, Metadata};

#[derive(Clone, Copy, Debug, Default)]
pub struct OpenOptions {
    pub write: bool,
    pub create: bool,
    /// With `create`, fail if the name exists.
    pub exclusive: bool,
    pub truncate: bool,
}

/// A regular file that passed the workspace's rules.
pub struct OpenFile {
    pub(super) file: File,
    identity: (u64, u64),
    writable: bool,
    ledger: Arc<Ledger>,
    /// Its path, if it is in the workspace proper.
    watched_path: Option<String>,
    announced: OnceLock<()>,
}

impl Workspace {
    pub fn open(&self, path: &str, follow: Follow, options: OpenOptions) -> FileResult<OpenFile> {
        let exclusive = options.create && options.exclusive;
        let entry = match self.resolve(path, if exclusive { Follow::No } else { follow })? {
            Place::Entry(entry) => entry,
            Place::Outside if options.create => return Err(Refusal::Outside.into()),
            Place::Outside => return Err(Errno::ENOENT.into()),
            Place::Top | Place::MountRoot(_) => return Err(Errno::EISDIR.into()),
        };
        let writes = options.write || options.truncate;
        match entry.metadata.map(|found| found.kind) {
            None if !options.create => return Err(Errno::ENOENT.into()),
            None => {
                self.check_change(entry.mount, &entry.path)?;
                let create = || self.create_file(&entry, entry.name(), 0o666);
                let mut file = self.change(&entry, Change::Create, FileKind::File, create)?;
                file.watched_path = self.watched_path(&entry);
                return Ok(file);
            }
            Some(_) if exclusive => return Err(Errno::EEXIST.into()),
            Some(FileKind::Folder) => return Err(Errno::EISDIR.into()),
            Some(FileKind::Link) => return Err(Errno::ELOOP.into()),
            Some(FileKind::Special) => return Err(Refusal::Special.into()),
            Some(FileKind::File) if writes => self.check_change(entry.mount, &entry.path)?,
            Some(FileKind::File) => self.check_read(entry.mount, &entry.path)?,
        }
        // O_NONBLOCK, in case a pipe has just taken the file's place.
        let access = if writes { OFlag::O_RDWR } else { OFlag::O_RDONLY };
        let flags = access | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let handle = openat(&entry.parent, entry.name(), flags, Mode::empty())?;
        let mut file = OpenFile::new(handle.into(), writes, &self.ledger)?;
        file.watched_path = self.watched_path(&entry);
        if options.truncate {
            file.set_size(0)?;
        }
        Ok(file)
    }

    fn watched_path(&self, entry: &Entry<'_>) -> Option<String> {
        self.is_project(entry.mount).then(|| entry.path.clone())
    }

    /// Makes a file called `name` beside `entry`.
    pub(super) fn create_file(
        &self,
        entry: &Entry<'_>,
        name: &str,
        mode: u32,
    ) -> FileResult<OpenFile> {
        let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let mode = Mode::from_bits_truncate(mode as _);
        let handle = self.ledger.create(|| openat(&entry.parent, name, flags, mode))?;
        let file = OpenFile::new(handle.into(), true, &self.ledger)?;
        file.announced.get_or_init(|| ());
        Ok(file)
    }
}

impl OpenFile {
    fn new(file: File, writable: bool, ledger: &Arc<Ledger>) -> FileResult<Self> {
        let found = metadata(&fstat(&file)?);
        if found.kind != FileKind::File {
            return Err(Refusal::Special.into());
        }
        ledger.opened(found.identity)?;
        Ok(Self {
            file,
            identity: found.identity,
            writable,
            ledger: ledger.clone(),
            watched_path: None,
            announced: OnceLock::new(),
        })
    }

    pub fn is_writable(&self) -> bool {
        self.writable
    }

    pub fn metadata(&self) -> FileResult<Metadata> {
        Ok(metadata(&fstat(&self.file)?))
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> FileResult<usize> {
        Ok(self.file.read_at(buffer, offset)?)
    }

    /// Without an offset, appends.
    pub fn write_at(&self, bytes: &[u8], offset: Option<u64>) -> FileResult<()> {
        let size = self.begin_change()?;
        let offset = offset.unwrap_or(size);
        let end = offset.saturating_add(bytes.len() as u64);
        if end > size && !bytes.is_empty() {
            self.ledger.resize(self.identity, size, end)?;
        }
        Ok(self.file.write_all_at(bytes, offset)?)
    }

    pub fn set_size(&self, new_size: u64) -> FileResult<()> {
        self.ledger.resize(self.identity, self.begin_change()?, new_size)?;
        Ok(self.file.set_len(new_size)?)
    }

    pub fn set_times(&self, times: std::fs::FileTimes) -> FileResult<()> {
        self.begin_change()?;
        Ok(self.file.set_times(times)?)
    }

    pub fn set_mode(&self, mode: u32) -> FileResult<()> {
        self.begin_change()?;
        Ok(self.file.set_permissions(std::fs::Permissions::from_mode(mode & 0o777))?)
    }

    /// Returns the size before the change.
    fn begin_change(&self) -> FileResult<u64> {
        if !self.writable {
            return Err(Errno::EBADF.into());
        }
        if let (Some(path), None) = (&self.watched_path, self.announced.get()) {
            self.ledger.announce(Change::Modify(path))?;
            self.ledger.record(Change::Modify(path), FileKind::File);
            self.announced.get_or_init(|| ());
        }
        Ok(self.metadata()?.size)
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.ledger.closed(self.identity);
    }
}
