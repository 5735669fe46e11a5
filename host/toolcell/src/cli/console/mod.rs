//! Asks for approval on the terminal, which it shares with a script or with a chat's editor.

#![cfg_attr(not(feature = "agent"), allow(dead_code, unused_imports))]

mod editor;
mod history;
mod keyboard;
mod mode;
pub mod screen;

use std::fs::OpenOptions;
use std::io::{self, Cursor, IsTerminal, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{sink, stream};
use nix::fcntl::OFlag;
use nix::sys::termios::{FlushArg, tcflush};
use nix::unistd::{self, User};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::{Mutex, MutexGuard};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};
use toolcell_runtime::Approver;

pub use self::history::History;
pub use self::keyboard::Keyboard;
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

/// What a chat's user has done at the keyboard.
pub enum Typed {
    Line(Line),
    /// Ctrl-C, which also drops the text at the prompt.
    Interrupt {
        had_text: bool,
    },
    End,
}

pub struct Line {
    pub text: String,
    /// When its first character came. A line cannot answer a question that was shown later.
    pub begun: Instant,
    pub is_pasted: bool,
}

impl Line {
    pub fn new(text: String, begun: Instant) -> Self {
        Self { text, begun, is_pasted: false }
    }
}

/// The terminal, if somebody is at it.
#[derive(Clone)]
pub struct Console {
    terminal: Option<Arc<Terminal>>,
    /// A chat reads every key, so its questions are answered through it.
    chat: Option<Arc<keyboard::Shared>>,
}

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
            return Self { terminal: None, chat: None };
        }
        // The terminal is opened again, since making stdin itself non-blocking would upset the
        // shell.
        let flags = (OFlag::O_NONBLOCK | OFlag::O_NOCTTY).bits();
        let names = unistd::ttyname(io::stderr()).into_iter().chain(["/dev/tty".into()]);
        let mut files = names
            .filter_map(|name| OpenOptions::new().read(true).custom_flags(flags).open(name).ok());
        let keyboard = files.next().and_then(|file| Receiver::from_file_unchecked(file).ok());
        let terminal =
            keyboard.map(|keyboard| Arc::new(Terminal { keyboard, in_use: Mutex::new(()) }));
        Self { terminal, chat: None }
    }

    pub fn with_keyboard(self, keyboard: &Keyboard) -> Self {
        Self { chat: Some(keyboard.shared.clone()), ..self }
    }

    pub fn is_asking(&self) -> bool {
        self.terminal.as_ref().is_some_and(|terminal| terminal.in_use.try_lock().is_err())
    }

    /// Waits until no question is open, and holds the next one back while the guard lives.
    pub async fn turn(&self) -> Option<MutexGuard<'_, ()>> {
        Some(self.terminal.as_ref()?.in_use.lock().await)
    }

    /// Asks until the user chooses one of `answers`. Returns `None` if the input ends, the terminal
    /// fails or nobody is there.
    async fn ask<T: Copy>(
        &self,
        question: &str,
        choices: &'static str,
        answers: &[(&'static str, T)],
    ) -> Option<T> {
        let terminal = self.terminal.as_ref()?;
        let _turn = self.turn().await;
        let words = Vec::from_iter(answers.iter().map(|(word, _)| *word));
        let chosen = match &self.chat {
            Some(chat) => chat.ask(question, choices, words).await,
            None => ask(&terminal.keyboard, question, choices, &words).await,
        };
        Some(answers[chosen?].1)
    }

    pub fn approver(&self) -> Option<Approver> {
        let console = self.terminal.is_some().then(|| self.clone())?;
        Some(Approver::new(format!("{} on the terminal", user_name()), move |question| {
            let console = console.clone();
            async move {
                tokio::time::sleep(OUTPUT_DELAY).await;
                let text = format!("\ntoolcell: {}\n", question.describe());
                console.ask(&text, APPROVAL_CHOICES, &ANSWERS).await.unwrap_or(Answer::Later)
            }
        }))
    }

    /// Asks whether to apply what was just shown. Returns `None` if the user puts that off, or if
    /// nobody is there.
    pub async fn confirm(&self) -> Option<bool> {
        let answers = [("yes", Some(true)), ("no", Some(false)), ("later", None)];
        self.ask("", "Apply? [y]es, [n]o, [l]ater: ", &answers).await?
    }

    /// Gives the script our stdin.
    pub fn feed(&self, script: Script) -> Script {
        let device =
            |path| std::fs::metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()));
        match self.terminal.clone().filter(|_| io::stdin().is_terminal()) {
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
        match &self.terminal {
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

/// Returns the position of the word that was typed, whole, as its first letter or as a command.
fn chosen_word(words: &[&str], typed: &str) -> Option<usize> {
    let typed = typed.to_lowercase();
    let typed = match Vec::from_iter(typed.split_whitespace())[..] {
        ["/approve"] | ["/approve", "once"] => "yes",
        ["/approve", scope @ ("run" | "always")] => scope,
        ["/deny"] => "no",
        [word] => word,
        _ => return None,
    };
    words.iter().position(|word| [word, &word[..1]].contains(&typed))
}

/// Asks on a terminal that no chat reads, and returns the position of the chosen word.
async fn ask(keyboard: &Receiver, question: &str, choices: &str, words: &[&str]) -> Option<usize> {
    // What was typed before the question cannot be its answer.
    tcflush(keyboard, FlushArg::TCIFLUSH).ok()?;
    write!(io::stderr(), "{PLAIN_SCREEN}{question}{choices}").ok()?;
    loop {
        keyboard.readable().await.ok()?;
        let Some(line) = read_line(keyboard) else { continue };
        let typed = line.ok().filter(|line| !line.is_empty())?;
        match chosen_word(words, &String::from_utf8_lossy(&typed)) {
            Some(position) => return Some(position),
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
