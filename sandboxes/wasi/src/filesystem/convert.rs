//! Converts between the workspace's types and those of `wasi:filesystem`.

use std::time::{Duration, SystemTime};

use nix::errno::Errno;
use toolcell_core::workspace::{Follow, Refusal};
use toolcell_core::{FileError, FileKind, Metadata, ReplayEvent, ReplayLog};
use wasmtime_wasi::p2::FsResult;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    DescriptorStat, DescriptorType, ErrorCode, MetadataHashValue, NewTimestamp, PathFlags,
};

pub fn error_code(error: &FileError) -> ErrorCode {
    match error {
        FileError::Refused(Refusal::ReadOnly) => ErrorCode::ReadOnly,
        FileError::Refused(_) => ErrorCode::Access,
        FileError::Io(error) => match error.raw_os_error().map(Errno::from_raw) {
            // `shutil.move` falls back to copying on this error, so the guest must see it.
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

/// Converts metadata for the guest, through the replay log. `None` stands for a device.
pub fn stat(metadata: Option<Metadata>, replay_log: &ReplayLog) -> DescriptorStat {
    let replayed = |real| replay_log.number(ReplayEvent::FileMetadata, real);
    let time = |pick: fn(Metadata) -> SystemTime| {
        let real = pick(metadata?).duration_since(SystemTime::UNIX_EPOCH).ok()?;
        let nanoseconds = replayed(real.as_nanos().try_into().unwrap_or(u64::MAX));
        (SystemTime::UNIX_EPOCH + Duration::from_nanos(nanoseconds)).try_into().ok()
    };
    DescriptorStat {
        type_: metadata.map_or(DescriptorType::Fifo, |found| descriptor_type(found.kind)),
        link_count: metadata.map_or(1, |found| replayed(found.links)),
        size: metadata.map_or(0, |found| replayed(found.size)),
        data_access_timestamp: time(|found| found.accessed),
        data_modification_timestamp: time(|found| found.modified),
        status_change_timestamp: time(|found| found.changed),
    }
}

pub fn hash(metadata: Option<Metadata>, replay_log: &ReplayLog) -> MetadataHashValue {
    let (device, inode) = metadata.map_or((0, 0), |found| found.identity);
    // The guest's C library takes `lower` alone as the inode number.
    MetadataHashValue {
        lower: replay_log.number(ReplayEvent::FileMetadata, inode ^ device.rotate_left(40)),
        upper: 0,
    }
}

/// Records what the guest found at `path`. In a replay, it ends the run as diverged if the guest
/// finds something else.
pub fn check_found(replay_log: &ReplayLog, path: &str, found: &[u8]) {
    let name = path.strip_prefix("/workspace/").unwrap_or(path);
    let name = if name.is_empty() { "the workspace's list of files" } else { name };
    replay_log.check(ReplayEvent::Found, found, || format!("{name} is not as it was"));
}

pub fn time(timestamp: NewTimestamp, replay_log: &ReplayLog) -> FsResult<Option<SystemTime>> {
    let since_epoch = match timestamp {
        NewTimestamp::NoChange => return Ok(None),
        NewTimestamp::Now => replay_log.wall_clock(),
        NewTimestamp::Timestamp(at) => Duration::from_secs(at.seconds)
            .saturating_add(Duration::from_nanos(at.nanoseconds.into())),
    };
    Ok(Some(SystemTime::UNIX_EPOCH.checked_add(since_epoch).ok_or(ErrorCode::Overflow)?))
}
