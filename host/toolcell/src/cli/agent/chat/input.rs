//! Where a chat's messages come from: the keyboard, a pipe or a file, and pictures.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, BufReader, Lines, Stdin};
use toolcell_agent::input::check_image;

use crate::Error;
use crate::cli::console::{Line, Typed};
use crate::source::{read_at_most, read_text, resolve};

/// Input that is waiting in a pipe is read well within this time.
const BACKLOG_WAIT: Duration = Duration::from_millis(50);
/// The agent has a lower limit, and says so. This one only bounds what is read.
const MAX_IMAGE_BYTES: usize = 32 << 20;

/// The lines of a stdin that is no terminal.
pub struct PipedLines {
    lines: Lines<BufReader<Stdin>>,
    /// If input was already waiting at the last question, this is a time before that question.
    backlog_since: Option<Instant>,
}

fn unreadable_prompt(error: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot read the prompt: {error}"))
}

impl PipedLines {
    pub fn new() -> Self {
        Self { lines: BufReader::new(tokio::io::stdin()).lines(), backlog_since: None }
    }

    pub async fn next(&mut self) -> Result<Typed, Error> {
        let line = self.lines.next_line().await.map_err(unreadable_prompt)?;
        let begun = self.backlog_since.unwrap_or_else(Instant::now);
        Ok(line.map_or(Typed::End, |text| Typed::Line(Line::new(text, begun))))
    }

    /// Must be called before a question is shown, so that lines which were written without seeing
    /// it cannot answer it.
    pub async fn note_backlog(&mut self) {
        let now = Instant::now();
        let waiting = tokio::time::timeout(BACKLOG_WAIT, self.lines.get_mut().fill_buf()).await;
        self.backlog_since = waiting.is_ok().then_some(now);
    }
}

async fn read_stdin() -> Result<String, Error> {
    let reading = tokio::task::spawn_blocking(|| read_text(io::stdin()));
    reading.await.map_err(unreadable_prompt)?.map_err(unreadable_prompt)
}

/// Returns the whole prompt. Stdin is read only if the user asks for that, since the command may have
/// inherited it from a shell loop or a script.
pub async fn whole_prompt(argument: &str, adds_stdin: bool) -> Result<String, Error> {
    match argument {
        "-" => read_stdin().await,
        _ if adds_stdin => Ok(format!("{argument}\n\n{}", read_stdin().await?)),
        _ => Ok(argument.into()),
    }
}

pub fn read_image(path: &Path) -> Result<Vec<u8>, Error> {
    let unreadable = |why: &dyn std::fmt::Display| {
        Error::invalid(format!("cannot use the picture {}: {why}", path.display()))
    };
    let bytes = std::fs::File::open(path).and_then(|file| read_at_most(file, MAX_IMAGE_BYTES));
    let bytes = bytes.map_err(|error| unreadable(&error))?;
    check_image(&bytes).map_err(|error| unreadable(&error))?;
    Ok(bytes)
}

/// Reads a picture whose path was typed, or quoted by the terminal when the file was dropped on it.
pub fn read_typed_image(typed: &str) -> Result<Vec<u8>, Error> {
    let unquoted =
        shlex::split(typed).filter(|words| words.len() == 1 && !Path::new(typed).exists());
    let path = unquoted.as_ref().map_or(typed, |words| &words[0]);
    read_image(Path::new(&resolve(path, Path::new(""))))
}
