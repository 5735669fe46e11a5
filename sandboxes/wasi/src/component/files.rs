//! Implements `wasi:filesystem` for components.
//!
//! wasmtime's bindings are reused, but the table entries behind their resource types are ours.

use toolcell_core::workspace::OpenOptions;
use toolcell_core::{Metadata, Workspace};
use wasmtime::component::Resource;
use wasmtime_wasi::p2::bindings::filesystem::preopens;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    self, Advice, Descriptor, DescriptorFlags, DescriptorStat, DescriptorType, DirectoryEntry,
    DirectoryEntryStream, ErrorCode, MetadataHashValue, NewTimestamp, OpenFlags, PathFlags,
};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, FsError, FsResult};

use super::ComponentState;
use super::streams::{Cursor, Writer};
use crate::filesystem::{Content, Handle, MAX_ENTRIES_HELD, convert};

type Fd = Resource<Descriptor>;

/// A folder's entries. They are read on first use and freed after the last one, since a guest may
/// hold many listings open.
enum Listing {
    Unread(String),
    Reading(std::vec::IntoIter<DirectoryEntry>),
}

fn retype<From: 'static, To: 'static>(resource: &Resource<From>) -> Resource<To> {
    Resource::new_own(resource.rep())
}

impl ComponentState {
    fn handle(&self, fd: &Fd) -> FsResult<&Handle> {
        Ok(self.interface.table.get(&retype(fd))?)
    }

    fn content(&self, fd: &Fd) -> FsResult<&Content> {
        self.handle(fd)?.content()
    }

    fn path(&self, folder: &Fd, relative: &str) -> FsResult<String> {
        self.handle(folder)?.path_of(relative)
    }

    fn metadata(&self, fd: &Fd) -> FsResult<Option<Metadata>> {
        self.files.metadata(self.handle(fd)?)
    }

    fn metadata_at(&self, fd: &Fd, flags: PathFlags, path: &str) -> FsResult<Option<Metadata>> {
        self.files.metadata_at(&self.path(fd, path)?, convert::follow(flags))
    }

    fn cursor(&self, fd: &Fd, offset: Option<u64>) -> FsResult<Cursor> {
        Ok(Cursor { content: self.content(fd)?.clone(), offset })
    }

    fn output(&mut self, fd: &Fd, offset: Option<u64>) -> FsResult<Resource<DynOutputStream>> {
        let stream: DynOutputStream = match self.handle(fd)? {
            Handle::Output(which) => self.stdio.writer(*which),
            _ => Box::new(Writer::new(self.cursor(fd, offset)?, self.files.clone())),
        };
        Ok(self.interface.table.push(stream)?)
    }
}

impl preopens::Host for ComponentState {
    fn get_directories(&mut self) -> wasmtime::Result<Vec<(Fd, String)>> {
        let open = |&(name, path): &(&str, &str)| {
            Ok((retype(&self.interface.table.push(Handle::Folder(path.into()))?), name.into()))
        };
        self.interface.preopens.iter().map(open).collect()
    }
}

impl types::Host for ComponentState {
    fn convert_error_code(&mut self, error: FsError) -> wasmtime::Result<ErrorCode> {
        error.downcast()
    }

    fn filesystem_error_code(
        &mut self,
        error: Resource<wasmtime::Error>,
    ) -> wasmtime::Result<Option<ErrorCode>> {
        Ok(self.interface.table.get(&error)?.downcast_ref().map(convert::error_code))
    }
}

impl types::HostDescriptor for ComponentState {
    async fn open_at(
        &mut self,
        fd: Fd,
        flags: PathFlags,
        path: String,
        how: OpenFlags,
        access: DescriptorFlags,
    ) -> FsResult<Fd> {
        let options = OpenOptions {
            write: access.contains(DescriptorFlags::WRITE),
            create: how.contains(OpenFlags::CREATE),
            exclusive: how.contains(OpenFlags::EXCLUSIVE),
            truncate: how.contains(OpenFlags::TRUNCATE),
            mode: None,
        };
        let path = self.path(&fd, &path)?;
        let wants_folder = how.contains(OpenFlags::DIRECTORY);
        let handle = self.files.open(path, convert::follow(flags), options, wants_folder).await?;
        Ok(retype(&self.interface.table.push(handle)?))
    }

    fn drop(&mut self, fd: Fd) -> wasmtime::Result<()> {
        self.interface.table.delete::<Handle>(retype(&fd))?;
        Ok(())
    }

    fn read_via_stream(&mut self, fd: Fd, offset: u64) -> FsResult<Resource<DynInputStream>> {
        let stream: DynInputStream = match self.handle(&fd)? {
            Handle::Stdin => self.stdio.reader(),
            _ => Box::new(self.cursor(&fd, Some(offset))?),
        };
        Ok(self.interface.table.push(stream)?)
    }

    fn write_via_stream(&mut self, fd: Fd, offset: u64) -> FsResult<Resource<DynOutputStream>> {
        self.output(&fd, Some(offset))
    }

    fn append_via_stream(&mut self, fd: Fd) -> FsResult<Resource<DynOutputStream>> {
        self.output(&fd, None)
    }

    async fn read(&mut self, fd: Fd, length: u64, offset: u64) -> FsResult<(Vec<u8>, bool)> {
        let length = usize::try_from(length).unwrap_or(usize::MAX);
        let bytes = self.files.report("", self.content(&fd)?.read(length, offset))?;
        let at_end = bytes.is_empty();
        Ok((bytes, at_end))
    }

    async fn write(&mut self, fd: Fd, bytes: Vec<u8>, offset: u64) -> FsResult<u64> {
        let content = self.content(&fd)?.clone();
        self.files.write(&content, &bytes, Some(offset)).await?;
        Ok(bytes.len() as u64)
    }

    async fn set_size(&mut self, fd: Fd, size: u64) -> FsResult<()> {
        let content = self.content(&fd)?.clone();
        self.files.set_size(&content, size).await
    }

    async fn set_times(
        &mut self,
        fd: Fd,
        accessed: NewTimestamp,
        modified: NewTimestamp,
    ) -> FsResult<()> {
        let handle = self.handle(&fd)?.clone();
        self.files.set_times(&handle, accessed, modified).await
    }

    async fn set_times_at(
        &mut self,
        fd: Fd,
        flags: PathFlags,
        path: String,
        accessed: NewTimestamp,
        modified: NewTimestamp,
    ) -> FsResult<()> {
        let path = self.path(&fd, &path)?;
        self.files.set_times_at(path, convert::follow(flags), accessed, modified).await
    }

    async fn advise(&mut self, _: Fd, _: u64, _: u64, _: Advice) -> FsResult<()> {
        Ok(())
    }

    async fn sync(&mut self, fd: Fd) -> FsResult<()> {
        let handle = self.handle(&fd)?.clone();
        self.files.sync(&handle).await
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
        Ok(convert::stat(found, &self.files.replay_log))
    }

    async fn stat_at(
        &mut self,
        fd: Fd,
        flags: PathFlags,
        path: String,
    ) -> FsResult<DescriptorStat> {
        let found = self.metadata_at(&fd, flags, &path)?;
        Ok(convert::stat(found, &self.files.replay_log))
    }

    async fn metadata_hash(&mut self, fd: Fd) -> FsResult<MetadataHashValue> {
        self.metadata(&fd).map(|found| convert::hash(found, &self.files.replay_log))
    }

    async fn metadata_hash_at(
        &mut self,
        fd: Fd,
        flags: PathFlags,
        path: String,
    ) -> FsResult<MetadataHashValue> {
        // The C library asks this of each name in a listing, and stops at the first failure.
        Ok(convert::hash(
            self.metadata_at(&fd, flags, &path).ok().flatten(),
            &self.files.replay_log,
        ))
    }

    async fn is_same_object(&mut self, one: Fd, other: Fd) -> wasmtime::Result<bool> {
        let identity = |fd| Some(self.metadata(fd).ok()??.identity);
        Ok(identity(&one).is_some_and(|known| Some(known) == identity(&other)))
    }

    async fn read_directory(&mut self, fd: Fd) -> FsResult<Resource<DirectoryEntryStream>> {
        let path = self.path(&fd, "")?;
        Ok(retype(&self.interface.table.push(Listing::Unread(path))?))
    }

    async fn create_directory_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        let path = self.path(&fd, &path)?;
        self.files.change(path, |workspace, path| workspace.create_folder(path, None)).await
    }

    async fn remove_directory_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        let path = self.path(&fd, &path)?;
        self.files.change(path, Workspace::remove_folder).await
    }

    async fn unlink_file_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        let path = self.path(&fd, &path)?;
        self.files.change(path, Workspace::remove_file).await
    }

    async fn readlink_at(&mut self, fd: Fd, path: String) -> FsResult<String> {
        self.files.read_link(&self.path(&fd, &path)?)
    }

    async fn symlink_at(&mut self, fd: Fd, target: String, path: String) -> FsResult<()> {
        let path = self.path(&fd, &path)?;
        self.files.change(path, move |workspace, path| workspace.create_link(&target, path)).await
    }

    async fn link_at(
        &mut self,
        fd: Fd,
        _: PathFlags,
        original: String,
        new_fd: Fd,
        path: String,
    ) -> FsResult<()> {
        let (original, path) = (self.path(&fd, &original)?, self.path(&new_fd, &path)?);
        let link = move |workspace: &Workspace, from: &str| workspace.create_hard_link(from, &path);
        self.files.change(original, link).await
    }

    async fn rename_at(&mut self, fd: Fd, from: String, new_fd: Fd, to: String) -> FsResult<()> {
        let (from, to) = (self.path(&fd, &from)?, self.path(&new_fd, &to)?);
        self.files.rename(from, to).await
    }
}

impl types::HostDirectoryEntryStream for ComponentState {
    async fn read_directory_entry(
        &mut self,
        stream: Resource<DirectoryEntryStream>,
    ) -> FsResult<Option<DirectoryEntry>> {
        let stream: Resource<Listing> = retype(&stream);
        if let Listing::Unread(path) = self.interface.table.get(&stream)? {
            let found = self.files.list(path)?;
            let held: usize = (self.interface.table.iter_mut())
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
            *self.interface.table.get_mut(&stream)? =
                Listing::Reading(Vec::from_iter(entries).into_iter());
        }
        let Listing::Reading(entries) = self.interface.table.get_mut(&stream)? else {
            return Ok(None);
        };
        let next = entries.next();
        if entries.len() == 0 {
            *entries = Default::default();
        }
        Ok(next)
    }

    fn drop(&mut self, stream: Resource<DirectoryEntryStream>) -> wasmtime::Result<()> {
        self.interface.table.delete::<Listing>(retype(&stream))?;
        Ok(())
    }
}
