//! What a guest's descriptor stands for, and the streams that read and write it.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use toolcell_core::workspace::OpenFile;
use toolcell_core::{FileError, FileResult, OutputStream as StdStream, ReplayLog};
use wasmtime_wasi::p2::{InputStream, OutputStream, Pollable, StreamError, StreamResult};

use super::blocking;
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
}

impl Content {
    pub fn read(&self, length: usize, offset: u64) -> FileResult<Vec<u8>> {
        let mut buffer = vec![0; length.min(CHUNK_BYTES)];
        let filled = match self {
            Self::File(file, replay_log) => {
                let filled = file.read_at(&mut buffer, offset)?;
                if let Some(path) = file.path() {
                    check_found(replay_log, path, &buffer[..filled]);
                }
                filled
            }
            Self::Null => 0,
            Self::Random(replay_log) => {
                replay_log.fill_random(&mut buffer);
                buffer.len()
            }
        };
        buffer.truncate(filled);
        Ok(buffer)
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

pub struct Cursor {
    pub content: Content,
    /// The position of the next read or write. With `None`, writes append.
    pub offset: Option<u64>,
}

impl Cursor {
    fn advance(&mut self, bytes: usize) {
        self.offset = self.offset.map(|offset| offset.saturating_add(bytes as u64));
    }
}

fn stream_error(error: FileError) -> StreamError {
    match error {
        FileError::DiskLimit => StreamError::Trap(DiskLimitReached.into()),
        other => StreamError::LastOperationFailed(other.into()),
    }
}

#[async_trait]
impl Pollable for Cursor {
    async fn ready(&mut self) {}
}

#[async_trait]
impl InputStream for Cursor {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        let bytes = self.content.read(size, self.offset.unwrap_or(0)).map_err(stream_error)?;
        if bytes.is_empty() && size > 0 {
            return Err(StreamError::Closed);
        }
        self.advance(bytes.len());
        Ok(bytes.into())
    }
}

/// A stream that writes to a file. It is ready once the file's old content has been saved.
pub struct Writer {
    cursor: Cursor,
    /// Why the old content could not be saved. It is kept until the guest is told.
    announce_error: Option<FileError>,
    /// The guest's C library reports every failed write as EIO, so the result must name the cause.
    write_failure: Arc<Mutex<Option<String>>>,
}

impl Writer {
    pub fn new(cursor: Cursor, write_failure: Arc<Mutex<Option<String>>>) -> Self {
        Self { cursor, announce_error: None, write_failure }
    }

    fn fail(&self, error: FileError) -> StreamError {
        if let FileError::Io(cause) = &error {
            *self.write_failure.lock() = Some(format!("A write to a file failed: {cause}."));
        }
        stream_error(error)
    }
}

#[async_trait]
impl Pollable for Writer {
    async fn ready(&mut self) {
        if let (Content::File(file, _), None) = (&self.cursor.content, &self.announce_error) {
            self.announce_error = blocking::announce(file.clone()).await.err();
        }
    }
}

#[async_trait]
impl OutputStream for Writer {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.cursor.content.write(&bytes, self.cursor.offset).map_err(|error| self.fail(error))?;
        self.cursor.advance(bytes.len());
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        if let Some(announce_error) = self.announce_error.take() {
            return Err(self.fail(announce_error));
        }
        match &self.cursor.content {
            Content::File(file, _) if file.needs_announcing() => Ok(0),
            // Scripts expect even an unbuffered write to a file to be whole.
            _ => Ok(toolcell_protocol::MAX_MESSAGE_BYTES / 2),
        }
    }
}
