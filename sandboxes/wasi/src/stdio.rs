//! The guest's standard streams. The guest opens them once, and each execution connects its own
//! ends.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncBufRead, BufReader};
use toolcell_core::{Input, Output, OutputStream as StdStream};
use wasmtime_wasi::p2::{
    DynInputStream, DynOutputStream, InputStream, OutputStream, Pollable, StreamError, StreamResult,
};

/// The most bytes that one read or write moves, so that the guest yields between them.
pub const CHUNK_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Stdio {
    input: Mutex<Option<BufReader<Input>>>,
    output: Mutex<Option<Arc<dyn Output>>>,
}

impl Stdio {
    pub fn connect(&self, ends: Option<(Input, Arc<dyn Output>)>) {
        let (input, output) = ends.unzip();
        *self.input.lock() = input.map(BufReader::new);
        *self.output.lock() = output;
    }

    /// Waits for input, and returns how many bytes of it were put into `buffer`. That is zero at its
    /// end.
    pub async fn read(self: &Arc<Self>, buffer: &mut [u8]) -> StreamResult<usize> {
        let reader = Reader(self.clone());
        let taken = match poll_fn(|context| reader.poll_take(context, buffer.len())).await {
            Err(StreamError::Closed) => Bytes::new(),
            taken => taken?,
        };
        buffer[..taken.len()].copy_from_slice(&taken);
        Ok(taken.len())
    }

    /// Waits for room, and then passes on what the script printed. Returns `None` if no program is
    /// running.
    pub async fn write(&self, stream: StdStream, bytes: &[u8]) -> Option<()> {
        let output = self.output.lock().clone()?;
        if !output.has_room() {
            output.ready().await;
        }
        output.write(stream, bytes);
        Some(())
    }

    pub fn reader(self: &Arc<Self>) -> DynInputStream {
        Box::new(Reader(self.clone()))
    }

    pub fn writer(self: &Arc<Self>, which: StdStream) -> DynOutputStream {
        Box::new(Writer(self.clone(), which))
    }
}

struct Reader(Arc<Stdio>);

impl Reader {
    fn poll_take(&self, context: &mut Context<'_>, size: usize) -> Poll<StreamResult<Bytes>> {
        let mut input = self.0.input.lock();
        let mut input = std::pin::Pin::new(input.as_mut().ok_or(StreamError::Closed)?);
        let taken = match ready!(input.as_mut().poll_fill_buf(context)) {
            Ok([]) => return Poll::Ready(Err(StreamError::Closed)),
            Ok(buffered) => Bytes::copy_from_slice(&buffered[..size.min(buffered.len())]),
            Err(error) => return Poll::Ready(Err(StreamError::LastOperationFailed(error.into()))),
        };
        input.consume(taken.len());
        Poll::Ready(Ok(taken))
    }
}

#[async_trait]
impl Pollable for Reader {
    async fn ready(&mut self) {
        if poll_fn(|context| self.poll_take(context, 0)).await.is_err() {
            // Asking a terminal again after its end of input would wait for a second one.
            *self.0.input.lock() = None;
        }
    }
}

#[async_trait]
impl InputStream for Reader {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        match self.poll_take(&mut Context::from_waker(Waker::noop()), size) {
            Poll::Ready(taken) => taken,
            Poll::Pending => Ok(Bytes::new()),
        }
    }

    async fn blocking_read(&mut self, size: usize) -> StreamResult<Bytes> {
        poll_fn(|context| self.poll_take(context, size)).await
    }
}

struct Writer(Arc<Stdio>, StdStream);

#[async_trait]
impl Pollable for Writer {
    async fn ready(&mut self) {
        let output = self.0.output.lock().clone();
        if let Some(output) = output {
            output.ready().await;
        }
    }
}

#[async_trait]
impl OutputStream for Writer {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.0.output.lock().as_ref().ok_or(StreamError::Closed)?.write(self.1, &bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        let output = self.0.output.lock();
        let has_room = output.as_ref().ok_or(StreamError::Closed)?.has_room();
        Ok(if has_room { CHUNK_BYTES } else { 0 })
    }
}
