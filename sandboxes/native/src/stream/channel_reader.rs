//! The host's end of a channel from the sandbox.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, ReadBuf};

use super::{Instruction, Stream, WINDOW_BYTES};

/// An inbox has room for a full window, the chunk that filled it, and what the pipe held when the
/// channel was finished.
const MAX_INBOX_BYTES: usize = 3 * WINDOW_BYTES;

#[derive(Default)]
pub struct Inbox {
    bytes: BytesMut,
    has_ended: bool,
    reader: Option<Waker>,
}

impl Inbox {
    pub fn push(&mut self, data: &[u8]) -> io::Result<()> {
        if self.bytes.len() + data.len() > MAX_INBOX_BYTES {
            return Err(io::Error::other("it sent more than a channel's window"));
        }
        self.bytes.extend_from_slice(data);
        self.wake_reader();
        Ok(())
    }

    pub fn end(&mut self) {
        self.has_ended = true;
        self.wake_reader();
    }

    fn wake_reader(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

pub struct ChannelReader {
    stream: Arc<Stream>,
    pub channel: u32,
    inbox: Arc<Mutex<Inbox>>,
    unacknowledged: usize,
}

impl ChannelReader {
    pub(super) fn new(stream: Arc<Stream>, channel: u32, inbox: Arc<Mutex<Inbox>>) -> Self {
        Self { stream, channel, inbox, unacknowledged: 0 }
    }
}

impl AsyncRead for ChannelReader {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let mut inbox = this.inbox.lock();
        if inbox.bytes.is_empty() && !inbox.has_ended {
            inbox.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        let size = inbox.bytes.len().min(buffer.remaining());
        buffer.put_slice(&inbox.bytes[..size]);
        inbox.bytes.advance(size);
        this.unacknowledged += size;
        if this.unacknowledged >= WINDOW_BYTES / 4 {
            let bytes = std::mem::take(&mut this.unacknowledged);
            this.stream.send_instruction(&Instruction::Taken { channel: this.channel, bytes });
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for ChannelReader {
    fn drop(&mut self) {
        if self.stream.state.lock().inboxes.remove(&self.channel).is_some() {
            self.stream.send_instruction(&Instruction::Finish { channel: self.channel });
        }
    }
}
