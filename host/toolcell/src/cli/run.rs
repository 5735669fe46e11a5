//! `toolcell run`, which runs one script.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use toolcell_runtime::{ResultInternals, ScriptInternals, plain_text};

use crate::cli::cell_builder;
use crate::cli::console::Console;
use crate::cli::printing::{print, print_diff, print_json, tell};
use crate::cli::signals::asked_to_stop;
use crate::source::{read_text, with_file};
use crate::with::With;
use crate::{Cell, Config, Error, Script};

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

pub async fn run(arguments: Arguments, config: &Config) -> Result<u8, Error> {
    let cell = cell_builder(config)?.single_run(true).build()?;
    let console = Console::find();
    let script = load(&arguments, config, &console)?.args(arguments.args);
    run_and_report(&cell, script, &console, arguments.json).await
}

/// Runs the script, closes the cell and shows the outcome. Returns the exit code.
pub async fn run_and_report(
    cell: &Cell,
    script: Script,
    console: &Console,
    as_json: bool,
) -> Result<u8, Error> {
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
    if let Some(value) = result.value_text.as_ref().filter(|_| result.stdout_bytes_total == 0) {
        print(&format!("{}\n", plain_text(value)))?;
    }
    if let Some(preview) = &result.preview {
        print_diff(&preview.to_string())?;
        if !preview.diff.is_empty() && cell.executor.settings.grant.workspace.folder.is_some() {
            tell(&format!("to make these changes: toolcell runs apply {}", result.run_id));
        }
    }
    // A program that reads stderr is told only of images, which have no other way of being noticed.
    let has_news =
        !result.images.is_empty() || (!result.files.is_empty() && io::stderr().is_terminal());
    if has_news && cell.store.is_some() {
        tell(&format!(
            "to save its files and images: toolcell runs files {} --out DIR",
            result.run_id
        ));
    }
    io::stderr().write_all(plain_text(&result.for_terminal()).as_bytes()).ok();
    Ok(result.exit_code)
}

fn load(arguments: &Arguments, config: &Config, console: &Console) -> Result<Script, Error> {
    let script = match (&arguments.code, &arguments.file) {
        (Some(code), _) => Script::new(code),
        (None, None) if io::stdin().is_terminal() => {
            return Err(Error::invalid("give a script: a FILE, -c CODE, or - for stdin"));
        }
        (None, Some(path)) if path != Path::new("-") => with_file(
            Script::new("").with(config.options.lang, Script::language),
            path,
            config.options.workspace.as_deref(),
        )
        .map_err(Error::invalid)?,
        _ => {
            let problem =
                |error| Error::invalid(format!("cannot run the script on stdin: {error}"));
            return Ok(Script::new(read_text(io::stdin()).map_err(problem)?));
        }
    };
    Ok(console.feed(script))
}
