//! Handles the encoding and the line ends with which a text file is stored.

use encoding_rs::{UTF_16BE, UTF_16LE};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::tools::ToolError;

/// The UTF-16 forms have a byte order mark, as `utf-8-sig` has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Encoding {
    #[default]
    #[serde(rename = "utf-8")]
    Utf8,
    #[serde(rename = "utf-8-sig")]
    Utf8WithMark,
    #[serde(rename = "utf-16-le")]
    Utf16Le,
    #[serde(rename = "utf-16-be")]
    Utf16Be,
    #[serde(rename = "base64")]
    Base64,
}

impl Encoding {
    /// Returns the encoding that the byte order mark names, or UTF-8 if there is no mark.
    pub fn of(bytes: &[u8]) -> Self {
        match encoding_rs::Encoding::for_bom(bytes) {
            None => Self::Utf8,
            Some((found, _)) if found == UTF_16LE => Self::Utf16Le,
            Some((found, _)) if found == UTF_16BE => Self::Utf16Be,
            Some(_) => Self::Utf8WithMark,
        }
    }

    pub fn encode(self, text: &str) -> Result<Vec<u8>, ToolError> {
        let marked = || format!("\u{feff}{}", text.strip_prefix('\u{feff}').unwrap_or(text));
        Ok(match self {
            Self::Utf8 => text.into(),
            Self::Utf8WithMark => marked().into(),
            Self::Utf16Le => marked().encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Self::Utf16Be => marked().encode_utf16().flat_map(u16::to_be_bytes).collect(),
            Self::Base64 => base64::Engine::decode(&base64::prelude::BASE64_STANDARD, text)
                .map_err(|error| {
                    ToolError::invalid_arguments(format!("content is not base64: {error}"))
                })?,
        })
    }
}

/// Decodes a file's bytes as text, and leaves out the byte order mark.
pub fn decode(path: &str, bytes: &[u8]) -> Result<String, ToolError> {
    crate::util::text::decode(bytes).map_err(|_| {
        ToolError::new(format!(
            "{path} is not text: it is binary, or in an encoding other than UTF-8 and UTF-16 with \
             a BOM. Use read_file(path, encoding=\"base64\") from host_tools, or open()"
        ))
        .detail("is_binary", true)
    })
}

pub fn mostly_uses_crlf(text: &str) -> bool {
    text.matches("\r\n").count() * 2 > text.matches('\n').count()
}

pub fn with_lf(text: &str) -> String {
    text.replace("\r\n", "\n")
}

pub fn with_crlf(text: &str) -> String {
    with_lf(text).replace('\n', "\r\n")
}
