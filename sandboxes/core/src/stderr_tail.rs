//! Keeps the end of a launched program's stderr, so that an error can say why the program failed.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::AsyncWrite;

const KEPT_BYTES: usize = 1500;

/// The last bytes that a launched program wrote to stderr. Clones share the same buffer.
#[derive(Clone, Default)]
pub struct StderrTail(Arc<Mutex<VecDeque<u8>>>);

impl StderrTail {
    pub fn push(&self, bytes: &[u8]) {
        let mut kept = self.0.lock();
        kept.extend(bytes);
        let excess = kept.len().saturating_sub(KEPT_BYTES);
        kept.drain(..excess);
    }

    /// Returns the kept text on one line, or `otherwise` if the program wrote nothing visible.
    pub fn or(&self, otherwise: String) -> String {
        let text = String::from_utf8_lossy(self.0.lock().make_contiguous()).into_owned();
        let words = text.split(|c: char| c.is_whitespace() || c.is_control());
        let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
        if words.is_empty() { otherwise } else { words.join(" ") }
    }
}

impl AsyncWrite for StderrTail {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.push(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
