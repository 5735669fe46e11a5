//! The streams through which a component reads and writes files and its standard streams.

use async_trait::async_trait;
use bytes::Bytes;
use toolcell_core::{FileError, OutputStream as StdStream};
use wasmtime::component::Resource;
use wasmtime_wasi::p2::bindings::cli;
use wasmtime_wasi::p2::{
    DynInputStream, DynOutputStream, InputStream, OutputStream, Pollable, StreamError, StreamResult,
};

use super::ComponentState;
use crate::filesystem::{Content, DiskLimitReached, GuestFiles, blocking};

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
    files: GuestFiles,
}

impl Writer {
    pub fn new(cursor: Cursor, files: GuestFiles) -> Self {
        Self { cursor, announce_error: None, files }
    }

    fn fail(&self, error: FileError) -> StreamError {
        self.files.note_failed_write(&error);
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

impl cli::stdin::Host for ComponentState {
    fn get_stdin(&mut self) -> wasmtime::Result<Resource<DynInputStream>> {
        Ok(self.interface.table.push(self.stdio.reader())?)
    }
}

impl cli::stdout::Host for ComponentState {
    fn get_stdout(&mut self) -> wasmtime::Result<Resource<DynOutputStream>> {
        Ok(self.interface.table.push(self.stdio.writer(StdStream::Stdout))?)
    }
}

impl cli::stderr::Host for ComponentState {
    fn get_stderr(&mut self) -> wasmtime::Result<Resource<DynOutputStream>> {
        Ok(self.interface.table.push(self.stdio.writer(StdStream::Stderr))?)
    }
}
