//! The `read_file` tool, which returns a file as text or as base64.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::text::{self, Encoding};
use super::{expand_home, read_existing};
use crate::tools::{CallContext, ToolError};

pub const DESCRIPTION: &str = "Read a file: its exact text, with no line numbers.\n\
    Line ends are kept. A byte order mark is left out, and shows in `encoding`.";

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// Relative to the workspace.
    path: String,
    /// The first line to return, from 1.
    #[serde(default = "first_line")]
    #[schemars(range(min = 1))]
    offset: usize,
    /// The most lines to return. All, by default.
    #[schemars(range(min = 1))]
    limit: Option<usize>,
    /// "base64" returns the whole file's bytes, whatever they are.
    #[serde(default)]
    encoding: ReadAs,
}

fn first_line() -> usize {
    1
}

#[derive(Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ReadAs {
    #[default]
    #[serde(rename = "utf-8")]
    Text,
    Base64,
}

#[derive(Serialize, JsonSchema)]
pub struct ReadResult {
    content: String,
    total_lines: usize,
    file_size: usize,
    #[schemars(with = "String")]
    encoding: Encoding,
    final_newline: bool,
    truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "usize")]
    next_offset: Option<usize>,
}

pub fn read_file(arguments: Arguments, context: &CallContext) -> Result<ReadResult, ToolError> {
    let Arguments { path, offset, limit, encoding } = arguments;
    if encoding == ReadAs::Base64 && (offset != 1 || limit.is_some()) {
        return Err(ToolError::invalid_arguments(
            "offset and limit count lines, so they need text",
        ));
    }
    let bytes = read_existing(context.files()?, &expand_home(&path))?;
    let (text, encoding) = match encoding {
        ReadAs::Text => (text::decode(&path, &bytes)?, Encoding::of(&bytes)),
        ReadAs::Base64 => (BASE64_STANDARD.encode(&bytes), Encoding::Base64),
    };
    let lines = || text.split_inclusive('\n');
    let total_lines = lines().count();
    let next_offset =
        limit.map(|limit| offset.saturating_add(limit)).filter(|next| *next <= total_lines);
    Ok(ReadResult {
        content: lines().skip(offset - 1).take(limit.unwrap_or(usize::MAX)).collect(),
        total_lines,
        file_size: bytes.len(),
        encoding,
        final_newline: text.ends_with('\n'),
        truncated: next_offset.is_some(),
        next_offset,
    })
}
