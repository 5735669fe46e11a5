//! Sends and receives messages. Each is two lengths, then a JSON header, then a body of bytes.

use std::io;
use std::pin::Pin;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// This limit on a header leaves room for the listing of the largest workspace.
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

/// Reads one message. Memory grows with the bytes that arrive, never with the lengths that the
/// sender claims.
pub async fn receive<T: DeserializeOwned>(
    reader: &mut (impl AsyncRead + Unpin),
    max_header_bytes: u64,
    max_body_bytes: u64,
) -> io::Result<(T, Vec<u8>)> {
    let header_bytes = u64::from(reader.read_u32().await?);
    let body_bytes = u64::from(reader.read_u32().await?);
    if header_bytes > max_header_bytes || body_bytes > max_body_bytes {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a message is too large"));
    }
    let header = read_part(reader, header_bytes).await?;
    let body = read_part(reader, body_bytes).await?;
    let invalid = |error| io::Error::new(io::ErrorKind::InvalidData, error);
    Ok((serde_json::from_slice(&header).map_err(invalid)?, body))
}

async fn read_part(reader: &mut (impl AsyncRead + Unpin), length: u64) -> io::Result<Vec<u8>> {
    let mut part = Vec::new();
    if reader.take(length).read_to_end(&mut part).await? as u64 != length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(part)
}
