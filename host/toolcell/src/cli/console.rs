//! Asking for approval on the terminal that a script also prints to and reads from.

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

/// For what the script printed before its call to get here.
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

/// The terminal, if somebody is at it. Whoever holds the lock has it to themselves.
#[derive(Clone)]
pub struct Console(Option<Arc<(Receiver, Mutex<()>)>>);

pub fn user_name() -> String {
    let user = unistd::getuid();
    User::from_uid(user).ok().flatten().map_or_else(|| format!("user {user}"), |it| it.name)
}

impl Console {
    pub fn find() -> Self {
        let is_in_background =
            || unistd::tcgetpgrp(io::stderr()).is_ok_and(|group| group != unistd::getpgrp());
        if !io::stderr().is_terminal() || is_in_background() {
            return Self(None);
        }
        // Opened anew, since making stdin itself non-blocking would upset the shell.
        let flags = (OFlag::O_NONBLOCK | OFlag::O_NOCTTY).bits();
        let names = unistd::ttyname(io::stderr()).into_iter().chain(["/dev/tty".into()]);
        let mut files = names
            .filter_map(|name| OpenOptions::new().read(true).custom_flags(flags).open(name).ok());
        let keyboard = files.next().and_then(|file| Receiver::from_file_unchecked(file).ok());
        Self(keyboard.map(|keyboard| Arc::new((keyboard, Mutex::new(())))))
    }

    pub fn approver(&self) -> Option<Approver> {
        let terminal = self.0.clone()?;
        Some(Approver::new(format!("{} on the terminal", user_name()), move |question| {
            let terminal = terminal.clone();
            async move {
                tokio::time::sleep(OUTPUT_DELAY).await;
                let _floor = terminal.1.lock().await;
                let text = format!("\ntoolcell: {}\n", question.describe());
                ask(&terminal.0, &text, APPROVAL_CHOICES, &ANSWERS).await.unwrap_or(Answer::Later)
            }
        }))
    }

    /// About what was just shown. `None` is for later.
    pub async fn confirm(&self) -> Option<bool> {
        let answers = [("yes", Some(true)), ("no", Some(false)), ("later", None)];
        ask(&self.0.as_ref()?.0, "", "Apply? [y]es, [n]o, [l]ater: ", &answers).await?
    }

    /// Gives the script our stdin.
    pub fn feed(&self, script: Script) -> Script {
        let device = |path| std::fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
        match self.0.clone().filter(|_| io::stdin().is_terminal()) {
            Some(terminal) => script.input_from(typed(terminal)),
            // So that a resumed run knows that there was nothing.
            None if device("/dev/stdin").is_some_and(|it| Some(it) == device("/dev/null")) => {
                script.input([])
            }
            None => script.input_from(tokio::io::stdin()),
        }
    }

    /// Shows the script's output, except while a question is on the screen.
    pub fn show(&self, script: Script) -> Script {
        let (stdout, stderr) = (tokio::io::stdout(), tokio::io::stderr());
        match &self.0 {
            Some(terminal) => {
                script.stream_to(hushed(stdout, terminal.clone()), hushed(stderr, terminal.clone()))
            }
            None => script.stream_to(stdout, stderr),
        }
    }
}

/// `None` if nothing was typed after all. An empty line is the end of the input.
fn read_line(keyboard: &Receiver) -> Option<io::Result<Vec<u8>>> {
    let mut line = Vec::with_capacity(4096);
    match keyboard.try_read_buf(&mut line) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
        read => Some(read.map(|_| line)),
    }
}

/// An answer is its word or that word's first letter.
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
        match answers
            .iter()
            .find(|(word, _)| [word, &word[..1]].iter().any(|it| it.as_bytes() == typed))
        {
            Some((_, answer)) => return Some(*answer),
            None => write!(io::stderr(), "{choices}").ok()?,
        }
    }
}

fn typed(terminal: Arc<(Receiver, Mutex<()>)>) -> impl AsyncRead + Send + Sync {
    StreamReader::new(stream::try_unfold(terminal, |terminal| async move {
        let line = loop {
            terminal.0.readable().await?;
            let _floor = terminal.1.lock().await;
            if let Some(line) = read_line(&terminal.0) {
                break line?;
            }
        };
        io::Result::Ok((!line.is_empty()).then(|| (Cursor::new(line), terminal)))
    }))
}

fn hushed(
    writer: impl AsyncWrite + Send + Unpin,
    terminal: Arc<(Receiver, Mutex<()>)>,
) -> impl AsyncWrite + Send {
    let write = sink::unfold(
        (writer, terminal),
        |(mut writer, terminal), bytes: tokio_util::bytes::Bytes| async move {
            let floor = terminal.1.lock().await;
            writer.write_all(&bytes).await?;
            writer.flush().await?;
            drop(floor);
            io::Result::Ok((writer, terminal))
        },
    );
    SinkWriter::new(CopyToBytes::new(write))
}
