//! Streams a script's output as it arrives. Secrets are masked, and nothing else is changed.

use std::io;
use std::pin::Pin;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use toolcell_core::OutputStream;

use crate::util::Secrets;
use crate::util::mask::StreamMask;

/// A script has to wait once it is this far ahead of a slow reader.
const MAX_BACKLOG_BYTES: usize = 256 << 10;

/// The destinations of stdout and stderr, in that order.
pub type Writers = [Pin<Box<dyn AsyncWrite + Send>>; 2];

pub struct LiveOutput {
    backlog: Mutex<Backlog>,
    changed: Notify,
}

struct Backlog {
    masks: [StreamMask; 2],
    chunks: Vec<(OutputStream, Vec<u8>)>,
    bytes: usize,
    closed: bool,
}

impl LiveOutput {
    pub fn new(secrets: &Arc<Secrets>) -> Self {
        let masks = [(); 2].map(|()| StreamMask::new(secrets.clone()));
        let backlog = Backlog { masks, chunks: Vec::new(), bytes: 0, closed: false };
        Self { backlog: Mutex::new(backlog), changed: Notify::new() }
    }

    pub fn has_room(&self) -> bool {
        self.backlog.lock().bytes < MAX_BACKLOG_BYTES
    }

    pub async fn ready(&self) {
        self.wait_for(|| self.has_room().then_some(())).await;
    }

    async fn wait_for<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = check() {
                return found;
            }
            changed.await;
        }
    }

    pub fn write(&self, stream: OutputStream, bytes: &[u8]) {
        self.backlog.lock().push(stream, bytes, false);
        self.changed.notify_waiters();
    }

    pub fn close(&self) {
        let mut backlog = self.backlog.lock();
        backlog.push(OutputStream::Stdout, b"", true);
        backlog.push(OutputStream::Stderr, b"", true);
        backlog.closed = true;
        self.changed.notify_waiters();
    }

    /// Copies the output to `writers`. Returns once the output is closed and all of it is written.
    pub async fn pump(&self, mut writers: Writers) -> io::Result<()> {
        loop {
            let take = || {
                let mut backlog = self.backlog.lock();
                backlog.bytes = 0;
                Some(std::mem::take(&mut backlog.chunks))
                    .filter(|taken| backlog.closed || !taken.is_empty())
            };
            let chunks = self.wait_for(take).await;
            if chunks.is_empty() {
                return Ok(());
            }
            self.changed.notify_waiters();
            for (stream, bytes) in chunks {
                let writer = &mut writers[stream as usize];
                writer.write_all(&bytes).await?;
                writer.flush().await?;
            }
        }
    }
}

impl Backlog {
    fn push(&mut self, stream: OutputStream, bytes: &[u8], is_last: bool) {
        let masked = self.masks[stream as usize].push(bytes, is_last);
        self.bytes += masked.len();
        match self.chunks.last_mut() {
            _ if masked.is_empty() => {}
            Some((last, chunk)) if *last == stream => chunk.extend(masked),
            _ => self.chunks.push((stream, masked)),
        }
    }
}
