//! The `toolcell` command. It is in the library only so that the Python package can include it.

mod agent;
mod backends;
mod batch;
mod bench;
mod config;
mod doctor;
mod exec;
mod failure;
mod invocation;
mod options;
mod printing;
mod progress;
mod prompt;
mod run;
mod runs;
mod serve;
mod side_effects;
mod signals;
mod source;
mod tables;
mod tools;

use std::ffi::OsString;
use std::io::IsTerminal;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::cli::failure::Failure;
use crate::cli::invocation::Invocation;
use crate::cli::options::{LogFormat, Options};

/// Runs the scripts that AI agents write in a sandbox, with the host's tools over RPC.
#[derive(Parser)]
#[command(name = "toolcell", version, args_override_self = true, max_term_width = 100)]
#[command(after_help = "Examples:
  toolcell run audit.py --workspace services
  toolcell run fix.py --workspace . --dry-run
  toolcell batch jobs.jsonl --out results.jsonl
  toolcell mcp --mcp-config ~/.cursor/mcp.json
  toolcell doctor")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Run a script once
    Run(run::Arguments),
    /// Run one shell command in a sandbox
    Exec(exec::Arguments),
    /// Run many scripts, each in its own sandbox
    Batch(batch::Arguments),
    /// Look at recorded runs, and approve, resume or undo them
    Runs(runs::Arguments),
    /// Serve execute_code to an MCP client, on stdio
    #[command(
        after_help = "Example:\n  toolcell mcp --mcp-config ~/.cursor/mcp.json --workspace ."
    )]
    Mcp,
    /// Serve the HTTP API, and MCP at /mcp
    #[command(
        after_help = "Example:\n  TOOLCELL_TOKEN=... toolcell serve --listen 127.0.0.1:8722 --timeout 30s"
    )]
    Serve,
    /// Have a model answer a question, or chat, with scripts and tools
    Agent(agent::Arguments),
    /// Look at and search the agent's conversations
    Conversations(Kept<agent::conversations::Action>),
    /// Approve, reject or roll back the agent's edits to its memory and skills
    Proposals(Kept<agent::proposals::Action>),
    /// List and curate the agent's skills
    Skills(Kept<agent::skills::Action>),
    /// Show which backends work here, and which limits they enforce
    Doctor(doctor::Arguments),
    /// List the tools that scripts can call
    Tools(tools::Arguments),
    /// Measure toolcell on this machine
    #[command(subcommand)]
    Bench(bench::Benchmark),
    /// Print a shell's completion script
    #[command(
        after_help = "Example:\n  toolcell completions bash > ~/.local/share/bash-completion/completions/toolcell"
    )]
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// Whether it changes something, and cannot keep the promise of `--dry-run`.
    fn has_no_preview(&self) -> bool {
        use self::agent::{proposals, skills};
        match self {
            Self::Runs(arguments) => arguments.has_no_preview(),
            Self::Proposals(Kept { action, .. }) => {
                !matches!(action, proposals::Action::List | proposals::Action::Show { .. })
            }
            Self::Skills(Kept { action, .. }) => {
                !matches!(action, skills::Action::List | skills::Action::Curate { .. })
            }
            _ => false,
        }
    }
}

/// A command about what the agent keeps.
#[derive(clap::Args)]
struct Kept<A: Subcommand> {
    #[command(subcommand)]
    action: A,
    #[command(flatten)]
    printer: printing::Printer,
}

/// A builder from options in the config's form.
pub fn builder_from(
    options: serde_json::Map<String, serde_json::Value>,
) -> Result<crate::CellBuilder, String> {
    let builder = config::from_table(options, "".as_ref())?.builder();
    let mut builder = builder.map_err(|failure| failure.message)?;
    builder.side_effects.options = serde_json::Value::Null;
    Ok(builder)
}

/// Returns the exit code.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let mut command = Cli::command();
    let matches = command.try_get_matches_from_mut(arguments).unwrap_or_else(|error| error.exit());
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let wants_result = match &cli.command {
        Command::Run(run::Arguments { json, .. }) | Command::Exec(exec::Arguments { json, .. }) => {
            *json
        }
        Command::Runs(arguments) => arguments.wants_result(),
        _ => false,
    };
    let invocation = Invocation::of(&command, &matches);
    execute(cli, &matches, invocation).unwrap_or_else(|failure| failure.report(wants_result))
}

fn execute(cli: Cli, matches: &ArgMatches, invocation: Invocation) -> Result<u8, Failure> {
    let mut options = config::beneath(cli.options, matches)?;
    options.invocation = invocation;
    if options.asks_for_preview() && cli.command.has_no_preview() {
        return Err(Failure::usage(
            "this command has no dry run, so nothing was done; leave out --dry-run",
        ));
    }
    start_logging(&options);
    let mut runtime = match cli.command {
        Command::Agent(_)
        | Command::Batch(_)
        | Command::Bench(_)
        | Command::Mcp
        | Command::Serve => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = runtime.enable_all().build()?;
    let home = || options.home().map(crate::agent::home_in);
    let outcome = runtime.block_on(async {
        match cli.command {
            Command::Run(arguments) => run::run(arguments, &options).await,
            Command::Exec(arguments) => exec::exec(arguments, &options).await,
            Command::Batch(arguments) => batch::run(arguments, &options).await,
            Command::Runs(arguments) => runs::act(arguments, &options).await,
            Command::Mcp => serve::mcp(&options).await,
            Command::Serve => serve::http(&options).await,
            Command::Agent(arguments) => agent::run(arguments, &options).await,
            Command::Conversations(Kept { action, printer }) => {
                agent::conversations::act(action, &*home()?, printer)
            }
            Command::Proposals(Kept { action, printer }) => {
                agent::proposals::act(action, &*home()?, printer)
            }
            Command::Skills(Kept { action, printer }) => agent::skills::act(
                action,
                &*home()?,
                options.side_effects.dry_run == Some(true),
                printer,
            ),
            Command::Doctor(arguments) => doctor::examine(arguments, &options).await,
            Command::Tools(arguments) => tools::list(arguments, &options).await,
            Command::Bench(benchmark) => bench::run(benchmark, &options).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "toolcell", &mut script);
                Ok(printing::print(&String::from_utf8_lossy(&script)).map(|()| 0)?)
            }
        }
    });
    // A thread may still be waiting on stdin. Workers need a moment to kill what their tasks started.
    let has_workers =
        runtime.handle().runtime_flavor() == tokio::runtime::RuntimeFlavor::MultiThread;
    runtime.shutdown_timeout(std::time::Duration::from_millis(if has_workers { 200 } else { 0 }));
    outcome
}

fn start_logging(options: &Options) {
    use tracing_subscriber::filter::{LevelFilter, Targets};
    use tracing_subscriber::prelude::*;

    // Choosing a format is asking for the log.
    let usual = if options.log_format.is_some() { LevelFilter::INFO } else { LevelFilter::WARN };
    // Only our own events: those of libraries could hold a script's data, unmasked.
    let filter = Targets::new().with_target("toolcell", options.log_level.unwrap_or(usual));
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let layer = match options.log_format {
        Some(LogFormat::Json) => layer.json().boxed(),
        _ => layer.with_ansi(std::io::stderr().is_terminal()).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(filter).init();
}
