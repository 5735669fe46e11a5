//! Decrypts what a sandbox writes to a stdout that its platform keeps as a log.
//!
//! The key travels on stdin, which is not kept, and is used for one sandbox. The key stream is
//! SHAKE-256 of the key and a block's number, because Python's standard library has no cipher. This
//! gives only secrecy: the host trusts no byte of the stream in any case.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use sha3::Shake256;
use sha3::digest::{ExtendableOutput, Update};
use tokio::io::{AsyncRead, ReadBuf};

use crate::messages::Reader;

/// The size of a block of the key stream. It must match `_BLOCK_BYTES` in `cipher.py`.
const BLOCK_BYTES: usize = 16 << 10;

pub type Key = [u8; 32];

pub struct Decrypting {
    reader: Reader,
    key: Key,
    blocks_made: u64,
    unused: std::vec::IntoIter<u8>,
}

impl Decrypting {
    pub fn new(reader: Reader, key: Key) -> Self {
        Self { reader, key, blocks_made: 0, unused: Vec::new().into_iter() }
    }

    fn next_key_byte(&mut self) -> u8 {
        loop {
            if let Some(byte) = self.unused.next() {
                return byte;
            }
            let mut block = vec![0; BLOCK_BYTES];
            let hasher = Shake256::default().chain(self.key).chain(self.blocks_made.to_be_bytes());
            hasher.finalize_xof_into(&mut block);
            self.blocks_made += 1;
            self.unused = block.into_iter();
        }
    }
}

impl AsyncRead for Decrypting {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(self.reader.as_mut().poll_read(context, buffer))?;
        for byte in &mut buffer.filled_mut()[start..] {
            *byte ^= self.next_key_byte();
        }
        Poll::Ready(Ok(()))
    }
}
