//! Writes to stdout and stderr so that streamed pieces, notes and the line that the user is typing
//! never run into each other. All text is made safe for a terminal here.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustyline::ExternalPrinter;
use toolcell_runtime::plain_text;

/// Moves the cursor up and down again, and so changes nothing.
const NO_CHANGE: &str = "\x1b[A\n";
/// A writer that holds the screen for this many milliseconds is taken to be waiting for the editor.
const PATIENCE_MILLISECONDS: usize = 200;

static SCREEN: Mutex<Screen> =
    Mutex::new(Screen { open_line: None, editor: None, held: String::new() });
static STDOUT_FAILURE: Mutex<Option<io::Error>> = Mutex::new(None);

/// Where a piece of text goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Stdout,
    /// Each line starts with the margin, so that none can pass for one of toolcell's own.
    Stderr {
        margin: &'static str,
    },
}

struct Screen {
    /// The place of the last line, if that has not ended yet.
    open_line: Option<Place>,
    /// This prints above the line that is being typed, while there is one.
    editor: Option<Box<dyn ExternalPrinter + Send>>,
    /// The editor prints only whole lines, so the start of the open one waits here.
    held: String,
}

fn screen() -> MutexGuard<'static, Screen> {
    SCREEN.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Place {
    fn is_terminal(self) -> bool {
        match self {
            Self::Stdout => io::stdout().is_terminal(),
            Self::Stderr { .. } => io::stderr().is_terminal(),
        }
    }

    fn write(self, text: &str) {
        let written = match self {
            Self::Stdout => io::stdout().write_all(text.as_bytes()).and(io::stdout().flush()),
            Self::Stderr { .. } => io::stderr().write_all(text.as_bytes()),
        };
        // The work goes on if its reader has left, since the conversation keeps the answer.
        if let (Err(error), Self::Stdout) = (written, self)
            && error.kind() != io::ErrorKind::BrokenPipe
        {
            *STDOUT_FAILURE.lock().unwrap_or_else(PoisonError::into_inner) = Some(error);
        }
    }
}

impl Screen {
    fn send(&mut self, place: Place, text: &str) {
        let Some(editor) = self.editor.as_mut().filter(|_| place.is_terminal()) else {
            return place.write(text);
        };
        self.held += text;
        let Some(last) = self.held.rfind('\n') else { return };
        let lines = String::from_iter(self.held.drain(..=last));
        // The editor's queue has room for one text, so it takes the second only once it has the
        // first. The lines are thus on the screen when this returns, or the editor is gone.
        if editor.print(lines.clone()).and_then(|()| editor.print(NO_CHANGE.into())).is_err() {
            self.editor = None;
            place.write(&(lines + &std::mem::take(&mut self.held)));
        }
    }

    fn end_line(&mut self) {
        if let Some(place) = self.open_line.take() {
            self.send(place, "\n");
        }
    }

    fn write(&mut self, place: Place, text: &str) {
        if self.open_line != Some(place) {
            self.end_line();
        }
        let mut shown = String::new();
        for line in plain_text(text).split_inclusive('\n') {
            if let (None, Place::Stderr { margin }) = (self.open_line, place) {
                shown += margin;
            }
            shown += line;
            self.open_line = (!line.ends_with('\n')).then_some(place);
        }
        self.send(place, &shown);
    }
}

/// Writes the next piece of a streamed text.
pub fn stream(place: Place, text: &str) {
    if !text.is_empty() {
        screen().write(place, &text.replace('\r', ""));
    }
}

/// Writes whole lines to stderr.
pub fn note(margin: &'static str, text: &str) {
    let mut screen = screen();
    screen.end_line();
    screen.write(Place::Stderr { margin }, &format!("{text}\n"));
}

/// Writes a line of JSON to stdout, exactly as it is. Fails as stdout does, unless that is the
/// editor's terminal.
pub fn json_line(line: &str, print: impl FnOnce(&str) -> io::Result<()>) -> io::Result<()> {
    let mut screen = screen();
    screen.end_line();
    if screen.editor.is_none() || !Place::Stdout.is_terminal() {
        return print(line);
    }
    screen.send(Place::Stdout, line);
    Ok(())
}

/// Fails if some streamed text could not be written, as on a full disk.
pub fn check_stdout() -> io::Result<()> {
    STDOUT_FAILURE.lock().unwrap_or_else(PoisonError::into_inner).take().map_or(Ok(()), Err)
}

pub fn end_line() {
    screen().end_line();
}

/// Sends the terminal's text through the editor, which is about to show its prompt.
pub(super) fn share_with(editor: impl ExternalPrinter + Send + 'static) {
    let mut screen = screen();
    if screen.open_line.is_some_and(Place::is_terminal) {
        screen.end_line();
    }
    screen.editor = Some(Box::new(editor));
}

/// Takes the terminal back from an editor that has read its line, and drops that editor.
pub(super) fn take_back_from<T>(editor: T) {
    // Dropping the editor closes the file that its printer writes to, so that waits until no writer
    // is at work. Only a writer that waits for the editor must be freed by the drop.
    let free = (0..PATIENCE_MILLISECONDS).find_map(|_| {
        SCREEN.try_lock().inspect_err(|_| std::thread::sleep(Duration::from_millis(1))).ok()
    });
    drop(editor);
    let mut screen = free.unwrap_or_else(screen);
    screen.editor = None;
    let held = std::mem::take(&mut screen.held);
    if let Some(place) = screen.open_line {
        place.write(&held);
    }
}
