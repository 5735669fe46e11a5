//! Asks for approval on the terminal that a script also prints to and reads from.

use std::fs::OpenOptions;
use std::io::{self, Cursor, IsTerminal, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::Arc;
use std::time::Duration;

use futures::{sink, stream};
use nix::fcntl::OFlag;
use nix::sys::termios::{FlushArg, tcflush};
use nix::unistd::{self, User};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::Mutex;
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};
use toolcell_runtime::Approver;

use crate::{Answer, Script};

/// A question waits this long, so that what the script printed before its call is shown first.
const OUTPUT_DELAY: Duration = Duration::from_millis(50);
/// Undoes what a script may have set to hide the question: colours, the character set, no wrapping.
const PLAIN_SCREEN: &str = "\x1b\\\x1b[0m\x1b(B\x0f\x1b[?7h\x1b[?25h";
const ANSWERS: [(&str, Answer); 5] = [
    ("yes", Answer::Once),
    ("run", Answer::Run),
    ("always", Answer::Always),
    ("no", Answer::Deny),
    ("later", Answer::Later),
];
const APPROVAL_CHOICES: &str = "Approve? [y]es once, for this [r]un, [a]lways, [n]o, [l]ater: ";

/// The terminal, if somebody is at it.
#[derive(Clone)]
pub struct Console(Option<Arc<Terminal>>);

struct Terminal {
    keyboard: Receiver,
    /// Whoever holds this lock has the terminal to themselves, so that a script can neither print
    /// over a question nor read its answer.
    in_use: Mutex<()>,
}

pub fn user_name() -> String {
    let user = unistd::getuid();
    User::from_uid(user)
        .ok()
        .flatten()
        .map_or_else(|| format!("user {user}"), |account| account.name)
}

impl Console {
    pub fn find() -> Self {
        let is_in_background =
            || unistd::tcgetpgrp(io::stderr()).is_ok_and(|group| group != unistd::getpgrp());
        if !io::stderr().is_terminal() || is_in_background() {
            return Self(None);
        }
        // The terminal is opened again, since making stdin itself non-blocking would upset the
        // shell.
        let flags = (OFlag::O_NONBLOCK | OFlag::O_NOCTTY).bits();
        let names = unistd::ttyname(io::stderr()).into_iter().chain(["/dev/tty".into()]);
        let mut files = names
            .filter_map(|name| OpenOptions::new().read(true).custom_flags(flags).open(name).ok());
        let keyboard = files.next().and_then(|file| Receiver::from_file_unchecked(file).ok());
        Self(keyboard.map(|keyboard| Arc::new(Terminal { keyboard, in_use: Mutex::new(()) })))
    }

    pub fn approver(&self) -> Option<Approver> {
        let terminal = self.0.clone()?;
        Some(Approver::new(format!("{} on the terminal", user_name()), move |question| {
            let terminal = terminal.clone();
            async move {
                tokio::time::sleep(OUTPUT_DELAY).await;
                let _guard = terminal.in_use.lock().await;
                let text = format!("\ntoolcell: {}\n", question.describe());
                ask(&terminal.keyboard, &text, APPROVAL_CHOICES, &ANSWERS)
                    .await
                    .unwrap_or(Answer::Later)
            }
        }))
    }

    /// Asks whether to apply what was just shown. Returns `None` if the user puts that off, or if
    /// nobody is there.
    pub async fn confirm(&self) -> Option<bool> {
        let answers = [("yes", Some(true)), ("no", Some(false)), ("later", None)];
        ask(&self.0.as_ref()?.keyboard, "", "Apply? [y]es, [n]o, [l]ater: ", &answers).await?
    }

    /// Gives the script our stdin.
    pub fn feed(&self, script: Script) -> Script {
        let device =
            |path| std::fs::metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()));
        match self.0.clone().filter(|_| io::stdin().is_terminal()) {
            Some(terminal) => script.input_from(typed_input(terminal)),
            // `/dev/null` is given as empty input, so that a resumed run knows that there was none.
            None if device("/dev/stdin")
                .is_some_and(|stdin| Some(stdin) == device("/dev/null")) =>
            {
                script.input([])
            }
            None => script.input_from(tokio::io::stdin()),
        }
    }

    /// Shows the script's output, except while a question is on the screen.
    pub fn show(&self, script: Script) -> Script {
        let (stdout, stderr) = (tokio::io::stdout(), tokio::io::stderr());
        match &self.0 {
            Some(terminal) => script.stream_to(
                paused_during_questions(stdout, terminal.clone()),
                paused_during_questions(stderr, terminal.clone()),
            ),
            None => script.stream_to(stdout, stderr),
        }
    }
}

/// Reads a typed line, or returns `None` if there is none yet. A line with no bytes at all is the
/// end of the input.
fn read_line(keyboard: &Receiver) -> Option<io::Result<Vec<u8>>> {
    let mut line = Vec::with_capacity(4096);
    match keyboard.try_read_buf(&mut line) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
        read => Some(read.map(|_| line)),
    }
}

/// Asks until the user types one of `answers`, as its word or that word's first letter. Returns
/// `None` if the input ends or the terminal fails.
async fn ask<T: Copy>(
    keyboard: &Receiver,
    question: &str,
    choices: &str,
    answers: &[(&str, T)],
) -> Option<T> {
    // What was typed before the question cannot be its answer.
    tcflush(keyboard, FlushArg::TCIFLUSH).ok()?;
    write!(io::stderr(), "{PLAIN_SCREEN}{question}{choices}").ok()?;
    loop {
        keyboard.readable().await.ok()?;
        let Some(line) = read_line(keyboard) else { continue };
        let typed = line.ok().filter(|line| !line.is_empty())?.trim_ascii().to_ascii_lowercase();
        match answers.iter().find(|(word, _)| {
            [word, &word[..1]].iter().any(|spelling| spelling.as_bytes() == typed)
        }) {
            Some((_, answer)) => return Some(*answer),
            None => write!(io::stderr(), "{choices}").ok()?,
        }
    }
}

/// Returns the lines that are typed while no question is open.
fn typed_input(terminal: Arc<Terminal>) -> impl AsyncRead + Send + Sync {
    StreamReader::new(stream::try_unfold(terminal, |terminal| async move {
        let line = loop {
            terminal.keyboard.readable().await?;
            let _guard = terminal.in_use.lock().await;
            if let Some(line) = read_line(&terminal.keyboard) {
                break line?;
            }
        };
        io::Result::Ok((!line.is_empty()).then(|| (Cursor::new(line), terminal)))
    }))
}

fn paused_during_questions(
    writer: impl AsyncWrite + Send + Unpin,
    terminal: Arc<Terminal>,
) -> impl AsyncWrite + Send {
    let write = sink::unfold(
        (writer, terminal),
        |(mut writer, terminal), bytes: tokio_util::bytes::Bytes| async move {
            let guard = terminal.in_use.lock().await;
            writer.write_all(&bytes).await?;
            writer.flush().await?;
            drop(guard);
            io::Result::Ok((writer, terminal))
        },
    );
    SinkWriter::new(CopyToBytes::new(write))
}
