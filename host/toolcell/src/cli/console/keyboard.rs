//! The one reader of a chat's keyboard. It passes each line to an open question or else to the chat,
//! so the two never compete for a key.
//!
//! The editor opens when the chat asks for a message, or as soon as a key is pressed. Until then the
//! model's text has the screen to itself, and can stream word by word.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures::FutureExt;
use nix::sys::termios::{self, FlushArg};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::history::History;
use super::mode::{QuietMode, mark_pastes};
use super::{Line, Typed, editor, screen};

/// The keyboard counts as idle if no key waits to be read within this time.
const IDLE_TIME: Duration = Duration::from_millis(20);

/// Reads the keyboard until it is closed or dropped, and then restores the terminal.
pub struct Keyboard {
    pub(super) shared: Arc<Shared>,
    typed: mpsc::UnboundedReceiver<Typed>,
    reader: JoinHandle<()>,
    _mode: Option<QuietMode>,
}

pub(super) struct Shared {
    can_edit: bool,
    wants_prompt: Notify,
    closed: CancellationToken,
    question: Mutex<Option<OpenQuestion>>,
}

struct OpenQuestion {
    shown: Instant,
    choices: &'static str,
    words: Vec<&'static str>,
    /// This gets the position of the chosen word.
    answer: oneshot::Sender<usize>,
}

/// Completes when a key waits to be read, and does not read it.
async fn key_waits() -> io::Result<()> {
    let stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    Receiver::from_file_unchecked(stdin)?.readable().await
}

impl Keyboard {
    /// Starts to read stdin, which must be a terminal.
    pub fn open(history: History) -> io::Result<Self> {
        let can_edit = editor::is_possible();
        let mode = can_edit.then(QuietMode::enter).transpose()?;
        let shared = Arc::new(Shared {
            can_edit,
            wants_prompt: Notify::new(),
            closed: CancellationToken::new(),
            question: Mutex::default(),
        });
        let (sender, typed) = mpsc::unbounded_channel();
        let reader = tokio::spawn(shared.clone().read(Arc::new(history), sender));
        Ok(Self { shared, typed, reader, _mode: mode })
    }

    /// Shows the prompt, unless something that was typed earlier still waits.
    pub fn prompt(&self) {
        if self.typed.is_empty() {
            self.shared.prompt();
        }
    }

    /// Returns what is typed next. Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Typed {
        self.typed.recv().await.unwrap_or(Typed::End)
    }

    pub async fn close(mut self) {
        self.shared.closed.cancel();
        (&mut self.reader).await.ok();
    }
}

impl Shared {
    fn question(&self) -> MutexGuard<'_, Option<OpenQuestion>> {
        self.question.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn prompt(&self) {
        match self.can_edit {
            true => self.wants_prompt.notify_one(),
            false => _ = write!(io::stderr(), "{}", editor::PROMPT),
        }
    }

    async fn read(self: Arc<Self>, history: Arc<History>, chat: mpsc::UnboundedSender<Typed>) {
        let mut plain_lines = BufReader::new(tokio::io::stdin()).lines();
        while !self.closed.is_cancelled() {
            let all_typed = match self.can_edit {
                true => self.edit(&history).await,
                false => match self.closed.run_until_cancelled(plain_lines.next_line()).await {
                    Some(Ok(Some(text))) => vec![Typed::Line(Line::new(text, Instant::now()))],
                    _ => vec![Typed::End],
                },
            };
            for typed in all_typed {
                match &typed {
                    Typed::Line(line) if self.is_for_question(line) => continue,
                    Typed::Line(line) => {
                        if let Err(error) = history.add(&line.text) {
                            screen::note("", &format!("toolcell: history was not saved: {error}"));
                        }
                    }
                    Typed::Interrupt { .. } => {}
                    Typed::End => self.closed.cancel(),
                }
                chat.send(typed).ok();
            }
        }
    }

    async fn edit(&self, history: &Arc<History>) -> Vec<Typed> {
        mark_pastes(true);
        tokio::select! {
            () = self.closed.cancelled() => return Vec::new(),
            () = self.wants_prompt.notified() => {}
            _ = key_waits() => {}
        }
        let typed = editor::read(history, &self.closed).await;
        // A wish for the prompt that came while it was open has been met.
        self.wants_prompt.notified().now_or_never();
        typed
    }

    /// Gives a line to the open question if it is meant for that, and returns whether it was.
    fn is_for_question(&self, line: &Line) -> bool {
        let mut open = self.question();
        let Some(question) = open.take().filter(|question| !question.answer.is_closed()) else {
            return false;
        };
        let typed = line.text.trim();
        let is_fresh = line.begun >= question.shown;
        let chosen = super::chosen_word(&question.words, typed);
        if let Some(position) = chosen.filter(|_| is_fresh) {
            question.answer.send(position).ok();
            return true;
        }
        // One word is more likely a slip than a message, which would stop the answer.
        let is_slip = is_fresh && !typed.starts_with('/') && !typed.contains(char::is_whitespace);
        let choices = question.choices;
        *open = Some(question);
        drop(open);
        if chosen.is_some() {
            screen::note("", "toolcell: that was typed before the question, so it does not count");
        }
        if chosen.is_some() || is_slip {
            screen::note("", choices.trim_end());
            self.prompt();
        }
        chosen.is_some() || is_slip
    }

    /// Asks until a line that was begun after the question is one of `words`. Returns the position of
    /// that word, or `None` if the input ends.
    pub async fn ask(
        &self,
        text: &str,
        choices: &'static str,
        words: Vec<&'static str>,
    ) -> Option<usize> {
        if self.can_edit {
            // The editor first gets the keys that wait, so that they count as typed before.
            while let Ok(Ok(())) = tokio::time::timeout(IDLE_TIME, key_waits()).await {
                self.closed.run_until_cancelled(tokio::time::sleep(IDLE_TIME)).await?;
            }
        } else {
            termios::tcflush(io::stdin(), FlushArg::TCIFLUSH).ok()?;
        }
        if !text.is_empty() {
            screen::note("", text.trim());
        }
        let (answer, answered) = oneshot::channel();
        *self.question() = Some(OpenQuestion { shown: Instant::now(), choices, words, answer });
        screen::note("", choices.trim_end());
        self.prompt();
        self.closed.run_until_cancelled(answered).await?.ok()
    }
}
