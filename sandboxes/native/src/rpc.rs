//! Serves the script's requests from a byte stream.
//!
//! The frames are tarpc's, but they are decoded into an envelope of our own that leaves out the
//! context: a deadline that the guest chose could panic tarpc's timers.

use std::io;

use bytes::{Buf, BufMut, BytesMut};
use futures::StreamExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::io::AsyncWriteExt;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};
use toolcell_core::Calls;
use toolcell_protocol::MAX_MESSAGE_BYTES;

use crate::messages::{Reader, Writer};

const MAX_ENVELOPE_BYTES: usize = 1024;

#[derive(Deserialize)]
enum Envelope<'a> {
    Request {
        id: u32,
        #[serde(borrow)]
        message: &'a RawValue,
    },
    Cancel {
        request_id: u32,
    },
}

pub struct Rpc {
    requests: FramedRead<Reader, LengthDelimitedCodec>,
    replies: Writer,
    unsent: BytesMut,
}

impl Rpc {
    pub fn new(requests: Reader, replies: Writer) -> Self {
        let mut codec = LengthDelimitedCodec::builder();
        let requests =
            codec.max_frame_length(MAX_MESSAGE_BYTES + MAX_ENVELOPE_BYTES).new_read(requests);
        Self { requests, replies, unsent: BytesMut::new() }
    }

    /// Serves requests, and returns only if the script breaks the protocol. The caller learns
    /// elsewhere that the script has ended. A request is served only if `is_trusted` still holds
    /// once it has arrived.
    pub async fn serve(&mut self, mut calls: Calls, is_trusted: impl Fn() -> bool) -> io::Error {
        match self.serve_until_closed(&mut calls, is_trusted).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => error,
            _ => std::future::pending().await,
        }
    }

    async fn serve_until_closed(
        &mut self,
        calls: &mut Calls,
        is_trusted: impl Fn() -> bool,
    ) -> io::Result<()> {
        loop {
            // The next reply is taken only when the last one has been written. A script that does
            // not read its replies therefore has them counted as its memory.
            tokio::select! {
                biased;
                written = self.replies.write(&self.unsent), if !self.unsent.is_empty() => {
                    self.unsent.advance(written?);
                }
                reply = calls.next(None), if self.unsent.is_empty() => {
                    if let Some((id, json)) = reply.map_err(invalid)? {
                        self.queue(id, &json);
                    }
                }
                frame = self.requests.next() => {
                    let Some(frame) = frame.transpose()?.filter(|_| is_trusted()) else {
                        return Ok(());
                    };
                    match serde_json::from_slice(&frame).map_err(invalid)? {
                        Envelope::Request { id, message } => {
                            calls.start(id, message.get().as_bytes()).map_err(invalid)?;
                        }
                        Envelope::Cancel { request_id } => calls.cancel(request_id),
                    }
                }
            }
            tokio::task::consume_budget().await;
        }
    }

    fn queue(&mut self, id: u32, json: &str) {
        let opening = format!(r#"{{"request_id":{id},"message":{{"Ok":"#);
        let parts = [&opening, json, "}}"];
        self.unsent.put_u32(parts.iter().map(|part| part.len() as u32).sum());
        for part in parts {
            self.unsent.put_slice(part.as_bytes());
        }
    }
}

fn invalid(error: impl std::error::Error + Send + Sync + 'static) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}
