//! `toolcell exec`.

use crate::Script;
use clap::Args;

use crate::cli::backends::BackendName;
use crate::cli::failure::Failure;
use crate::cli::options::Options;
use crate::cli::prompt::Console;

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

pub async fn exec(arguments: Arguments, options: &Options) -> Result<u8, Failure> {
    let backend = options.backends.for_terminal();
    if backend == BackendName::Wasi {
        return Err(Failure::usage(
            "wasi has no shell; pass --backend with local, docker, ssh, apptainer, kubernetes or command",
        ));
    }
    let mut options = options.clone();
    for flag in ["backend", "terminal"] {
        options.invocation.flags.insert(flag.into(), vec![backend.as_text()]);
    }
    let cell = options.builder_on(options.backends.choose(backend)?)?.single_run(true).build()?;
    let (script, console) = (
        Script::new(include_str!("exec.py"))
            .language(crate::Language::Python)
            .args(arguments.words),
        Console::find(),
    );
    crate::cli::run::to_the_end(&cell, console.feed(script), &console, arguments.json).await
}
