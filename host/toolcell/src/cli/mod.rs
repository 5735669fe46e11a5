//! The `toolcell` command, which only parses, calls the library and prints. It is in the library so
//! that the Python package can include it, and nothing else in the library imports it.

#[cfg(feature = "acp")]
mod acp;
#[cfg(feature = "agent")]
mod agent;
mod audit;
#[cfg(any(feature = "gateway", feature = "server"))]
mod background;
mod batch;
#[cfg(feature = "bench")]
mod bench;
#[cfg(feature = "bots")]
mod bots;
#[cfg(feature = "browser")]
mod browser_check;
mod check;
mod console;
#[cfg(feature = "postgres")]
mod database;
mod doctor;
mod exec;
mod flags;
#[cfg(feature = "gateway")]
mod gateway;
#[cfg(feature = "jobs")]
mod jobs;
mod logging;
#[cfg(feature = "mcp")]
mod mcp;
mod printing;
mod progress;
mod run;
mod runs;
#[cfg(feature = "hosted")]
mod sandboxes;
#[cfg(feature = "mcp")]
mod serve;
mod signals;
#[cfg(feature = "server")]
mod tokens;
mod tools;

use std::ffi::OsString;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use toolcell_runtime::ResultInternals;
use toolcell_runtime::exit_codes::{BAD_USAGE, FAILED};

use self::printing::{print, print_json, tell};
pub use self::progress::reporter as progress_reporter;
use crate::config::Flags;
use crate::{CellBuilder, Config, Error, RunResult};

/// How long worker threads get, when the command ends, to kill the processes that their tasks started.
const WORKER_SHUTDOWN: Duration = Duration::from_millis(200);

/// Runs the scripts that AI agents write in a sandbox, with the host's tools over RPC.
#[derive(Parser)]
#[command(name = "toolcell", version, args_override_self = true, max_term_width = 100)]
#[command(
    about = "Runs the scripts that AI agents write in a sandbox, with your tools over RPC",
    help_template = "{about}\n{usage-heading} toolcell COMMAND [OPTIONS]. Each command has a --help.\n{subcommands}{after-help}",
    after_help = "Also: audit, database, sandboxes, options, bench, completions, --version.
Example: toolcell run audit.py --workspace services"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a script once
    Run(run::Arguments),
    /// Check a script's tool calls without running it
    Check(check::Arguments),
    /// Run one shell command in a sandbox
    Exec(exec::Arguments),
    /// Run many scripts, each in its own sandbox
    Batch(batch::Arguments),
    /// Look at recorded runs, and approve, resume or undo them
    Runs(runs::Arguments),
    /// Serve an MCP client, install in one, or log in to a server
    #[cfg(feature = "mcp")]
    #[command(
        after_help = "Example:\n  toolcell mcp --mcp-config ~/.cursor/mcp.json --workspace ."
    )]
    Mcp(mcp::Arguments),
    /// Serve the HTTP API, and MCP at /mcp
    #[cfg(feature = "server")]
    #[command(
        after_help = "Example:\n  TOOLCELL_TOKEN=... toolcell serve --listen 127.0.0.1:8722 --timeout 30s"
    )]
    Serve,
    /// Make, list and revoke the tokens of a server's tenants
    #[cfg(feature = "server")]
    Tokens(tokens::Arguments),
    /// Show who did and approved what
    #[command(hide = true)]
    Audit(audit::Arguments),
    #[cfg(feature = "agent")]
    #[command(flatten)]
    Agent(agent::Command),
    /// Let an editor drive the agent, over ACP on stdio
    #[cfg(feature = "acp")]
    Acp(acp::Arguments),
    /// Connect the agent to chats and email
    #[cfg(feature = "gateway")]
    Gateway(gateway::Arguments),
    /// Schedule scripts and prompts
    #[cfg(feature = "jobs")]
    Jobs(jobs::Arguments),
    /// Make bots, and talk to them alone or in rooms
    #[cfg(feature = "bots")]
    Bots(bots::Arguments),
    /// Show which backends work here, and which limits they enforce
    Doctor(doctor::Arguments),
    /// List the tools that scripts can call
    Tools(tools::Arguments),
    /// List every option, each also a variable and a config key
    #[command(hide = true, after_help = "Example:\n  toolcell options | grep -i ssh")]
    Options,
    /// List or end the sandboxes that toolcell has at a maker
    #[cfg(feature = "hosted")]
    #[command(hide = true)]
    Sandboxes(sandboxes::Arguments),
    /// Copy a home from SQLite into PostgreSQL
    #[cfg(feature = "postgres")]
    #[command(hide = true)]
    Database(database::Arguments),
    /// Measure toolcell on this machine
    #[cfg(feature = "bench")]
    #[command(
        subcommand,
        hide = true,
        after_help = "Example:\n  toolcell bench speed --backend wasi"
    )]
    Bench(bench::Benchmark),
    /// Print a shell's completion script
    #[command(
        hide = true,
        after_help = "Example:\n  toolcell completions bash > ~/.local/share/bash-completion/completions/toolcell"
    )]
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// Whether the command changes something, and cannot keep the promise of `--dry-run`.
    fn has_no_preview(&self) -> bool {
        match self {
            Self::Runs(arguments) => arguments.has_no_preview(),
            #[cfg(feature = "postgres")]
            Self::Database(_) => true,
            #[cfg(feature = "server")]
            Self::Tokens(arguments) => arguments.has_no_preview(),
            #[cfg(feature = "hosted")]
            Self::Sandboxes(arguments) => arguments.has_no_preview(),
            #[cfg(feature = "mcp")]
            Self::Mcp(arguments) => arguments.has_no_preview(),
            #[cfg(feature = "agent")]
            Self::Agent(command) => command.has_no_preview(),
            #[cfg(feature = "gateway")]
            Self::Gateway(arguments) => arguments.has_no_preview(),
            #[cfg(feature = "jobs")]
            Self::Jobs(arguments) => arguments.has_no_preview(),
            #[cfg(feature = "bots")]
            Self::Bots(arguments) => arguments.has_no_preview(),
            _ => false,
        }
    }

    /// Whether the command may read or change what the home has stored.
    fn uses_state(&self, config: &Config) -> bool {
        let has_journal = config.options.journal != Some(false);
        match self {
            Self::Run(_) | Self::Exec(_) => has_journal,
            Self::Batch(arguments) => has_journal && !arguments.is_for_server(),
            Self::Check(_) | Self::Tools(_) | Self::Doctor(_) => false,
            Self::Options | Self::Completions { .. } => false,
            // These two mostly use none, and are refused if they do open the stale state.
            #[cfg(feature = "mcp")]
            Self::Mcp(_) => false,
            #[cfg(feature = "bench")]
            Self::Bench(_) => false,
            _ => true,
        }
    }

    /// Whether `--tenant` must name one that exists. Only `tokens create` makes one, and a server
    /// and its client refuse the option themselves.
    fn needs_existing_tenant(&self) -> bool {
        match self {
            Self::Batch(arguments) => !arguments.is_for_server(),
            #[cfg(feature = "server")]
            Self::Tokens(arguments) => !arguments.creates(),
            #[cfg(feature = "server")]
            Self::Serve => false,
            _ => true,
        }
    }

    /// Whether the caller reads a run's result as JSON, and so must get one even for a failure.
    fn wants_result(&self) -> bool {
        match self {
            Self::Run(arguments) => arguments.json,
            Self::Exec(arguments) => arguments.json,
            Self::Runs(arguments) => arguments.wants_result(),
            _ => false,
        }
    }

    /// Whether the command has many runs at once. The others start sooner without worker threads.
    fn needs_workers(&self) -> bool {
        match self {
            Self::Batch(_) => true,
            #[cfg(feature = "mcp")]
            Self::Mcp(_) => true,
            #[cfg(feature = "server")]
            Self::Serve => true,
            #[cfg(feature = "agent")]
            Self::Agent(agent::Command::Agent(_)) => true,
            #[cfg(feature = "acp")]
            Self::Acp(_) => true,
            #[cfg(feature = "gateway")]
            Self::Gateway(_) => true,
            #[cfg(feature = "jobs")]
            Self::Jobs(_) => true,
            #[cfg(feature = "bots")]
            Self::Bots(_) => true,
            #[cfg(feature = "bench")]
            Self::Bench(_) => true,
            _ => false,
        }
    }

    /// Returns the exit code.
    async fn execute(self, config: &Config, flags: &Flags) -> Result<u8, Error> {
        match self {
            Self::Run(arguments) => run::run(arguments, config).await,
            Self::Check(arguments) => check::check(arguments, config).await,
            Self::Exec(arguments) => exec::exec(arguments, config).await,
            Self::Batch(arguments) => batch::run(arguments, config).await,
            Self::Runs(arguments) => runs::act(arguments, config).await,
            #[cfg(feature = "mcp")]
            Self::Mcp(arguments) => mcp::run(arguments, config, flags).await,
            #[cfg(feature = "server")]
            Self::Serve => serve::http(config).await,
            #[cfg(feature = "server")]
            Self::Tokens(arguments) => tokens::act(arguments, config).await,
            Self::Audit(arguments) => audit::show(arguments, config).await,
            #[cfg(feature = "agent")]
            Self::Agent(command) => command.execute(config).await,
            #[cfg(feature = "acp")]
            Self::Acp(arguments) => acp::run(arguments, config).await,
            #[cfg(feature = "gateway")]
            Self::Gateway(arguments) => gateway::run(arguments, config).await,
            #[cfg(feature = "jobs")]
            Self::Jobs(arguments) => jobs::run(arguments, config).await,
            #[cfg(feature = "bots")]
            Self::Bots(arguments) => bots::run(arguments, config).await,
            Self::Doctor(arguments) => doctor::examine(arguments, config, flags).await,
            #[cfg(feature = "hosted")]
            Self::Sandboxes(arguments) => sandboxes::run(arguments, config).await,
            #[cfg(feature = "postgres")]
            Self::Database(arguments) => database::run(arguments, config),
            Self::Tools(arguments) => tools::list(arguments, config).await,
            #[cfg(feature = "bench")]
            Self::Bench(benchmark) => bench::run(benchmark, config).await,
            Self::Options => Ok(print(&flags::every_option()).map(|()| 0)?),
            Self::Completions { shell } => {
                let mut command = flags::add_options(Cli::command(), &|_| true);
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut command, "toolcell", &mut script);
                Ok(print(&String::from_utf8_lossy(&script)).map(|()| 0)?)
            }
        }
    }
}

/// Runs the command line, and returns its exit code.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let arguments = Vec::from_iter(arguments);
    // Giving every command all the options would add to the start-up time of each run.
    let may_be_called = |name: &str| arguments.iter().any(|word| word == name);
    let matches = flags::add_options(Cli::command(), &may_be_called).get_matches_from(&arguments);
    let Cli { command } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let wants_result = command.wants_result();
    start(command, flags::given(&matches)).unwrap_or_else(|error| report(&error, wants_result))
}

fn start(command: Command, flags: Flags) -> Result<u8, Error> {
    let mut config = match command {
        // A user whose config has a mistake is sent to this command, so it must not read the config.
        Command::Options => Config::default(),
        #[cfg(feature = "jobs")]
        Command::Jobs(ref arguments) => arguments.config(&flags)?,
        _ => Config::of_command(flags.clone())?,
    };
    config.asks_no_model = matches!(
        command,
        Command::Tools(_) | Command::Check(_) | Command::Doctor(_) | Command::Exec(_)
    );
    if asks_for_preview(&config) && command.has_no_preview() {
        return Err(Error::invalid(
            "this command has no dry run, so nothing was done; leave out --dry-run",
        ));
    }
    logging::start(&config.options);
    if command.uses_state(&config) {
        let storages = [config.default_storage(), config.storage()];
        let mut storages = storages.iter().flatten();
        storages.try_for_each(|storage| storage.check_is_current()).map_err(Error::invalid)?;
    }
    if command.needs_existing_tenant() {
        config.check_tenant_exists()?;
    }
    let needs_workers = command.needs_workers();
    let mut runtime = match needs_workers {
        true => tokio::runtime::Builder::new_multi_thread(),
        false => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = runtime.enable_all().build()?;
    let outcome = runtime.block_on(command.execute(&config, &flags));
    // The runtime is not simply dropped, because one of its threads may still be waiting on stdin.
    runtime.shutdown_timeout(if needs_workers { WORKER_SHUTDOWN } else { Duration::ZERO });
    outcome
}

/// Tells the user why the command has failed, and returns its exit code.
fn report(error: &Error, as_result: bool) -> u8 {
    let is_bad_usage = matches!(error, Error::Invalid(_) | Error::Folder { .. });
    let exit_code = if is_bad_usage { BAD_USAGE } else { FAILED };
    tell(&error.to_string());
    if as_result {
        print_json(&RunResult::not_run(error.to_string(), exit_code)).ok();
    }
    exit_code
}

/// Whether an option came with this command, as a flag or a variable, and not from the config file.
fn was_given(config: &Config, flag: &str) -> bool {
    config.invocation.as_ref().is_some_and(|invocation| invocation.flags.contains_key(flag))
}

/// Whether the command itself is to be a dry run. In the config file, `dry_run` is about scripts alone.
fn asks_for_preview(config: &Config) -> bool {
    config.options.dry_run == Some(true) && was_given(config, "dry-run")
}

/// Returns the builder of a command's cell, which shows the user slow preparation.
fn cell_builder(config: &Config) -> Result<CellBuilder, Error> {
    Ok(config.builder()?.on_progress(progress::reporter(config.options.log_format.is_some())))
}

/// Returns how many runs a server has at once. Scripts mostly wait for tools, so by default more
/// run than there are cores.
fn runs_at_once(config: &Config) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    config.options.jobs.map_or(4 * cores, |jobs| jobs.get().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn whole_command() -> clap::Command {
        flags::add_options(Cli::command(), &|_| true)
    }

    fn given(line: &str) -> Flags {
        flags::given(&whole_command().try_get_matches_from(line.split(' ')).unwrap())
    }

    #[test]
    fn no_command_has_an_argument_that_clashes_with_an_option() {
        whole_command().debug_assert();
    }

    #[test]
    fn options_are_gathered_from_both_sides_of_a_command() {
        let flags =
            given("toolcell --deny a,b --timeout 1 runs --deny c undo last --timeout 2 --write");
        assert_eq!(flags["deny"], ["a", "b", "c"]);
        assert_eq!(flags["timeout"], ["2"]);
        assert_eq!(flags["write"], ["true"]);
    }

    #[test]
    fn every_command_has_an_example() {
        let mut unchecked = vec![Cli::command()];
        while let Some(command) = unchecked.pop() {
            let after_help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(after_help.contains("Example"), "{} has none", command.get_name());
            unchecked.extend(command.get_subcommands().cloned());
        }
    }
}
