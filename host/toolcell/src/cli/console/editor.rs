//! Reads one message with rustyline.
//!
//! rustyline drops the keys that it has read beyond an Enter, which would lose all but the first
//! line of a paste that the terminal does not mark. So Enter sends a message only once no key
//! follows it at once, and is otherwise a line break.

use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, raise};
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::FileHistory;
use rustyline::validate::Validator;
use rustyline::{
    Behavior, Cmd, ConditionalEventHandler, Config, Context, Editor, Event, EventContext,
    EventHandler, Helper, KeyCode, KeyEvent, Modifiers, RepeatCount,
};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::history::History;
use super::{Line, Typed, mode, screen};

pub const PROMPT: &str = "> ";
/// Keys that come closer together than this were not typed one by one.
const PASTE_GAP: Duration = Duration::from_millis(25);

/// What is known of the message that is being typed.
#[derive(Default)]
struct Draft {
    text: String,
    /// When its first character came. It is `None` while there is no text.
    begun: Option<Instant>,
    is_pasted: bool,
    /// Whether rustyline is reading, and so has its own handler for SIGINT.
    is_open: bool,
    /// The key of an Enter that no other key has followed yet, and when it came.
    enter: Option<(KeyEvent, Instant)>,
    is_sent: bool,
    /// A Ctrl-C or Ctrl-D that came right after the Enter.
    next: Option<Typed>,
}

/// Follows the draft from within rustyline. Clones share it.
#[derive(Clone, Default)]
struct Watcher(Arc<(Mutex<Draft>, Notify)>);

impl Watcher {
    fn draft(&self) -> MutexGuard<'_, Draft> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ends rustyline's reading once Enter has been the last key for long enough, or at `closed`.
    /// SIGINT is the only way to do that from outside.
    async fn end_reading(&self, closed: &CancellationToken) {
        let mut is_closed = false;
        loop {
            if !is_closed && self.draft().enter.is_none() {
                closed.run_until_cancelled(self.0.1.notified()).await;
            }
            tokio::time::sleep(PASTE_GAP).await;
            is_closed = closed.is_cancelled();
            let mut draft = self.draft();
            let is_due = draft.enter.is_some_and(|(_, at)| at.elapsed() >= PASTE_GAP);
            if draft.is_open && (is_due || is_closed) {
                (draft.is_sent, draft.enter) = (is_due, None);
                raise(Signal::SIGINT).ok();
            }
        }
    }
}

impl ConditionalEventHandler for Watcher {
    fn handle(&self, event: &Event, _: RepeatCount, _: bool, line: &EventContext) -> Option<Cmd> {
        const ENTER: KeyEvent = KeyEvent(KeyCode::Enter, Modifiers::NONE);
        const LINE_FEED: KeyEvent = KeyEvent(KeyCode::Char('J'), Modifiers::CTRL);
        let key = *event.get(0)?;
        let mut draft = self.draft();
        let enter = draft.enter.take().map(|(key, _)| key);
        let after_break = |text: &str| Some(Cmd::Insert(1, format!("\n{text}")));
        match (key, enter) {
            (ENTER | LINE_FEED, _) => {
                draft.enter = Some((key, Instant::now()));
                self.0.1.notify_one();
                let is_crlf = enter == Some(ENTER) && key == LINE_FEED;
                if enter.is_none() || is_crlf { Some(Cmd::Noop) } else { after_break("") }
            }
            (KeyEvent(KeyCode::Enter, Modifiers::ALT), _) => Some(Cmd::Newline),
            (KeyEvent(KeyCode::Char('Z'), Modifiers::CTRL), None) => {
                mode::suspend().ok();
                Some(Cmd::Repaint)
            }
            (KeyEvent(KeyCode::BracketedPasteStart, _), _) => {
                draft.is_pasted |= line.pos() == 0;
                None
            }
            (KeyEvent(KeyCode::Tab, _), None) => Some(Cmd::Insert(1, "\t".into())),
            (_, None) => None,
            (KeyEvent(KeyCode::Tab, _), _) => after_break("\t"),
            (KeyEvent(KeyCode::Char(next), Modifiers::NONE), _) => after_break(&next.to_string()),
            (KeyEvent(code, _), _) => {
                draft.next = match code {
                    KeyCode::Char('C') => Some(Typed::Interrupt { had_text: false }),
                    KeyCode::Char('D') => Some(Typed::End),
                    _ => None,
                };
                Some(Cmd::AcceptLine)
            }
        }
    }
}

impl Hinter for Watcher {
    type Hint = String;

    /// rustyline calls this after each change to the line.
    fn hint(&self, line: &str, _: usize, _: &Context<'_>) -> Option<String> {
        let mut draft = self.draft();
        draft.is_open = true;
        line.clone_into(&mut draft.text);
        draft.begun = (!line.is_empty()).then(|| draft.begun.unwrap_or_else(Instant::now));
        draft.is_pasted &= !line.is_empty();
        None
    }
}

impl Completer for Watcher {
    type Candidate = String;
}

impl Highlighter for Watcher {}
impl Validator for Watcher {}
impl Helper for Watcher {}

fn new_editor(history: FileHistory) -> rustyline::Result<Editor<Watcher, FileHistory>> {
    // The prompt must stay out of a stdout that goes to a file or a pipe.
    let has_stdout = std::io::IsTerminal::is_terminal(&std::io::stdout());
    let behavior = if has_stdout { Behavior::Stdio } else { Behavior::PreferTerm };
    Editor::with_history(Config::builder().behavior(behavior).build(), history)
}

/// Whether the terminal can move its cursor, as editing needs.
pub fn is_possible() -> bool {
    new_editor(FileHistory::new()).and_then(|mut editor| editor.create_external_printer()).is_ok()
}

fn read_blocking(watcher: &Watcher, history: &History) -> rustyline::Result<String> {
    let mut editor = new_editor(history.entries())?;
    editor.set_helper(Some(watcher.clone()));
    editor.bind_sequence(Event::Any, EventHandler::Conditional(Box::new(watcher.clone())));
    screen::share_with(editor.create_external_printer()?);
    let read = editor.readline(PROMPT);
    watcher.draft().is_open = false;
    screen::take_back_from(editor);
    read
}

/// Shows the prompt, and returns what the user has typed at it. At `closed` it gives up.
pub async fn read(history: &Arc<History>, closed: &CancellationToken) -> Vec<Typed> {
    let watcher = Watcher::default();
    let (own_watcher, history) = (watcher.clone(), history.clone());
    let mut reading =
        pin!(tokio::task::spawn_blocking(move || read_blocking(&own_watcher, &history)));
    let read = tokio::select! {
        read = &mut reading => read.unwrap_or(Err(ReadlineError::Eof)),
        () = watcher.end_reading(closed) => Err(ReadlineError::Eof),
    };
    let Draft { text, begun, is_pasted, is_sent, next, .. } = std::mem::take(&mut *watcher.draft());
    let line =
        |text| Typed::Line(Line { text, begun: begun.unwrap_or_else(Instant::now), is_pasted });
    let typed = match read {
        Ok(text) => line(text),
        Err(ReadlineError::Interrupted) if is_sent => line(text),
        Err(ReadlineError::Interrupted) => Typed::Interrupt { had_text: !text.is_empty() },
        Err(ReadlineError::Io(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
            screen::note("", "toolcell: that line was not UTF-8, and was not sent");
            return Vec::new();
        }
        Err(_) => Typed::End,
    };
    [typed].into_iter().chain(next).collect()
}
