//! The terminal's settings during a chat, and the way back to those that the user had.

use std::fs::OpenOptions;
use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::sys::termios::SpecialCharacterIndices::{VMIN, VTIME};
use nix::sys::termios::{InputFlags, LocalFlags, SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::getpgrp;

/// A signal that stops the process has reached all of its threads within this time.
const STOP_TIME: Duration = Duration::from_millis(200);

/// The settings that the chat has found.
static USUAL: Mutex<Option<Termios>> = Mutex::new(None);

/// While this lives, keys stay unseen and unchanged until the editor reads them.
pub struct QuietMode(());

/// Asks the terminal to mark the start and the end of each paste, or to stop that.
pub fn mark_pastes(is_on: bool) {
    let sequence = if is_on { "\x1b[?2004h" } else { "\x1b[?2004l" };
    let terminal = || OpenOptions::new().write(true).open("/dev/tty");
    match io::stdout().is_terminal() {
        true => write!(io::stdout(), "{sequence}").and(io::stdout().flush()).ok(),
        false => terminal().and_then(|mut terminal| write!(terminal, "{sequence}")).ok(),
    };
}

fn restore() {
    mark_pastes(false);
    if let Some(usual) = &*USUAL.lock().unwrap_or_else(PoisonError::into_inner) {
        tcsetattr(io::stdin(), SetArg::TCSADRAIN, usual).ok();
    }
}

impl QuietMode {
    pub fn enter() -> io::Result<Self> {
        let mut quiet = tcgetattr(io::stdin())?;
        *USUAL.lock().unwrap_or_else(PoisonError::into_inner) = Some(quiet.clone());
        quiet.local_flags -=
            LocalFlags::ECHO | LocalFlags::ICANON | LocalFlags::ISIG | LocalFlags::IEXTEN;
        quiet.input_flags -= InputFlags::ICRNL | InputFlags::IXON;
        quiet.control_chars[VMIN as usize] = 1;
        quiet.control_chars[VTIME as usize] = 0;
        tcsetattr(io::stdin(), SetArg::TCSADRAIN, &quiet)?;
        Ok(Self(()))
    }
}

impl Drop for QuietMode {
    fn drop(&mut self) {
        restore();
    }
}

/// Stops the job as Ctrl-Z does, and returns once it goes on. rustyline's own way sets the terminal
/// up again before a process with several threads has even stopped.
pub fn suspend() -> io::Result<()> {
    let current = tcgetattr(io::stdin())?;
    restore();
    killpg(getpgrp(), Signal::SIGTSTP).ok();
    std::thread::sleep(STOP_TIME);
    tcsetattr(io::stdin(), SetArg::TCSADRAIN, &current)?;
    mark_pastes(true);
    Ok(())
}
