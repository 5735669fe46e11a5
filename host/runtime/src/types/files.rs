//! The files that go into a run, and the files and images that come out of it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolcell_core::workspace::DATA_PATH;

use crate::util::clip;

/// A run takes in at most this many files, and its result lists at most this many.
pub const MAX_FILES: usize = 1000;
/// The files that a run takes in may be this large together.
pub const MAX_INPUT_BYTES: usize = 256 << 20;
const MAX_NAME_BYTES: usize = 1024;

/// The contents of the files for a run's `/mnt/data`, by their paths in that folder.
#[derive(Clone, Default)]
pub struct InputFiles(pub BTreeMap<String, Arc<[u8]>>);

/// What a plain string stands for as a file's content in a request.
#[derive(Clone, Copy, PartialEq)]
pub enum FileText {
    Base64,
    Literal,
}

impl InputFiles {
    pub fn insert(&mut self, name: &str, content: impl Into<Arc<[u8]>>) {
        let inside = name.strip_prefix(DATA_PATH).and_then(|rest| rest.strip_prefix('/'));
        self.0.insert(inside.unwrap_or(name).trim_start_matches("./").into(), content.into());
    }

    /// Reads the `files` of a request. Each is a string, `{"text": ...}` or `{"base64": ...}`.
    pub fn from_json(files: Value, strings: FileText) -> Result<Self, String> {
        let Value::Object(files) = files else {
            return Err("files must map each file's name to its content".into());
        };
        let mut parsed = Self::default();
        for (name, content) in files {
            let shown = clip(&name, 100);
            let (text, form) = match (&content, &content["text"], &content["base64"]) {
                (Value::String(text), ..) => (text, strings),
                (_, Value::String(text), Value::Null) => (text, FileText::Literal),
                (_, Value::Null, Value::String(text)) => (text, FileText::Base64),
                _ => return Err(format!("the content of {shown:?} must be a string")),
            };
            if form == FileText::Literal {
                parsed.insert(&name, text.as_bytes());
                continue;
            }
            // The `base64` command breaks its output into lines.
            let decoded = BASE64_STANDARD.decode(text.replace(['\r', '\n'], ""));
            let not_base64 = |error| {
                format!(
                    "the content of {shown:?} is not base64 ({error}); send text as {{\"text\": ...}}"
                )
            };
            parsed.insert(&name, decoded.map_err(not_base64)?);
        }
        Ok(parsed)
    }

    /// Fails for a name that is not a path inside `/mnt/data`, and for too much.
    pub fn check(&self) -> Result<(), String> {
        if self.0.len() > MAX_FILES {
            return Err(format!("there are more files than the limit of {MAX_FILES}"));
        }
        if self.0.values().map(|content| content.len()).sum::<usize>() > MAX_INPUT_BYTES {
            let limit = ByteSize(MAX_INPUT_BYTES as u64);
            return Err(format!("the files are larger than the limit of {limit}"));
        }
        let is_bad = |name: &&String| {
            name.len() > MAX_NAME_BYTES
                || name.contains(char::is_control)
                || name.split('/').any(|part| matches!(part, "" | "." | ".."))
        };
        self.0.keys().find(is_bad).map_or(Ok(()), |name| {
            Err(format!("the file name {:?} is not a path inside {DATA_PATH}", clip(name, 100)))
        })
    }
}

/// A file that a script made or changed in `/mnt/data`.
#[derive(Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OutputFile {
    /// The path, relative to `/mnt/data`.
    pub path: String,
    /// The size in bytes.
    pub size: u64,
    /// The media type that the name suggests.
    pub mime: String,
    #[serde(skip)]
    pub(crate) content: Option<Arc<[u8]>>,
}

impl OutputFile {
    pub(crate) fn new(path: String, size: u64, content: Option<Arc<[u8]>>) -> Self {
        let mime = mime_guess::from_path(&path).first_or_octet_stream().essence_str().to_owned();
        Self { path, size, mime, content }
    }

    /// Returns the file's exact bytes. It is `None` for a file that was past the limit on size,
    /// which the result's warning then names.
    pub fn read(&self) -> Option<&[u8]> {
        self.content.as_deref()
    }
}

impl fmt::Debug for OutputFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("OutputFile");
        fields.field("path", &self.path).field("size", &self.size).finish_non_exhaustive()
    }
}

/// An image that a script showed, with `plt.show()` or `display(image)`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Image {
    /// One of `image/png`, `image/jpeg`, `image/gif` and `image/webp`.
    pub mime: String,
    /// The image's bytes in base64.
    pub data: String,
}

impl Image {
    /// Takes the type from the bytes, since a script could claim any.
    pub(crate) fn from_base64(data: String) -> Option<Self> {
        let mime = match &BASE64_STANDARD.decode(&data).ok()?[..] {
            [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => "image/png",
            [0xff, 0xd8, 0xff, ..] => "image/jpeg",
            [b'G', b'I', b'F', b'8', ..] => "image/gif",
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "image/webp",
            _ => return None,
        };
        Some(Self { mime: mime.into(), data })
    }

    /// Returns the image's bytes.
    pub fn read(&self) -> Vec<u8> {
        BASE64_STANDARD.decode(&self.data).unwrap_or_default()
    }
}
