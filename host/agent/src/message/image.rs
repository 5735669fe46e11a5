//! A picture in a message, within the limits that all providers have.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

/// With more images than this in a request, Anthropic refuses any over 2,000 pixels a side.
pub const MAX_IMAGES: usize = 20;
/// In base64 this makes the 5 MiB that Anthropic takes.
const MAX_BYTES: usize = 15 << 18;
/// In base64 this makes 20 MiB, which leaves room for text in the 32 MB that Anthropic takes.
pub const MAX_TOTAL_BYTES: usize = 15 << 20;

/// A picture in a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    /// The media type, such as `image/png`.
    pub mime: String,
    /// The picture's bytes in base64.
    pub data: String,
}

impl Image {
    /// Takes the type from the file's own bytes. The error continues a sentence about the image.
    pub(crate) fn from_file(bytes: &[u8]) -> Result<Self, String> {
        let mime = match bytes {
            [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => "image/png",
            [0xff, 0xd8, 0xff, ..] => "image/jpeg",
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => "image/gif",
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "image/webp",
            _ => return Err("is not a PNG, JPEG, GIF or WebP file".into()),
        };
        if bytes.len() > MAX_BYTES {
            return Err(format!("has {} bytes, and the limit is {MAX_BYTES}", bytes.len()));
        }
        Ok(Self { mime: mime.into(), data: BASE64_STANDARD.encode(bytes) })
    }

    pub(crate) fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.mime, self.data)
    }
}
