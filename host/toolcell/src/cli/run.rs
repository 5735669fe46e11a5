//! `toolcell run`.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use crate::{Cell, Language, MAX_SCRIPT_BYTES, Script};
use clap::Args;
use tokio::signal::unix::{SignalKind, signal};
use toolcell_runtime::{MAX_WASM_BYTES, plain_text};

use crate::cli::failure::Failure;
use crate::cli::options::{Options, With};
use crate::cli::printing::{print, print_json};
use crate::cli::prompt::Console;

#[derive(Args)]
#[command(after_help = "Examples:
  toolcell run audit.py --workspace services
  toolcell run -c 'print(6 * 7)' --json
  toolcell run audit.ts --workspace services
  toolcell run fix.py --workspace . --write -- --first-arg-of-the-script")]
pub struct Arguments {
    /// The script, or - to read it from stdin
    file: Option<PathBuf>,
    /// The script itself
    #[arg(short, long, conflicts_with = "file", allow_hyphen_values = true)]
    code: Option<String>,
    /// Print one JSON result instead of streaming the output
    #[arg(long)]
    pub json: bool,
    /// The script's own arguments
    #[arg(last = true)]
    args: Vec<String>,
}

pub async fn run(arguments: Arguments, options: &Options) -> Result<u8, Failure> {
    let cell = options.builder()?.single_run(true).build()?;
    let console = Console::find();
    let script = load(&arguments, options, &console)?.args(arguments.args);
    to_the_end(&cell, script, &console, arguments.json).await
}

/// Shows the outcome, and returns the exit code.
pub async fn to_the_end(
    cell: &Cell,
    script: Script,
    console: &Console,
    as_json: bool,
) -> Result<u8, Failure> {
    let mut script = script.interrupt_on(asked_to_stop()?).approver(console.approver());
    if !as_json {
        script = console.show(script);
    }
    let result = cell.run(script).await;
    cell.close().await;
    let result = result?;
    if as_json {
        print_json(&result)?;
        return Ok(result.exit_code);
    }
    if let Some(preview) = &result.preview {
        print(&plain_text(&preview.to_string()))?;
    }
    io::stderr().write_all(plain_text(&result.for_terminal()).as_bytes()).ok();
    Ok(result.exit_code)
}

fn load(arguments: &Arguments, options: &Options, console: &Console) -> Result<Script, Failure> {
    let script = match (&arguments.code, &arguments.file) {
        (Some(code), _) => Script::new(code),
        (None, None) if io::stdin().is_terminal() => {
            return Err(Failure::usage("give a script: a FILE, -c CODE, or - for stdin"));
        }
        (None, Some(path)) if path != Path::new("-") => with_file(
            Script::new("").with(options.lang, Script::language),
            path,
            options.workspace.as_deref(),
        )
        .map_err(Failure::usage)?,
        _ => {
            let problem =
                |error| Failure::usage(format!("cannot run the script on stdin: {error}"));
            return Ok(Script::new(read_text(io::stdin()).map_err(problem)?));
        }
    };
    Ok(console.feed(script))
}

impl With for Script {}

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
    decode(&read_at_most(source, MAX_SCRIPT_BYTES)?)
}

/// UTF-8, or what a byte order mark says.
pub fn decode(bytes: &[u8]) -> io::Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(io::Error::other("it is not UTF-8 text; save it as UTF-8")),
    }
}

/// A script in the workspace keeps its place there. Of any other, the host's folders are not shown.
fn name_in_workspace(script: &Path, workspace: Option<&Path>) -> String {
    let inside = || {
        let (script, workspace) = (script.canonicalize().ok()?, workspace?.canonicalize().ok()?);
        Some(script.strip_prefix(workspace).ok()?.to_owned())
    };
    inside().unwrap_or_else(|| script.file_name().unwrap_or_default().into()).display().to_string()
}

pub fn asked_to_stop() -> io::Result<impl Future<Output = ()> + use<>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
