//! `toolcell bench`.

use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, Subcommand, value_parser};
use indicatif::ProgressBar;

use super::printing::Printer;
use super::progress;
use crate::bench::{recall, speed, tokens};
use crate::{Config, Error};

#[derive(Subcommand)]
pub enum Benchmark {
    /// Start-up, tool calls and memory, as ratios to starting bare Python in the same run
    Speed(SpeedArguments),
    /// The tokens that scripts save, or cost, against direct tool calls
    Tokens(TokenArguments),
    /// Searches of earlier conversations, in a large made-up archive
    Recall(RecallArguments),
}

#[derive(Args)]
#[command(
    after_help = "It measures wasi, local, docker (with --image) and ssh (with --ssh-host), \
where they work. --backend picks one.

Example:
  toolcell bench speed --backend wasi --rounds 20"
)]
pub struct SpeedArguments {
    /// How often each case is measured; fewer for docker and ssh
    #[arg(long, default_value_t = 50, value_parser = value_parser!(u16).range(1..))]
    rounds: u16,
    /// Measure edits, dry runs and undo instead, in workspaces of up to 50,000 files
    #[arg(long)]
    files: bool,
    #[command(flatten)]
    printer: Printer,
}

#[derive(Args)]
#[command(after_help = "Examples:
  toolcell bench tokens --svg tokens.svg
  toolcell bench tokens config_audit my_task.py --items 100 --json
  toolcell bench tokens paging --live --model gpt-6.2-sol")]
pub struct TokenArguments {
    /// Names of built-in tasks, or Python files of your own [default: all that are built in]
    tasks: Vec<String>,
    /// The sizes to measure [default: 10,100,1000, or 10 with --live]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = value_parser!(u32).range(1..=10_000))]
    items: Vec<u32>,
    /// Try only these of sequential, parallel, expert, code and skill
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = strategy)]
    strategy: Vec<tokens::Strategy>,
    /// Use the agent's real model and its reported usage, at your cost, instead of scripted moves
    #[arg(long)]
    live: bool,
    /// How often a live model tries each case
    #[arg(long, value_name = "N", default_value_t = 3, requires = "live", value_parser = value_parser!(u32).range(1..))]
    trials: u32,
    /// The seed of the tasks' data
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Also draw a chart, of the size nearest to 100
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Dollars for a million input tokens
    #[arg(long, value_name = "USD", default_value_t = 3.0, value_parser = price)]
    input_price: f64,
    /// Dollars for a million output tokens
    #[arg(long, value_name = "USD", default_value_t = 15.0, value_parser = price)]
    output_price: f64,
    /// What reading from the cache costs, times the input price
    #[arg(long, value_name = "FACTOR", default_value_t = 0.1, value_parser = price)]
    cache_read: f64,
    /// What writing to the cache costs, times the input price
    #[arg(long, value_name = "FACTOR", default_value_t = 1.25, value_parser = price)]
    cache_write: f64,
    #[command(flatten)]
    printer: Printer,
}

#[derive(Args)]
#[command(after_help = "Example:\n  toolcell bench recall --messages 2000 --passages 200")]
pub struct RecallArguments {
    /// How many messages the archive has
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1..=100_000_000))]
    messages: u32,
    /// How many passages have vectors
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = value_parser!(u32).range(1..=10_000_000))]
    passages: u32,
    #[command(flatten)]
    printer: Printer,
}

fn strategy(name: &str) -> Result<tokens::Strategy, &'static str> {
    let found = tokens::Strategy::ALL.into_iter().find(|known| serde_json::json!(known) == name);
    found.ok_or("expected sequential, parallel, expert, code or skill")
}

fn price(text: &str) -> Result<f64, &'static str> {
    let price = text.parse().ok().filter(|price: &f64| price.is_finite() && *price >= 0.0);
    price.ok_or("expected a number such as 1.25")
}

pub async fn run(benchmark: Benchmark, config: &Config) -> Result<u8, Error> {
    let progress = Arc::new(progress::reporter(config.options.log_format.is_some()));
    match benchmark {
        Benchmark::Speed(SpeedArguments { rounds, files, printer }) => {
            let suite = if files { speed::Suite::Files } else { speed::Suite::Runs };
            let report = speed::measure(suite, rounds.into(), config, progress).await?;
            printer.print(&report, || report.table())
        }
        Benchmark::Tokens(arguments) => measure_tokens(arguments, config, progress).await,
        Benchmark::Recall(RecallArguments { messages, passages, printer }) => {
            let report = recall::measure(messages, passages).await?;
            printer.print(&report, || report.table())
        }
    }
}

async fn measure_tokens(
    arguments: TokenArguments,
    config: &Config,
    progress: toolcell_core::Progress,
) -> Result<u8, Error> {
    let settings = tokens::Settings {
        tasks: arguments.tasks,
        items: arguments.items,
        strategies: arguments.strategy,
        live: arguments.live,
        trials: arguments.trials,
        seed: arguments.seed,
        prices: tokens::Prices {
            input: arguments.input_price,
            output: arguments.output_price,
            cache_read: arguments.cache_read,
            cache_write: arguments.cache_write,
        },
    };
    let spinner = ProgressBar::new_spinner();
    let on_case = |case: String| spinner.set_message(case);
    let report = tokens::measure(&settings, config, progress, &on_case).await;
    spinner.finish_and_clear();
    let report = report?;

    arguments.printer.print(&report, || tokens::table::write(&report))?;
    if let Some(path) = &arguments.svg {
        std::fs::write(path, tokens::chart::draw(&report, settings.charted_size()))
            .map_err(|error| Error::invalid(format!("cannot write {}: {error}", path.display())))?;
    }
    // A live model's mistakes are a result. A scripted one's are a fault in the task.
    let mut figures = report.cases.iter().flat_map(|case| case.strategies.values());
    let has_failure = figures.any(|figures| !figures.failures.is_empty());
    Ok((has_failure && !settings.live).into())
}
