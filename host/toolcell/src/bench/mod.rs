//! The benchmarks behind `toolcell bench`. They measure and return a report, and print nothing.

mod cases;
mod files;
mod mcp;
mod measure;
mod memory;
pub mod recall;
pub mod speed;
pub mod tokens;
