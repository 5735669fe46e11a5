//! The `write_file` tool, and the syntax check that it shares with `patch`.

use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::text::{self, Encoding};
use super::{MAX_FILE_BYTES, cannot, check_size, expand_home};
use crate::tools::{CallContext, ToolError};

pub const DESCRIPTION: &str = "Write a whole file in one step, creating its folders.\n\
    An existing file keeps its encoding and mode.";

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// Relative to the workspace.
    path: String,
    content: String,
    /// By default the existing file's, else UTF-8. With "base64", content stands for bytes.
    encoding: Option<Encoding>,
    /// Keep an existing file's CRLF line ends, and refuse text with `N|` line numbers and JSON,
    /// YAML or TOML that does not parse.
    #[serde(default)]
    guard: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct WriteResult {
    bytes_written: usize,
    dirs_created: bool,
    resolved_path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    lint: Option<Lint>,
}

#[derive(Serialize)]
#[serde(tag = "status", rename_all = "lowercase")]
pub enum Lint {
    Ok { output: &'static str },
    Error { output: String },
    Skipped { message: &'static str },
}

pub fn write_file(arguments: Arguments, context: &CallContext) -> Result<WriteResult, ToolError> {
    let Arguments { path, mut content, encoding, guard } = arguments;
    let files = context.files()?;
    let expanded_path = expand_home(&path);
    files.check_write(&expanded_path).map_err(cannot("write", &path))?;
    // A file that is missing or too large to read has no encoding or line ends to keep.
    let old = files.read(&expanded_path, MAX_FILE_BYTES).unwrap_or_default();

    let lint = (guard && encoding != Some(Encoding::Base64)).then(|| lint(&path, &content));
    if let Some(lint) = &lint {
        if has_line_numbers(&content) {
            return Err(ToolError::new(format!(
                "{path} was not written: the content has read_file's N| line numbers. Use \
                 read_file(path, raw=True) for the exact text"
            )));
        }
        if let Lint::Error { output } = lint {
            return Err(ToolError::new(format!(
                "{path} was not written, as it would not parse: {output}"
            )));
        }
        if text::decode(&path, &old).is_ok_and(|old| text::mostly_uses_crlf(&old)) {
            content = text::with_crlf(&content);
        }
    }
    let bytes = encoding.unwrap_or(Encoding::of(&old)).encode(&content)?;
    check_size(&path, &bytes)?;
    let (resolved_path, dirs_created) =
        files.write(&expanded_path, &bytes).map_err(cannot("write", &path))?;
    Ok(WriteResult { bytes_written: bytes.len(), dirs_created, resolved_path, lint })
}

/// Whether most lines start with consecutive numbers and a bar.
fn has_line_numbers(content: &str) -> bool {
    let number = |line: &str| line.split_once('|')?.0.trim_start().parse::<u64>().ok();
    let numbers: Vec<_> = content.lines().map(number).collect();
    let in_sequence = |pair: &&[Option<u64>]| pair[0].is_some_and(|n| pair[1] == n.checked_add(1));
    let steps = numbers.windows(2).filter(in_sequence).count();
    steps > 0 && (steps + 1) * 2 > numbers.len()
}

/// Checks the syntax of a JSON, YAML or TOML file, and nothing more. Other files are skipped.
pub fn lint(path: &str, content: &str) -> Lint {
    let content = content.strip_prefix('\u{feff}').unwrap_or(content);
    let problem = match path.to_lowercase().rsplit_once('.').map(|(_, extension)| extension) {
        Some("json") => {
            serde_json::from_str::<IgnoredAny>(content).err().map(|error| error.to_string())
        }
        Some("toml") => {
            content.parse::<toml::Table>().err().map(|error| error.message().to_owned())
        }
        Some("yaml" | "yml") => saphyr_parser::Parser::new_from_str(content)
            .find_map(Result::err)
            .map(|error| error.to_string()),
        _ => return Lint::Skipped { message: "only JSON, YAML and TOML are checked" },
    };
    problem.map_or(Lint::Ok { output: "" }, |output| Lint::Error { output })
}
