//! `toolcell bench`.

mod cases;
mod files;
mod mcp;
mod measure;
mod memory;
mod speed;

use clap::Subcommand;

use crate::cli::failure::Failure;
use crate::cli::options::Options;

#[derive(Subcommand)]
pub enum Benchmark {
    /// Start-up, tool calls and memory, as ratios to starting bare Python in the same run
    Speed(speed::Arguments),
}

pub async fn run(benchmark: Benchmark, options: &Options) -> Result<u8, Failure> {
    match benchmark {
        Benchmark::Speed(arguments) => speed::run(arguments, options).await,
    }
}
