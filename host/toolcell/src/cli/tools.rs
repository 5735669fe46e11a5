//! `toolcell tools`.

use crate::Effect;
use clap::Args;

use crate::cli::failure::Failure;
use crate::cli::options::Options;
use crate::cli::printing::{print, print_json};

#[derive(Args)]
pub struct Arguments {
    /// Keywords to search for; the matches are shown with their full documentation
    query: Vec<String>,
    /// Print the tools with their JSON Schemas
    #[arg(long)]
    json: bool,
    /// Print the description of execute_code that a model reads
    #[arg(long, conflicts_with_all = ["json", "query"])]
    description: bool,
}

pub async fn list(arguments: Arguments, options: &Options) -> Result<u8, Failure> {
    let cell = options.builder()?.single_run(true).journal(false).build()?;
    let query = arguments.query.join(" ");
    let tools = cell.tools(&query).await;
    cell.executor.problems().iter().for_each(|problem| eprintln!("toolcell: {problem}"));
    if arguments.description {
        print(&cell.description().await)?;
    } else if arguments.json {
        print_json(&tools)?;
    } else if tools.is_empty() {
        eprintln!("toolcell: no tool {}", if query.is_empty() { "is granted" } else { "matches" });
    } else {
        let entries = tools.iter().map(|tool| {
            let effect = if tool.effect == Effect::Read { "read" } else { "write" };
            let text = if query.is_empty() {
                tool.doc.lines().next().unwrap_or_default()
            } else {
                &tool.doc
            };
            let text = text.replace('\n', "\n    ").replace("    \n", "\n");
            format!("{}\n    [{effect}] {text}\n", tool.signature)
        });
        print(
            &entries
                .collect::<Vec<_>>()
                .join("\n")
                .replace(|c: char| c.is_control() && c != '\n', " "),
        )?;
    }
    cell.close().await;
    Ok(0)
}
