//! The functions that work on an open descriptor.

use std::sync::atomic::Ordering::Relaxed;

use toolcell_core::{FileKind, Metadata, ReplayLog};
use wasmtime_wasi::p2::bindings::clocks::wall_clock::Datetime;
use wasmtime_wasi::p2::bindings::filesystem::types::{ErrorCode, NewTimestamp};
use wasmtime_wasi::p2::{FsError, FsResult};

use crate::filesystem::{Handle, convert};
use crate::python::descriptors::{Description, ROOT, Target};
use crate::python::memory::GuestMemory;
use crate::python::{PythonState, alarm, library};
use crate::stdio::CHUNK_BYTES;

pub const RIGHT_TO_READ: u64 = 1 << 1;
pub const RIGHT_TO_WRITE: u64 = 1 << 6;
const RIGHT_TO_LIST: u64 = 1 << 14;
pub const APPENDS: u32 = 1;

const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;
/// The standard streams look like pipes, and the other devices like character devices. Anyone can
/// read and write both.
const PIPE_MODE: u64 = 0o010_666;
const DEVICE_MODE: u64 = 0o020_666;
/// This is POSIX's `IOV_MAX`.
const MAX_BUFFERS: u32 = 1024;

pub fn file_type(kind: FileKind) -> u8 {
    match kind {
        FileKind::Special => 0,
        FileKind::Folder => 3,
        FileKind::File => 4,
        FileKind::Link => 7,
    }
}

/// Encodes a `filestat`, through the replay log. `None` stands for the device
/// `handle`. WASI has no field for
/// the permission bits, so they take the place of the device's number.
pub fn encode_stat(
    found: Option<Metadata>,
    handle: Option<&Handle>,
    replay_log: &ReplayLog,
) -> Vec<u8> {
    let device_mode = if let Some(Handle::Bytes(_)) = handle { DEVICE_MODE } else { PIPE_MODE };
    let stat = convert::stat(found, replay_log);
    let time = |time: Option<Datetime>| {
        time.map_or(0, |time| time.seconds * NANOSECONDS_PER_SECOND + u64::from(time.nanoseconds))
    };
    let fields = [
        found.map_or(device_mode, |found| found.mode.into()),
        convert::hash(found, replay_log).lower,
        found.map_or(0, |found| file_type(found.kind)).into(),
        stat.link_count,
        stat.size,
        time(stat.data_access_timestamp),
        time(stat.data_modification_timestamp),
        time(stat.status_change_timestamp),
    ];
    fields.map(u64::to_le_bytes).concat()
}

/// Decodes the new times of access and of modification.
pub fn decode_times(accessed: u64, modified: u64, flags: u32) -> (NewTimestamp, NewTimestamp) {
    let decode = |time: u64, flags: u32| match flags & 0b11 {
        0 => NewTimestamp::NoChange,
        1 => NewTimestamp::Timestamp(Datetime {
            seconds: time / NANOSECONDS_PER_SECOND,
            nanoseconds: (time % NANOSECONDS_PER_SECOND) as u32,
        }),
        _ => NewTimestamp::Now,
    };
    (decode(accessed, flags), decode(modified, flags >> 2))
}

fn metadata(state: &PythonState, description: &Description) -> FsResult<Option<Metadata>> {
    match &description.target {
        Target::LibraryFile(file) => Ok(Some(file.metadata())),
        Target::Handle(Handle::Folder(path)) if let Some(path) = library::inside(path) => {
            Ok(library::stat(&path))
        }
        Target::Handle(handle) => state.files.metadata(handle),
    }
}

pub fn fd_filestat_get(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    fd: u32,
    stat_out: u32,
) -> FsResult<()> {
    let description = state.interface.descriptors.get(fd)?;
    let found = metadata(state, &description)?;
    memory.write(stat_out, &encode_stat(found, description.handle().ok(), &state.files.replay_log))
}

pub fn fd_fdstat_get(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    fd: u32,
    stat_out: u32,
) -> FsResult<()> {
    let description = state.interface.descriptors.get(fd)?;
    let is_folder = matches!(description.target, Target::Handle(Handle::Folder(_)));
    let kind = file_type(if is_folder { FileKind::Folder } else { FileKind::File });
    let flags = u64::from(description.appends.load(Relaxed));
    let lacking = if description.can_read { 0 } else { RIGHT_TO_READ | RIGHT_TO_LIST }
        | if description.can_write { 0 } else { RIGHT_TO_WRITE };
    // A folder passes on every right, since it is the workspace's rules that decide.
    let fields = [u64::from(kind) | flags << 16, !lacking, u64::MAX];
    memory.write(stat_out, fields.map(u64::to_le_bytes).as_flattened())
}

pub fn fd_fdstat_set_flags(
    state: &mut PythonState,
    _: &mut GuestMemory<'_>,
    fd: u32,
    flags: u32,
) -> FsResult<()> {
    state.interface.descriptors.get(fd)?.appends.store(flags & APPENDS != 0, Relaxed);
    Ok(())
}

/// Describes the one folder that is open from the start, whose name `/` has one byte.
pub fn fd_prestat_get(
    _: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    fd: u32,
    stat_out: u32,
) -> FsResult<()> {
    if fd != ROOT {
        return Err(ErrorCode::BadDescriptor.into());
    }
    memory.write(stat_out, [0u32, 1].map(u32::to_le_bytes).as_flattened())
}

pub fn fd_prestat_dir_name(
    _: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    _fd: u32,
    name_out: u32,
    _length: u32,
) -> FsResult<()> {
    memory.write(name_out, b"/")
}

pub fn fd_close(state: &mut PythonState, _: &mut GuestMemory<'_>, fd: u32) -> FsResult<()> {
    state.interface.descriptors.close(fd)
}

pub fn fd_renumber(
    state: &mut PythonState,
    _: &mut GuestMemory<'_>,
    fd: u32,
    wanted: u32,
) -> FsResult<()> {
    let descriptors = &mut state.interface.descriptors;
    descriptors.put(wanted, descriptors.get(fd)?)?;
    if fd == wanted { Ok(()) } else { descriptors.close(fd) }
}

pub fn fd_seek(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    fd: u32,
    offset: i64,
    whence: u32,
    position_out: u32,
) -> FsResult<()> {
    let description = state.interface.descriptors.get(fd)?;
    if let Target::Handle(Handle::Stdin | Handle::Output(_)) = description.target {
        return Err(ErrorCode::InvalidSeek.into());
    }
    let origin = match whence {
        0 => 0,
        1 => description.position.load(Relaxed),
        2 => size_of(state, &description)?,
        _ => return Err(ErrorCode::Invalid.into()),
    };
    let position =
        origin.checked_add_signed(offset).filter(|position| i64::try_from(*position).is_ok());
    let position = position.ok_or(ErrorCode::Invalid)?;
    description.position.store(position, Relaxed);
    memory.write(position_out, &position.to_le_bytes())
}

fn size_of(state: &PythonState, description: &Description) -> FsResult<u64> {
    Ok(metadata(state, description)?.map_or(0, |found| found.size))
}

pub fn fd_tell(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    fd: u32,
    position_out: u32,
) -> FsResult<()> {
    fd_seek(state, memory, fd, 0, 1, position_out)
}

pub async fn fd_sync(state: &mut PythonState, _: &mut GuestMemory<'_>, fd: u32) -> FsResult<()> {
    match &state.interface.descriptors.get(fd)?.target {
        Target::Handle(handle) => state.files.sync(handle).await,
        Target::LibraryFile(_) => Ok(()),
    }
}

pub use fd_sync as fd_datasync;

pub async fn fd_filestat_set_size(
    state: &mut PythonState,
    _: &mut GuestMemory<'_>,
    fd: u32,
    size: u64,
) -> FsResult<()> {
    let description = state.interface.descriptors.get(fd)?;
    state.files.set_size(description.handle()?.content()?, size).await
}

pub async fn fd_filestat_set_times(
    state: &mut PythonState,
    _: &mut GuestMemory<'_>,
    fd: u32,
    accessed: u64,
    modified: u64,
    flags: u32,
) -> FsResult<()> {
    let description = state.interface.descriptors.get(fd)?;
    let (accessed, modified) = decode_times(accessed, modified, flags);
    state.files.set_times(description.handle()?, accessed, modified).await
}

/// Returns the address and the length of each buffer in an array of them.
fn buffers_at(memory: &mut GuestMemory<'_>, array: u32, count: u32) -> FsResult<Vec<(u32, u32)>> {
    if count > MAX_BUFFERS {
        return Err(ErrorCode::Invalid.into());
    }
    let (pairs, _) = memory.bytes(array, count * 8)?.as_chunks::<8>();
    let decoded = pairs.iter().map(|pair| u64::from_le_bytes(*pair));
    Ok(decoded.map(|pair| (pair as u32, (pair >> 32) as u32)).collect())
}

pub async fn fd_read(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    fd: u32,
    buffers: u32,
    count: u32,
    bytes_out: u32,
) -> FsResult<()> {
    let description = state.interface.descriptors.get(fd)?;
    let offset = description.position.load(Relaxed);
    fd_pread(state, memory, fd, buffers, count, offset, bytes_out).await?;
    description.position.fetch_add(u32::from_le_bytes(memory.read(bytes_out)?).into(), Relaxed);
    Ok(())
}

pub async fn fd_pread(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    fd: u32,
    buffers: u32,
    count: u32,
    offset: u64,
    bytes_out: u32,
) -> FsResult<()> {
    let description = state.interface.descriptors.get(fd)?;
    if !description.can_read {
        return Err(ErrorCode::BadDescriptor.into());
    }
    let is_stdin = matches!(description.target, Target::Handle(Handle::Stdin));
    let mut total = 0;
    'buffers: for (address, length) in buffers_at(memory, buffers, count)? {
        for chunk in memory.bytes(address, length)?.chunks_mut(CHUNK_BYTES) {
            let Some(filled) =
                read_chunk(state, &description, chunk, offset.saturating_add(total)).await?
            else {
                if alarm::ring_after_wait(state, memory)? {
                    return Err(ErrorCode::Interrupted.into());
                }
                return Err(ErrorCode::WouldBlock.into());
            };
            total += filled as u64;
            if filled < chunk.len() || is_stdin {
                break 'buffers;
            }
            yield_after(filled).await;
        }
    }
    memory.write(bytes_out, &(total as u32).to_le_bytes())
}

/// Returns how many bytes were read, or `None` if the alarm was due before any came.
async fn read_chunk(
    state: &PythonState,
    description: &Description,
    buffer: &mut [u8],
    offset: u64,
) -> FsResult<Option<usize>> {
    match &description.target {
        Target::LibraryFile(file) => Ok(Some(file.read_into(buffer, offset))),
        Target::Handle(Handle::Stdin) => {
            let reading = state.stdio.read(buffer);
            let filled = match alarm::cut_short(state, None) {
                Some(time_left) => tokio::time::timeout(time_left, reading).await.ok(),
                None => Some(reading.await),
            };
            filled.transpose().map_err(|_| FsError::from(ErrorCode::Io))
        }
        Target::Handle(handle) => {
            state.files.report("", handle.content()?.read_into(buffer, offset).map(Some))
        }
    }
}

/// Lets the limits be checked in the middle of a large read or write.
async fn yield_after(bytes: usize) {
    if bytes == CHUNK_BYTES {
        tokio::task::yield_now().await;
    }
}

pub async fn fd_write(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    fd: u32,
    buffers: u32,
    count: u32,
    bytes_out: u32,
) -> FsResult<()> {
    let description = state.interface.descriptors.get(fd)?;
    let offset = (!description.appends.load(Relaxed)).then(|| description.position.load(Relaxed));
    let written = write(state, memory, &description, (buffers, count), offset).await?;
    let position = match offset {
        Some(offset) => offset.saturating_add(written.into()),
        None => size_of(state, &description)?,
    };
    description.position.store(position, Relaxed);
    memory.write(bytes_out, &written.to_le_bytes())
}

pub async fn fd_pwrite(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    fd: u32,
    buffers: u32,
    count: u32,
    offset: u64,
    bytes_out: u32,
) -> FsResult<()> {
    let description = state.interface.descriptors.get(fd)?;
    let written = write(state, memory, &description, (buffers, count), Some(offset)).await?;
    memory.write(bytes_out, &written.to_le_bytes())
}

/// Writes all of the buffers, since scripts expect even an unbuffered write to be whole.
async fn write(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    description: &Description,
    (buffers, count): (u32, u32),
    offset: Option<u64>,
) -> FsResult<u32> {
    if !description.can_write {
        return Err(ErrorCode::BadDescriptor.into());
    }
    let mut total = 0u32;
    for (address, length) in buffers_at(memory, buffers, count)? {
        let bytes = memory.bytes(address, length)?;
        // Another process may append too, so what is appended is not split as finely.
        for chunk in bytes.chunks(if offset.is_some() { CHUNK_BYTES } else { 64 * CHUNK_BYTES }) {
            let offset = offset.map(|offset| offset.saturating_add(total.into()));
            match description.handle()? {
                Handle::Output(stream) => {
                    state.stdio.write(*stream, chunk).await.ok_or(ErrorCode::Pipe)?
                }
                handle => state.files.write(handle.content()?, chunk, offset).await?,
            }
            total = total.wrapping_add(chunk.len() as u32);
            yield_after(chunk.len().min(CHUNK_BYTES)).await;
        }
    }
    Ok(total)
}
