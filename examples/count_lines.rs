//! This compiled guest counts the lines of the files that match its argument.
//!
//!     cd guest-sdk/rust && cargo build --release --example count_lines --target wasm32-wasip2
//!     toolcell run count_lines.wasm --workspace examples/fleet -- '*.yaml'

use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
struct Found {
    files: Vec<String>,
}

#[derive(Deserialize)]
struct File {
    total_lines: usize,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pattern = std::env::args().nth(1).ok_or("give a pattern, such as *.yaml")?;
    let found: Found =
        toolcell_guest::call("search_files", &json!({"pattern": pattern, "target": "files"}))?;
    // All reads are started before the first is waited for, so they overlap.
    let reads = found
        .files
        .iter()
        .map(|path| toolcell_guest::start::<File>("read_file", &json!({"path": path})));
    let (mut lines, mut bytes) = (0, 0);
    for (read, path) in reads.collect::<Result<Vec<_>, _>>()?.into_iter().zip(&found.files) {
        lines += read.wait()?.total_lines;
        bytes += std::fs::metadata(path)?.len();
    }
    println!("{} files, {lines} lines, {bytes} bytes", found.files.len());
    Ok(())
}
