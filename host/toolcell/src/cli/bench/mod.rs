//! `toolcell bench`.

mod cases;
mod files;
mod mcp;
mod measure;
mod memory;
mod speed;
mod tokens;

use clap::Subcommand;

use crate::cli::failure::Failure;
use crate::cli::options::Options;

#[derive(Subcommand)]
pub enum Benchmark {
    /// Start-up, tool calls and memory, as ratios to starting bare Python in the same run
    Speed(speed::Arguments),
    /// The tokens that scripts save, or cost, against direct tool calls
    Tokens(tokens::Arguments),
}

pub async fn run(benchmark: Benchmark, options: &Options) -> Result<u8, Failure> {
    match benchmark {
        Benchmark::Speed(arguments) => speed::run(arguments, options).await,
        Benchmark::Tokens(arguments) => tokens::run(arguments, options).await,
    }
}
