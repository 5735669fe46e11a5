//! Prints results to stdout and messages to stderr.

use std::io::{self, IsTerminal, Write};

use serde::Serialize;
use toolcell_runtime::plain_text;

use crate::Error;

#[derive(clap::Args, Clone, Copy)]
pub struct Printer {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Printer {
    /// Prints `value` with `--json`, and otherwise the text. Returns the exit code of a success.
    pub fn print(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<u8, Error> {
        if self.json { print_json(value) } else { print(&plain_text(&text())) }?;
        Ok(0)
    }
}

/// Writes to stdout. It is no failure if the reader has left, as `head` does.
pub fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => {
            written.map_err(|error| io::Error::other(format!("cannot write to stdout: {error}")))
        }
    }
}

/// Prints a diff. A terminal gets plain text, since it must not act on what a script wrote. A file
/// or pipe gets the exact text, so that a saved diff is true.
pub fn print_diff(text: &str) -> io::Result<()> {
    if io::stdout().is_terminal() { print(&plain_text(text)) } else { print(text) }
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    print(&(serde_json::to_string(value)? + "\n"))
}

/// Writes a message for the user to stderr.
pub fn tell(message: &str) {
    super::console::screen::note("", &format!("toolcell: {message}"));
}
