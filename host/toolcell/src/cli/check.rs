//! `toolcell check`, which looks for mistakes in a script's tool calls without running it.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use clap::Args;

use super::cell_builder;
use super::printing::Printer;
use crate::source::read_text;
use crate::{CheckReport, Config, Error, Language};

#[derive(Args)]
#[command(
    after_help = "The exit code is 1 if a tool call is wrong. Other findings are only warnings.

Example:
  toolcell check refund.py --config shop.toml"
)]
pub struct Arguments {
    /// The Python script, or - to read it from stdin
    file: PathBuf,
    #[command(flatten)]
    printer: Printer,
}

pub async fn check(Arguments { file, printer }: Arguments, config: &Config) -> Result<u8, Error> {
    let cannot = |why: &dyn std::fmt::Display| {
        Error::invalid(format!("cannot check {}: {why}", file.display()))
    };
    let language = crate::source::language_of(&file).or(config.options.lang);
    if language.is_some_and(|language| language != Language::Python) {
        return Err(cannot(&"only Python can be checked"));
    }
    let code = if file == Path::new("-") {
        read_text(io::stdin())
    } else {
        File::open(&file).and_then(read_text)
    };
    let code = code.map_err(|error| cannot(&error))?;
    let cell = cell_builder(config)?.single_run(true).journal(false).build()?;
    let report = cell.check(&code).await;
    for problem in cell.executor.problems() {
        super::printing::tell(&problem);
    }
    cell.close().await;
    let report = report?;
    printer.print(&report, || text(&report, &file))?;
    Ok((!report.errors.is_empty()).into())
}

fn text(report: &CheckReport, file: &Path) -> String {
    let mut text = String::new();
    for (severity, problems) in [("error", &report.errors), ("warning", &report.warnings)] {
        for problem in problems {
            let place = format!("{}:{}:{}", file.display(), problem.line, problem.column);
            text += &format!("{place}: {severity}: {}\n", problem.message);
        }
    }
    if report.errors.is_empty() {
        text += "No tool call is wrong.\n";
    }
    let tools =
        if report.side_effects.is_empty() { "none".into() } else { report.side_effects.join(", ") };
    text + &format!("Tools with side effects: {tools}\n")
}
