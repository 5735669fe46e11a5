//! Opening a file, and reading and writing it within the disk limit.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, fstat};

use super::ledger::Ledger;
use super::observer::{Changing, Found};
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
}

impl Workspace {
    pub fn open(&self, path: &str, follow: Follow, options: OpenOptions) -> FileResult<OpenFile> {
        if options.create && path.ends_with('/') {
            return Err(Errno::EISDIR.into());
        }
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
        let mut file = OpenFile::new(self.open_screened(&entry, writes)?, writes, &self.ledger)?;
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
        OpenFile::new(handle.into(), true, &self.ledger)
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
        })
    }

    /// If it was opened in the workspace proper.
    pub fn path(&self) -> Option<&str> {
        self.watched_path.as_deref()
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
        let (_changing, size) = (self.begin_change()?, self.metadata()?.size);
        let offset = offset.unwrap_or(size);
        let end = offset.saturating_add(bytes.len() as u64);
        if end > size && !bytes.is_empty() {
            self.ledger.resize(self.identity, size, end)?;
        }
        Ok(self.file.write_all_at(bytes, offset)?)
    }

    pub fn set_size(&self, new_size: u64) -> FileResult<()> {
        let _changing = self.begin_change()?;
        self.ledger.resize(self.identity, self.metadata()?.size, new_size)?;
        Ok(self.file.set_len(new_size)?)
    }

    pub fn set_times(&self, times: std::fs::FileTimes) -> FileResult<()> {
        let _changing = self.begin_change()?;
        Ok(self.file.set_times(times)?)
    }

    fn begin_change(&self) -> FileResult<Changing> {
        if !self.writable {
            return Err(Errno::EBADF.into());
        }
        let Some(path) = &self.watched_path else { return Ok(Changing::default()) };
        let changing = self.ledger.begin_change()?;
        changing.announce(path, &|| Ok(Found::File(self.file.try_clone()?)))?;
        self.ledger.record(Change::Modify(path), FileKind::File);
        Ok(changing)
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.ledger.closed(self.identity);
    }
}
