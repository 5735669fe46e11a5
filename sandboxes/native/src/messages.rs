//! A JSON header and a body of bytes, after their two lengths.

use std::io;
use std::pin::Pin;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// Room for the listing of the largest workspace.
pub const MAX_LISTING_BYTES: u64 = 128 << 20;

pub type Reader = Pin<Box<dyn AsyncRead + Send>>;
pub type Writer = Pin<Box<dyn AsyncWrite + Send>>;

pub async fn send(
    writer: &mut (impl AsyncWrite + Unpin),
    header: &impl Serialize,
    body: &[u8],
) -> io::Result<()> {
    let header = serde_json::to_vec(header)?;
    let length =
        |bytes: &[u8]| u32::try_from(bytes.len()).map(u32::to_be_bytes).map_err(io::Error::other);
    writer.write_all(&[&length(&header)?[..], &length(body)?, &header].concat()).await?;
    writer.write_all(body).await?;
    writer.flush().await
}

/// Memory grows with the bytes that arrive, never with the lengths that are claimed.
pub async fn receive<T: DeserializeOwned>(
    reader: &mut (impl AsyncRead + Unpin),
    max_header_bytes: u64,
    max_body_bytes: u64,
) -> io::Result<(T, Vec<u8>)> {
    let lengths = [reader.read_u32().await?, reader.read_u32().await?].map(u64::from);
    if lengths[0] > max_header_bytes || lengths[1] > max_body_bytes {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a message is too large"));
    }
    let mut parts = [Vec::new(), Vec::new()];
    for (part, length) in parts.iter_mut().zip(lengths) {
        if (&mut *reader).take(length).read_to_end(part).await? as u64 != length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let [header, body] = parts;
    let invalid = |error| io::Error::new(io::ErrorKind::InvalidData, error);
    Ok((serde_json::from_slice(&header).map_err(invalid)?, body))
}
