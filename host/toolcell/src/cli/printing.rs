//! Writing to the user.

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
    /// Returns the exit code.
    pub fn print(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<u8, Error> {
        if self.json { print_json(value) } else { print(&plain_text(&text())) }?;
        Ok(0)
    }
}

/// A reader that has left, such as `head`, is no failure.
pub fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => {
            written.map_err(|error| io::Error::other(format!("cannot write to stdout: {error}")))
        }
    }
}

/// A terminal must not act on what a script wrote, and a saved diff must hold exactly that.
pub fn print_diff(text: &str) -> io::Result<()> {
    if io::stdout().is_terminal() { print(&plain_text(text)) } else { print(text) }
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    print(&(serde_json::to_string(value)? + "\n"))
}

/// On stderr.
pub fn tell(message: &str) {
    writeln!(io::stderr(), "toolcell: {}", plain_text(message)).ok();
}
