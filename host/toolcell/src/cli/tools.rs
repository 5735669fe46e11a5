//! `toolcell tools`, which lists and searches the tools that scripts are granted.

use clap::{Args, ValueEnum};
use toolcell_runtime::declarations::{python, typescript};

use crate::cli::cell_builder;
use crate::cli::printing::{print, print_json};
use crate::{Config, Effect, Error};

#[derive(Args)]
#[command(after_help = "Examples:
  toolcell tools commit history
  toolcell tools --format ts > host_tools.d.ts")]
pub struct Arguments {
    /// Keywords to search for; the matches are shown with their full documentation
    query: Vec<String>,
    /// Print typed declarations of host_tools, or the tools with their JSON Schemas
    #[arg(long)]
    format: Option<Format>,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Print the description of execute_code that a model reads
    #[arg(long, conflicts_with_all = ["format", "json", "query"])]
    description: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Ts,
    Pyi,
    Json,
}

pub async fn list(arguments: Arguments, config: &Config) -> Result<u8, Error> {
    let cell = cell_builder(config)?.single_run(true).journal(false).build()?;
    let query = arguments.query.join(" ");
    let tools = cell.tools(&query).await;
    for problem in cell.executor.problems() {
        eprintln!("toolcell: {problem}");
    }
    if arguments.description {
        print(&cell.description().await)?;
    } else if let Some(format @ (Format::Ts | Format::Pyi)) = arguments.format {
        let mut granted = cell.executor.settings.grant.tools.clone();
        if !query.is_empty() {
            granted = granted
                .only(&Vec::from_iter(tools.into_iter().map(|tool| tool.name)))
                .map_err(Error::failed)?;
        }
        print(&if format == Format::Ts {
            typescript::module(&granted.now())
        } else {
            python::module(&granted.now())
        })?;
    } else if arguments.json || arguments.format.is_some() {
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
