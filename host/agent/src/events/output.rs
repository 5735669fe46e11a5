//! Turns what a running script prints into events.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use encoding_rs::{Decoder, UTF_8};
use tokio::io::AsyncWrite;

use super::{Event, Trace};

/// A script's stream gives events for this much. Its reader may be slow, and holds them in memory.
const MAX_BYTES: usize = 256 << 10;

/// One of a script's two output streams.
pub struct OutputEvents {
    trace: Trace,
    is_stderr: bool,
    decoder: Decoder,
    bytes: usize,
}

impl OutputEvents {
    pub fn new(trace: Trace, is_stderr: bool) -> Self {
        Self { trace, is_stderr, decoder: UTF_8.new_decoder_without_bom_handling(), bytes: 0 }
    }
}

impl AsyncWrite for OutputEvents {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if let Some(room) = MAX_BYTES.checked_sub(self.bytes) {
            let shown = &bytes[..bytes.len().min(room)];
            let capacity = self.decoder.max_utf8_buffer_length(shown.len()).unwrap_or_default();
            let mut text = String::with_capacity(capacity);
            let _ = self.decoder.decode_to_string(shown, &mut text, false);
            if shown.len() < bytes.len() {
                text += "\n[the rest is not shown live]\n";
            }
            self.bytes += bytes.len();
            self.trace.emit(Event::Output { text, is_stderr: self.is_stderr });
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
