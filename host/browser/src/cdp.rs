//! The Chrome DevTools Protocol over a pipe, on which each message is JSON that ends in a NUL.

use std::borrow::Cow;
use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use regex::bytes::{Captures, Regex};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot};

/// A page chooses how long a message is. A longer one than this is skipped without being kept.
const MAX_MESSAGE_BYTES: u64 = 64 << 20;
/// A parsed value takes many times the memory of its JSON, so less of that is parsed.
const MAX_PARSED_BYTES: usize = 8 << 20;

/// The session of the browser itself, as opposed to that of a tab or frame.
pub const BROWSER: &str = "";

#[derive(Debug, thiserror::Error)]
pub enum CdpError {
    #[error("the browser has ended")]
    Closed,
    #[error("the page's answer is too large")]
    TooLarge,
    #[error("the tab or frame has closed")]
    Detached,
    #[error("the page has crashed")]
    Crashed,
    #[error("the browser says: {0}")]
    Refused(String),
    #[error("the page's answer cannot be read: {0}")]
    Unreadable(#[from] serde_json::Error),
}

pub struct Event {
    pub session: String,
    pub method: String,
    pub params: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Message {
    id: Option<u64>,
    result: Option<Box<RawValue>>,
    error: Option<Value>,
    #[serde(default)]
    session_id: String,
    #[serde(default)]
    method: String,
    params: Option<Box<RawValue>>,
}

type Answer = Result<Box<RawValue>, CdpError>;

pub struct Connection {
    outgoing: mpsc::UnboundedSender<Vec<u8>>,
    last_id: AtomicU64,
    /// The commands that wait for an answer, by their id, each with its session.
    waiting: Mutex<HashMap<u64, (String, oneshot::Sender<Answer>)>>,
}

impl Connection {
    /// Returns the connection, and the future that writes its commands to the pipe. Commands fail
    /// once that future is dropped, and not before, so that its owner can first note the cause.
    pub fn new(mut pipe: impl AsyncWrite + Unpin) -> (Arc<Self>, impl Future<Output = Infallible>) {
        let (outgoing, mut commands) = mpsc::unbounded_channel::<Vec<u8>>();
        let writing = async move {
            while let Some(command) = commands.recv().await
                && pipe.write_all(&command).await.is_ok()
            {}
            std::future::pending().await
        };
        (
            Arc::new(Self { outgoing, last_id: AtomicU64::new(0), waiting: Mutex::default() }),
            writing,
        )
    }

    /// Sends a command whose answer does not matter.
    pub fn send(&self, session: &str, method: &str, params: Value) {
        self.write(self.next_id(), session, method, params);
    }

    pub async fn call(
        &self,
        session: &str,
        method: &str,
        params: Value,
    ) -> Result<Value, CdpError> {
        parse(&self.call_unparsed(session, method, params).await?)
    }

    pub async fn call_unparsed(&self, session: &str, method: &str, params: Value) -> Answer {
        let (id, (sender, answer)) = (self.next_id(), oneshot::channel());
        {
            let mut waiting = self.waiting.lock();
            waiting.retain(|_, (_, sender)| !sender.is_closed());
            waiting.insert(id, (session.into(), sender));
        }
        self.write(id, session, method, params);
        tokio::select! {
            answer = answer => answer.unwrap_or(Err(CdpError::Closed)),
            () = self.outgoing.closed() => Err(CdpError::Closed),
        }
    }

    /// Fails the commands of a session that has gone, since Chromium may never answer them.
    pub fn abandon(&self, session: &str, why: fn() -> CdpError) {
        for (_, (_, sender)) in self.waiting.lock().extract_if(|_, (own, _)| own == session) {
            sender.send(Err(why())).ok();
        }
    }

    /// Reads until the pipe closes. Each event is handled before any later answer is handed over,
    /// and one that is too large to read is handled as `None`.
    pub async fn read(
        &self,
        pipe: impl AsyncRead + Unpin,
        mut on_event: impl FnMut(Option<Event>),
    ) {
        let mut pipe = BufReader::with_capacity(1 << 16, pipe);
        let mut is_skipping = false;
        loop {
            let mut bytes = Vec::new();
            let mut limited = (&mut pipe).take(MAX_MESSAGE_BYTES);
            if !matches!(limited.read_until(0, &mut bytes).await, Ok(1..)) {
                return;
            }
            let is_whole = bytes.pop() == Some(0);
            if std::mem::replace(&mut is_skipping, !is_whole) {
                continue;
            }
            let message = is_whole.then(|| serde_json::from_slice(&whole_characters(&bytes)).ok());
            match message.flatten() {
                Some(Message { id: Some(id), result, error, .. }) => {
                    let why = || error.unwrap_or_default()["message"].as_str().map(String::from);
                    self.answer(
                        id,
                        result.ok_or_else(|| CdpError::Refused(why().unwrap_or_default())),
                    );
                }
                Some(Message { session_id: session, method, params, .. }) => {
                    let params = params.and_then(|params| parse(&params).ok());
                    on_event(params.map(|params| Event { session, method, params }));
                }
                None => match leading_id(&bytes) {
                    Some(id) => self.answer(id, Err(CdpError::TooLarge)),
                    None => on_event(None),
                },
            }
        }
    }

    fn answer(&self, id: u64, answer: Answer) {
        if let Some((_, sender)) = self.waiting.lock().remove(&id) {
            sender.send(answer).ok();
        }
    }

    fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed) + 1
    }

    fn write(&self, id: u64, session: &str, method: &str, params: Value) {
        let mut command = json!({"id": id, "method": method, "params": params});
        if session != BROWSER {
            command["sessionId"] = session.into();
        }
        self.outgoing.send(format!("{command}\0").into_bytes()).ok();
    }
}

/// Returns a value's text, which is empty if the value is missing or no string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn parse(json: &RawValue) -> Result<Value, CdpError> {
    if json.get().len() > MAX_PARSED_BYTES {
        return Err(CdpError::TooLarge);
    }
    Ok(serde_json::from_str(json.get())?)
}

/// Returns the id of the command that a message answers, which Chromium writes first.
fn leading_id(message: &[u8]) -> Option<u64> {
    let rest = message.strip_prefix(br#"{"id":"#)?;
    str::from_utf8(rest.split(|byte| *byte == b',').next()?).ok()?.parse().ok()
}

/// Replaces each half of a character that lacks its other half. Pages often cut text within an
/// emoji, and serde_json would refuse the whole message.
fn whole_characters(json: &[u8]) -> Cow<'_, [u8]> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)\\(?:\\|ud[89ab]..\\ud[c-f]..|(ud[89a-f]..))").expect("it is valid")
    });
    ESCAPE.replace_all(json, |escape: &Captures<'_>| match escape.get(1) {
        Some(_) => br"\ufffd".to_vec(),
        None => escape[0].to_vec(),
    })
}
