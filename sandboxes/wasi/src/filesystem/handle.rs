//! What a guest's descriptor stands for.

use std::sync::Arc;

use toolcell_core::workspace::OpenFile;
use toolcell_core::{FileError, FileResult, OutputStream as StdStream, ReplayLog};
use wasmtime_wasi::p2::FsResult;
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;

use super::convert::check_found;
use crate::stdio::CHUNK_BYTES;

#[derive(Clone)]
pub enum Handle {
    /// A folder, which is kept as its absolute path so that the rules are checked at every use.
    Folder(String),
    Bytes(Content),
    Stdin,
    Output(StdStream),
}

/// Something that can be read and written at an offset.
#[derive(Clone)]
pub enum Content {
    File(Arc<OpenFile>, Arc<ReplayLog>),
    Null,
    Random(Arc<ReplayLog>),
}

impl Handle {
    /// Returns the handle for one of the few devices that ordinary scripts name. None of them is
    /// the host's own device.
    pub fn device(path: &str, replay_log: &Arc<ReplayLog>) -> Option<Self> {
        Some(match path.strip_prefix("/dev/")? {
            "null" => Self::Bytes(Content::Null),
            "random" | "urandom" => Self::Bytes(Content::Random(replay_log.clone())),
            "stdin" => Self::Stdin,
            "stdout" => Self::Output(StdStream::Stdout),
            "stderr" => Self::Output(StdStream::Stderr),
            _ => return None,
        })
    }

    pub fn content(&self) -> FsResult<&Content> {
        match self {
            Self::Bytes(content) => Ok(content),
            Self::Folder(_) => Err(ErrorCode::IsDirectory.into()),
            Self::Stdin | Self::Output(_) => Err(ErrorCode::InvalidSeek.into()),
        }
    }

    /// Returns the absolute path of `relative`, which is below this folder.
    pub fn path_of(&self, relative: &str) -> FsResult<String> {
        match self {
            Self::Folder(base) => Ok(format!("{}/{relative}", base.trim_end_matches('/'))),
            _ => Err(ErrorCode::NotDirectory.into()),
        }
    }
}

impl Content {
    /// Returns up to `length` bytes, and no more than one chunk.
    pub fn read(&self, length: usize, offset: u64) -> FileResult<Vec<u8>> {
        let mut buffer = vec![0; length.min(CHUNK_BYTES)];
        let filled = self.read_into(&mut buffer, offset)?;
        buffer.truncate(filled);
        Ok(buffer)
    }

    pub fn read_into(&self, buffer: &mut [u8], offset: u64) -> FileResult<usize> {
        Ok(match self {
            Self::File(file, replay_log) => {
                let filled = file.read_at(buffer, offset)?;
                if let Some(path) = file.path() {
                    check_found(replay_log, path, &buffer[..filled]);
                }
                filled
            }
            Self::Null => 0,
            Self::Random(replay_log) => {
                replay_log.fill_random(buffer);
                buffer.len()
            }
        })
    }

    pub fn write(&self, bytes: &[u8], offset: Option<u64>) -> FileResult<()> {
        match self {
            Self::File(file, _) => file.write_at(bytes, offset),
            Self::Null | Self::Random(_) => Ok(()),
        }
    }
}

/// The trap that ends a run at its disk limit, whatever the script would catch.
#[derive(Debug)]
pub struct DiskLimitReached;

impl std::fmt::Display for DiskLimitReached {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        FileError::DiskLimit.fmt(formatter)
    }
}

impl std::error::Error for DiskLimitReached {}
