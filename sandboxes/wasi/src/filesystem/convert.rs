//! Between the workspace's types and those of `wasi:filesystem`.

use std::time::{Duration, SystemTime};

use nix::errno::Errno;
use toolcell_core::workspace::{Follow, Refusal};
use toolcell_core::{FileError, FileKind, Metadata, Sources};
use wasmtime_wasi::p2::FsResult;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    DescriptorStat, DescriptorType, ErrorCode, MetadataHashValue, NewTimestamp, PathFlags,
};

pub fn error_code(error: &FileError) -> ErrorCode {
    match error {
        FileError::Refused(Refusal::ReadOnly) => ErrorCode::ReadOnly,
        FileError::Refused(_) => ErrorCode::Access,
        FileError::Io(error) => match error.raw_os_error().map(Errno::from_raw) {
            // `shutil.move` copies on this one.
            Some(Errno::EXDEV) => ErrorCode::CrossDevice,
            Some(Errno::EROFS) => ErrorCode::ReadOnly,
            Some(Errno::EMFILE) => ErrorCode::Quota,
            _ => error.into(),
        },
        _ => ErrorCode::Io,
    }
}

pub fn follow(flags: PathFlags) -> Follow {
    if flags.contains(PathFlags::SYMLINK_FOLLOW) { Follow::Yes } else { Follow::No }
}

pub fn descriptor_type(kind: FileKind) -> DescriptorType {
    match kind {
        FileKind::File => DescriptorType::RegularFile,
        FileKind::Folder => DescriptorType::Directory,
        FileKind::Link => DescriptorType::SymbolicLink,
        FileKind::Special => DescriptorType::Unknown,
    }
}

/// `None` stands for a device.
pub fn stat(metadata: Option<Metadata>) -> DescriptorStat {
    let time = |pick: fn(Metadata) -> SystemTime| metadata.and_then(|m| pick(m).try_into().ok());
    DescriptorStat {
        type_: metadata.map_or(DescriptorType::Fifo, |found| descriptor_type(found.kind)),
        link_count: metadata.map_or(1, |found| found.links),
        size: metadata.map_or(0, |found| found.size),
        data_access_timestamp: time(|found| found.accessed),
        data_modification_timestamp: time(|found| found.modified),
        status_change_timestamp: time(|found| found.changed),
    }
}

pub fn hash(metadata: Option<Metadata>) -> MetadataHashValue {
    let (device, inode) = metadata.map_or((0, 0), |found| found.identity);
    // The guest's C library takes `lower` alone as the inode number.
    MetadataHashValue { lower: inode ^ device.rotate_left(40), upper: device }
}

pub fn time(timestamp: NewTimestamp, sources: &dyn Sources) -> FsResult<Option<SystemTime>> {
    let since_epoch = match timestamp {
        NewTimestamp::NoChange => return Ok(None),
        NewTimestamp::Now => sources.wall_clock(),
        NewTimestamp::Timestamp(at) => Duration::from_secs(at.seconds)
            .saturating_add(Duration::from_nanos(at.nanoseconds.into())),
    };
    Ok(Some(SystemTime::UNIX_EPOCH.checked_add(since_epoch).ok_or(ErrorCode::Overflow)?))
}
