//! The functions that take a path, or list a folder. Each goes to the library or to the workspace.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use toolcell_core::workspace::{Follow, OpenOptions};
use toolcell_core::{FileError, Workspace};
use wasmtime_wasi::p2::FsResult;
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;

use super::files::{APPENDS, RIGHT_TO_READ, RIGHT_TO_WRITE, decode_times, encode_stat, file_type};
use crate::filesystem::{Handle, MAX_ENTRIES_HELD, convert};
use crate::python::PythonState;
use crate::python::descriptors::{Description, Target};
use crate::python::library::{self, LibraryFile};
use crate::python::memory::GuestMemory;

const CREATES: u32 = 1;
const WANTS_FOLDER: u32 = 2;
const IS_EXCLUSIVE: u32 = 4;
const TRUNCATES: u32 = 8;

fn follow(lookup_flags: u32) -> Follow {
    if lookup_flags & 1 == 0 { Follow::No } else { Follow::Yes }
}

/// Returns the absolute path of `relative`, which is below the folder `fd`.
fn absolute_path(state: &PythonState, fd: u32, relative: &str) -> FsResult<String> {
    match &state.interface.descriptors.get(fd)?.target {
        Target::Handle(handle) => handle.path_of(relative),
        Target::LibraryFile(_) => Err(ErrorCode::NotDirectory.into()),
    }
}

/// Works like [`absolute_path`], for a path that is to be changed, which none in the library can be.
pub fn writable_path(state: &PythonState, fd: u32, relative: &str) -> FsResult<String> {
    let path = absolute_path(state, fd, relative)?;
    match library::inside(&path) {
        Some(_) => state
            .files
            .report(&path, Err(FileError::Refused(toolcell_core::workspace::Refusal::Outside))),
        None => Ok(path),
    }
}

#[expect(clippy::too_many_arguments, reason = "WASI defines them")]
pub async fn path_open(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    fd: u32,
    lookup_flags: u32,
    path: u32,
    length: u32,
    how: u32,
    rights: u64,
    _inherited_rights: u64,
    flags: u32,
    fd_out: u32,
) -> FsResult<()> {
    let options = OpenOptions {
        write: rights & RIGHT_TO_WRITE != 0,
        create: how & CREATES != 0,
        exclusive: how & IS_EXCLUSIVE != 0,
        truncate: how & TRUNCATES != 0,
        mode: Some(state.interface.creation_modes.0),
    };
    let is_change = options.write || options.create || options.truncate;
    let to_absolute = if is_change { writable_path } else { absolute_path };
    let path = to_absolute(state, fd, memory.name(path, length)?)?;
    let wants_folder = how & WANTS_FOLDER != 0;
    let target = match library::inside(&path) {
        Some(inside) => open_in_library(&inside, wants_folder)?,
        None => Target::Handle(
            state.files.open(path.clone(), follow(lookup_flags), options, wants_folder).await?,
        ),
    };
    let can_read = rights & RIGHT_TO_READ != 0;
    let description = Description { path, ..Description::new(target, can_read, options.write) };
    description.appends.store(flags & APPENDS != 0, Relaxed);
    let opened = state.interface.descriptors.add(Arc::new(description))?;
    memory.write(fd_out, &opened.to_le_bytes())
}

fn open_in_library(path: &str, wants_folder: bool) -> FsResult<Target> {
    match LibraryFile::find(path) {
        Some(_) if wants_folder => Err(ErrorCode::NotDirectory.into()),
        Some(file) => Ok(Target::LibraryFile(file)),
        None if library::stat(path).is_none() => Err(ErrorCode::NoEntry.into()),
        None => Ok(Target::Handle(Handle::Folder(format!("/usr/{path}")))),
    }
}

pub fn path_filestat_get(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    fd: u32,
    lookup_flags: u32,
    path: u32,
    length: u32,
    stat_out: u32,
) -> FsResult<()> {
    let path = absolute_path(state, fd, memory.name(path, length)?)?;
    let found = match library::inside(&path) {
        Some(inside) => Some(library::stat(&inside).ok_or(ErrorCode::NoEntry)?),
        None => state.files.metadata_at(&path, follow(lookup_flags))?,
    };
    let device = Handle::device(&path, &state.files.replay_log);
    memory.write(stat_out, &encode_stat(found, device.as_ref(), &state.files.replay_log))
}

/// Writes as many entries as fit, from the one numbered `cookie`. The last may be cut off.
pub fn fd_readdir(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    fd: u32,
    buffer: u32,
    capacity: u32,
    cookie: u64,
    bytes_out: u32,
) -> FsResult<()> {
    let description = state.interface.descriptors.get(fd)?;
    if cookie == 0 {
        let path = absolute_path(state, fd, "")?;
        let found = match library::inside(&path) {
            Some(inside) => library::list(&inside),
            None => state.files.list(&path)?,
        };
        let held: usize =
            state.interface.descriptors.all().map(|open| open.listing.lock().len()).sum();
        if held + found.len() > MAX_ENTRIES_HELD {
            return Err(ErrorCode::InsufficientMemory.into());
        }
        *description.listing.lock() = found;
    }
    let listing = description.listing.lock();
    let mut encoded = Vec::new();
    let rest = listing.get(cookie.try_into().unwrap_or(usize::MAX)..).unwrap_or_default();
    for (entry, next_cookie) in rest.iter().zip(cookie.saturating_add(1)..) {
        if encoded.len() >= capacity as usize {
            break;
        }
        let inode = convert::hash(Some(entry.metadata), &state.files.replay_log).lower;
        let length_and_type =
            entry.name.len() as u64 | u64::from(file_type(entry.metadata.kind)) << 32;
        encoded.extend([next_cookie, inode, length_and_type].map(u64::to_le_bytes).as_flattened());
        encoded.extend(entry.name.as_bytes());
    }
    encoded.truncate(capacity as usize);
    memory.write(buffer, &encoded)?;
    memory.write(bytes_out, &(encoded.len() as u32).to_le_bytes())
}

#[expect(clippy::too_many_arguments, reason = "WASI defines them")]
pub fn path_readlink(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    fd: u32,
    path: u32,
    length: u32,
    buffer: u32,
    capacity: u32,
    bytes_out: u32,
) -> FsResult<()> {
    let path = absolute_path(state, fd, memory.name(path, length)?)?;
    if let Some(inside) = library::inside(&path) {
        return Err(library::stat(&inside)
            .map_or(ErrorCode::NoEntry, |_| ErrorCode::Invalid)
            .into());
    }
    let stored = state.files.read_link(&path)?;
    let links = &state.interface.absolute_links;
    let mut target = links.as_given(&state.files.workspace, &path, stored).into_bytes();
    target.truncate(capacity as usize);
    memory.write(buffer, &target)?;
    memory.write(bytes_out, &(target.len() as u32).to_le_bytes())
}

#[expect(clippy::too_many_arguments, reason = "WASI defines them")]
pub async fn path_filestat_set_times(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    fd: u32,
    lookup_flags: u32,
    path: u32,
    length: u32,
    accessed: u64,
    modified: u64,
    flags: u32,
) -> FsResult<()> {
    let path = writable_path(state, fd, memory.name(path, length)?)?;
    let (accessed, modified) = decode_times(accessed, modified, flags);
    state.files.set_times_at(path, follow(lookup_flags), accessed, modified).await
}

pub async fn path_create_directory(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    fd: u32,
    path: u32,
    length: u32,
) -> FsResult<()> {
    let path = writable_path(state, fd, memory.name(path, length)?)?;
    let mode = Some(state.interface.creation_modes.1);
    state.files.change(path, move |workspace, path| workspace.create_folder(path, mode)).await
}

pub async fn path_remove_directory(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    fd: u32,
    path: u32,
    length: u32,
) -> FsResult<()> {
    let path = writable_path(state, fd, memory.name(path, length)?)?;
    state.files.change(path, Workspace::remove_folder).await
}

pub async fn path_unlink_file(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    fd: u32,
    path: u32,
    length: u32,
) -> FsResult<()> {
    let path = writable_path(state, fd, memory.name(path, length)?)?;
    state.files.change(path, Workspace::remove_file).await
}

pub async fn path_symlink(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    target: u32,
    target_length: u32,
    fd: u32,
    path: u32,
    length: u32,
) -> FsResult<()> {
    let target = memory.name(target, target_length)?.to_owned();
    let path = writable_path(state, fd, memory.name(path, length)?)?;
    let given = target.clone();
    state
        .files
        .change(path.clone(), move |workspace, path| workspace.create_link(&target, path))
        .await?;
    state.interface.absolute_links.note(&state.files.workspace, &path, given);
    Ok(())
}

#[expect(clippy::too_many_arguments, reason = "WASI defines them")]
pub async fn path_link(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    fd: u32,
    _lookup_flags: u32,
    path: u32,
    length: u32,
    new_fd: u32,
    new_path: u32,
    new_length: u32,
) -> FsResult<()> {
    let original = writable_path(state, fd, memory.name(path, length)?)?;
    let new_path = writable_path(state, new_fd, memory.name(new_path, new_length)?)?;
    state
        .files
        .change(original, move |workspace, from| workspace.create_hard_link(from, &new_path))
        .await
}

#[expect(clippy::too_many_arguments, reason = "WASI defines them")]
pub async fn path_rename(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    fd: u32,
    path: u32,
    length: u32,
    new_fd: u32,
    new_path: u32,
    new_length: u32,
) -> FsResult<()> {
    let from = writable_path(state, fd, memory.name(path, length)?)?;
    let to = writable_path(state, new_fd, memory.name(new_path, new_length)?)?;
    state.files.rename(from, to).await
}
