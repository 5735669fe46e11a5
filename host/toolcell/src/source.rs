//! Scripts and settings from the user's files.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::{Language, Script};
use toolcell_runtime::ScriptInternals;
use toolcell_runtime::text::decode;
use toolcell_runtime::{MAX_SCRIPT_BYTES, MAX_WASM_BYTES};

use crate::with::With;

/// A client's file also holds its history.
const MAX_SETTINGS_BYTES: usize = 64 << 20;

/// Unless the script has a language, the extension decides, and failing that the cell.
pub fn with_file(script: Script, path: &Path, workspace: Option<&Path>) -> Result<Script, String> {
    let by_extension = || match &*path.extension()?.to_str()?.to_lowercase() {
        "py" => Some(Language::Python),
        "js" | "mjs" => Some(Language::JavaScript),
        "ts" | "mts" => Some(Language::TypeScript),
        "wasm" => Some(Language::Wasm),
        _ => None,
    };
    let language = script.chosen_language().or_else(by_extension);
    let script = script.with(language, Script::language).name(name_in_workspace(path, workspace));
    let read = File::open(path).and_then(|file| match language {
        Some(Language::Wasm) => {
            read_at_most(file, MAX_WASM_BYTES).map(|bytes| script.compiled(&bytes))
        }
        _ => read_text(file).map(|code| script.code(code)),
    });
    read.map_err(|error| format!("cannot run {}: {error}", path.display()))
}

fn read_at_most(source: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(limit as u64 + 1).read_to_end(&mut bytes)? > limit {
        return Err(io::Error::other(format!("it is larger than the limit of {limit} bytes")));
    }
    Ok(bytes)
}

pub fn read_text(source: impl Read) -> io::Result<String> {
    decode(&read_at_most(source, MAX_SCRIPT_BYTES)?).map_err(io::Error::other)
}

pub fn read_settings(path: &Path) -> io::Result<String> {
    decode(&read_at_most(File::open(path)?, MAX_SETTINGS_BYTES)?).map_err(io::Error::other)
}

/// A script in the workspace keeps its place there. Of any other, the host's folders are not shown.
fn name_in_workspace(script: &Path, workspace: Option<&Path>) -> String {
    let inside = || {
        let (script, workspace) = (script.canonicalize().ok()?, workspace?.canonicalize().ok()?);
        Some(script.strip_prefix(workspace).ok()?.to_owned())
    };
    inside().unwrap_or_else(|| script.file_name().unwrap_or_default().into()).display().to_string()
}

/// Returns a path that may start with `~/`, and that otherwise starts from `folder`.
pub fn resolve(path: &str, folder: &Path) -> String {
    let in_home = path.strip_prefix("~/").and_then(|rest| Some(dirs::home_dir()?.join(rest)));
    in_home.unwrap_or_else(|| folder.join(path)).display().to_string()
}
