//! Implements `wasi:filesystem` on top of the [`Workspace`], because a plain preopen has no path
//! filter or quota.
//!
//! wasmtime's bindings are reused, but the table entries behind their resource types are ours.

mod blocking;
mod convert;
mod handle;
mod modes;

use std::fs::FileTimes;
use std::sync::Arc;

use toolcell_core::workspace::{Follow, OpenOptions};
use toolcell_core::{FileError, FileKind, FileResult, Metadata, ReplayLog, Workspace};
use wasmtime::component::Resource;
use wasmtime_wasi::p2::bindings::filesystem::preopens;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    self, Advice, Descriptor, DescriptorFlags, DescriptorStat, DescriptorType, DirectoryEntry,
    DirectoryEntryStream, ErrorCode, MetadataHashValue, NewTimestamp, OpenFlags, PathFlags,
};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, FsError, FsResult};

pub use self::handle::DiskLimitReached;
use self::handle::{Content, Cursor, Handle, Writer};
use crate::guest_modes::Target;
use crate::state::State;

type Fd = Resource<Descriptor>;

/// A folder's entries. They are read on first use and freed after the last one, since a guest may
/// hold many listings open.
enum Listing {
    Unread(String),
    Reading(std::vec::IntoIter<DirectoryEntry>),
}

/// Bounds the memory of listings that a guest has begun and not finished.
const MAX_ENTRIES_HELD: usize = 2_000_000;

fn retype<From: 'static, To: 'static>(resource: &Resource<From>) -> Resource<To> {
    Resource::new_own(resource.rep())
}

impl State {
    fn handle(&self, fd: &Fd) -> FsResult<&Handle> {
        Ok(self.table.get(&retype(fd))?)
    }

    fn content(&self, fd: &Fd) -> FsResult<&Content> {
        match self.handle(fd)? {
            Handle::Bytes(content) => Ok(content),
            Handle::Folder(_) => Err(ErrorCode::IsDirectory.into()),
            Handle::Stdin | Handle::Output(_) => Err(ErrorCode::InvalidSeek.into()),
        }
    }

    fn path(&self, folder: &Fd, relative: &str) -> FsResult<String> {
        match self.handle(folder)? {
            Handle::Folder(base) => Ok(format!("{}/{relative}", base.trim_end_matches('/'))),
            _ => Err(ErrorCode::NotDirectory.into()),
        }
    }

    /// Turns a failure into an error number, keeping the reason for a refusal for the result.
    fn report<T>(&self, path: &str, result: FileResult<T>) -> FsResult<T> {
        result.map_err(|error| match error {
            FileError::DiskLimit => FsError::trap(DiskLimitReached),
            error => {
                if let FileError::Refused(refusal) = error {
                    self.workspace.note_refusal(path, refusal);
                }
                convert::error_code(&error).into()
            }
        })
    }

    /// Performs an operation on the path `relative` below `folder`, and converts its outcome for
    /// the guest.
    fn at<T>(
        &self,
        folder: &Fd,
        relative: &str,
        operation: impl FnOnce(&Workspace, &str) -> FileResult<T>,
    ) -> FsResult<T> {
        let path = self.path(folder, relative)?;
        self.record_and_report(&path, operation(&self.workspace, &path))
    }

    /// Works like [`at`](Self::at), for an operation that changes something and so may block.
    async fn change_at<T: Send + 'static>(
        &mut self,
        folder: &Fd,
        relative: &str,
        operation: impl FnOnce(&Workspace, &str) -> FileResult<T> + Send + 'static,
    ) -> FsResult<T> {
        let path = self.path(folder, relative)?;
        let own_path = path.clone();
        let work = move |workspace: &Workspace| operation(workspace, &own_path);
        let outcome = blocking::change(&self.workspace, work).await;
        self.record_and_report(&path, outcome)
    }

    /// Records for a replay whether an operation succeeded, and then converts its outcome.
    fn record_and_report<T>(&self, path: &str, outcome: FileResult<T>) -> FsResult<T> {
        convert::check_found(&self.replay_log, path, &[outcome.is_ok().into()]);
        self.report(path, outcome)
    }

    /// Waits until the old content of an open file has been saved. Call it before the file is
    /// changed.
    async fn announce(&mut self, fd: &Fd) -> FsResult<()> {
        let Handle::Bytes(Content::File(file, _)) = self.handle(fd)? else { return Ok(()) };
        let announced = blocking::announce(file.clone()).await;
        self.report("", announced)
    }

    fn metadata(&self, fd: &Fd) -> FsResult<Option<Metadata>> {
        match self.handle(fd)? {
            Handle::Folder(path) => {
                self.report(path, self.workspace.stat(path, Follow::No).map(Some))
            }
            Handle::Bytes(Content::File(file, _)) => self.report("", file.metadata().map(Some)),
            _ => Ok(None),
        }
    }

    fn metadata_at(&self, fd: &Fd, flags: PathFlags, path: &str) -> FsResult<Option<Metadata>> {
        let path = self.path(fd, path)?;
        if Handle::device(&path, &self.replay_log).is_some() {
            return Ok(None);
        }
        // A refused `stat` is not worth a warning, since `os.walk` looks at every link.
        let found = self.workspace.stat(&path, convert::follow(flags));
        let kind = found.as_ref().map_or(u8::MAX, |found| found.kind as u8);
        convert::check_found(&self.replay_log, &path, &[kind]);
        Ok(Some(found.map_err(|error| convert::error_code(&error))?))
    }

    fn cursor(&self, fd: &Fd, offset: Option<u64>) -> FsResult<Cursor> {
        Ok(Cursor { content: self.content(fd)?.clone(), offset })
    }

    fn output(&mut self, fd: &Fd, offset: Option<u64>) -> FsResult<Resource<DynOutputStream>> {
        let stream: DynOutputStream = match self.handle(fd)? {
            Handle::Output(which) => self.stdio.writer(*which),
            _ => Box::new(Writer::new(self.cursor(fd, offset)?, self.write_failure.clone())),
        };
        Ok(self.table.push(stream)?)
    }
}

fn open(
    workspace: &Workspace,
    replay_log: &Arc<ReplayLog>,
    path: &str,
    follow: Follow,
    how: OpenFlags,
    access: DescriptorFlags,
    mode: Option<u32>,
) -> FileResult<Handle> {
    let options = OpenOptions {
        write: access.contains(DescriptorFlags::WRITE),
        create: how.contains(OpenFlags::CREATE),
        exclusive: how.contains(OpenFlags::EXCLUSIVE),
        truncate: how.contains(OpenFlags::TRUNCATE),
        mode,
    };
    if !(options.write || options.create || options.truncate) {
        if workspace.stat(path, follow)?.kind == FileKind::Folder {
            return Ok(Handle::Folder(workspace.canonical(path, follow)?));
        } else if how.contains(OpenFlags::DIRECTORY) {
            return Err(nix::errno::Errno::ENOTDIR.into());
        }
    }
    Ok(Handle::Bytes(Content::File(
        Arc::new(workspace.open(path, follow, options)?),
        replay_log.clone(),
    )))
}

impl preopens::Host for State {
    fn get_directories(&mut self) -> wasmtime::Result<Vec<(Fd, String)>> {
        let open = |&(name, path): &(&str, &str)| {
            Ok((retype(&self.table.push(Handle::Folder(path.into()))?), name.into()))
        };
        self.preopens.iter().map(open).collect()
    }
}

impl types::Host for State {
    fn convert_error_code(&mut self, error: FsError) -> wasmtime::Result<ErrorCode> {
        error.downcast()
    }

    fn filesystem_error_code(
        &mut self,
        error: Resource<wasmtime::Error>,
    ) -> wasmtime::Result<Option<ErrorCode>> {
        Ok(self.table.get(&error)?.downcast_ref().map(convert::error_code))
    }
}

impl types::HostDescriptor for State {
    async fn open_at(
        &mut self,
        fd: Fd,
        flags: PathFlags,
        path: String,
        how: OpenFlags,
        access: DescriptorFlags,
    ) -> FsResult<Fd> {
        let follow = convert::follow(flags);
        let replay_log = self.replay_log.clone();
        let mode = self.modes.for_new_file;
        let open = move |workspace: &Workspace, path: &str| match Handle::device(path, &replay_log)
        {
            Some(device) => Ok(device),
            None => open(workspace, &replay_log, path, follow, how, access, mode),
        };
        // A file that is there, and is opened to be appended to, changes only at the first write.
        let is_change = how.contains(OpenFlags::TRUNCATE)
            || (how.contains(OpenFlags::CREATE)
                && self.workspace.stat(&self.path(&fd, &path)?, follow).is_err());
        let handle = match is_change {
            true => self.change_at(&fd, &path, open).await?,
            false => self.at(&fd, &path, open)?,
        };
        Ok(retype(&self.table.push(handle)?))
    }

    fn drop(&mut self, fd: Fd) -> wasmtime::Result<()> {
        self.table.delete::<Handle>(retype(&fd))?;
        Ok(())
    }

    fn read_via_stream(&mut self, fd: Fd, offset: u64) -> FsResult<Resource<DynInputStream>> {
        let stream: DynInputStream = match self.handle(&fd)? {
            Handle::Stdin => self.stdio.reader(),
            _ => Box::new(self.cursor(&fd, Some(offset))?),
        };
        Ok(self.table.push(stream)?)
    }

    fn write_via_stream(&mut self, fd: Fd, offset: u64) -> FsResult<Resource<DynOutputStream>> {
        self.output(&fd, Some(offset))
    }

    fn append_via_stream(&mut self, fd: Fd) -> FsResult<Resource<DynOutputStream>> {
        self.output(&fd, None)
    }

    async fn read(&mut self, fd: Fd, length: u64, offset: u64) -> FsResult<(Vec<u8>, bool)> {
        let length = usize::try_from(length).unwrap_or(usize::MAX);
        let bytes = self.report("", self.content(&fd)?.read(length, offset))?;
        let at_end = bytes.is_empty();
        Ok((bytes, at_end))
    }

    async fn write(&mut self, fd: Fd, bytes: Vec<u8>, offset: u64) -> FsResult<u64> {
        self.announce(&fd).await?;
        self.report("", self.content(&fd)?.write(&bytes, Some(offset)))?;
        Ok(bytes.len() as u64)
    }

    async fn set_size(&mut self, fd: Fd, size: u64) -> FsResult<()> {
        self.announce(&fd).await?;
        match self.content(&fd)? {
            Content::File(file, _) => self.report("", file.set_size(size)),
            _ => Err(ErrorCode::Invalid.into()),
        }
    }

    async fn set_times(
        &mut self,
        fd: Fd,
        accessed: NewTimestamp,
        modified: NewTimestamp,
    ) -> FsResult<()> {
        self.announce(&fd).await?;
        let Handle::Bytes(Content::File(file, _)) = self.handle(&fd)? else {
            return self.set_times_at(fd, PathFlags::empty(), ".".into(), accessed, modified).await;
        };
        let mut times = FileTimes::new();
        if let Some(time) = convert::time(accessed, &self.replay_log)? {
            times = times.set_accessed(time);
        }
        if let Some(time) = convert::time(modified, &self.replay_log)? {
            times = times.set_modified(time);
        }
        self.report("", file.set_times(times))
    }

    async fn set_times_at(
        &mut self,
        fd: Fd,
        flags: PathFlags,
        path: String,
        accessed: NewTimestamp,
        modified: NewTimestamp,
    ) -> FsResult<()> {
        let accessed = convert::time(accessed, &self.replay_log)?;
        let modified = convert::time(modified, &self.replay_log)?;
        self.change_at(&fd, &path, move |workspace, path| {
            workspace.set_times(path, convert::follow(flags), accessed, modified)
        })
        .await
    }

    async fn advise(&mut self, _: Fd, _: u64, _: u64, _: Advice) -> FsResult<()> {
        Ok(())
    }

    async fn sync(&mut self, fd: Fd) -> FsResult<()> {
        let Handle::Bytes(Content::File(file, _)) = self.handle(&fd)? else { return Ok(()) };
        if self.workspace.grant().is_private() {
            return Ok(());
        }
        let file = file.clone();
        let synced = blocking::on_thread(move || file.sync()).await;
        self.report("", synced)
    }

    async fn sync_data(&mut self, fd: Fd) -> FsResult<()> {
        self.sync(fd).await
    }

    async fn get_flags(&mut self, fd: Fd) -> FsResult<DescriptorFlags> {
        Ok(DescriptorFlags::READ
            | match self.handle(&fd)? {
                Handle::Folder(_) => DescriptorFlags::MUTATE_DIRECTORY,
                Handle::Bytes(Content::File(file, _)) if !file.is_writable() => {
                    DescriptorFlags::empty()
                }
                _ => DescriptorFlags::WRITE,
            })
    }

    async fn get_type(&mut self, fd: Fd) -> FsResult<DescriptorType> {
        Ok(match self.handle(&fd)? {
            Handle::Folder(_) => DescriptorType::Directory,
            _ => DescriptorType::RegularFile,
        })
    }

    async fn stat(&mut self, fd: Fd) -> FsResult<DescriptorStat> {
        let found = self.metadata(&fd)?;
        self.modes.note_stat(Target::Descriptor(fd.rep()), found.as_ref());
        Ok(convert::stat(found, &self.replay_log))
    }

    async fn stat_at(
        &mut self,
        fd: Fd,
        flags: PathFlags,
        path: String,
    ) -> FsResult<DescriptorStat> {
        let found = self.metadata_at(&fd, flags, &path)?;
        self.modes.note_stat(Target::Path(self.path(&fd, &path)?), found.as_ref());
        Ok(convert::stat(found, &self.replay_log))
    }

    async fn metadata_hash(&mut self, fd: Fd) -> FsResult<MetadataHashValue> {
        self.metadata(&fd).map(|found| convert::hash(found, &self.replay_log))
    }

    async fn metadata_hash_at(
        &mut self,
        fd: Fd,
        flags: PathFlags,
        path: String,
    ) -> FsResult<MetadataHashValue> {
        // The C library asks this of each name in a listing, and stops at the first failure.
        Ok(convert::hash(self.metadata_at(&fd, flags, &path).ok().flatten(), &self.replay_log))
    }

    async fn is_same_object(&mut self, one: Fd, other: Fd) -> wasmtime::Result<bool> {
        let identity = |fd| Some(self.metadata(fd).ok()??.identity);
        Ok(identity(&one).is_some_and(|known| Some(known) == identity(&other)))
    }

    async fn read_directory(&mut self, fd: Fd) -> FsResult<Resource<DirectoryEntryStream>> {
        let path = self.path(&fd, "")?;
        Ok(retype(&self.table.push(Listing::Unread(path))?))
    }

    async fn create_directory_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        let mode = self.modes.for_new_folder;
        self.change_at(&fd, &path, move |workspace, path| workspace.create_folder(path, mode)).await
    }

    async fn remove_directory_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        self.change_at(&fd, &path, Workspace::remove_folder).await
    }

    async fn unlink_file_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        self.change_at(&fd, &path, Workspace::remove_file).await
    }

    async fn readlink_at(&mut self, fd: Fd, path: String) -> FsResult<String> {
        self.at(&fd, &path, Workspace::read_link)
    }

    async fn symlink_at(&mut self, fd: Fd, target: String, path: String) -> FsResult<()> {
        self.change_at(&fd, &path, move |workspace, path| workspace.create_link(&target, path))
            .await
    }

    async fn link_at(
        &mut self,
        fd: Fd,
        _: PathFlags,
        original: String,
        new_fd: Fd,
        path: String,
    ) -> FsResult<()> {
        let path = self.path(&new_fd, &path)?;
        let link = move |workspace: &Workspace, from: &str| workspace.create_hard_link(from, &path);
        self.change_at(&fd, &original, link).await
    }

    async fn rename_at(&mut self, fd: Fd, from: String, new_fd: Fd, to: String) -> FsResult<()> {
        let from = self.path(&fd, &from)?;
        let to = self.path(&new_fd, &to)?;
        let both = format!("{from} -> {to}");
        let rename = move |workspace: &Workspace| workspace.move_entry(&from, &to);
        let moved = blocking::change(&self.workspace, rename).await;
        self.report(&both, moved)
    }
}

impl types::HostDirectoryEntryStream for State {
    async fn read_directory_entry(
        &mut self,
        stream: Resource<DirectoryEntryStream>,
    ) -> FsResult<Option<DirectoryEntry>> {
        let stream: Resource<Listing> = retype(&stream);
        if let Listing::Unread(path) = self.table.get(&stream)? {
            let found = self.report(path, self.workspace.read_folder(path))?;
            let names = String::from_iter(found.iter().flat_map(|entry| [&entry.name, "/"]));
            convert::check_found(&self.replay_log, path, names.as_bytes());
            let held: usize = (self.table.iter_mut())
                .filter_map(|entry| match entry.downcast_ref() {
                    Some(Listing::Reading(entries)) => Some(entries.len()),
                    _ => None,
                })
                .sum();
            if held + found.len() > MAX_ENTRIES_HELD {
                return Err(ErrorCode::InsufficientMemory.into());
            }
            let entries = found.into_iter().map(|entry| DirectoryEntry {
                type_: convert::descriptor_type(entry.metadata.kind),
                name: entry.name,
            });
            *self.table.get_mut(&stream)? = Listing::Reading(Vec::from_iter(entries).into_iter());
        }
        let Listing::Reading(entries) = self.table.get_mut(&stream)? else { return Ok(None) };
        let next = entries.next();
        if entries.len() == 0 {
            *entries = Default::default();
        }
        Ok(next)
    }

    fn drop(&mut self, stream: Resource<DirectoryEntryStream>) -> wasmtime::Result<()> {
        self.table.delete::<Listing>(retype(&stream))?;
        Ok(())
    }
}
