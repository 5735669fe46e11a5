//! Opens a file, and reads and writes it within the disk limit.

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl, openat};
use nix::sys::stat::{Mode, fstat};
use parking_lot::Mutex;

use super::disk_usage::DiskUsage;
use super::modes::{changed_mode, with_owner_access};
use super::resolve::{Entry, Follow, Place, metadata};
use super::writers::Writer;
use super::{Edit, Found, Observer, Refusal, Workspace};
use crate::{FileKind, FileResult, Metadata};

#[derive(Clone, Copy, Debug, Default)]
pub struct OpenOptions {
    pub write: bool,
    pub create: bool,
    /// Whether `create` fails if the name exists.
    pub exclusive: bool,
    pub truncate: bool,
    /// The mode of a new file, before the umask. Without one, the file inherits the mode of the
    /// file that it replaces.
    pub mode: Option<u32>,
}

/// A regular file that passed the workspace's rules.
pub struct OpenFile {
    pub(super) file: Arc<File>,
    identity: (u64, u64),
    writable: bool,
    disk_usage: Arc<DiskUsage>,
    /// The file's names under `/workspace`, starting with the one by which it was opened. A file in
    /// another mount has none.
    watched_paths: Vec<String>,
    /// Whether the descriptor has `O_APPEND`. The lock is held during a write.
    appends: Mutex<bool>,
    last_write: Mutex<Option<LastWrite>>,
    writer: Option<Arc<Writer>>,
}

struct LastWrite {
    observer: Arc<dyn Observer>,
    file: Metadata,
}

/// How often to try to open a file when another process keeps creating it just before this one
/// does.
const MAX_CREATE_ATTEMPTS: usize = 8;

impl Workspace {
    pub fn open(&self, path: &str, follow: Follow, options: OpenOptions) -> FileResult<OpenFile> {
        let mut attempts = 1;
        loop {
            match self.try_to_open(path, follow, options) {
                Err(error)
                    if error.is_already_there()
                        && !options.exclusive
                        && attempts < MAX_CREATE_ATTEMPTS =>
                {
                    attempts += 1;
                }
                opened => {
                    let mut file = opened?;
                    let path = file.path().filter(|_| file.writable);
                    file.writer =
                        path.map(|path| self.disk_usage.writers.add(path, file.file.clone()));
                    return Ok(file);
                }
            }
        }
    }

    pub(super) fn try_to_open(
        &self,
        path: &str,
        follow: Follow,
        options: OpenOptions,
    ) -> FileResult<OpenFile> {
        if options.create && path.ends_with('/') {
            return Err(Errno::EISDIR.into());
        }
        let exclusive = options.create && options.exclusive;
        let entry = match self.resolve(path, if exclusive { Follow::No } else { follow })? {
            Place::Entry(entry) => entry,
            Place::Outside if options.create => return Err(Refusal::Outside.into()),
            Place::Outside => return Err(Errno::ENOENT.into()),
            Place::Top(_) | Place::MountRoot(_) => return Err(Errno::EISDIR.into()),
        };
        let writes = options.write || options.truncate;
        match entry.metadata.map(|found| found.kind) {
            None if !options.create => return Err(Errno::ENOENT.into()),
            None => {
                self.check_change(entry.mount, &entry.path)?;
                let create = || self.create_with_mode(&entry, options.mode);
                let mut file = self.change(&entry, Edit::Create, FileKind::File, create)?;
                file.watched_paths.extend(self.watched_path(&entry));
                return Ok(file);
            }
            Some(_) if exclusive => return Err(Errno::EEXIST.into()),
            Some(FileKind::Folder) => return Err(Errno::EISDIR.into()),
            Some(FileKind::Link) => return Err(Errno::ELOOP.into()),
            Some(FileKind::Special) => return Err(Refusal::Special.into()),
            Some(FileKind::File) if writes => self.check_change(entry.mount, &entry.path)?,
            Some(FileKind::File) => self.check_read(entry.mount, &entry.path)?,
        }
        let file = self.watch_file(&entry, self.open_checked(&entry, writes)?, writes)?;
        if options.truncate {
            file.set_size(0)?;
        }
        Ok(file)
    }

    /// Opens a file for [`OpenFile::set_mode`], which must work on one whose mode forbids writing.
    pub(super) fn open_to_set_mode(&self, entry: &Entry<'_>) -> FileResult<OpenFile> {
        // In a shadow, a file that has not been copied up would be opened as the user's real one.
        entry.copy_up()?;
        self.watch_file(entry, entry.open(false)?, true)
    }

    /// Wraps an existing file, so that its changes are checked and announced under each of its
    /// names.
    fn watch_file(&self, entry: &Entry<'_>, file: File, writes: bool) -> FileResult<OpenFile> {
        let mut file = OpenFile::new(file, writes, &self.disk_usage)?;
        file.watched_paths.extend(self.watched_path(entry));
        if writes {
            for name in self.other_names(entry) {
                self.check_change(entry.mount, &name)?;
                file.watched_paths.push(name);
            }
        }
        Ok(file)
    }

    pub(super) fn watched_path(&self, entry: &Entry<'_>) -> Option<String> {
        self.is_project(entry.mount).then(|| entry.path.clone())
    }

    fn create_with_mode(&self, entry: &Entry<'_>, mode: Option<u32>) -> FileResult<OpenFile> {
        let first_mode = with_owner_access(mode.unwrap_or(0o666), FileKind::File);
        let created = self.create_file(entry, entry.name(), first_mode)?;
        let metadata = created.metadata()?;
        let mut modes = self.modes.lock();
        modes.note_new_file(&metadata, mode.is_none());
        let inherited = modes.mode_for(&entry.path, &metadata);
        if let Some(mode) = inherited.filter(|_| self.is_project(entry.mount)) {
            created.file.set_permissions(Permissions::from_mode(mode))?;
            // It is the user's file from now on, so that a later version inherits from it too.
            modes.forget(&metadata);
        }
        Ok(created)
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
        let handle = self.disk_usage.create(|| openat(&entry.parent, name, flags, mode))?;
        OpenFile::new(handle.into(), true, &self.disk_usage)
    }
}

impl OpenFile {
    fn new(file: File, writable: bool, disk_usage: &Arc<DiskUsage>) -> FileResult<Self> {
        let found = metadata(&fstat(&file)?);
        if found.kind != FileKind::File {
            return Err(Refusal::Special.into());
        }
        disk_usage.opened(found.identity)?;
        Ok(Self {
            file: Arc::new(file),
            identity: found.identity,
            writable,
            disk_usage: disk_usage.clone(),
            watched_paths: Vec::new(),
            appends: Mutex::new(false),
            last_write: Mutex::default(),
            writer: None,
        })
    }

    /// Does `work` on the file that has taken this one's place, or else on this one.
    fn on_current<T>(&self, work: impl FnOnce(&Self) -> T) -> T {
        let successor = self.writer.as_ref().and_then(|writer| writer.successor.lock().clone());
        work(successor.as_deref().unwrap_or(self))
    }

    /// Returns the path by which the file was opened, if it is under `/workspace`.
    pub fn path(&self) -> Option<&str> {
        self.watched_paths.first().map(String::as_str)
    }

    pub fn is_writable(&self) -> bool {
        self.writable
    }

    pub fn metadata(&self) -> FileResult<Metadata> {
        self.on_current(|current| Ok(metadata(&fstat(&current.file)?)))
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> FileResult<usize> {
        self.on_current(|current| Ok(current.file.read_at(buffer, offset)?))
    }

    /// Writes all of `bytes` at `offset`. Without an offset it appends them, after whatever others
    /// have appended.
    pub fn write_at(&self, bytes: &[u8], offset: Option<u64>) -> FileResult<()> {
        self.change(|current, size| {
            let end = offset.unwrap_or(size).saturating_add(bytes.len() as u64);
            if end > size && !bytes.is_empty() {
                self.disk_usage.resize(current.identity, size, end)?;
            }
            // WASI says with each write, and not when a file is opened, whether it appends.
            let mut appends = current.appends.lock();
            if *appends != offset.is_none() {
                let flags = if offset.is_none() { OFlag::O_APPEND } else { OFlag::empty() };
                fcntl(&current.file, FcntlArg::F_SETFL(flags))?;
                *appends = offset.is_none();
            }
            match offset {
                Some(offset) => Ok(current.file.write_all_at(bytes, offset)?),
                None => Ok((&*current.file).write_all(bytes)?),
            }
        })
    }

    pub fn set_size(&self, new_size: u64) -> FileResult<()> {
        self.change(|current, size| {
            self.disk_usage.resize(current.identity, size, new_size)?;
            Ok(current.file.set_len(new_size)?)
        })
    }

    pub fn set_times(&self, times: std::fs::FileTimes) -> FileResult<()> {
        self.change(|current, _| Ok(current.file.set_times(times)?))
    }

    /// Sets the file's permission bits, as far as [`allowed_mode`](super::allowed_mode) permits,
    /// and returns the new bits. This call blocks.
    pub fn set_mode(&self, wanted: u32) -> FileResult<u32> {
        let present = self.metadata()?.mode;
        let mode = changed_mode(wanted, present, FileKind::File);
        if mode != present {
            self.change(|current, _| {
                Ok(current.file.set_permissions(Permissions::from_mode(mode))?)
            })?;
        }
        Ok(mode)
    }

    /// Flushes the file to the disk, if it can outlive the run. This call blocks.
    pub fn sync(&self) -> FileResult<()> {
        if self.writable && !self.watched_paths.is_empty() {
            self.on_current(|current| current.file.sync_all())?;
        }
        Ok(())
    }

    /// Whether the next change may block, because the observer has not seen the file yet.
    pub fn needs_announcing(&self) -> bool {
        let Some(observer) = &*self.disk_usage.observer.lock() else { return false };
        let is_known = self.on_current(|current| {
            current
                .last_write
                .lock()
                .as_ref()
                .is_some_and(|last| Arc::ptr_eq(&last.observer, observer))
        });
        self.writable && !self.watched_paths.is_empty() && !is_known
    }

    /// Does the part of a change that may block, so that the next one will not.
    pub fn announce(&self) -> FileResult<()> {
        self.change(|_, _| Ok(()))
    }

    /// Announces a change, makes it and records it. `make` gets the file and its size.
    fn change(&self, make: impl FnOnce(&Self, u64) -> FileResult<()>) -> FileResult<()> {
        self.on_current(|current| current.change_this_file(|size| make(current, size)))
    }

    fn change_this_file(&self, make: impl FnOnce(u64) -> FileResult<()>) -> FileResult<()> {
        if !self.writable {
            return Err(Errno::EBADF.into());
        }
        let before = self.metadata()?;
        if self.watched_paths.is_empty() {
            return make(before.size);
        }
        let edits = self.watched_paths.iter().map(|path| (Edit::Modify(path), FileKind::File));
        let edits = Vec::from_iter(edits);
        self.disk_usage.charge_write_budget(&edits)?;
        let guard = self.disk_usage.begin_change()?;
        for path in &self.watched_paths {
            guard.announce(path, Some(&before), &|| Ok(Found::File(self.file.try_clone()?)))?;
        }
        for (edit, kind) in edits {
            self.disk_usage.record(edit, kind);
        }
        let made = make(before.size);
        if let Some(observer) = guard.observer() {
            let file = self.metadata()?;
            observer.wrote(&file, true);
            *self.last_write.lock() = Some(LastWrite { observer: observer.clone(), file });
        }
        made
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        if let Some(LastWrite { observer, file }) = self.last_write.get_mut() {
            observer.closed(file);
        }
        self.disk_usage.closed(self.identity);
    }
}
