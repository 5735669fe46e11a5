//! rmcp's stdio transport, behind the limits on a client's JSON.

use std::io::{self, Cursor};

use futures::stream::{self, BoxStream, StreamExt};
use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::io::{StdioReader, StdioWriter, stdio_pipes};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::io::StreamReader;

use crate::check_message;

/// The limit leaves room for the largest script, after JSON escaping.
const MAX_MESSAGE_BYTES: usize = 32 << 20;

type Line = Cursor<Vec<u8>>;
type CheckedInput = StreamReader<BoxStream<'static, io::Result<Line>>, Line>;

pub struct StdioTransport {
    inner: AsyncRwTransport<RoleServer, CheckedInput, StdioWriter>,
    refusals: mpsc::UnboundedReceiver<ServerJsonRpcMessage>,
    /// rmcp drops `receive` whenever it has other work, so a refusal is sent by a task.
    refusing: Option<JoinHandle<io::Result<()>>>,
}

/// Passes on the lines of stdin that are within the limits, and refuses the others.
struct LineChecker {
    stdin: BufReader<StdioReader>,
    refusals: mpsc::UnboundedSender<ServerJsonRpcMessage>,
    is_within_long_line: bool,
}

impl LineChecker {
    /// Returns the next line to pass on. A line that is too long is passed on in pieces, and rmcp
    /// discards it and answers with an error.
    async fn next_line(mut self) -> io::Result<Option<(Line, Self)>> {
        loop {
            let mut line = Vec::new();
            let mut bounded = (&mut self.stdin).take(MAX_MESSAGE_BYTES as u64 + 1);
            if bounded.read_until(b'\n', &mut line).await? == 0 {
                return Ok(None);
            }
            let is_too_long = self.is_within_long_line || line.len() > MAX_MESSAGE_BYTES;
            self.is_within_long_line = is_too_long && !line.ends_with(b"\n");
            if !is_too_long && let Err(refusal) = check_message(&line) {
                self.refusals.send(*refusal).ok();
                continue;
            }
            return Ok(Some((Cursor::new(line), self)));
        }
    }
}

impl StdioTransport {
    pub fn new() -> Self {
        let (stdin, stdout) = stdio_pipes();
        let (sender, refusals) = mpsc::unbounded_channel();
        let checker = LineChecker {
            stdin: BufReader::new(stdin),
            refusals: sender,
            is_within_long_line: false,
        };
        let lines = stream::try_unfold(checker, LineChecker::next_line).fuse().boxed();
        let inner = AsyncRwTransport::new_server(StreamReader::new(lines), stdout)
            .with_max_line_length(MAX_MESSAGE_BYTES);
        Self { inner, refusals, refusing: None }
    }
}

impl Transport<RoleServer> for StdioTransport {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.inner.send(message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            if let Some(refusing) = &mut self.refusing {
                refusing.await.ok();
                self.refusing = None;
            }
            let refusal = tokio::select! {
                biased;
                Some(refusal) = self.refusals.recv() => refusal,
                message = self.inner.receive() => match message {
                    Some(message) => return Some(message),
                    // The last line before the end of stdin may have been refused.
                    None => self.refusals.try_recv().ok()?,
                },
            };
            self.refusing = Some(tokio::spawn(self.inner.send(refusal)));
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.inner.close().await
    }
}
