//! `toolcell conversations search`.

use std::sync::Arc;

use clap::Args;
use toolcell_agent::home::Home;
use toolcell_agent::recall::Recall;
use toolcell_runtime::text::indented;

use crate::cli::printing::Printer;
use crate::{Config, Error};

#[derive(Args)]
pub struct Arguments {
    /// The keywords to search for
    #[arg(required = true)]
    words: Vec<String>,
}

pub async fn print(
    arguments: Arguments,
    home: &Arc<Home>,
    _config: &Config,
    printer: Printer,
) -> Result<u8, Error> {
    let hits =
        Recall::new(home.clone(), &Default::default())?.search(&arguments.words.join(" "), 20)?;
    let lines = hits.iter().map(|hit| {
        let text = indented(&hit.text, "  ");
        format!("{} message {}, {}, {}:\n{text}", hit.conversation, hit.number, hit.at, hit.role)
    });
    printer.print(&hits, || lines.collect())
}
