//! The log on stderr.

use std::io::IsTerminal;

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::config::{LogFormat, Options};

pub fn start(options: &Options) {
    // A user who chooses a format wants to see the log.
    let usual = if options.log_format.is_some() { LevelFilter::INFO } else { LevelFilter::WARN };
    // Only toolcell's own events are logged, since those of libraries could hold a script's data,
    // unmasked.
    let filter = Targets::new().with_target("toolcell", options.log_level.unwrap_or(usual));
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let layer = match options.log_format {
        Some(LogFormat::Json) => layer.json().boxed(),
        _ => layer.with_ansi(std::io::stderr().is_terminal()).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(filter).init();
}
