//! `toolcell exec`, which runs a shell command in a sandbox.

use clap::Args;

use crate::backends::BackendKind;
use crate::cli::cell_builder;
use crate::cli::console::Console;
use crate::{Config, Error, Script};

#[derive(Args)]
#[command(after_help = "Examples:
  toolcell exec --backend docker -- uname -a
  toolcell exec --backend local --workspace . -- 'grep -r TODO src | wc -l'")]
pub struct Arguments {
    /// Print one JSON result instead of streaming the output
    #[arg(long)]
    pub json: bool,
    /// One word is a line for the shell; several are a program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    words: Vec<String>,
}

pub async fn exec(arguments: Arguments, config: &Config) -> Result<u8, Error> {
    let backend = config.terminal_backend();
    if !backend.has_shell {
        return Err(Error::invalid(format!(
            "{} has no shell; pass --backend with one of {}",
            backend.name,
            BackendKind::names(|kind| kind.has_shell).join(", ")
        )));
    }
    // The command takes over the process of a script, so that script runs where the shell is.
    let mut config = config.clone();
    config.options.backend = Some(backend);
    if let Some(invocation) = &mut config.invocation {
        for flag in ["backend", "terminal"] {
            invocation.flags.insert(flag.into(), vec![backend.name.into()]);
        }
    }
    let cell = cell_builder(&config)?.single_run(true).build()?;
    let script = Script::new(include_str!("exec.py")).language(crate::Language::Python);
    let console = Console::find();
    let script = console.feed(script.args(arguments.words));
    crate::cli::run::run_and_report(&cell, script, &console, arguments.json).await
}
